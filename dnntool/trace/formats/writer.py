"""Writing oneDNN's v1 verbose lines. Each function returns text that ends in a newline."""

_MARKER = "onednn_verbose,v1,"
_TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,"
    "memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
)


def one_line(text: str) -> str:
    return " ".join(text.split())


def info(text: str) -> str:
    return f"{_MARKER}info,{one_line(text)}\n"


def template(timestamps: bool) -> str:
    return f"{_MARKER}primitive,info,template:{'timestamp,' if timestamps else ''}{_TEMPLATE}\n"


def timed(epoch_ms: float | None, operation: str, description: str, ms: float) -> str:
    """Returns an `exec` or `create:STATE` line. `description` is a `Problem.info`."""
    if epoch_ms is None:
        return f"{_MARKER}primitive,{operation},{description},{ms:g}\n"
    return f"{_MARKER}{epoch_ms:f},primitive,{operation},{description},{ms:g}\n"


def message(epoch_ms: float | None, operation: str, kind: str, text: str, location: str) -> str:
    """Returns a dispatch, check or error line."""
    stamp = "" if epoch_ms is None else f"{epoch_ms:f},"
    place = "_".join(location.replace(",", " ").split()) or "unknown.py:0"
    if "." not in place:  # code with no file, such as <stdin>:3
        place = ".py:".join(place.rsplit(":", 1))
    return f"{_MARKER}{stamp}primitive,{operation},{kind},{one_line(text)},{place}\n"
