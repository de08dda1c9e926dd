"""A log that shows nothing gets no all-clear, and start-up hides no finding."""

import pytest

from dnntool.analysis.doctor import doctor
from dnntool.analysis.select import select
from dnntool.trace import Selection, read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, miss, reorder, run

HEADER = log.text(log.header())
REJECTION = "primitive,create:dispatch,convolution,scratchpad memory limit exceeded,src/a.cpp:21"
HEALTHY = [run(conv()), run(conv(32))] * 20
FALLING_BACK = [run(conv(impl="ref:any")), run(conv(32))] * 20


def wall(ms, start=0.0):
    return f"dnntool_verbose,v1,{1.8e12 + start:.6f},wall,1,run,{ms:.6f}\n"


def recorded(lines, *, before_ms=0, after_ms=0):
    calls = log.stamped(lines, start=1.8e12 + before_ms)
    inside = sum(float(line.rpartition(",")[2]) for line in lines)
    return read_text(HEADER + log.text(calls) + wall(before_ms + inside + after_ms))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER, "has no calls"),
        (HEADER + log.text([REJECTION]), "scratchpad memory limit exceeded"),
        (HEADER + log.text([miss(conv())]), "only 1 create line"),
        (HEADER + log.text([run(conv())[:60]] * 3), "3 lines of the log are cut short"),
        (HEADER + log.text([run(conv()), *[run(conv())[:60]] * 9]), "against 1 whole record"),
        (wall(5000), "took 5 s and made no calls"),
        (HEADER + log.text([run(reorder("8x8", "ab", "ba"))]), "only moved data"),
    ],
)
def test_nothing_judged_does_not_pass(cli, tmp_path, text, words):
    path = tmp_path / "a.log"
    path.write_text(text)
    assert words in doctor(read_text(text)).to_json()["unjudged"]
    done = cli("doctor", path, "--fail")
    assert done.returncode == 2
    assert done.stdout.startswith("Nothing to judge") and "Nothing to fix" not in done.stdout


def test_a_healthy_log_is_judged_and_its_damage_is_named():
    diagnosis = doctor(log.trace([*HEALTHY, run(conv())[:60]]))
    assert (diagnosis.unjudged, diagnosis.findings) == (None, ())
    assert "Not judged: 1 line cut short." in diagnosis.notes


def test_a_few_calls_in_a_long_run_are_low_coverage():
    for trace in (recorded(HEALTHY[:2], before_ms=5000), recorded(HEALTHY, after_ms=9000)):
        (finding,) = doctor(trace)
        assert finding.rule == "low-coverage" and finding.share > 0.99
    short = doctor(recorded(HEALTHY, before_ms=5000, after_ms=300))
    assert not short.findings
    assert "Not judged: 5.3 s before the first call and after the last." in short.notes


def paused(lines, at, ms):
    return log.trace(log.stamped(lines[:at]) + log.stamped(lines[at:], start=1.8e12 + ms))


@pytest.mark.parametrize(
    "trace",
    [
        recorded(FALLING_BACK, before_ms=60_000),
        recorded(FALLING_BACK[:2], before_ms=60_000),
        read_text(log.text(FALLING_BACK) + wall(60_000)),
        recorded([miss(conv(), 60_000), *FALLING_BACK]),
        recorded([run(reorder("8x8", "ab", "ba"), 60_000), *FALLING_BACK]),
        paused(FALLING_BACK, 6, 60_000),
    ],
    ids=["imports", "one pass", "no timestamps", "creation", "packing", "compiling in step 4"],
)
def test_a_long_start_up_folds_no_finding(trace):
    assert "reference-fallback" in [finding.rule for finding in doctor(trace)]


def test_a_start_up_does_not_outrank_what_every_step_loses():
    assert doctor(recorded(FALLING_BACK, before_ms=60_000))[0].rule == "reference-fallback"


def test_a_finding_is_folded_if_every_step_is_spent_elsewhere():
    diagnosis = doctor(log.trace(log.stamped(FALLING_BACK, gap_ms=500)))
    assert [finding.rule for finding in diagnosis.folded] == ["reference-fallback"]


def test_the_steady_state_has_no_second_warm_up(samples):
    whole = read_logs([samples / "resnet50_f32_nchw.log"])
    diagnoses = (
        doctor(t, rules="low-coverage") for t in (whole, select(whole, Selection(steady=True)))
    )
    assert len({diagnosis[0].message for diagnosis in diagnoses}) == 1


def test_a_build_that_logging_breaks_is_named_first(cli, tmp_path):
    path, broken = tmp_path / "a.log", HEADER.replace("commit 0", "commit 12bc410b70aa")
    for calls in (FALLING_BACK, [run(reorder("8x8", "ab", "ba"))]):
        path.write_text(broken + log.text(calls))
        done = cli("doctor", path, "--fail", "--json")
        assert (done.returncode, done.json["findings"][0]["rule"]) == (1, "untrusted-recording")
    assert cli("summary", path, "--kind", "conv").stdout.startswith("THE PROGRAM'S RESULTS CANNOT")
    assert "OpenVINO 2026.5" in doctor(read_text(broken + log.text([miss(conv())]))).unjudged
    assert doctor(read_text(HEADER + log.text(HEALTHY))).findings == ()


@pytest.mark.parametrize(("version", "level"), [("3.1.0", "2"), ("3.2.0", "all")])
def test_the_advice_on_recording_fits_the_version(version, level):
    diagnosis = doctor(read_text(log.text(log.header(version=version))))
    assert f"ONEDNN_VERBOSE={level}." in diagnosis.unjudged
