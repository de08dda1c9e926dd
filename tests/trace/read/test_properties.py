import csv
import io
import random
import re
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnntool.analysis.dispatch import why
from dnntool.analysis.summary import summary
from dnntool.analysis.summary.breakdown import top
from dnntool.trace import LogReader, read_text
from dnntool.trace.fields import FIELDS
from dnntool.trace.read import cut, dictionary
from dnntool.trace.read.saved import spreadsheets
from tests.trace.read.test_saved_forms import CLEAN, FORMS
from tests.trace.support import (
    CASES,
    SAMPLES,
    assert_same_meaning,
    assert_same_trace,
    damaged_lines,
    meaning,
)

REAL = (SAMPLES / "cnn_int8_ref_fallback_avx2.log").read_bytes()[:12000].rpartition(b"\n")[0]
DIALECTS = b"\n".join(path.read_bytes() for path in sorted(CASES.glob("*.log")))


def mutated(data, seed, count):
    rng, data = random.Random(seed), bytearray(data)
    for _ in range(count):
        at = rng.randrange(len(data))
        other = rng.randrange(len(data))
        inserts = [
            b"",
            b",",
            b"\n",
            b":",
            b" ",
            b"-",
            b"9" * 30,
            b"\x01",
            b"\x02",
            b"\x04",
            b"\xc3",
        ]
        inserts += ["٣é".encode(), b"1e+99", b"\x1b[", data[other : other + 40]]
        data[at : at + rng.choice([0, 1, 1, 9, 60])] = rng.choice(inserts)
    return bytes(data)


@given(st.integers(0, len(REAL)))
def test_cutting_at_any_byte_loses_no_earlier_record_and_invents_none(size):
    whole, part = read_text(REAL), read_text(REAL[:size])
    last = REAL[:size].count(b"\n") + 1
    for name in ("events", "rejections", "messages"):
        kept, expected = (getattr(t, name) for t in (part, whole))
        assert kept.filter(kept["line"] < last).equals(expected.filter(expected["line"] < last))
    events = meaning(part)[0].drop("ms")
    assert events.equals(meaning(whole)[0].drop("ms").head(events.height))


def test_every_cut_before_the_time_is_damage():
    line = next(line for line in REAL.splitlines() if b",exec," in line)
    cuts = [line[:size] for size in range(len(b"onednn_verbose,"), line.rindex(b",") + 2)]
    trace = read_text(b"\n".join(cuts))
    assert trace.events.is_empty()
    assert len(damaged_lines(trace)) == len(cuts)


@settings(max_examples=25)
@given(st.lists(st.integers(0, len(DIALECTS)), max_size=8), st.booleans())
def test_any_split_into_batches_gives_the_same_trace(places, peeks):
    reader = LogReader()
    for start, end in pairwise([0, *sorted(places), len(DIALECTS)]):
        reader.feed(DIALECTS[start:end])
        if peeks:
            reader.trace(finished=False)
    assert_same_trace(reader.trace(), read_text(DIALECTS))


@pytest.mark.parametrize("block_bytes", [700, 1500, 5000])
def test_the_size_of_blocks_does_not_matter(block_bytes):
    reader = LogReader(block_bytes=block_bytes)
    reader.feed(REAL + b"\n\n" + REAL)
    assert_same_trace(reader.trace(), read_text(REAL + b"\n\n" + REAL))


TIMED = (SAMPLES / "resnet50_all_dispatch.log").read_bytes()[:40000]
OLDER = {
    "dnnl": re.sub(rb"onednn_verbose,v1,([\d.]+,)?(primitive,)?", rb"dnnl_verbose,\1", TIMED),
    "mkldnn": (CASES / "mkldnn-0x-noheader.log").read_bytes() * 20,
    "decimal commas": re.sub(rb"(?<=\d)\.(?=\d+\n|\d{6},)", b",", TIMED),
}
STEPS = (SAMPLES / "resnet50_steps.log").read_bytes().splitlines(keepends=True)
RECORDED = b"".join(line for n, line in enumerate(STEPS) if n % 9 == 0 or b",step," in line)
INPUTS = {
    "recorded": RECORDED,
    "recorded ranks": re.sub(rb"(?m)^(?=.)", b"[rank3]:", RECORDED),
    **{f"fuzzed recorded {seed}": mutated(RECORDED, seed, 300) for seed in range(6)},
    **OLDER,
    **{f"fuzzed {name}": mutated(data, 0, 100) for name, data in OLDER.items()},
    **FORMS,
    "dialects": DIALECTS,
    "timestamps": (SAMPLES / "resnet50_all_dispatch.log").read_bytes() * 2,
    **{f"fuzzed {seed}": mutated(DIALECTS + REAL, seed, 300) for seed in range(12)},
}


