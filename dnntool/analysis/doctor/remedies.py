"""The remedies of the rules, each fitted to the primitive, the device and the `Setting`.

Advice on the choice of a kernel is in `dispatch/causes.py`, since `why` gives it too.
"""

from dnntool.analysis.case import Row
from dnntool.analysis.dispatch.setting import Setting
from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.errors import NotationError
from dnntool.model import kinds
from dnntool.trace.trace import problem_of

_CHANNELS_FIRST = {"abcd": "channels_last", "nchw": "channels_last", "abcde": "channels_last_3d"}


def _text(*lines: str) -> str:
    return "\n".join(lines)


def _on_cpu(row: Row) -> bool:
    return bool(row["engine"] == "cpu")


def _recipe(setting: Setting, row: Row, name: str) -> tuple[str, ...]:
    return setting.recipe(name) if _on_cpu(row) else ()


def tune(setting: Setting, row: Row) -> tuple[str, ...]:
    """Returns the line that points to `tune`, if that can run the row's problem as it was run."""
    if not (_on_cpu(row) and setting.may_be_x86):
        return ()
    try:
        modernize(problem_of(row))
    except (NotRunnable, NotationError):
        return ()
    return ("`dnntool tune LOG` times other layouts and types on this machine.",)


def pack_once(setting: Setting, layer: Row) -> str:
    """Returns the remedy for weights that are reordered for `layer` again and again."""
    is_linear = layer["kind"] in ("matmul", "inner_product")
    return _text(
        "Pack the weights once and keep them.",
        *setting.how(
            pytorch="torch.compile(model.eval()) under torch.no_grad(), with "
            "TORCHINDUCTOR_FREEZING=1 in the environment.",
            tensorflow="only constant filters are cached, so serve a graph whose variables are "
            "frozen into constants.",
            api="reorder into the primitive's weights_desc() once, outside the loop.",
        ),
        *_recipe(setting, layer, "packed-linear" if is_linear else "compile-freezing"),
    )


def keep_one_form(setting: Setting, reorder: Row) -> str:
    """Returns the remedy for a reorder of activations, which has `before` and `after`."""
    tags = {reorder[side].rpartition(" ")[2] for side in ("before", "after")}
    if len(tags) == 1:
        return (
            "Keep activations in one data type from layer to layer: run the steps in between in "
            "the narrow type too, or fuse them as post-ops."
        )
    lines = [
        "Keep activations in one layout from layer to layer.",
        *setting.how(
            api="give each primitive the dst_desc() of the one before it, and format_tag::any for "
            "its own destination. Element-wise steps take any layout, or fuse as post-ops."
        ),
    ]
    # Between two plain layouts other than channels-last, the model itself transposes.
    is_image = any(not tag.islower() or tag in ("acdb", "acdeb", "nhwc") for tag in tags)
    for tag in tags & _CHANNELS_FIRST.keys() if is_image else ():
        name = _CHANNELS_FIRST[tag]
        lines += setting.how(pytorch=f"model.to(memory_format=torch.{name}), and the input too.")
        lines += _recipe(setting, reorder, "channels-last")
    return _text(*lines)


def larger_cache(setting: Setting, capacity: int, needed: int, *, is_default: bool) -> str:
    unset = f", or unset it: the default is {capacity}" if is_default else ""
    return _text(
        f"Set {setting.variable('PRIMITIVE_CACHE_CAPACITY')}={capacity}{unset}. It needs at least "
        f"{needed}, and room for nested primitives.",
        *setting.how(api="or call set_primitive_cache_capacity, or keep the primitives yourself."),
    )


def fewer_shapes(setting: Setting, layer: Row, what: str) -> str:
    lines = [
        f"Pad or bucket {what} to a few sizes, and run each once at start-up. Padding adds work, "
        "so compare the whole run."
    ]
    if not kinds.of(layer["kind"]).is_spatial:
        lines += setting.how(
            pytorch="for text, tokenizer(..., padding=True, pad_to_multiple_of=32).",
            tensorflow="Dataset.bucket_by_sequence_length, or padded_batch.",
        )
    return _text(*lines)


def build_early(setting: Setting, row: Row) -> str:
    lines = ["Create these at start-up, or run one warm-up pass before timing or serving."]
    if "gpu" in row["engine"]:
        lines.append("Keep compiled GPU kernels between runs, in the driver's cache or as blobs.")
        if not setting.is_before(2, 6):
            lines += setting.how(api="primitive::get_cache_blob, with OpenCL or Level Zero.")
    elif kinds.of(row["kind"]).is_convolution:
        lines.append(
            "A guess: a very large kernel size or stride makes for much generated code. Another "
            "shape or a newer oneDNN may build faster."
        )
    return _text(*lines)


def keep_primitives(setting: Setting) -> str:
    return _text(
        "Create each primitive once and keep it, or give each call more work.",
        *setting.how(
            pytorch="use larger batches.",
            api="move the primitive_desc and the primitive out of the loop.",
        ),
    )


def free_cores(setting: Setting, row: Row, threads: int | None) -> str:
    """Returns the remedy for stalls, given the signature that lost most to them."""
    if not _on_cpu(row):
        return (
            "A guess: the calls waited for the device. Look for other programs on it, for a "
            "throttled clock, and for buffers that move between host and device."
        )
    lines = ["A guess: the calls waited for a core that something else had."]
    rivals = "data loaders, other processes and a container's CPU quota"
    if setting.runtime == "sequential" or threads == 1:
        lines.append(f"Give the program a core of its own: look at {rivals}.")
    else:
        control = setting.thread_control
        lines.append(f"Run no more threads than there are free cores ({control}). Count {rivals}.")
        if setting.runtime == "openmp":
            lines.append("Where cores must be shared, set OMP_WAIT_POLICY=passive.")
        lines += setting.recipe("threads")
    return _text(*lines, "If the run has many page faults, preload tcmalloc or jemalloc.")


def fewer_threads(setting: Setting) -> str:
    return _text(
        f"Use fewer threads for each call ({setting.thread_control}), and run several instances "
        "side by side to fill the machine. Or give each call more work, with larger batches.",
        *setting.recipe("threads"),
    )


def narrower_type(setting: Setting, row: Row) -> str:
    return _text(
        "If accuracy allows, use bf16. Time the whole model: conversions can cost more than the "
        "kernels gain.",
        *setting.how(
            pytorch="cast the model and its input once, with .to(torch.bfloat16).",
            api="give the tensors data_type::bf16, or set fpmath_mode::bf16 on f32 primitives.",
        ),
        *setting.recipe("bf16", is_lossy=True),
        *tune(setting, row),
    )


def wider_kernel(setting: Setting, row: Row, *, has_rejections: bool) -> str:
    lines = [
        "A guess: the wider kernel wants `any` layouts, channels in multiples of 16 or simpler "
        "attributes, or this oneDNN is too old to have it."
    ]
    if has_rejections:
        lines.append(f"`dnntool why LOG {row['sig']}` shows which kernels turned it down.")
    return _text(*lines, *tune(setting, row))


def flush_denormals(setting: Setting) -> str:
    return _text(
        "Look for weights or inputs below 1.2e-38 in this layer, and set them to zero or flush "
        "denormals.",
        "A guess: a log holds no values, but denormal numbers slow many CPUs down like this. If "
        "there are none, the kernel handles this shape badly.",
        *setting.how(
            pytorch="torch.set_flush_denormal(True), before the first operation starts threads.",
            api="set the CPU's flush-to-zero and denormals-are-zero modes in every thread.",
        ),
        *setting.recipe("flush-denormals"),
    )
