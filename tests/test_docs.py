"""The examples in the manual run: `python` blocks, and the `$` lines of `console` blocks.

A command must exit with status 0, unless its line ends in a comment such as `# exit status 1`.
"""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from dnntool.runtime import EngineUnavailable, get_engine
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL_MODULES = {"torch": r"import torch|slow_model\.py", "IPython": r"IPython"}
OPTIONAL_ENGINES = {"opencl": r"""["' ]opencl\b""", "onednn": r"""["' ]onednn\b|\btune\b"""}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Returns each command with the lines shown under it, which its output must contain."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    return [part.splitlines() for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


@pytest.fixture
def run(tmp_path):
    for name in ("sample_logs", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "COLUMNS": "100", "MPLBACKEND": "agg"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    return lambda *command: subprocess.run(command, **options)


def skip_without_optional_parts(code):
    for module, sign in OPTIONAL_MODULES.items():
        if re.search(sign, code):
            pytest.importorskip(module)
    for engine, sign in OPTIONAL_ENGINES.items():
        if re.search(sign, code):
            try:
                get_engine(engine)
            except EngineUnavailable as error:
                pytest.skip(str(error))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, run, tmp_path):
    code = "\n".join(blocks(page, "python"))
    skip_without_optional_parts(code)
    (tmp_path / "example.py").write_text(code)
    done = run(sys.executable, "example.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_console_examples(page, run):
    for command, *shown in commands(page):
        skip_without_optional_parts(command)
        check_example(run, command, shown)


@pytest.mark.parametrize(
    ("command", "is_right"),
    [
        ("true", True),
        ("false", False),
        ("false | cat", False),
        ("false  # exit status 1", True),
        ("true  # exit status 1", False),
        ("exit 2  # exit status 1", False),
    ],
)
def test_an_example_must_have_the_status_that_it_states(run, command, is_right):
    with nullcontext() if is_right else pytest.raises(AssertionError):
        check_example(run, command, [])


def check_example(run, command, shown):
    stated = re.search(r"# exit status (\d+)$", command)
    done = run("bash", "-o", "pipefail", "-c", command)
    assert done.returncode == (int(stated[1]) if stated else 0), (command, done.stderr)
    assert "Traceback" not in done.stderr, (command, done.stderr)
    printed = without_figures(done.stdout + done.stderr)
    for line in shown:
        for piece in line.split("…"):
            assert without_figures(piece) in printed, (command, done.stdout)


def without_figures(text):
    return " ".join(re.sub(r"[\d.,]+ ?(?:[µm]?s\b|[%x](?!\d))?|─+", " ", text).split())


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", re.sub(r"`[^`]*`", "", prose(page)))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