@pytest.mark.parametrize("name", INPUTS)
def test_the_shortcuts_for_large_logs_change_nothing(name, monkeypatch):
    monkeypatch.setattr(dictionary, "_MANY_KEYS", 10**9)
    expected = read_text(INPUTS[name])
    monkeypatch.setattr(cut, "BULK_BYTES", 100)
    monkeypatch.setattr(dictionary, "_MANY_KEYS", 1)
    assert_same_trace(read_text(INPUTS[name]), expected)


@pytest.mark.parametrize("seed", range(12))
def test_no_corruption_breaks_an_analysis(seed):
    trace = read_text(mutated(DIALECTS + (SAMPLES / "all_kinds.log").read_bytes(), seed, 900))
    result = summary(trace)
    assert result.exec_calls + result.total("mkl").calls == top(trace, FIELDS).calls > 0
    assert why(trace).to_json()["decisions"]


@settings(max_examples=60)
@given(st.sampled_from(sorted(FORMS)), st.integers(0, 10**6))
def test_no_corruption_of_a_saved_form_breaks_the_reader(form, seed):
    data = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    events = read_text(mutated(data, seed, 20)).events
    assert events["line"].is_sorted() and not (events["ms"] < 0).any()
    assert events.height <= CLEAN.events.height * 2


def wrapped(text, width, copy=str):
    rows = (line[at : at + width] for line in text.split("\n") for at in range(0, len(line), width))
    return "\n".join(map(copy, rows))


def read_in_bulk(text, monkeypatch):
    """Returns the Trace, and whether its wrapped lines were joined all at once."""
    monkeypatch.setattr(cut, "BULK_BYTES", 100)
    return read_text(text), cut.cut_block(memoryview(f"\n{text}".encode())).is_mended


@pytest.mark.parametrize("copy", [str, str.rstrip, "{}\r".format])
@pytest.mark.parametrize("width", [61, 80, 83, 132])
@pytest.mark.parametrize("name", ["resnet50_all_dispatch", "cnn_train_f32"])
def test_joining_all_at_once_is_joining_one_by_one(name, width, copy, monkeypatch):
    lines = (SAMPLES / f"{name}.log").read_text().splitlines()[:300]
    text = wrapped("\n".join(f"{line}\nEpoch {n}" for n, line in enumerate(lines)), width, copy)
    expected = read_text(text)
    trace, is_joined = read_in_bulk(text, monkeypatch)
    assert_same_trace(trace, expected)
    assert is_joined or width != 80


def with_margin(margin):
    return lambda n, line: wrapped(line, 80, lambda piece: margin(n, piece) + piece)


DRESSED = {
    "plain": lambda n, line: wrapped(line, 80),
    "rank before the record": lambda n, line: wrapped(f"[rank{n % 12}]:{line}", 80),
    "rank before each piece": with_margin(lambda n, piece: f"[rank{n % 12}]:"),
    "clock before each piece": with_margin(lambda n, piece: f"05:06:07.{len(piece):03}Z "),
    "quoted": with_margin(lambda n, piece: "> "),
    "colour": lambda n, line: f"\x1b[32m{wrapped(line, 80)}\x1b[0m",
}


def dressed(form, lines):
    return "\n".join(DRESSED[form](n, line) for n, line in enumerate(lines))


@pytest.mark.parametrize("form", DRESSED)
@pytest.mark.parametrize("name", ["resnet50_all_dispatch", "cnn_train_f32"])
def test_wrapped_lines_with_prefixes_or_colour_are_joined_at_once(name, form, monkeypatch):
    lines = (SAMPLES / f"{name}.log").read_text().splitlines()[:300]
    text = dressed(form, lines)
    expected = read_text(text)
    trace, is_joined = read_in_bulk(text, monkeypatch)
    assert is_joined
    assert_same_trace(trace, expected)
    assert_same_meaning(trace, read_text("\n".join(lines)))


@pytest.mark.parametrize("form", DRESSED)
@pytest.mark.parametrize("seed", range(12))
def test_damage_among_wrapped_lines_is_found_in_bulk_too(seed, form, monkeypatch):
    whole = dressed(form, REAL.decode().splitlines())
    text = mutated(whole.encode(), seed, 2).decode(errors="replace")
    expected = read_text(text)
    assert_same_trace(read_in_bulk(text, monkeypatch)[0], expected)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_plain_rows_of_a_spreadsheet_are_read_as_a_csv_parser_would(delimiter, quoting):
    cells = [line.split(",") for line in mutated(REAL, 0, 30).decode(errors="replace").split("\n")]
    cells[3][-1], cells[4][-1], cells[5][-1], cells[6][-1] = "1,234.5", 'a"', " ", "0,5"
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([*row, "", ""] for row in cells)
    rows = pl.Series(out.getvalue().split("\r\n"))
    records = spreadsheets._plain_records(rows)
    assert records.count() > len(rows) / 2
    for row, record in zip(rows, records, strict=True):
        assert record in (None, spreadsheets._record(row))
