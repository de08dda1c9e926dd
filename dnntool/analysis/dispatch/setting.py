"""What a remedy has to fit: the framework, the threading runtime, the CPU and the version."""

from __future__ import annotations

import re
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.recipes import try_recipe
from dnntool.trace import Trace

PYTORCH, TENSORFLOW = "PyTorch", "TensorFlow"
_mds, _attrs, _kind = pl.col("mds"), pl.col("attrs"), pl.col("kind")
# Only TensorFlow keeps filters as height, width, input, output.
_LIKE_TENSORFLOW = (_kind == "reorder") & _mds.str.contains(r"^\S*(_hwio|:cdba:)")
# PyTorch brings its own scratchpad even to reorders, and adds a linear layer's bias as a sum.
_LIKE_PYTORCH = _attrs.str.contains("scratchpad:user") & (
    (_kind == "reorder") | ((_kind == "matmul") & _attrs.str.contains("post-ops:sum"))
)
# The oldest version that prints descriptors in each way.
_NOTATIONS = ((r"^\w+:\w+:[apo0]*:", (3, 6)), (r"::f\d+( |$)", (3, 2)), (r"^\S+:f\d", (1, 0)))


@dataclass(frozen=True)
class Setting:
    """The program that wrote a log. A field is empty if the log is silent, or sources differ."""

    framework: str = ""
    runtime: str = ""  # in lower case: openmp, tbb, threadpool, sequential
    isa: str = ""  # in the header's words
    version: tuple[int, ...] = ()  # without a header, the oldest that prints such lines
    has_header: bool = False

    @classmethod
    def of(cls, trace: Trace) -> Setting:
        """Reads the setting from the headers, and from the look of the lines where they fail."""

        def agreed(name: str) -> str:
            values = {getattr(source.header, name) for source in trace.sources} - {""}
            return values.pop() if len(values) == 1 else ""

        runtime, signatures = agreed("runtime").lower(), trace.whole.signatures
        framework = agreed("framework").partition(" ")[0]
        if not framework and not agreed("engine"):
            looks = signatures.select(tensorflow=_LIKE_TENSORFLOW.any(), torch=_LIKE_PYTORCH.any())
            if looks["tensorflow"][0]:
                framework = TENSORFLOW
            elif looks["torch"][0] and runtime in ("", "openmp"):
                framework = PYTORCH
        version = tuple(int(part) for part in re.findall(r"\d{1,9}", agreed("version"))[:2])
        return cls(framework, runtime, agreed("isa"), version or _oldest(signatures), bool(version))

    def offers(self, words: str) -> bool:
        """Tests the header's description of the CPU against a regular expression."""
        return bool(re.search(words, self.isa))

    @property
    def is_x86(self) -> bool:
        """Tests whether the header names an x86 CPU."""
        return self.offers("Intel|AVX|SSE")

    @property
    def may_be_x86(self) -> bool:
        return self.is_x86 or not self.isa

    def is_before(self, major: int, minor: int = 0) -> bool:
        """Tests whether the library is surely older than this version."""
        if self.has_header:
            return self.version < (major, minor)
        following = [version for _, version in _NOTATIONS if version > self.version]
        return bool(self.version and following) and min(following) <= (major, minor)

    def variable(self, name: str) -> str:
        """Returns the name under which this version reads an environment variable."""
        if self.is_before(1, 1):
            return f"MKLDNN_{name}"
        may_be_old = self.is_before(2, 5) or (self.is_before(3, 2) and not self.has_header)
        return f"DNNL_{name}" if may_be_old else f"ONEDNN_{name}"

    @property
    def how_to_record(self) -> str:
        """Returns a sentence on how to log all that this version can."""
        level = "2" if self.is_before(3, 2) else "all"
        return f"Record with `dnntool run -- CMD`, or with {self.variable('VERBOSE')}={level}."

    @property
    def thread_control(self) -> str:
        """Names what sets the number of threads in this program."""
        if self.framework == PYTORCH:
            return "torch.set_num_threads"
        if self.framework == TENSORFLOW and self.runtime == "threadpool":
            return "tf.config.threading.set_intra_op_parallelism_threads"
        return {
            "openmp": "OMP_NUM_THREADS",
            "tbb": "tbb::global_control, or the size of the task arena",
            "threadpool": "the size of the thread pool that the program gives oneDNN",
        }.get(self.runtime, "the program's thread setting")

    def how(self, *, pytorch: str = "", tensorflow: str = "", api: str = "") -> tuple[str, ...]:
        """Returns the line for this log's framework, or for oneDNN's own API if none is known."""
        by_framework = {PYTORCH: pytorch, TENSORFLOW: tensorflow, "": api}
        text = by_framework.get(self.framework, "")
        return (f"{self.framework or 'In the oneDNN API'}: {text}",) if text else ()

    def recipe(self, name: str, *, is_lossy: bool = False) -> tuple[str, ...]:
        """Returns the command that tries a recipe, if the program uses PyTorch."""
        if self.framework != PYTORCH:
            return ()
        return (try_recipe(name, 0.05 if is_lossy else None),)


def _oldest(signatures: pl.DataFrame) -> tuple[int, ...]:
    sample = signatures.head(100).filter(_kind != "gemm_api", _mds != "", component="primitive")
    if sample.is_empty():
        return ()
    found = (version for marks, version in _NOTATIONS if sample["mds"].str.contains(marks).any())
    return next(found, (0, 0))
