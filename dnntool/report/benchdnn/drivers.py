"""Each kind of primitive as the options of its benchdnn driver. Each returns the descriptor."""

from collections.abc import Callable

from dnntool.model import MemoryDesc, Shape, unlogged
from dnntool.report.benchdnn.case import Case, NoReproducer, strides_of

_COMPENSATIONS = {"s8m": "s8s8_comp", "zpm": "zp_comp"}


def _dims(*descs: MemoryDesc) -> str:
    return Shape.of_tensors(*(desc.dims for desc in descs)).text


def _named_dims(desc: MemoryDesc, prefix: str = "", suffix: str = "") -> str:
    if not 2 <= len(desc.dims) <= 5:
        raise NoReproducer("this benchdnn driver takes 2 to 5 dimensions")
    return Shape.of_data(desc.dims, prefix, suffix).text


def _windows(case: Case, head: str) -> str:
    """The logged text, unless an old version added a height of 1 to 1-D data."""
    shape, rank = case.problem.shape, len(case.tensor("src").dims) - 2
    if rank == len(shape.axes):
        return shape.text
    return Shape.of_windows(head, shape.axes[-rank:]).text


def _sources(case: Case) -> list[MemoryDesc]:
    return [arg.desc for name, arg in case.problem.arguments.items() if name.startswith("src")]


def _weighted(case: Case, *, takes_strides: bool) -> None:
    src, weights, dst = map(case.tensor, ("src", "weights", "dst"))
    dst = dict(case.problem.descs).get("src_fused", dst)  # what a depthwise post-op reads
    case.add("dt", src.dtype, weights.dtype, dst.dtype)
    if {"bias", "diff_bias"} & case.problem.arguments.keys():
        case.add("bia-dt", case.tensor("bias").dtype)
    if takes_strides:
        case.layouts(stag=src, wtag=weights, dtag=dst)
    else:
        for option, desc in ("stag", src), ("wtag", weights), ("dtag", dst):
            case.add(option, case.tag(desc))


def _convolution(case: Case) -> str:
    case.direction()
    case.add("alg", case.problem.alg.rpartition("_")[2].replace("winograd", "wino"))
    _weighted(case, takes_strides=case.problem.kind == "convolution")
    shape = case.problem.shape
    groups = f"g{shape['g']}" if "g" in shape.sizes else ""
    text = _windows(case, f"{groups}mb{shape['mb']}_ic{shape['ic']}oc{shape['oc']}")
    # g1 would give the weights a group dimension, which old versions print regardless.
    is_grouped = len(case.tensor("weights").dims) > len(case.tensor("src").dims)
    return text if is_grouped else text.replace(groups, "", 1)


def _inner_product(case: Case) -> str:
    case.direction()
    _weighted(case, takes_strides=False)
    return _named_dims(case.tensor("src"), suffix=f"oc{case.problem.shape['oc']}")


def _matmul(case: Case) -> str:
    problem = case.problem
    _weighted(case, takes_strides=True)
    if "bias" in problem.arguments:
        last = 1 << len(problem["dst"].dims) - 1
        case.add("bia_mask", last if problem["bias"].mask is None else problem["bias"].mask)
    case.add("runtime_dims_masks", case.aux("runtime_dims_masks"))
    return _dims(problem["src"], problem["weights"])


def _brgemm(case: Case) -> str:
    src, weights, dst = map(case.tensor, ("src", "weights", "dst"))
    case.add("dt", src.dtype, weights.dtype, dst.dtype)
    case.add("ld", *(desc.strides[0] if desc.strides else "" for desc in (src, weights, dst)))
    for key in "bs", "beta":
        case.add(key, case.aux(key))
    return _dims(src, weights)


