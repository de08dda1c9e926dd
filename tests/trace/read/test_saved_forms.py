"""A log as people save or paste it says the same as the clean one."""

import bz2
import csv
import gzip
import html
import io
import json
import lzma
import quopri
import re
import textwrap

import pytest
from xopen import xopen

import dnntool
from dnntool import DnntoolError
from dnntool.trace import read_text
from dnntool.trace.read import blocks
from dnntool.trace.read.saved.wrappings import MAX_RECORD_BYTES
from tests.trace.support import SAMPLES, assert_same_meaning, damaged_lines, exec_line

TEXT = (SAMPLES / "capi_plain_layouts_v3_13.log").read_text()
TEXT += (SAMPLES / "cnn_graph_fusion.log").read_text()[:9000].rpartition("\n")[0] + "\n"
CLEAN = read_text(TEXT)
DISPATCH = (SAMPLES / "resnet50_all_dispatch.log").read_text()[:30000].rpartition("\n")[0] + "\n"


def each_line(change, text=TEXT):
    return "".join(change(line) + "\n" for line in text.splitlines())


def numbered(form, text=TEXT):
    return "".join(form.format(n) + s + "\n" for n, s in enumerate(text.splitlines(), 1))


def spreadsheet(cell=str, text=TEXT, **dialect):
    rows, out = [line.split(",") for line in text.splitlines()], io.StringIO()
    width = max(map(len, rows))
    padded = ([*map(cell, row), *[""] * (width - len(row))] for row in rows)
    csv.writer(out, **dialect).writerows(padded)
    return out.getvalue()


def with_decimal_comma(cell):
    return cell.replace(".", ",") if re.fullmatch(r"[\d.]+", cell) else cell


def in_json(make, text=TEXT):
    return each_line(lambda s: json.dumps(make(s)), text)


def pieces_of(size):
    return [TEXT[at : at + size] for at in range(0, len(TEXT), size)]


