"""The page asks a library about fallbacks, unless it is told not to."""

import pytest

import dnntool


def test_proven_fixes_are_in_the_page_only_with_probing(samples, cli):
    log = samples / "cnn_int8_ref_fallback_avx2.log"
    trace = dnntool.load(log)
    fixes = trace.why().decisions[0].fixes
    if not fixes:
        pytest.skip("no installed oneDNN reproduces this fallback")
    proven = fixes[0].change.partition(" ")[2]  # a sentence may begin with it
    assert proven in trace.export("html").text
    assert proven not in trace.export("html", probe=False).text
    page = cli("export", log, "--to", "html", "--no-probe").stdout
    assert "reference-fallback" in page and proven not in page