def _one_tensor(case: Case) -> MemoryDesc:
    """For drivers whose tensors all take the type and layout of the first logged one."""
    slots = [arg for arg in case.problem.arguments.values() if arg.slot is not None]
    if not slots:
        raise NoReproducer("the line describes no tensor")
    desc = min(slots, key=lambda arg: arg.slot or 0).desc
    case.direction()
    case.add("dt", desc.dtype)
    if strides_of(desc) and case.problem.kind == "batch_normalization":
        case.add("strides", strides_of(desc), strides_of(desc))
    else:
        case.add("tag", _definite_tag(case, desc))
    return desc


def _definite_tag(case: Case, *descs: MemoryDesc) -> str:
    """benchdnn builds the forward pass first, whose source cannot be `any`."""
    return next((case.chosen_tag(desc) for desc in descs if not desc.is_any), "abx")


def _eltwise(case: Case) -> str:
    desc = _one_tensor(case)
    case.add("alg", case.problem.alg.removeprefix("eltwise_").replace("_use_dst_for_bwd", "_dst"))
    for key in "alpha", "beta":
        case.add(key, case.problem.number(key, 0.0))
    return _dims(desc)


def _shuffle(case: Case) -> str:
    desc = _one_tensor(case)
    case.add("axis", case.aux("axis"))
    case.add("group", case.aux("group") or case.aux("group_size"))
    return _dims(desc)


def _lrn(case: Case) -> str:
    desc = _one_tensor(case)
    case.add("alg", "WITHIN" if "within" in case.problem.alg else "ACROSS")
    size, _, beta, _ = unlogged.lrn_parameters(case.problem)
    return _named_dims(desc, suffix=f"ls{size}beta{beta:g}")


def _batch_normalization(case: Case) -> str:
    desc = _one_tensor(case)
    case.add("flags", case.problem.flags)
    return _named_dims(desc)


def _two_typed_normalization(case: Case) -> str:
    problem, src, dst = case.problem, case.tensor("src"), case.tensor("dst")
    case.direction()
    case.add("dt", src.dtype, dst.dtype)
    case.add("tag", _definite_tag(case, src), case.tag(dst))
    case.add("flags", problem.flags)
    if problem.kind == "group_normalization":
        return _named_dims(src, prefix=f"g{problem.shape['g']}")
    logged = {name: desc for name, desc in problem.descs if not desc.is_absent}
    case.add("stat_tag", case.tag(logged["stats"]) if "stats" in logged else "undef")
    case.add("ss_dt", next((logged[n].dtype for n in ("scale", "shift") if n in logged), ""))
    return _dims(src)


def _pooling(case: Case) -> str:
    src, dst = case.tensor("src"), case.tensor("dst")
    case.direction()
    case.add("alg", case.problem.alg)
    case.add("dt", src.dtype, dst.dtype)
    case.add("tag", _definite_tag(case, src, dst))
    return _windows(case, "mb{}ic{}".format(*src.dims))


def _resampling(case: Case) -> str:
    src, dst = case.tensor("src"), case.tensor("dst")
    case.direction()
    case.algorithm()
    case.add("sdt", src.dtype)
    case.add("ddt", dst.dtype)
    case.add("tag", _definite_tag(case, src, dst))
    if not 3 <= len(src.dims) == len(dst.dims) <= 5:
        raise NoReproducer("resampling takes 3 to 5 dimensions")
    axes = zip("dhw"[5 - len(src.dims) :], src.dims[2:], dst.dims[2:], strict=True)
    return "mb{}ic{}".format(*src.dims) + "".join(f"_i{n}{i}o{n}{o}" for n, i, o in axes)


def _source_and_destination(case: Case) -> tuple[MemoryDesc, MemoryDesc]:
    src, dst = case.tensor("src"), case.tensor("dst")
    case.add("sdt", src.dtype)
    case.add("ddt", dst.dtype)
    case.add("stag", _definite_tag(case, src, dst))
    case.add("dtag", case.tag(dst))
    return src, dst


def _softmax(case: Case) -> str:
    case.direction()
    src, _ = _source_and_destination(case)
    case.add("alg", case.problem.alg)
    case.add("axis", case.aux("axis"))
    return _dims(src)


