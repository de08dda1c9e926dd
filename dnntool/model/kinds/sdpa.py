"""Fused blocks of a transformer, which are read from logs but not modelled."""

from dnntool.model.kinds.base import Kind
from dnntool.model.kinds.base.benchdnn import Command, NoReproducer, options, sizes

_TAGS = {"qtag": "query", "ktag": "key", "vtag": "val", "dtag": "dst"}
_MASKS = ("buffer_1d", "buffer_2d", "causal_top_left", "causal_bottom_right")


class _Attention(options.Option):
    """All options of benchdnn's sdpa driver. They are only written, as no engine runs an sdpa."""

    def write(self, command: Command) -> None:
        problem = command.problem
        descs = [desc for name in _TAGS.values() if (desc := command.logged(name))]
        if len(descs) < len(_TAGS) or len(problem.shape.tensors) != 3:
            raise NoReproducer("the line does not describe queries, keys, values and the result")
        if problem.attrs.scales or problem.attrs.zero_points:
            raise NoReproducer("benchdnn's sdpa driver cannot quantize keys or values")
        command.notes.append("needs benchdnn 3.13 or later")
        if problem.alg not in ("", "softmax_accurate"):
            command.notes.append(f"benchdnn cannot ask for {problem.alg[:40]}")
        if not problem.is_forward:
            command.add("dir", "BWD_D")
        elif problem.prop == "forward_training":
            command.add("dir", "FWD_D")
        command.add("dt", *(desc.dtype for desc in descs))
        for option, desc in zip(_TAGS, descs, strict=True):
            command.add(option, command.definite_tag(desc))
        if mask := command.aux("msk").replace(":", "_"):
            mask = f"buffer_{mask}" if mask in ("1d", "2d") else mask  # before 3.13
            if mask not in _MASKS:
                raise NoReproducer(f"the mask {mask[:40]} is not understood")
            command.add("mask", mask)
        if buffer := command.logged("msk"):
            command.add("mdt", buffer.dtype)
            command.notes.append("the mask's batch and heads are not logged: one is shared by all")
        command.add("scale", command.aux("scl").partition(":")[0])


class Sdpa(Kind):
    name = driver = "sdpa"
    is_runnable = prints_shape = has_channels = False
    benchdnn_options, benchdnn_sizes = (_Attention("dt"),), sizes.Sizes()


class GatedMlp(Kind):
    name = "gated_mlp"
    ref_is_fast = True  # it runs three matmuls
    is_runnable = prints_shape = False
    ref_is_fast = True
