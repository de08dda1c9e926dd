import io
import json
import shutil

import pytest
from rich.console import Console

from dnntool.checks import CHECKS, gallery
from dnntool.report.text.check import render
from dnntool.runtime import get_engine
from tests.checks.kernels import only_finding

BUFFERS = {
    "scratchpad-overrun": "tmp",
    "buffer-overrun": "src",
    "input-modified": "src",
    "unwritten-output": "dst",
    "uninitialised-read": "tmp",
    "mismatch": "dst",
    "nonzero-padding": "dst",
    "nondeterministic": "dst",
}
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
languages = pytest.mark.parametrize("language", ["python", pytest.param("c", marks=needs_cc)])


@languages
@pytest.mark.parametrize("rule", gallery.RULES)
def test_the_clean_twin_passes_every_check(check, language, rule):
    result = check(gallery.PROBLEM, impl=gallery.kernel(language, rule, fixed=True))
    assert result.ok, result.cases
    assert set(result.passed[0].ran) == set(CHECKS)


@languages
@pytest.mark.parametrize("rule", gallery.RULES)
def test_the_planted_bug_is_reported_under_its_rule(check, language, rule):
    timeout = 1.5 if rule == "hang" else None
    result = check(gallery.PROBLEM, impl=gallery.kernel(language, rule), timeout=timeout)
    finding = only_finding(result)
    assert (finding.rule, finding.details.get("buffer")) == (rule, BUFFERS.get(rule))
    assert finding.details["impl"] == f"{language}:{rule}"
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["findings"][0]["rule"] == rule
    shown = io.StringIO()
    Console(file=shown, width=80).print(render(result, one_line=True), crop=False)
    assert f"ERROR: {rule}" in shown.getvalue()
    assert finding.details["reproduce"] in shown.getvalue()


def test_no_engine_lists_a_gallery_kernel():
    listed = get_engine("numpy").implementation_list(gallery.PROBLEM)
    assert listed
    assert not [cls for cls in listed if cls.__module__.startswith("dnntool.checks")]
