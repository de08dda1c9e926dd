import pytest

from dnntool.runtime import get_engine
from tests.checks.stress import planted_calls, planted_numerics, planted_shortcuts, planted_unseen

PLANTED = planted_numerics.PLANTED | planted_calls.PLANTED | planted_unseen.PLANTED
PLANTED |= planted_shortcuts.PLANTED


@pytest.mark.parametrize("name", PLANTED)
def test_the_bug_is_found_and_its_twin_passes(check, name):
    engine, planted = get_engine("numpy"), PLANTED[name]
    engine.isa = "avx512_core_vnni"  # on a CPU without it, some int8 errors are excused
    twin = check(planted.problem, engine, impl=planted.kernel(bug=False))
    assert twin.ok, [finding.message for finding in twin.findings] or twin.cases
    found = check(planted.problem, engine, impl=planted.kernel(bug=True)).findings
    assert [finding.rule for finding in found] == [planted.rule], found
    assert found[0].family
    assert planted_calls.WAYS.get(name, "") in (found[0].way or "")
