"""A log in an archive or a document says the same as the clean one."""

import bz2
import gzip
import html
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile
from email.message import EmailMessage

import pytest

import dnntool
from dnntool import DnntoolError
from tests.trace.read.test_saved_forms import CLEAN, TEXT, each_line, pieces_of
from tests.trace.support import assert_same_meaning, exec_line

DATA = TEXT.encode()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def notebook(*outputs, source="run()"):
    cell = {"cell_type": "code", "source": [source], "outputs": outputs}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1)


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def mail(encoding, attachment=None):
    message = EmailMessage()
    message["Subject"] = "slow"
    message.set_content("See the log." if attachment else TEXT, cte=encoding)
    if attachment:
        message.add_attachment(attachment, "application", "gzip", filename="run.log.gz")
    else:
        message.add_alternative(f"<pre>{html.escape(TEXT)}</pre>", "html")
    return message.as_bytes()


def table_row(line):
    return "<tr>\n" + "".join(f" <td>{cell}</td>\n" for cell in line.split(",")) + "</tr>"


SAVED = {
    "zip": zipped({"job/": "", "job/run.log": DATA, "__MACOSX/job/._run.log": DATA}),
    "zip of a ci run": zipped({"0_test.txt": DATA, "test/3_Run.txt": DATA}),
    "tar": tarred({"./run.log": DATA}),
    "tar.gz": gzip.compress(tarred({"run.log": DATA})),
    "tar of xz": tarred({"run.log.xz": lzma.compress(DATA)}),
    "packed three times": gzip.compress(bz2.compress(gzip.compress(DATA))),
    "zip in tar in zip": zipped({"a.tar": tarred({"b.zip": zipped({"run.log": DATA})})}),
    "notebook": notebook(stream(TEXT.splitlines(keepends=True))),
    "notebook with one string": notebook(stream(TEXT)),
    "notebook cut by warnings": notebook(
        *(out for piece in pieces_of(999) for out in (stream(piece), stream("oops\n", "stderr")))
    ),
    "notebook result": notebook({"data": {"text/plain": TEXT, "text/html": f"<pre>{TEXT}</pre>"}}),
    "notebook that quotes": notebook(source=TEXT),
    "notebook cut short": notebook(stream(TEXT.splitlines(keepends=True)))[:-30],
    "packed notebook": gzip.compress(notebook(stream(TEXT)).encode()),
    "pre": f"<pre>{html.escape(TEXT)}</pre>",
    "page of breaks": "<html><body>" + each_line(lambda s: html.escape(s) + "<br>"),
    "page of spans": "<!DOCTYPE html>"
    + "".join(f"<div><b>{s[:9]}</b><span id='a'>{s[9:]}</span></div>" for s in TEXT.splitlines()),
    "page with copies": f"<html><script>a={json.dumps(TEXT)}</script><pre title='{exec_line()}'>"
    f"{TEXT}</pre><textarea>{TEXT}</textarea>",
    "page made by a script": f"<html><script>{json.dumps({'lines': TEXT.splitlines()})}</script>",
    "table": "<table>" + each_line(table_row),
    "junit": f"<?xml version='1.0'?><testsuite><system-out><![CDATA[{TEXT}]]></system-out>",
    "mail": mail("quoted-printable"),
    "mail in base64": mail("base64"),
    "mail with an attachment": mail("7bit", gzip.compress(DATA)),
}


def load(folder, content):
    (folder / "saved").write_bytes(content if isinstance(content, bytes) else content.encode())
    return dnntool.load(folder / "saved")


@pytest.mark.parametrize("form", SAVED)
def test_form(tmp_path, form):
    trace = load(tmp_path, SAVED[form])
    assert_same_meaning(trace, CLEAN)
    assert (len(trace.sources), trace.skipped) == (1, ())


@pytest.mark.parametrize("form", ["tar.gz", "notebook with one string", "pre", "page of breaks"])
def test_lines_keep_their_numbers(tmp_path, form):
    assert load(tmp_path, SAVED[form]).events["line"].equals(CLEAN.events["line"])


@pytest.mark.parametrize("form", ["zip", "tar.gz", "pre"])
def test_from_a_pipe(form):
    data = SAVED[form] if isinstance(SAVED[form], bytes) else SAVED[form].encode()
    command = [sys.executable, "-m", "dnntool", "summary", "-", "--json"]
    summary = json.loads(subprocess.check_output(command, input=data))
    assert summary["exec_calls"] == CLEAN.execs.height


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_each_member_is_a_source_and_a_bad_one_is_named(tmp_path, pack):
    line = exec_line().encode()
    members = {"a.gz": b"\x1f\x8bbroken", "notes": b"hello", "r0.log": line, "r1.log": line}
    trace = load(tmp_path, pack(members))
    assert [source.name for source in trace.sources] == ["r0.log", "r1.log"]
    assert "saved/a.gz: the rest could not be decompressed" in trace.skipped[0]
    assert trace.skipped[1:] == (f"{tmp_path}/saved/notes: no oneDNN line",)


def test_a_truncated_tar_keeps_its_earlier_members_and_says_so(tmp_path):
    trace = load(tmp_path, tarred({"a.log": DATA, "b.log": DATA})[: len(DATA) + 5000])
    assert trace.execs.height >= CLEAN.execs.height
    assert any("b.log: the rest could not" in note for note in trace.skipped)


def packed(times):
    return gzip.compress(packed(times - 1)) if times else DATA


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"[Content_Types].xml": "", "xl/sharedStrings.xml": DATA}), "save it as CSV"),
        (b"%PDF-1.7\n" + DATA, "a PDF document"),
        (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive"),
        (zipped({"run.log": DATA})[:-40], "could not be decompressed"),
        (packed(9), "packed more than 8 times"),
    ],
    ids=["xlsx", "pdf", "7z", "cut zip", "too deep"],
)
def test_what_cannot_be_read_is_named(tmp_path, content, cause):
    with pytest.raises(DnntoolError, match=cause):
        load(tmp_path, content)


def test_a_rotated_copy_in_a_folder_counts_once_and_equal_ranks_each_count(tmp_path):
    one, other = exec_line("1.5").encode(), exec_line("2.5").encode()
    files = {"run.log": one + other, "run.log.1": one, "run.log.2": other * 2}
    files |= {"run.log.2.gz": gzip.compress(other * 2), "out.0": one, "out.1": one}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    trace = dnntool.load(tmp_path)
    assert [source.name for source in trace.sources] == ["out.0", "out.1", "run.log", "run.log.2"]
    assert ["a copy of" in note for note in trace.skipped] == [True, True]