def _reduction(case: Case) -> str:
    descs = _source_and_destination(case)
    case.algorithm()
    for key in "p", "eps":
        case.add(key, case.aux(key))
    return _dims(*descs)


def _prelu(case: Case) -> str:
    src, weights = case.tensor("src"), case.tensor("weights")
    case.direction()
    case.add("sdt", src.dtype, weights.dtype)
    case.add("stag", _definite_tag(case, src), case.tag(weights))
    return _dims(src, weights)


def _reorder(case: Case) -> str:
    src, dst = case.tensor("src"), case.tensor("dst")
    case.add("sdt", src.dtype)
    case.add("ddt", dst.dtype)
    case.layouts(stag=src.but(props=""), dtag=dst.but(props=""))
    flags = [f"{_COMPENSATIONS[e[:3]]}:{e[3:]}" for e in dst.extras if e[:3] in _COMPENSATIONS]
    case.add("oflag", "+".join(flags))
    if src.flags or (dst.flags and not flags):
        case.notes.append("benchdnn cannot ask for this compensation: it is left out")
    case.add("runtime-dim-mask", case.aux("runtime-dim-mask"))
    return _dims(src)


def _binary(case: Case) -> str:
    descs = *_sources(case)[:2], case.tensor("dst")  # benchdnn derives the condition of a select
    case.algorithm()
    case.add("sdt", descs[0].dtype, descs[1].dtype)
    case.add("ddt", descs[2].dtype)
    # Next to strides, only the default tag is allowed.
    tags = zip(descs, ("abx", "any"), strict=False)
    case.add("stag", *(default if strides_of(desc) else case.tag(desc) for desc, default in tags))
    case.add("dtag", "" if strides_of(descs[2]) else case.tag(descs[2]))
    case.add("strides", *map(strides_of, descs))
    return _dims(*descs[:2])


def _sum_or_concat(case: Case) -> str:
    sources, dst = _sources(case), case.tensor("dst")
    if not sources:
        raise NoReproducer("the line describes no source")
    is_sum = case.problem.kind == "sum"
    case.add("sdt", *(desc.dtype for desc in (sources if is_sum else sources[:1])))
    case.add("ddt", dst.dtype)
    case.add("stag", *(_definite_tag(case, desc) for desc in sources))
    case.add("dtag", case.tag(dst))
    if is_sum:
        case.add("scales", *unlogged.sum_scales(case.problem))
        return _dims(dst)
    if len({desc.dtype for desc in sources}) > 1:
        case.notes.append("benchdnn gives all sources the type of the first")
    case.add("axis", case.aux("axis"))
    return _dims(*sources)


def _zero_pad(case: Case) -> str:
    if not case.problem.descs or not case.problem.shape.tensors:
        raise NoReproducer("the line describes no tensor")
    case.add("dt", case.problem.descs[0][1].dtype)
    case.add("tag", case.problem.descs[0][1].tag)
    return case.problem.shape.text


DRIVERS: dict[str, tuple[str, Callable[[Case], str]]] = {
    "batch_normalization": ("bnorm", _batch_normalization),
    "binary": ("binary", _binary),
    "brgemm": ("brgemm", _brgemm),
    "concat": ("concat", _sum_or_concat),
    "convolution": ("conv", _convolution),
    "deconvolution": ("deconv", _convolution),
    "eltwise": ("eltwise", _eltwise),
    "group_normalization": ("gnorm", _two_typed_normalization),
    "inner_product": ("ip", _inner_product),
    "layer_normalization": ("lnorm", _two_typed_normalization),
    "lrn": ("lrn", _lrn),
    "matmul": ("matmul", _matmul),
    "pooling": ("pool", _pooling),
    "prelu": ("prelu", _prelu),
    "reduction": ("reduction", _reduction),
    "reorder": ("reorder", _reorder),
    "resampling": ("resampling", _resampling),
    "shuffle": ("shuffle", _shuffle),
    "softmax": ("softmax", _softmax),
    "sum": ("sum", _sum_or_concat),
    "zero_pad": ("zeropad", _zero_pad),
}
