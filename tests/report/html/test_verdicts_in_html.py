"""The HTML report gives no all-clear on what it could not judge."""

from dnntool.analysis.diff import diff
from dnntool.report.html.pages import diff_page, trace_page
from tests.analysis import lines as log
from tests.analysis.lines import conv, run

STEP = [run(conv()), run(conv(32))]


def test_a_log_without_calls_has_nothing_to_judge():
    empty, healthy = trace_page(log.trace([])), trace_page(log.trace(STEP * 5))
    assert "Nothing to judge" in empty and "Nothing to fix" not in empty
    assert "Nothing to fix" in healthy and "Nothing to judge" not in healthy


def test_a_diff_leads_with_the_step_or_with_why_there_is_none():
    before = log.trace(log.stamped(STEP * 5))
    slower = diff_page(diff(before, log.trace(log.stamped(STEP * 5, gap_ms=1))))
    assert "+100.0%" in slower and "(between calls)" in slower
    crashed = diff_page(diff(before, log.trace(log.stamped(STEP[:1]))))
    assert "cannot be compared" in crashed and "beyond the noise" not in crashed
