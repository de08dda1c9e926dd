from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")
pytest.importorskip("ipykernel")

ROOT = Path(__file__).parents[2]
TINY = "problem = build.eltwise(MemoryDesc.plain((2, 3)), 'relu')"
RESULTS = {
    "trace": "Costliest problems",
    "trace.summary()": "By kind",
    "trace.top('impl')": "ref:any",
    "trace.doctor()": "reference-fallback",
    "trace.doctor()[0]": "reference-fallback",
    "trace.why()": "chosen",
    "trace.why().decisions[0]": "rejected",
    "trace.diff(trace)": "No single kernel changed",
    "roofline(trace)": "FLOP/B",
    "MemoryDesc((1, 19, 4, 4), 'f32', 'nChw16c')": "2,048 bytes",
    "problem": "relu of 2×3",
    "tiny.replay('numpy')": "eltwise",
    "tiny.tune('numpy')": "eltwise",
    "tiny.check('numpy')": "passed",
    "Finding('rule', '<script>[bold]')": "<script>[bold]",
}


def executed(notebook, **options):
    client = nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3", **options)
    return client.execute(cwd=ROOT)


def shown(cell, mime="text/plain"):
    return "\n".join(output.get("data", {}).get(mime, "") for output in cell.outputs)


@pytest.fixture(scope="module")
def cells():
    """One kernel for all tests, by the name or source of each cell."""
    sources = {
        "light": "import sys, dnntool\n{'polars', 'numpy', 'rich'} & set(sys.modules)",
        "setup": "%load_ext dnntool\n"
        "from dnntool.analysis.roofline import roofline\n"
        "from dnntool.model import Finding, MemoryDesc, build\n"
        "from dnntool.runtime import get_engine\n"
        "trace = dnntool.load('sample_logs/cnn_int8_ref_fallback_avx2.log')\n"
        f"{TINY}\n"
        "relu = get_engine('numpy').create(problem)\n"
        "run = relu.bind(src=relu.allocate('src'), dst=relu.allocate('dst'))",
        "magic": "%%dnntool tiny\nfor _ in range(3): run()\nprint('mine')",
        "failing": "%%dnntool partial\nrun()\n1 / 0",
        "kept": "tiny.summary().exec_calls, partial.summary().exec_calls",
        "misused": "%%dnntool --model nothing\nran = True",
        "not run": "'ran' in dir()",
        "plot": "trace.plot.breakdown();",
        **{source: source for source in RESULTS},
    }
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, sources.values()))
    )
    return dict(zip(sources, executed(notebook, allow_errors=True).cells, strict=True))


def test_importing_loads_no_large_library(cells):
    assert shown(cells["light"]) == "set()"


def test_the_magic_records_its_cell_and_lets_output_through(cells):
    assert "3 calls" in shown(cells["magic"])
    assert "".join(output.get("text", "") for output in cells["magic"].outputs) == "mine\n"


def test_a_failing_cell_fails_and_keeps_its_trace(cells):
    assert cells["failing"].outputs[-1].ename == "ZeroDivisionError"
    assert shown(cells["kept"]) == "(3, 1)"


def test_a_misused_magic_does_not_run_its_cell(cells):
    assert "'nothing' is not defined" in cells["misused"].outputs[0].text
    assert shown(cells["not run"]) == "False"


def test_a_plot_is_shown(cells):
    assert shown(cells["plot"], "image/png")


@pytest.mark.parametrize(("source", "expected"), RESULTS.items())
def test_results_show_as_html_and_text(cells, source, expected):
    assert [output.output_type for output in cells[source].outputs] == ["execute_result"]
    assert expected in shown(cells[source])
    assert expected.replace("<", "&lt;").replace(">", "&gt;") in shown(cells[source], "text/html")


def test_the_example_finds_a_fault_and_proves_the_fix():
    pytest.importorskip("torch")
    cells = executed(nbformat.read(ROOT / "examples" / "slow_model.ipynb", 4)).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    recorded = next(cell for cell in code if cell.source.startswith("%%dnntool slow"))
    compared = next(cell for cell in code if cell.source.startswith("change ="))
    assert "layout-round-trip" in shown(recorded)
    assert any(".depthwise" in shown(cell) for cell in code)
    assert any("channels-last" in shown(cell) for cell in code if "optimize(" in cell.source)
    assert "Wall time of a step" in shown(compared) and "removed" in shown(compared)
    assert sum(bool(shown(cell, "image/png").strip()) for cell in code) == 3
