import pytest

from dnntool.analysis.summary import summary
from dnntool.trace import read_text
from tests.trace.support import exec_line


@pytest.mark.parametrize(("status", "has_failed"), [(3, True), (-11, True), (-2, False)])
def test_the_summary_says_that_the_program_failed(status, has_failed):
    result = summary(read_text(f"{exec_line()}dnntool_verbose,v1,exit,{status}\n"))
    assert "other" not in result.line_counts
    assert (f"failed with status {status}" in " ".join(result.warnings)) == has_failed
