"""Turns verbose mode on and off in copies of oneDNN that this process has loaded.

oneDNN reads its environment once. After that only `dnnl_set_verbose` changes anything, and
that cannot turn dispatch lines on.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path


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
    """Sets the level of each loaded libdnnl but the onednn engine's. Returns if there was one."""
    if sys.platform != "linux":
        return False
    maps = Path("/proc/self/maps").read_text(errors="replace")
    found = False
    for path in set(re.findall(r"/.*/libdnnl\.so[.\d]*$", maps, re.MULTILINE)):
        with suppress(OSError, AttributeError):
            ctypes.CDLL(path, mode=os.RTLD_NOLOAD).dnnl_set_verbose(level)
            found = True
    return found
