from contextlib import suppress

import pytest

from dnntool.errors import NotationError
from dnntool.lab.probe.changes import changes_of
from dnntool.model import Problem, kinds

MATMUL = (
    "matmul,undef,src:u8::blocked:ab::f0 wei:s8::blocked:ab::f0 bia:f32::blocked:ab::f0_mask3 "
    "dst:{}::blocked:ab::f0,attr-scales:wei:2 attr-zero-points:src0:0 "
    "attr-post-ops:binary_add:f32:1+eltwise_relu,,8x64:64x32"
)


@pytest.mark.parametrize("kind", sorted({each.kind for each in kinds.examples().values()}))
def test_every_change_gives_another_problem_that_a_log_could_hold(kind):
    for problem in [each for each in kinds.examples().values() if each.kind == kind][::5]:
        for change in changes_of(problem):
            changed = None
            with suppress(NotationError):
                changed = change.apply(problem)
            if changed is not None:
                assert str(changed) != str(problem), change.words
                assert Problem.parse(str(changed)).arguments.keys() == changed.arguments.keys()


@pytest.mark.parametrize(
    ("dst", "words", "effect"),
    [
        ("f32", "store weights transposed (ba)", "same"),
        ("f32", "run the eltwise_relu post-op separately", "same"),
        ("bf16", "run the eltwise_relu post-op separately", "rounding"),
        ("u8", "drop the eltwise_relu post-op", "maths"),
        ("f32", "drop the binary_add post-op", "maths"),
        ("f32", "drop the zero points of src", "maths"),
        ("f32", "give the bias one value a channel (mask 2)", "maths"),
        (
            "f32",
            "give the operand of the binary_add post-op the full shape of dst (mask 3)",
            "same",
        ),
        ("f32", "make src s8 instead of u8", "maths"),
    ],
)
def test_a_change_says_what_it_does_to_the_result(dst, words, effect):
    changes = changes_of(Problem.parse(MATMUL.format(dst)))
    assert {each.words: each.effect for each in changes}[words] == effect
