import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnntool.capture.relay.splitter import Splitter
from tests.conftest import ROOT
from tests.trace.support import exec_line

LINE = exec_line().encode()
STAMPED = LINE.replace(b",v1,", b",v1,1798868361159.735107,")
HEADER = [
    b"onednn_verbose,v1,info,oneDNN v3.12.0 (commit 0)\n",
    b"onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:2\n",
]
ORDINARY = [
    b"impl,mkldnn_verbose,threads\n",
    b"onednn_verbose,threads,ms\n",
    b"dnnl_verbose,1,4\n",
    b"onednn_verbose,exec\n",
    b"onednn_verbose,v1,primitive,exec,cpu is how lines start\n",
    b"lines start with onednn_verbose, then a version\n",
    b"grep onednn_verbose,info,cpu' log\n",
    b'{"note": "grep onednn_verbose,exec", "acc": 0.93}\n',
    *(json.dumps({"line": line.decode()[:-1]}).encode() + b"\n" for line in (STAMPED, *HEADER)),
    repr(LINE).encode() + b"\n",
    bytes(range(256)) + b"onednn_verbose,\xff\0\r\n",
]


def split(data, places=(), *, pauses=False):
    splitter, parts = Splitter(), []
    for start, stop in pairwise([0, *sorted(places), len(data)]):
        parts.append(splitter.split(data[start:stop]))
        if pauses:
            parts.append(splitter.release())
    return tuple(b"".join(side) for side in zip(*parts, splitter.end(), strict=True))


@given(
    st.lists(st.sampled_from([*ORDINARY, LINE, STAMPED]) | st.just((b"50%\r", STAMPED, b"\n"))),
    st.lists(st.integers(0, 1500), max_size=30),
    st.sampled_from([b"", b"done on", b"x,onednn_verbose,"]),
)
def test_records_and_output_are_separated_however_they_arrive(lines, places, end):
    parts = [part for line in lines for part in (line if isinstance(line, tuple) else [line])]
    parts.append(end)
    data = b"".join(parts)
    records = b"".join(part for part in parts if part in (LINE, STAMPED))
    output = b"".join(part for part in parts if part not in (LINE, STAMPED))
    assert split(data, [place for place in places if place < len(data)]) == (records, output)


@given(st.lists(st.sampled_from(ORDINARY) | st.binary()), st.lists(st.integers(0, 500)))
def test_ordinary_output_is_whole_even_if_it_comes_slowly(parts, places):
    data = b"".join(parts)
    assert split(data, [at for at in places if at < len(data)], pauses=True) == (b"", data)


@pytest.mark.parametrize("log", sorted(ROOT.glob("sample_logs/*.log")), ids=lambda log: log.stem)
def test_every_line_of_a_real_log_is_a_record_also_after_unfinished_output(log):
    lines = {line for line in log.read_bytes().splitlines(True) if line.startswith(b"onednn_")}
    data = b"".join(lines)
    assert split(data) == (data, b"")
    assert split(b"".join(b"." + line for line in lines)) == (data, b"." * len(lines))


def test_a_line_full_of_markers_does_not_take_quadratic_work():
    text = b"x" + b"onednn_verbose,exec,a," * 200_000
    assert split(text + b" " + LINE) == (LINE, text + b" ")


def test_a_prompt_passes_at_once_and_a_possible_record_after_a_pause():
    splitter = Splitter()
    assert splitter.split(b"Name? ") == (b"", b"Name? ") and not splitter.is_holding
    assert splitter.split(b"yes/no") == (b"", b"yes/n") and splitter.is_holding
    assert splitter.release() == (b"", b"o") and not splitter.is_holding
    assert splitter.split(b"\n" + STAMPED[:60]) == (b"", b"\n")
    assert splitter.release() == (b"", b"") and not splitter.is_holding
    assert splitter.split(STAMPED[60:]) == (STAMPED, b"")


@pytest.mark.parametrize("places", [[], [len(HEADER[0]) + 3]])
def test_a_launchers_tag_stays_with_its_record_and_the_programs_label_does_not(places):
    tagged = b"".join(b"3: " + line for line in [*HEADER, LINE]) + b"[rank1]:" + LINE
    assert split(tagged, places) == (tagged, b"")
    records = b"".join([*HEADER, LINE])
    assert split(b"3: " + records + b"4: " + LINE, places) == (records + LINE, b"3: 4: ")
