import gzip
import os
import time

import pytest

from dnntool.trace.read.follow import LogFeed
from dnntool.trace.read.rotation import Follower
from tests.trace.support import damaged_lines, exec_line


def seen(feed, calls):
    deadline = time.monotonic() + 60
    while not ((trace := feed.snapshot()) and trace.execs.height >= calls):
        assert time.monotonic() < deadline and not feed.error
        time.sleep(0.02)
    return trace


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_file_is_followed_through_growth_rotation_and_truncation(tmp_path):
    log = tmp_path / "run.log"
    log.write_text(exec_line("1") + exec_line("2.5")[:-3])
    feed = LogFeed([str(tmp_path)], follow=True).start()
    try:
        assert seen(feed, 1).execs["ms"].to_list() == [1]
        append(log, ".5\n" + exec_line("3"))
        log.rename(tmp_path / "run.log.1")
        log.write_text(exec_line("4") + exec_line("5"))
        seen(feed, 5)
        log.write_text(exec_line("6"))
        (tmp_path / "new.log").write_text(exec_line("7"))
        trace = seen(feed, 7)
    finally:
        feed.stop()
    assert sorted(trace.execs["ms"]) == [1, 2.5, 3, 4, 5, 6, 7]
    assert damaged_lines(trace) == []


def test_a_missing_file_is_an_error_of_the_feed(tmp_path):
    feed = LogFeed([str(tmp_path / "none.log")], follow=True).start()
    assert feed.finished.wait(60)
    assert "no such file" in str(feed.error)


def calls(first, last):
    header = "onednn_verbose,v1,info,oneDNN v3.9.1 (commit 0)\n" if first % 1000 == 0 else ""
    return header + "".join(exec_line(f"{n}.5") for n in range(first, last))


class Watched:
    """A folder that is polled only when a test says so."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "run.log"
        self.follower, self.texts, self.polls = Follower(), {}, 0

    def poll(self):
        for path, data in self.follower.new_lines(sorted(map(str, self.folder.iterdir()))):
            name = os.path.basename(path)
            self.texts[name] = self.texts.get(name, "") + data.decode()
        for path in self.folder.iterdir():  # so that a change shows even on a coarse clock
            os.utime(path, ns=(0, self.polls))
        self.polls += 1

    def lines(self):
        self.poll()
        return sorted("".join(self.texts.values()).splitlines())


@pytest.fixture
def watched(tmp_path):
    folder = Watched(tmp_path)
    yield folder
    folder.follower.close()


def lines_of(*texts):
    return sorted("".join(texts).splitlines())


@pytest.mark.parametrize("size", [3, 400])
@pytest.mark.parametrize("more", [-1, 0, 50])
def test_a_file_that_another_run_rewrites_is_read_from_its_start(watched, size, more):
    watched.log.write_text(calls(1000, 1000 + size))
    watched.poll()
    watched.log.write_text(calls(2000, 2000 + size + more))
    assert watched.lines() == lines_of(calls(1000, 1000 + size), calls(2000, 2000 + size + more))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_that_is_saved_again_counts_once(watched, is_replaced):
    watched.log.write_text(calls(0, 400))
    for text in ("", calls(0, 300)[:-9], calls(0, 500)):
        watched.poll()
        if is_replaced:
            watched.log.unlink()
        watched.log.write_text(text)
    assert watched.lines() == lines_of(calls(0, 500))


@pytest.mark.parametrize("polls", range(16))
@pytest.mark.parametrize("by", ["copy", "rename"])
def test_rotation_counts_once_and_whole_whenever_it_is_looked_at(watched, by, polls):
    def maybe_poll(step):
        if polls >> step & 1:
            watched.poll()

    log, old = watched.log, watched.folder / "run.log.1"
    log.write_text(calls(0, 200)[:-9])
    watched.poll()
    append(log, calls(0, 300)[len(calls(0, 200)) - 9 :])
    if by == "copy":
        old.write_text(calls(0, 150))
        maybe_poll(0)
        old.write_text(calls(0, 300))
    else:
        log.rename(old)
    maybe_poll(1)
    log.write_text(calls(300, 700))
    packed = gzip.compress(old.read_bytes())
    (watched.folder / "run.log.1.gz").write_bytes(packed[: len(packed) // 2])
    maybe_poll(2)
    (watched.folder / "run.log.1.gz").write_bytes(packed)
    maybe_poll(3)
    old.unlink()
    assert watched.lines() == lines_of(calls(0, 700))


def test_ranks_that_print_the_same_each_count(watched):
    for last in (0, 3):
        for name in ("rank1", "rank10", "out.0", "out.1"):
            (watched.folder / name).write_text(calls(0, last))
        watched.poll()
    assert list(watched.texts.values()) == [calls(0, 3)] * 4


def test_a_compressed_file_is_followed_as_it_grows(watched):
    with gzip.open(watched.log, "wt") as file:
        for first in (0, 5):
            file.write(calls(first, first + 5))
            file.flush()
            assert watched.lines() == lines_of(calls(0, first + 5))