def wrapped(width, trim=False, text=TEXT):
    pieces = each_line(lambda s: "\n".join(s[i : i + width] for i in range(0, len(s), width)), text)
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
    "wrapped and numbered": numbered("{:6}\t", wrapped(100)),
    "wrapped in json": in_json(lambda s: {"log": s + "\n"}, wrapped(100)),
    "numbered": numbered("{}: "),
    "numbered in brackets": numbered("[{}] "),
    "cloud json": in_json(lambda s: {"textPayload": s, "severity": "INFO", "labels": {"a": "1"}}),
    "json with the line twice": in_json(lambda s: {"text": f"INFO {s}\n", "rec": {"message": s}}),
    "json in json": in_json(lambda s: {"log": json.dumps({"msg": s, "n": 1}) + "\n"}),
    "json after a prefix": each_line(lambda s: "03:04:05Z stdout F " + json.dumps({"m": s})),
    "json with colour": in_json(lambda s: {"log": f"\x1b[32m{s[:40]}\x1b[0m{s[40:]}\r\n"}),
    "json with escaped slashes": in_json(lambda s: {"m": s}).replace("/", "\\/"),
    "json array": json.dumps(TEXT.splitlines()),
    "json events": json.dumps({"events": [{"t": 1, "message": s} for s in TEXT.splitlines()]}),
    "indented json": json.dumps([{"message": s, "id": "7"} for s in TEXT.splitlines()], indent=2),
    "one json string": json.dumps({"stdout": TEXT, "stderr": "12", "status": 0}),
    "asciinema": "".join(json.dumps([0.5, "o", piece]) + "\n" for piece in pieces_of(97)),
    "logfmt": each_line(lambda s: f"level=info msg={json.dumps(s)} n=3"),
    "python bytes": f"CompletedProcess(returncode=0, stdout={TEXT.encode()!r})",
    "python list": repr(TEXT.splitlines()),
    "rsyslog": "Jan  2 host: " + TEXT.replace("\n", "#012"),
    "one column": each_line(lambda s: f'2026-01-02,"{s}",host,12'),
    "padded csv": spreadsheet(),
    "quoted csv": spreadsheet(quoting=csv.QUOTE_ALL),
    "semicolons": "sep=;\n" + spreadsheet(delimiter=";"),
    "decimal commas": spreadsheet(with_decimal_comma, delimiter=";"),
    "quoted decimal commas": spreadsheet(with_decimal_comma),
    "tabs": spreadsheet(delimiter="\t").encode("utf-16"),
    "with an index column": numbered("{};", spreadsheet(delimiter=";")),
    "spaces after commas": TEXT.replace(",", ", "),
    "table of cells": each_line(lambda s: "| " + s.replace(",", " | ") + " |"),
    "escaped markdown": TEXT.replace("_", "\\_"),
    "all escaped": re.sub(r"([_.:,()+-])", r"\\\1", TEXT),
    "entities": html.escape(TEXT).replace(" ", "&nbsp;").replace("_", "&#95;"),
    "break tags": "Log: " + TEXT.replace("\n", "<br>"),
    "quoted-printable": quopri.encodestring(TEXT.encode()),
    "no-break spaces": TEXT.replace(" ", "\xa0"),
    "no-break spaces in utf-16": TEXT.replace(" ", "\xa0").encode("utf-16"),
    "python dicts": each_line(lambda s: repr({"msg": s, "n": 1})),
    "a column between tabs": each_line(lambda s: f"2026\t{s}\thost"),
    "rich text": each_line(lambda s: s + "\\par"),
    "cat -A": each_line(lambda s: s + "$"),
    "in a box": each_line(lambda s: f"│ {s} │"),
    "zero-width spaces": TEXT.replace(",", ",\u200b").replace("_", "_\xad"),
    "typeset": re.sub(r"(?<=\d)x(?=\d)", "\xd7", TEXT).replace("-", "\u2011").replace("fl", "ﬂ"),
    "full width": TEXT.replace(",", "\uff0c").replace(":", "\uff1a"),
    "emoji": TEXT.replace(":abcd:", "🔡").replace(":a:", "🅰\ufe0f"),
    "capitalised": each_line(lambda s: "O" + s[1:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(form):
    trace = read_text(FORMS[form])
    assert_same_meaning(trace, CLEAN)
    assert (len(trace.sources), trace.skipped) == (1, ())


@pytest.mark.parametrize("form", ["cloud json", "json in json", "quoted csv", "escaped markdown"])
def test_lines_keep_their_numbers(form):
    assert read_text(FORMS[form]).events["line"].equals(CLEAN.events["line"])


def test_the_records_of_one_string_are_on_the_line_of_that_string():
    log = "start\n" + json.dumps({"out": exec_line() * 2}) + "\n" + exec_line()
    assert read_text(log).events["line"].to_list() == [2, 2, 3]


@pytest.mark.parametrize("width", range(60, 131))
def test_copied_from_a_screen_of_any_width(width):
    text = TEXT + DISPATCH
    assert_same_meaning(read_text(wrapped(width, True, text)), read_text(text))


@pytest.mark.parametrize("before", range(66, 80))
@pytest.mark.parametrize("margin", ["", "> "])
def test_a_wrap_inside_the_marker_hides_no_record(before, margin):
    pieces = wrapped(80, text=each_line(lambda s: "#" * before + s))
    assert_same_meaning(read_text(each_line(lambda s: margin + s, pieces)), CLEAN)


@pytest.mark.parametrize(
    "change",
    [
        str.upper,
        lambda s: s.replace("_", ""),
        lambda s: s.replace(",", "  "),
        lambda s: s.replace("v1,", "v1,#VALUE!,"),
    ],
)
def test_a_record_that_cannot_be_restored_is_damage(change):
    log = exec_line() + change(exec_line()) + "ONEDNN_VERBOSE=1 exec cpu_job\n"
    assert damaged_lines(read_text(log)) == [2]


def stamped(form):
    starts = [1798862655435.325928 + 1.7183 * n for n in range(20)]
    return "".join(exec_line().replace("v1,", f"v1,{form(start)},") for start in starts), starts


@pytest.mark.parametrize("form", ["{:.5E}", "{:.2f}", "{:.0f}", "{:.15g}", '"{:,.2f}"', "{:g}"])
def test_rounded_timestamps_are_reported_and_not_used(form):
    trace = read_text(stamped(form.format)[0])
    assert (trace.execs.height, trace.has_timestamps) == (20, False)
    assert "timestamps, which were rounded (line 1 has 1" in trace.skipped[0]


@pytest.mark.parametrize("form", ["{:.6f}", "{!r}", "{:.18E}", '"{:,.6f}"'])
def test_timestamps_with_all_their_digits_are_used(form):
    log, starts = stamped(form.format)
    trace = read_text(log)
    assert (trace.execs["start"].to_list(), trace.skipped) == (starts, ())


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


def test_a_line_is_refused_just_past_the_limit(tmp_path):
    (tmp_path / "blob").write_bytes(b"x" * blocks.MAX_LINE_BYTES + b"\n" + TEXT.encode())
    assert_same_meaning(dnntool.load(tmp_path / "blob"), CLEAN)
    (tmp_path / "blob").write_bytes(b"x" * (blocks.MAX_LINE_BYTES + 1) + b"\n" + TEXT.encode())
    with pytest.raises(DnntoolError, match="line longer than 32 MiB"):
        dnntool.load(tmp_path / "blob")
    (tmp_path / "run.log").write_text(TEXT)
    assert "line longer" in dnntool.load(tmp_path).skipped[0]


def test_a_record_is_damage_just_past_the_limit():
    def record(size):
        line = exec_line()
        return line.replace("jit:uni", "jit:uni" + "x" * (size - len(line) + 1))

    trace = read_text(record(MAX_RECORD_BYTES) + record(MAX_RECORD_BYTES + 1) + exec_line())
    assert (trace.execs["line"].to_list(), damaged_lines(trace)) == ([1, 3], [2])


def test_a_long_line_of_short_records_is_read():
    assert read_text(exec_line().replace("\n", " ") * 10_000).execs.height == 10_000
