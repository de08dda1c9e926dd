import math

import pytest

torch = pytest.importorskip("torch")

from dnntool.lab.optimize.inside import compare  # noqa: E402
from dnntool.lab.optimize.inside.branches import watch_call  # noqa: E402
from dnntool.lab.optimize.inside.workload import Sample  # noqa: E402

MODES = {"grad": False, "inference_mode": False, "autocast": ""}


def answer(output, *passes):
    return compare.Answer(dict(compare.leaves(output)), list(passes))


def token_pass(token, logits):
    return compare.Pass.of((torch.tensor([[token]]),), {}, {"logits": torch.tensor([[logits]])})


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        ([3.0, 4.0], [3.0, 4.0], 0),
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([3.0, math.nan], [3.0, 4.0], math.inf),
        ([3.0, math.nan], [3.0, math.nan], 0),
        ([2.0, -math.inf], [1.0, -math.inf], 1),
        ([2.0, -3.4e38], [1.0, -3.4e38], 1),
        ([1.0, 0.0], [1.0, -math.inf], math.inf),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
    ],
)
def test_the_error_of_an_output(got, expected, error):
    large = torch.full((100,), 1e6)  # it must not hide the error of a smaller output
    ours, theirs = (answer({"large": large, "x": torch.tensor(x)}) for x in (got, expected))
    assert compare.error_of(ours, theirs)[0] == pytest.approx(error)


@pytest.mark.parametrize("got", [(torch.ones(1, 2), "a"), (torch.ones(2), "b"), (torch.ones(2),)])
def test_another_structure_is_a_mismatch(got):
    with pytest.raises(compare.Mismatch):
        compare.error_of(answer(got), answer((torch.ones(2), "a")))


def test_generation_compares_logits_although_the_tokens_agree():
    theirs = answer(torch.tensor([1]), token_pass(0, [-1001.0, -999.0]))
    ours = answer(torch.tensor([1]), token_pass(0, [-1001.5, -998.5]))
    assert compare.error_of(ours, theirs) == (pytest.approx(0.5), "logits less their mean")
    assert compare.error_of(theirs, theirs)[0] == 0


def test_logits_after_another_token_are_not_compared():
    first = token_pass(0, [1.0, 2.0])
    theirs = answer(torch.tensor([0, 1]), first, token_pass(1, [1.0, 2.0]))
    ours = answer(torch.tensor([0, 2]), first, token_pass(2, [9.0, 0.0]))
    assert (compare.logits_error(ours, theirs)[0], compare.error_of(ours, theirs)[0]) == (0, 0.5)
    assert compare.has_other_tokens(ours, theirs) and not compare.has_other_tokens(ours, ours)


@pytest.mark.parametrize(
    ("model", "branches"),
    [
        (lambda x: x + 1 if x.sum() > 100 else x, True),
        (lambda x: x * (x + 1).max().item(), True),
        (lambda x: x[: int(x.argmax())], True),
        (lambda x: len(x[x > 0]), True),
        (lambda x: x + 1 if x.shape[0] > 100 else x, False),
        (lambda x: x * torch.ones(3).sum().item(), False),
        (lambda x: x if torch.jit.is_tracing() or x.any() else -x, False),
        (lambda x: torch.where(x > 0, x, -x), False),
    ],
)
def test_a_branch_on_values_is_found(model, branches):
    place, _ = watch_call(model, Sample((torch.randn(4),), {}, MODES))
    assert place.startswith("test_compare.py:") == branches
