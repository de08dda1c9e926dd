"""The arrays of a C program: in its text if they are small, and else in a file beside it."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

import numpy as np

from dnntool.model import MemoryDesc, dtypes
from dnntool.runtime import arrays
from dnntool.runtime.arrays import Array
from dnntool_onednn.c_program.transcript import literal

MOST_IN_TEXT = 50_000  # values, in all

_C_TYPES = {
    "float64": "double", "float32": "float", "int32": "int32_t", "int8": "int8_t",
    "uint16": "uint16_t", "uint8": "uint8_t",
}  # fmt: skip
_READ = """\
__attribute__((constructor)) static void read_arrays(void) {{
    FILE *file = fopen("{name}", "rb");
    if (!file{reads}) {{
        puts("cannot run: {name} is not in the current folder");
        exit(2);
    }}
}}
"""


@dataclass
class Data:
    by_name: dict[str, Array] = field(default_factory=dict)

    def add_tensor(self, name: str, values: Array, desc: MemoryDesc) -> None:
        """Add values as `desc` stores them. A type that C lacks is given as its bits."""
        raw, scalar = np.zeros(desc.nbytes, np.uint8), arrays.numpy_type(desc.dtype)
        arrays.encode(values, raw, desc)
        if scalar.name not in _C_TYPES or dtypes.bits(desc.dtype) < 8:
            scalar = np.dtype(f"u{scalar.itemsize}")
        self.by_name[name] = raw.view(scalar)

    def written(self, file_name: str) -> tuple[str, bytes]:
        """Return the C text, and the contents of the file that it reads, if any."""
        if sum(values.size for values in self.by_name.values()) <= MOST_IN_TEXT:
            return "".join(map(self._in_text, self.by_name)), b""
        text = "".join(f"{self._declaration(name)};\n" for name in self.by_name)
        reads = "".join(f"\n        || !fread({n}, sizeof {n}, 1, file)" for n in self.by_name)
        contents = b"".join(values.tobytes() for values in self.by_name.values())
        return text + _READ.format(name=file_name, reads=reads), contents

    def _declaration(self, name: str) -> str:
        values = self.by_name[name]
        return f"static {_C_TYPES[values.dtype.name]} {name}[{values.size}]"

    def _in_text(self, name: str) -> str:
        values = self.by_name[name]
        # numpy prints the fewest digits that give the same value in the array's own type.
        words = (str(each) if np.isfinite(each) else literal(float(each)) for each in values.flat)
        if values.dtype == np.float32:
            words = (f"{word}f" if word[-1].isdigit() else word for word in words)
        rows = textwrap.wrap(", ".join(words), 96, break_on_hyphens=False)
        return f"{self._declaration(name)} = {{\n    " + "\n    ".join(rows) + "\n};\n"
