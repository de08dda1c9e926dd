import pytest


@pytest.fixture(autouse=True)
def usual_look(monkeypatch):
    for name in ("NO_COLOR", "COLORFGBG", "DNNTOOL_THEME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def log_of(tmp_path):
    def write(*lines, name="run.log"):
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    return write
