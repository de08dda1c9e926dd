import inspect
import subprocess
import sys

import pytest

import dnntool
from dnntool.analysis.modernize import modernize
from dnntool.errors import NotationError
from dnntool.model import Problem, build, kinds
from dnntool.model.kinds.base.benchdnn import options, sizes
from dnntool.report.benchdnn import NoReproducer, reproducer, reproducers
from dnntool.report.words import shape_in_words, tensors_in_words
from dnntool.runtime.inputs import make_inputs

FIELDS = "forward_inference,src:f32::blocked:ab::f0 dst:bf16::blocked:ab::f0,,axis:1,8x32"
LINE = f"onednn_verbose,v1,primitive,exec,cpu,prefix_sum,jit:avx2,{FIELDS},0.25\n"


@pytest.fixture
def prefix_sum():
    class PrefixSum(kinds.Kind):
        name, driver = "prefix_sum", "scan"
        has_channels = False

        def add_tensors(self, args):
            args.add_same_size()

        def flops(self, problem):
            return problem["src"].elements

        def title(self, problem):
            return "running total"

        benchdnn_options = (
            options.Types("sdt", "src"),
            options.Types("ddt", "dst"),
            options.Tags("stag", src="abx"),
            options.Tags("dtag", dst="any"),
            options.Whole("axis", "1"),
        )
        benchdnn_sizes = sizes.Listed("src")

        def values(self, draw):
            return draw.among(3, 5)

        def examples(self):
            yield "rows", Problem.parse(f"prefix_sum,{FIELDS}")

    yield
    del kinds.KINDS["prefix_sum"]


def test_one_class_is_enough_for_a_new_kind(prefix_sum, tmp_path):
    (tmp_path / "a.log").write_text(LINE)
    trace = dnntool.load(tmp_path / "a.log")
    fields = trace.signatures["kind", "prop", "mds", "attrs", "aux", "problem"].row(0)
    problem = Problem.from_fields(*fields)

    assert (problem.flops, problem.nbytes) == (8 * 32, 8 * 32 * (4 + 2))
    assert shape_in_words(problem) == "running total of 8×32, along axis 1, inference"
    assert tensors_in_words(problem)[1] == ("dst", "8×32", "bf16", "ab", "")
    assert reproducers(trace)["arguments"].item() == (
        "--scan --allow-enum-tags-only=0 --sdt=f32 --ddt=bf16 --stag=ab --dtag=ab --axis=1 8x32"
    )
    assert modernize(problem) == (problem, ())
    assert set(make_inputs(problem)["src"].flat) == {3, 5}
    assert kinds.examples()["prefix_sum/forward_inference/rows"] == problem


def test_a_kind_that_nobody_defined_is_read_but_not_modelled():
    problem = Problem.parse(f"prefix_sum,{FIELDS}")
    assert (problem.flops, problem.nbytes) == (None, None)
    assert shape_in_words(problem) == "prefix sum of 8×32, along axis 1, inference"
    assert tensors_in_words(problem)[1] == ("dst", "", "bf16", "ab", "")
    with pytest.raises(NotationError, match="not modelled"):
        modernize(problem)
    with pytest.raises(NoReproducer, match="no driver for prefix_sum"):
        reproducer(signature(problem))


def signature(problem):
    names = "kind", "prop", "mds", "attrs", "aux", "problem"
    return dict(zip(names, problem.fields, strict=True), engine="cpu", component="primitive")


@pytest.mark.parametrize("name", kinds.where(lambda kind: kind.is_runnable and not kind.runs_as))
def test_a_runnable_kind_is_complete_and_its_traits_fit_its_examples(name):
    kind = kinds.of(name)
    examples = [problem for _, problem in kind.examples()]
    parameters = inspect.signature(getattr(build, name)).parameters.values()
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters)
    assert {problem.kind for problem in examples} == {name}
    assert all(reproducer(signature(p)).options[0] == f"--{kind.driver}" for p in examples)
    assert kind.has_backward_pass == any(not problem.is_forward for problem in examples)
    assert kind.has_weights_pass == any(p.prop == "backward_weights" for p in examples)
    assert kind.is_compute_heavy == all(problem.flops for problem in examples)


def test_no_kind_sets_a_misspelled_trait():
    for kind in kinds.KINDS.values():
        traits = {name for name in dir(kind) if not callable(getattr(kind, name))}
        assert traits <= set(dir(kinds.Kind())), kind.name


def test_the_model_loads_neither_numpy_nor_polars():
    code = "import sys, dnntool.model.build; sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
