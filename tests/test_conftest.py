"""A test run says what it left out, in one process or in several."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SKIPPING = """
import pytest

@pytest.mark.parametrize("reason", ["needs PyTorch", "could not import 'torch'", "needs luck"])
def test_skips(reason):
    pytest.skip(reason)
"""
OLD_CPU = "import pytest\ndef test_skips(): pytest.skip('needs a CPU with amx')"
SUMMARY = "Skipped: 2 need PyTorch (.venv/bin/pip install torch); 1 (needs luck)."


@pytest.mark.parametrize(
    ("workers", "skipping", "no_skips", "status"),
    [("0", SKIPPING, "", 0), ("2", SKIPPING, "1", 1), ("2", "", "1", 0), ("0", OLD_CPU, "1", 0)],
    ids=["skips allowed", "skips forbidden", "no skip", "an older CPU"],
)
def test_the_last_line_and_the_exit_status(tmp_path, workers, skipping, no_skips, status):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(f"{skipping}\ndef test_passes(): ...\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n", workers],
        cwd=tmp_path,
        env={**os.environ, "DNNTOOL_TEST_NO_SKIPS": no_skips},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert done.stdout.count("Skipped:") == bool(skipping)
    assert (done.stdout.splitlines()[-1] == SUMMARY) == (skipping == SKIPPING)
