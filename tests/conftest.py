import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job inherits these as ignored, and the tests that send them would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGQUIT"):
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

ROOT = Path(__file__).parent.parent
NEEDS_CPU = "needs a CPU with"  # which cannot be installed

# A pattern in the reason for a skip, and the part that is then missing.
OPTIONAL_PARTS = {
    "DNNTOOL_TEST_LIBDNNL": "a second libdnnl (set DNNTOOL_TEST_LIBDNNL, as .ci/run does)",
    "(?i)torch": "PyTorch (.venv/bin/pip install torch)",
    "no OpenCL device": "an OpenCL driver (apt install pocl-opencl-icd)",
    "C compiler": "a C compiler (apt install gcc)",
}


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture(scope="session")
def samples():
    return ROOT / "sample_logs"


@pytest.fixture(scope="session")
def cli():
    """Runs `dnntool` as its own process. No run may end in a traceback."""

    def run(*args, **options):
        options = {"capture_output": True, "text": True, "timeout": 600, **options}
        options["env"] = {**options.get("env", os.environ), "COLUMNS": "160"}
        done = subprocess.run([sys.executable, "-m", "dnntool", *map(str, args)], **options)
        assert "Traceback (most recent call last)" not in str(done.stderr), done.stderr
        return Finished(done.args, done.returncode, done.stdout, done.stderr)

    return run


def skip_reasons(config):
    """Returns the reason of each skipped test. Under xdist, only the controller reports them."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return []
    reports = reporter.stats.get("skipped", [])
    return [report.longrepr[2].removeprefix("Skipped: ") for report in reports]


def missing_part(reason):
    """Returns what a skipped test needs and how to get it, or else the test's own reason."""
    parts = (f"need {part}" for sign, part in OPTIONAL_PARTS.items() if re.search(sign, reason))
    return next(parts, f"({' '.join(reason.split())})")


def pytest_sessionfinish(session):
    """Where every optional part is installed, a skipped test means that one is broken."""
    broken = [each for each in skip_reasons(session.config) if not each.startswith(NEEDS_CPU)]
    if os.environ.get("DNNTOOL_TEST_NO_SKIPS") and broken:
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_unconfigure(config):
    """Ends the output with one line on what was left out. `-rs` lists the tests."""
    if counts := Counter(map(missing_part, skip_reasons(config))):
        parts = "; ".join(f"{count} {part}" for part, count in counts.most_common())
        config.pluginmanager.get_plugin("terminalreporter").write_line(f"Skipped: {parts}.")
