"""Turning verbose mode on and off in copies of oneDNN that this process has loaded.

oneDNN reads its environment once. After that only `dnnl_set_verbose` changes anything, and
that cannot turn dispatch lines on.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

# These link oneDNN in and export no switch.
_SEALED = ("tensorflow", "openvino", "jaxlib", "onnxruntime")


def sealed_frameworks() -> list[str]:
    return [name for name in _SEALED if name in sys.modules]


def torch_has_onednn() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].backends.mkldnn.is_available())


def probe_torch() -> None:
    """Runs one tiny reorder, which prints a line if verbose mode is on."""
    torch = sys.modules["torch"]
    torch.ones(2, 3, dtype=torch.float32, device="cpu").t().to_mkldnn().to_dense()


def set_torch_level(level: int) -> None:
    # What torch.backends.mkldnn.verbose calls, which cannot be left without having been entered.
    sys.modules["torch"]._C._verbose.mkldnn_set_verbose(level)


def set_shared_library_level(level: int) -> bool:
    """Whether there is such a library. The onednn engine's is out of reach, as it should be."""
    if sys.platform != "linux":
        return False
    maps = Path("/proc/self/maps").read_text(errors="replace")
    found = False
    for path in set(re.findall(r"/.*/libdnnl\.so[.\d]*$", maps, re.MULTILINE)):
        with suppress(OSError, AttributeError):
            ctypes.CDLL(path, mode=os.RTLD_NOLOAD).dnnl_set_verbose(level)
            found = True
    return found
