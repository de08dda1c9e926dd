import pytest

from dnntool.errors import NotationError
from dnntool.model import MemoryDesc, Problem, build


def desc(*dims):
    return MemoryDesc.plain(dims)


def rebuilt(logged):
    """The same problem from a builder, given only tensors and Python values."""
    names, number = logged.arguments, logged.number
    src, weights, dst, bias = (
        next((logged[n] for n in (name, f"diff_{name}") if n in names), None)
        for name in ("src", "weights", "dst", "bias")
    )
    sources = [logged[name] for name in names if name.startswith("src")]
    axes, axis, prop = logged.shape.axes, int(number("axis", 0)), {"prop": logged.prop}
    window = {
        "strides": [a.stride for a in axes],
        "dilation": [a.dilation for a in axes],
        "padding": [a.padding for a in axes],
    } | prop
    positional, named = {
        "convolution": ((src, weights, dst, bias), window),
        "deconvolution": ((src, weights, dst, bias), window),
        "inner_product": ((src, weights, dst, bias), prop),
        "matmul": ((src, weights, dst, bias), {}),
        "pooling": ((src, logged.alg, [a.kernel for a in axes], dst), window),
        "resampling": ((src, dst, logged.alg), prop),
        "eltwise": ((src, logged.alg, number("alpha", 0), number("beta", 0)), prop),
        "softmax": ((src, axis), {"alg": logged.alg, "dst": dst} | prop),
        "lrn": ((src, logged.shape.sizes.get("ls")), {"beta": logged.shape.beta} | prop),
        "shuffle": ((src, axis, int(number("group", 1))), prop),
        "prelu": ((src, weights), prop),
        "batch_normalization": ((src, logged.flags), prop),
        "layer_normalization": ((src, logged.flags), prop),
        "group_normalization": ((src, logged.shape.sizes.get("g"), logged.flags), prop),
        "binary": ((logged.alg, *sources), {"dst": dst}),
        "reduction": ((src, dst, logged.alg), {}),
        "reorder": ((src, dst), {}),
        "concat": ((sources, axis, dst), {}),
        "sum": ((sources, dst), {}),
    }[logged.kind]
    return getattr(build, logged.kind)(*positional, **named, attrs=logged.attrs)


def test_builders_write_the_shapes_and_arguments_that_onednn_logs(samples):
    rows = (line.split(",") for line in (samples / "all_kinds.log").read_text().splitlines())
    distinct = {(r[5], *r[7:12]) for r in rows if r[3:4] == ["exec"] and r[5] != "rnn"}
    problems = [Problem.from_fields(*fields) for fields in distinct]
    assert len({problem.kind for problem in problems}) == 19
    for logged in problems:
        built = rebuilt(logged)
        assert built.shape == logged.shape
        assert built.arguments.keys() == logged.arguments.keys()
        assert Problem.parse(str(built)) == built
        forward = build.forward_of(logged)
        assert forward.is_forward and forward.shape == logged.shape


def test_unlogged_parameters_appear_only_when_they_differ():
    data = desc(2, 4, 3)
    assert build.lrn(data).aux == (("alg", "lrn_across_channels"),)
    assert build.sum([data, data], scales=[1, 1]).aux == ()
    assert build.layer_normalization(data).aux == (("flags", ""),)
    assert build.lrn_parameters(build.lrn(data, 3, alpha=0.5, k=2)) == (3, 0.5, 0.75, 2)
    assert build.sum_scales(build.sum([data, data], scales=[1 / 3, -2])) == [1 / 3, -2]
    assert build.epsilon(Problem.parse(str(build.batch_normalization(data, eps=1e-3)))) == 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: build.convolution(desc(1, 3, 8, 8), desc(4, 5, 3, 3)), "wei is 4x5x3x3"),
        (lambda: build.convolution(desc(1, 3, 2, 2), desc(4, 3, 3, 3)), "does not fit"),
        (lambda: build.pooling(desc(1, 3, 8), "max", 2, strides=0), "strides 0"),
        (lambda: build.matmul(desc(2, 3), desc(4, 5)), "cannot be multiplied"),
        (lambda: build.binary("add", desc(2, 3), desc(2, 4)), "do not broadcast"),
        (lambda: build.concat([desc(2, 3), desc(3, 4)], 0), "only along axis 0"),
        (lambda: build.softmax(desc(2, 3), 2), "no axis 2"),
        (lambda: build.reorder(desc(2, 3), desc(3, 2)), "dst is 3x2"),
        (lambda: build.eltwise(desc(2), "relu", prop="sideways"), "propagation kind"),
    ],
)
def test_inconsistent_values_are_refused(make, message):
    with pytest.raises(NotationError, match=message):
        make()
