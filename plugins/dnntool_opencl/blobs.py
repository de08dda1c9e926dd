"""Cache blobs: a primitive's compiled kernels, with what they were compiled for.

A blob is a magic number, the SHA-256 of the rest, one line of JSON, and the binaries. It is
verified first, because drivers do not check their input: a truncated binary crashes PoCL.
"""

import hashlib
import json

from dnntool.runtime import Implementation, InvalidArguments
from dnntool_opencl.blocks import kernels_of
from dnntool_opencl.device import Device, digest

_MAGIC = b"dnntool opencl blob 1\n"
_BODY_START = len(_MAGIC) + hashlib.sha256().digest_size


def _identity(device: Device, impl: Implementation) -> dict[str, object]:
    return {
        "device": device.name,
        "driver": device.driver,
        "problem": str(impl.problem),
        "implementation": impl.name,
        "kernel source": [digest(kernel.source) for kernel in kernels_of(impl)],
    }


def pack(device: Device, impl: Implementation) -> bytes:
    binaries = [device.binary(kernel.program) for kernel in kernels_of(impl)]
    header = _identity(device, impl) | {"sizes": list(map(len, binaries))}
    body = b"".join([json.dumps(header).encode(), b"\n", *binaries])
    return _MAGIC + hashlib.sha256(body).digest() + body


def unpack(device: Device, impl: Implementation, blob: bytes) -> dict[str, bytes]:
    """Check a blob and return its binaries, keyed by the digest of their source."""
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise InvalidArguments(f"a cache blob is bytes, not {type(blob).__name__}")
    if not (blob := bytes(blob)):
        raise InvalidArguments("the cache blob is empty")
    if not blob.startswith(_MAGIC):
        raise InvalidArguments("this is not a cache blob of the opencl engine")
    body = blob[_BODY_START:]
    if hashlib.sha256(body).digest() != blob[len(_MAGIC) : _BODY_START]:
        raise InvalidArguments("the cache blob is damaged: its checksum does not match")
    line, _, rest = body.partition(b"\n")
    header = json.loads(line)
    for key, expected in _identity(device, impl).items():
        if header[key] != expected:
            raise InvalidArguments(
                f"the cache blob is for another {key}: {header[key]}, not {expected}"
            )
    binaries = {}
    for key, size in zip(header["kernel source"], header["sizes"], strict=True):
        binaries[key], rest = rest[:size], rest[size:]
    return binaries
