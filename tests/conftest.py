import json
import os
import subprocess
import sys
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

ROOT = Path(__file__).parent.parent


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


def pytest_sessionfinish(session):
    """Where every optional part is installed, a skipped test means that one is broken."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("DNNTOOL_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
