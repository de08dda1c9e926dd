"""The examples in the manual run: `python` blocks, and the `$` lines of `console` blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = {
    "torch": r"import torch",
    "pyopencl": r"""["' ]opencl\b""",
    "IPython": r"IPython",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each with the lines shown under it, which its output must contain."""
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
    for module, sign in OPTIONAL.items():
        if re.search(sign, code):
            pytest.importorskip(module)
    if re.search(r"""["' ]onednn\b|\btune\b""", code) and not [
        *Path(sys.prefix).glob("lib/libdnnl*")
    ]:
        pytest.skip("needs the onednn extra")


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
        done = run("bash", "-c", command)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (command, done.stderr)
        printed = without_figures(done.stdout + done.stderr)
        for line in shown:
            for piece in line.split("…"):
                assert without_figures(piece) in printed, (command, done.stdout)


def without_figures(text):
    return " ".join(re.sub(r"[\d.,]+ ?(?:[µm]?s\b|[%x](?!\d))?|─+", " ", text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]*)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
