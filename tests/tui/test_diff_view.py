from dnntool.trace.read.follow import LogFeed
from tests.analysis.diff.test_recorded import program
from tests.tui.driving import opened, piloted


@piloted
async def test_recorded_runs_are_explained_by_operator(tmp_path):
    for name, mkl in (("a.log", 4), ("b.log", 14)):
        (tmp_path / name).write_text(program(mkl=mkl))
    async with opened(str(tmp_path / "a.log"), other=LogFeed([str(tmp_path / "b.log")])) as user:
        assert "slower" in user.line("aten::addmm")
        await user.press("B")
        assert "1 problem" in user.sees and "aten::addmm" not in user.sees
