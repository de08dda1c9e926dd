"""The environment that makes oneDNN log, and why it may stay silent all the same."""

import os
import re
import sys
from pathlib import Path

from dnntool.capture.startup import dnntool_hooks

NO_LINES = """\
No oneDNN line came. The usual reasons:
  - No PyTorch module was called, or Python did not read PYTHONPATH (-I, -E, -S). Code that calls
    no module has steps where it names them with dnntool.scope("name").
  - Nothing ran in oneDNN. PyTorch sends float32 matmuls and small convolutions elsewhere;
    TensorFlow needs TF_ENABLE_ONEDNN_OPTS=1 on some CPUs; CUDA does not use oneDNN.
  - The program redirects its own standard output, or starts the work with another environment
    (docker, ssh, sudo), or sets ONEDNN_VERBOSE itself.
  - This build of oneDNN has verbose mode compiled out, or writes to ONEDNN_VERBOSE_LOGFILE."""


def user_logs_calls() -> bool:
    """Returns whether the environment already makes oneDNN log creations or executions."""
    return _has_flag(r"-1|[12]|all|profile\w*")


def _has_flag(pattern: str) -> bool:
    flags = os.environ.get("ONEDNN_VERBOSE") or os.environ.get("DNNL_VERBOSE", "")
    return any(re.fullmatch(pattern, flag) for flag in flags.lower().split(","))


def logging_environment() -> dict[str, str]:
    """Returns the variables that make any version log everything. A user's `filter=` is kept."""
    flags = os.environ.get("ONEDNN_VERBOSE", "").split(",")
    filters = [flag for flag in flags if flag.startswith("filter=")]
    return {
        "ONEDNN_VERBOSE": ",".join([dnntool_hooks.EVERYTHING, *filters]),
        "DNNL_VERBOSE": "2",
        "MKLDNN_VERBOSE": "2",
        "ONEDNN_VERBOSE_TIMESTAMP": "1",
        "DNNL_VERBOSE_TIMESTAMP": "1",
    }


def hook_environment(output: int, *, modules: bool = False) -> dict[str, str]:
    """Returns the variables that load dnntool's hooks into every Python that starts.

    `output` is the descriptor that is being recorded.
    """
    wanted = set(os.environ.get(dnntool_hooks.WANTED, "").split())
    if modules:
        wanted.add("modules")
    if not _has_flag("-1|[12]|all|profile|profile_exec"):  # if the user logs them, so do we
        wanted.add("openvino")
    folders = filter(None, [str(Path(dnntool_hooks.__file__).parent), os.getenv("PYTHONPATH")])
    entry = ""
    if sys.platform == "linux" and not user_logs_calls():  # lines that the user wants stay put
        entry = os.pathsep.join([f"/proc/{os.getpid()}/fd/{output}", sys.executable])
    return {
        dnntool_hooks.ENTRY: entry,
        "PYTHONPATH": os.pathsep.join(folders),
        dnntool_hooks.WANTED: " ".join(sorted(wanted)),
        dnntool_hooks.OUTPUT: dnntool_hooks.identity(output),
    }
