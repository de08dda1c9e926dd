import pytest

from dnntool.checks.builds import build_names, verdict

NAMES = "oneDNN v3.13.4", "oneDNN v3.2.0", "oneDNN v3.12.0"  # in no order


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ("failed passed passed", "a regression in oneDNN v3.13.4"),
        ("failed passed failed", "a regression in oneDNN v3.12.0"),
        ("passed failed failed", "fixed in oneDNN v3.13.4"),
        ("passed failed skipped", "fixed in oneDNN v3.13.4"),
        ("failed failed failed", "in every build"),
        ("failed skipped failed", "not run on the others"),
    ],
)
def test_the_verdict_follows_the_versions(statuses, expected):
    assert verdict(dict(zip(NAMES, statuses.split(), strict=True))) == expected


def test_two_builds_of_one_version_are_told_apart_and_not_ordered():
    names = build_names(["oneDNN v3.2.0 on a CPU"] * 2)
    statuses = dict(zip(names, ["passed", "failed"], strict=True))
    assert verdict(statuses) == "only in oneDNN v3.2.0 (#2)"
