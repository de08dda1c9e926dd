"""Recurrent cells as options of benchdnn's rnn driver."""

import re

from dnntool.model import MemoryDesc, dtypes
from dnntool.report.benchdnn.case import Case, NoReproducer

# Early versions join these into one word, so they are searched for, not looked up by key.
_CELL = re.compile(r"vanilla_(?:rnn|lstm|gru|augru)|lbr_(?:gru|augru)|gru_linear_before_reset")
_DIRECTION = re.compile(r"(?<=directional_)(?:left2right|right2left|concat|sum)")
_ACTIVATION = re.compile(r"(?<=eltwise_)(?:relu|tanh|logistic)")


def rnn(case: Case) -> str:
    aux = case.problem.fields[4]
    cell, direction, activation = (word.search(aux) for word in (_CELL, _DIRECTION, _ACTIVATION))
    if not cell or not direction:
        raise NoReproducer("the line does not name the cell and its direction")
    descs = {name: desc for name, desc in case.problem.descs if not desc.is_absent}
    case.direction("prop")
    case.add("alg", cell[0].replace("gru_linear_before_reset", "lbr_gru").upper())
    case.add("direction", direction[0])
    if cell[0] == "vanilla_rnn":
        case.add("activation", activation[0].upper() if activation else "TANH")
    case.add("flags", case.aux("flags"))
    case.add("cfg", _types(case, descs))
    case.add("tag", *_tags(case, descs))
    states = [descs[name] for name in ("src_layer", "src_iter", "dst_iter") if name in descs]
    case.add("trivial-strides", "false" if any(desc.strides for desc in states) else "true")
    for name, option in ("wei_peephole", "with-peephole"), ("wei_proj", "with-projection"):
        case.add(option, "true" if name in descs else "")

    shape = case.problem.shape
    hidden = output = shape["dhc" if "dhc" in shape.sizes else "dic"]
    if "dlc" not in shape.sizes:
        output = shape["dic"]
    elif "wei_proj" in descs:
        output = shape["dlc"] // (2 if direction[0] == "concat" else 1)
    sizes = "".join(f"{key}{shape[key]}" for key in ("l", "t", "mb", "sic", "slc"))
    return f"{sizes}dhc{hidden}dic{output}"


def _types(case: Case, descs: dict[str, MemoryDesc]) -> str:
    if "src_layer" not in descs or descs["src_layer"].dtype == dtypes.UNLOGGED:
        case.notes.append("data types are not logged: f32 is assumed")
        return "f32"
    source = descs["src_layer"]
    if dtypes.is_integer(source.dtype):
        state = descs.get("src_iter", descs.get("dst_iter", source)).dtype
        return f"{state}{source.dtype}{state}{descs.get('dst_layer', source).dtype}"
    bias = descs.get("bias", source).dtype
    return source.dtype + ("f32" if bias == "f32" != source.dtype else "")


def _tags(case: Case, descs: dict[str, MemoryDesc]) -> list[str]:
    """Backward, the driver applies the weights' tag to their gradient."""
    weights = "wei_layer" if case.problem.is_forward else "diff_wei_layer"
    tags = []
    for name in "src_layer", weights, "dst_layer":
        desc = descs.get(name, MemoryDesc())
        is_chosen = desc.was_any or desc.format_kind or desc.flags or not desc.tag.islower()
        tags.append("any" if is_chosen or (desc.strides and name == weights) else desc.tag)
    return tags
