"""Model-labelled logs, most after public bug reports. Each JSON file says what its log is about."""

import json
import re
from pathlib import Path

import pytest
from rich.console import Console

from dnntool.analysis.dispatch import why
from dnntool.analysis.doctor import doctor
from dnntool.report import render
from dnntool.trace import read_logs

CASES = sorted((Path(__file__).parent / "advice_cases").glob("*.log"))


def printed(result):
    console = Console(width=2000)
    with console.capture() as captured:
        console.print(render(result))
    return " ".join(captured.get().split())


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_doctor_says_what_the_case_is_about(path):
    wanted = json.loads(path.with_suffix(".json").read_text())
    diagnosis = doctor(read_logs([path]))
    text, rules = printed(diagnosis), {finding.rule for finding in diagnosis}
    assert rules >= set(wanted.get("findings", []))
    assert not rules & set(wanted.get("no_findings", []))
    assert not [each for each in wanted.get("mentions", []) if not re.search(each, text)]
    assert not [each for each in wanted.get("never_mentions", []) if re.search(each, text)]


@pytest.mark.parametrize("name", ["cnn_int8_ref_fallback_avx2", "capi_plain_layouts_v3_13"])
def test_why_and_doctor_give_the_same_advice(samples, name):
    trace = read_logs([samples / f"{name}.log"])
    finding = doctor(trace)[0]
    change, grounds, *_ = finding.remedy.splitlines()
    assert f"{change} {grounds}" in printed(why(trace, finding.evidence[0].signature))
