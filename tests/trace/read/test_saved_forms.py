"""A log as people save or paste it says the same as the clean one."""

import bz2
import gzip
import json
import lzma
import textwrap
import zipfile

import pytest
from xopen import xopen

import dnntool
from dnntool import DnntoolError
from dnntool.trace import read_text
from dnntool.trace.read import blocks
from tests.trace.support import SAMPLES, assert_same_meaning, damaged_lines, exec_line

TEXT = (SAMPLES / "capi_plain_layouts_v3_13.log").read_text()
TEXT += (SAMPLES / "cnn_graph_fusion.log").read_text()[:9000].rpartition("\n")[0] + "\n"
CLEAN = read_text(TEXT)


def each_line(change, text=TEXT):
    return "".join(change(line) + "\n" for line in text.splitlines())


def wrapped(width, trim=False):
    pieces = each_line(lambda s: "\n".join(s[i : i + width] for i in range(0, len(s), width)))
    return each_line(str.rstrip, pieces) if trim else pieces


FORMS = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "one line": TEXT.replace("\n", " "),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": TEXT.encode("utf-16-be"),
    "appended by powershell": TEXT[:5000].encode() + TEXT[5000:].encode("utf-16-le"),
    "no last line break": TEXT.rstrip(),
    "stray bytes": b"\0" * 9 + TEXT.encode().replace(b"\n", b"\n\xff\xfe\x00 caf\xe9\n"),
    "looks compressed": "x^\n" + TEXT,
    "other output": each_line(lambda s: s + "\nepoch 3, loss 0.25\nmy_verbose,exec,1"),
    "ci timestamps": each_line(lambda s: "2026-01-02T03:04:05.1234567Z " + s),
    "logging module": each_line(lambda s: "2026-01-02 03:04:05,678 | INFO | " + s),
    "colour": each_line(lambda s: f"\x1b[1;32m{s[:30]}\x1b[0m{s[30:]}\x1b[K"),
    "progress bar": each_line(lambda s: "\r 10%|█▏  | 1/10\r 20%|██  | 2/10 " + s),
    "markdown": each_line(lambda s: f"- `{s}`  "),
    "markdown table": each_line(lambda s: f"| {s} |"),
    "quoted": each_line(lambda s: f'"{s}"'),
    "docker json": each_line(lambda s: json.dumps({"log": s + "\n", "stream": "stdout"})),
    "json lines": each_line(
        lambda s: json.dumps({"msg": s, "at": 1.5, "n": 3}) if ",exec," in s else s
    ),
    "a column of a csv": each_line(lambda s: f'17,"{s}",12' if ",exec," in s else s),
    "progress bar behind": each_line(lambda s: s + "\r 1/9 [00:01, 9it/s]" * (",exec," in s)),
    "cat -v": each_line(lambda s: s + "^M" * (",exec," in s)),
    "word wrap": each_line(
        lambda s: (
            textwrap.fill(s, 200, break_long_words=False, break_on_hyphens=False)
            if ",exec," in s and "graph" not in s
            else s
        )
    ),
    "wrapped in a quote": each_line(lambda s: "> " + s, wrapped(100)),
    "wrapped, then stamped": "".join(
        f"2026-01-02T03:04:05.{n:07}Z {s}\n" for n, s in enumerate(wrapped(100).splitlines())
    ),
    "wrapped and padded": each_line(lambda s: s.ljust(100), wrapped(100)),
    "wrapped by an editor": each_line(lambda s: s + "\\" * (len(s) == 211), wrapped(211)),
    "wrapped and trimmed": wrapped(97, trim=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(form):
    assert_same_meaning(read_text(FORMS[form]), CLEAN)


@pytest.mark.parametrize("width", [*range(78, 84), 100, 120, 132, 150, 181, 200, 237])
def test_wrapped_at_any_width(width):
    assert_same_meaning(read_text(wrapped(width)), CLEAN)


def test_a_wrap_inside_the_time_is_mended_but_a_printed_number_is_not_joined():
    line = exec_line("30512.7").rstrip()
    assert read_text(f"{line[:-4]}\n{line[-4:]}\n").execs["ms"].to_list() == [30512.7]
    log = exec_line("12") + "5\n" + exec_line("0.123456")
    assert read_text(log).execs["ms"].to_list() == [12, 0.123456]


@pytest.mark.parametrize(
    "other", ["12", "1,0.693", "loss,0.25", "2026-01-02 03:04:05,678", "tensor([1.0,2.0,3.5])"]
)
@pytest.mark.parametrize("lost", [9, 10, 60])
def test_other_output_does_not_complete_a_cut_record(other, lost):
    whole = exec_line("0.873047")
    trace = read_text(f"{whole}{whole[:-lost]}\n{other}\n{whole}")
    assert (trace.execs["ms"].to_list(), damaged_lines(trace)) == ([0.873047] * 2, [2])


@pytest.mark.parametrize("text", ["Epoch 3", "epoch 3, 5", ".", "[rank1]:" + exec_line("0")])
def test_text_right_behind_a_time_shows_a_cut_unless_all_six_digits_are_there(text):
    times = ("0.0419922", "123.456", "0.87")
    trace = read_text("".join(f"{exec_line(ms).rstrip()}{text.strip()}\n" for ms in times))
    assert [ms for ms in trace.execs["ms"] if ms] == [0.0419922, 123.456]
    assert damaged_lines(trace) == [3]


def test_a_printed_number_does_not_join_the_longest_line():
    assert read_text(exec_line("12") + "5\n").execs["ms"].to_list() == [12]


@pytest.mark.parametrize("at", [20, 60, 110])
def test_a_record_written_into_another_keeps_its_own_time(at):
    torn = exec_line("0.873047")
    trace = read_text(torn[:at] + exec_line("0.0419922") + torn[at:])
    assert (trace.execs["ms"].to_list(), damaged_lines(trace)) == ([0.0419922], [1])


def test_a_cut_record_is_reported_and_the_one_glued_to_it_counts():
    whole = exec_line("0.873047")
    trace = read_text(whole + whole[:90] + whole + whole[:-5] + whole + whole[:-1] + whole)
    assert damaged_lines(trace) == [2, 3]
    assert trace.execs["line"].to_list() == [1, 2, 3, 4, 4]


@pytest.mark.parametrize(
    ("prefix", "source"),
    [
        ("[default{}]:", "[default1]"),
        ("2026-01-02T03:04:05Z [rank{}]: ", "[rank1]"),
        ("[1,{}]<stdout>:", "[1,1]"),
        ("[{}]<stdout>:", "[1]"),
        ("[{}] ", "[1]"),
        ("2026-01-02T03:04:05Z [{}] ", "[1]"),
        ("[rank: {}] ", "[rank: 1]"),
        ("[worker-{}] ", "[worker-1]"),
        ("10.0.0.{}: ", "10.0.0.1"),
        ("nid0042 {}: ", "nid0042 1"),
        ("logs/r{}.log:12:", "logs/r1.log"),
        (" {}: ", "1"),
        ("node0{}: ", "node01"),
        ("node0{}: [default0]:", "node01: [default0]"),
        ("trainer-{}  | ", "trainer-1"),
        ("\x1b[36m(Worker pid={})\x1b[0m ", "(Worker pid=1)"),
        ("[pod/job-{}/main] ", "[pod/job-1/main]"),
        ("Jan  2 03:04:05 host python[{}]: ", "python[1]"),
    ],
)
def test_a_tag_becomes_the_source(prefix, source):
    trace = read_text("".join(prefix.format(rank) + exec_line() for rank in (0, 1, 1)))
    assert [s.name for s in trace.sources][1:] == [source]
    assert trace.events["source"].to_list() == [0, 1, 1]


@pytest.mark.parametrize("prefix", ["step {} ", "Epoch {}: ", "[12:00:0{}] ", "[{}/9] ", "{}:"])
def test_a_counter_is_no_source(prefix):
    assert len(read_text("".join(prefix.format(n) + exec_line() for n in range(3))).sources) == 1


@pytest.mark.parametrize("suffix", ["gz", "xz", "bz2", "zst"])
def test_compressed_whatever_its_name(tmp_path, suffix):
    with xopen(tmp_path / f"run.{suffix}", "w") as file:
        file.write(TEXT)
    assert_same_meaning(dnntool.load((tmp_path / f"run.{suffix}").rename(tmp_path / "log")), CLEAN)


def test_plain_text_whatever_its_name(tmp_path):
    (tmp_path / "run.log.gz").write_text(TEXT)
    assert_same_meaning(dnntool.load(tmp_path / "run.log.gz"), CLEAN)


def test_a_zip_archive_is_named_as_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.log", TEXT)
    with pytest.raises(DnntoolError, match="a zip archive; unpack it"):
        dnntool.load(tmp_path / "logs")


def test_links_in_a_folder_are_followed_once_and_broken_ones_are_named(tmp_path):
    for folder in ("all", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "elsewhere" / "out.log").write_text(exec_line())
    for name, target in {"rank0": "elsewhere", "loop": "all", "rank1": "gone"}.items():
        (tmp_path / "all" / name).symlink_to(tmp_path / target)
    trace = dnntool.load(tmp_path / "all")
    assert trace.execs.height == 1
    assert ["rank1" in note for note in trace.skipped] == [True]


def test_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(DnntoolError, match="standard input is closed"):
        dnntool.load("-")


@pytest.mark.parametrize(
    ("name", "calls"), [("rank1", 1), ("rank1,rank10.log", 11), ("rank1*", 11), ("[1,2]", 2)]
)
def test_ways_to_name_a_source(tmp_path, name, calls):
    for rank, tag in {1: "", 2: "[1,2]<stdout>:", 10: ""}.items():
        (tmp_path / f"rank{rank}.log").write_text((tag + exec_line()) * rank)
    assert dnntool.load(tmp_path).summary(source=name).exec_calls == calls


@pytest.mark.parametrize("codec", [gzip, lzma, bz2])
def test_truncated_compression_keeps_what_came_before_and_says_so(tmp_path, codec):
    (tmp_path / "run").write_bytes(codec.compress(TEXT.encode()) + codec.compress(b"x" * 99)[:20])
    trace = dnntool.load(tmp_path / "run")
    assert_same_meaning(trace, CLEAN)
    assert "could not be decompressed" in trace.skipped[0]


def test_a_folder_is_read_in_natural_order_and_other_files_are_named(tmp_path):
    for rank in (10, 2):
        (tmp_path / f"rank{rank}").mkdir()
        (tmp_path / f"rank{rank}" / "out.log").write_text(exec_line() * rank)
    (tmp_path / "notes.txt").write_text("hello")
    trace = dnntool.load(tmp_path, tmp_path / "rank2" / "out.log")
    assert [source.name for source in trace.sources] == ["rank2/out.log", "rank10/out.log"]
    assert trace.execs.height == 12
    assert trace.skipped == (f"{tmp_path / 'notes.txt'}: no oneDNN line",)


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "blob").write_bytes(b"x" * 2 * blocks.MAX_LINE_BYTES)
    with pytest.raises(DnntoolError, match="line longer than 32 MiB"):
        dnntool.load(tmp_path / "blob")
    (tmp_path / "run.log").write_text(TEXT)
    assert "line longer" in dnntool.load(tmp_path).skipped[0]
