import os
import stat

import polars as pl
import pytest

import dnntool
from dnntool import DnntoolError
from dnntool.report.export import export
from dnntool.report.output import atomic_file, check_destination, write_text
from tests.report.lines import MATMUL, REORDER, call, scope, trace_of


def test_nothing_is_replaced_without_force(tmp_path):
    path = tmp_path / "out"
    write_text(path, "old")
    path.chmod(0o600)
    with pytest.raises(DnntoolError, match="--force"):
        write_text(path, "new")
    assert path.read_text() == "old"
    write_text(path, "new", force=True)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)
    assert os.listdir(tmp_path) == ["out"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(DnntoolError, match="exists"), atomic_file(path) as file:
        file.write(b"mine")
        path.write_text("theirs")
    assert path.read_text() == "theirs"
    assert os.listdir(tmp_path) == ["out"]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path, force=True) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out"]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new", force=True)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("to", ["parquet", "perfetto"])
def test_a_full_disk_leaves_no_file(cli, samples, tmp_path, to):
    def limit_files():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    log, path = samples / "all_kinds.log", tmp_path / "out"
    done = cli("export", log, "--to", to, "-o", path, preexec_fn=limit_files)
    assert (done.returncode, os.listdir(tmp_path)) == (2, [])
    assert f"cannot write {path}: File too large" in done.stderr


def test_the_log_is_never_the_output(cli, tmp_path):
    log = tmp_path / "run.log"
    log.write_text(call(REORDER + "2x3") + "\n")
    done = cli("export", log, "--to", "csv", "-o", log, "--force")
    assert done.returncode == 2
    assert log.read_text().startswith("onednn_verbose")


@pytest.mark.parametrize(("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet)])
def test_tables_have_every_event(cli, samples, tmp_path, suffix, read):
    log, path = samples / "resnet50_f32_nchw.log", tmp_path / f"events.{suffix}"
    assert cli("export", log, "-o", path).returncode == 0
    rows, lines = read(path).filter(op="exec"), log.read_text().splitlines()
    assert rows.height == sum(",primitive,exec," in line for line in lines)
    for row in rows.iter_rows(named=True):
        fields = lines[row["line"] - 1].split(",")
        assert [row["start"], row["ms"]] == [float(fields[2]), float(fields[-1])]
        assert [row["kind"], row["impl"], row["problem"]] == [fields[6], fields[7], fields[-2]]


def test_a_table_has_work_and_modules_and_no_formula():
    hostile = MATMUL.format("f32").replace("brg:avx2", "=cmd()")
    trace = trace_of(call(hostile + "2x3:3x4", at=1), scope("@fc", 0, 5))
    [row] = pl.read_csv(trace.export("csv").data).to_dicts()
    assert (row["flops"], row["bytes"]) == (2 * 2 * 3 * 4, 4 * (6 + 12 + 8))
    assert (row["impl"], row["module"]) == ("'=cmd()", "'@fc")
    assert pl.read_parquet(trace.export("parquet").data)["impl"][0] == "=cmd()"


def test_a_diff_is_a_table_too(cli, samples):
    before, after = (samples / f"resnet50_f32_nchw{name}.log" for name in ("", "_avx2"))
    rows = pl.read_csv(cli("export", after, "--baseline", before, "--to", "csv").stdout.encode())
    convolutions = rows.filter(kind="convolution")
    assert convolutions["impl_before"].str.contains("avx512").all()
    assert convolutions["impl_after"].str.contains("avx2|gemm").all()
    with pytest.raises(DnntoolError, match="a diff exports as html"):
        export(dnntool.load(before).diff(after), "perfetto")


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path, monkeypatch):
    check_destination(tmp_path / "out")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    check_destination(os.devnull)
    with pytest.raises(DnntoolError, match="not writable"):
        check_destination(tmp_path / "out")
