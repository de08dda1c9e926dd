import random

import pytest

from dnntool.execute.timing import verdict


def rounds(*times):
    return dict(enumerate(times))


@pytest.mark.parametrize(
    ("times", "pick", "expected"),
    [
        (rounds(8, 8.1, 8, 8.2, 8), rounds(10, 10, 10.1, 9.9, 10), "faster"),
        (rounds(10, 10, 10.1, 9.9, 10), rounds(8, 8.1, 8, 8.2, 8), "slower"),
        (rounds(*[9.5] * 15), rounds(*[10] * 15), "noise"),  # steady, but too small
        (rounds(5, 5, 5, 20, 20), rounds(10, 10, 10, 10, 10), "noise"),
        (rounds(5, 5), rounds(10, 10), "noise"),  # too few rounds for this gap
        (rounds(1, 1), rounds(500, 510), "faster"),
        (rounds(*[2] * 15), rounds(2, *[9] * 14), "noise"),  # the pick can be as fast
    ],
)
def test_verdicts(times, pick, expected):
    assert verdict(times, pick) == expected


@pytest.mark.parametrize("count", [5, 15])
def test_equal_kernels_on_a_noisy_machine_seldom_differ_and_a_real_gap_shows(count):
    rng = random.Random(0)

    def noisy(ms):
        return rounds(*(ms * rng.lognormvariate(0, 0.08) for _ in range(count)))

    assert sum(verdict(noisy(1), noisy(1)) == "faster" for _ in range(1000)) <= 10
    assert sum(verdict(noisy(0.6), noisy(1)) == "faster" for _ in range(1000)) >= 990
