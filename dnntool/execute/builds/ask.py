"""A script that loads a build of oneDNN and prints what it says about itself, as JSON.

It takes the file's path, and the offsets of the functions that the file does not export. It runs
without site-packages, so that it starts at once and no other library is loaded first.
"""

import ctypes
import json
import os
import sys
from typing import Any

_QUERY_LINK_MAP = 2  # RTLD_DI_LINKMAP; a link map starts with the load address


class _Version(ctypes.Structure):
    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("commit", ctypes.c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


def _ask(path: str, offsets: dict[str, int]) -> dict[str, object]:
    library, link_map = ctypes.CDLL(path), ctypes.POINTER(ctypes.c_size_t)()
    handle = ctypes.c_void_p(library._handle)
    ctypes.CDLL(None).dlinfo(handle, _QUERY_LINK_MAP, ctypes.byref(link_map))

    def call(name: str, returns: Any, *arguments: int) -> Any:
        prototype = ctypes.CFUNCTYPE(returns, *(ctypes.c_int for _ in arguments))
        function = prototype(link_map[0] + offsets[name]) if offsets else prototype((name, library))
        return function(*arguments)

    version = call("dnnl_version", ctypes.POINTER(_Version)).contents
    isa = call("dnnl_get_effective_cpu_isa", ctypes.c_int)
    return {
        "version": ".".join(map(str, version.numbers)),
        "commit": version.commit.decode(),
        "runtime": call("dnnl_runtime2str", ctypes.c_char_p, version.cpu_runtime).decode(),
        "isa": call("dnnl_cpu_isa2str", ctypes.c_char_p, isa).decode(),
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_ask(sys.argv[1], json.loads(sys.argv[2]))), flush=True)
    except OSError as error:
        sys.exit(str(error))
    os._exit(0)  # PyTorch's destructors take a while
