"""Decodes the numeric errors of OpenCL and Level Zero, which oneDNN may print bare."""

import re
from dataclasses import dataclass

_MEMORY = "Use a smaller batch or model, or free memory that other programs hold."
_RESOURCES = (
    "An earlier kernel may have gone out of bounds or hung, so check the sizes of the buffers. If "
    "memory is short, use a smaller batch."
)
_BUILD = "The driver could not build a kernel for this GPU: update the driver and its compiler."
_DEVICE = "Check that the GPU's driver is installed, and that this user may open the device."
_LOST = "The device hung or was reset: look in the system's log, and update the driver."
_HANDLE = "Check that memory, stream and engine are alive and belong to one device and context."
_UNSUPPORTED = "The driver or the GPU lacks a feature that this oneDNN needs: update the driver."
_LAUNCH = "The GPU cannot launch this kernel: update oneDNN and the driver, or report it."
_OPENCL = {
    -1: ("DEVICE_NOT_FOUND", _DEVICE),
    -2: ("DEVICE_NOT_AVAILABLE", _DEVICE),
    -3: ("COMPILER_NOT_AVAILABLE", _BUILD),
    -4: ("MEM_OBJECT_ALLOCATION_FAILURE", _MEMORY),
    -5: ("OUT_OF_RESOURCES", _RESOURCES),
    -6: ("OUT_OF_HOST_MEMORY", _MEMORY),
    -11: ("BUILD_PROGRAM_FAILURE", _BUILD),
    -14: ("EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", _RESOURCES),
    -30: ("INVALID_VALUE", _HANDLE),
    -32: ("INVALID_PLATFORM", _DEVICE),
    -33: ("INVALID_DEVICE", _HANDLE),
    -34: ("INVALID_CONTEXT", _HANDLE),
    -36: ("INVALID_COMMAND_QUEUE", _HANDLE),
    -38: ("INVALID_MEM_OBJECT", _HANDLE),
    -42: ("INVALID_BINARY", _BUILD),
    -43: ("INVALID_BUILD_OPTIONS", _BUILD),
    -44: ("INVALID_PROGRAM", _BUILD),
    -45: ("INVALID_PROGRAM_EXECUTABLE", _BUILD),
    -46: ("INVALID_KERNEL_NAME", _BUILD),
    -48: ("INVALID_KERNEL", _BUILD),
    -50: ("INVALID_ARG_VALUE", _HANDLE),
    -52: ("INVALID_KERNEL_ARGS", _HANDLE),
    -54: ("INVALID_WORK_GROUP_SIZE", _LAUNCH),
    -55: ("INVALID_WORK_ITEM_SIZE", _LAUNCH),
    -59: ("INVALID_OPERATION", _UNSUPPORTED),
    -61: ("INVALID_BUFFER_SIZE", _MEMORY),
    -63: ("INVALID_GLOBAL_WORK_SIZE", _LAUNCH),
    -1001: ("PLATFORM_NOT_FOUND_KHR", _DEVICE),
}
_LEVEL_ZERO = {
    0x70000001: ("DEVICE_LOST", _LOST),
    0x70000002: ("OUT_OF_HOST_MEMORY", _MEMORY),
    0x70000003: ("OUT_OF_DEVICE_MEMORY", _MEMORY),
    0x70000004: ("MODULE_BUILD_FAILURE", _BUILD),
    0x70000005: ("MODULE_LINK_FAILURE", _BUILD),
    0x70000006: ("DEVICE_REQUIRES_RESET", _LOST),
    0x70010000: ("INSUFFICIENT_PERMISSIONS", _DEVICE),
    0x70010001: ("NOT_AVAILABLE", _DEVICE),
    0x70020000: ("DEPENDENCY_UNAVAILABLE", _DEVICE),
    0x78000001: ("UNINITIALIZED", _DEVICE),
    0x78000002: ("UNSUPPORTED_VERSION", _UNSUPPORTED),
    0x78000003: ("UNSUPPORTED_FEATURE", _UNSUPPORTED),
    0x78000004: ("INVALID_ARGUMENT", _HANDLE),
    0x78000005: ("INVALID_NULL_HANDLE", _HANDLE),
}
_CODE = re.compile(r"errcode:? ?(0x[0-9a-f]{1,8}|-?[0-9]{1,10})\b", re.IGNORECASE)


@dataclass(frozen=True)
class GpuError:
    name: str
    meaning: str
    remedy: str

    @property
    def may_be_wrong_device(self) -> bool:
        """Tests whether using one GPU's kernel or memory on another gives this error."""
        return self.remedy in (_BUILD, _HANDLE)


def decode(text: str) -> GpuError | None:
    """Returns the error whose code is in a message. The two runtimes share no code."""
    found = _CODE.search(text)
    if not found:
        return None
    code = int(found[1], 16 if "x" in found[1].lower() else 10)
    for prefix, errors in (("CL_", _OPENCL), ("ZE_RESULT_ERROR_", _LEVEL_ZERO)):
        if code in errors:
            name, remedy = errors[code]
            return GpuError(prefix + name, name.lower().replace("_", " "), remedy)
    return None
