import time

from dnntool.trace.read.follow import LogFeed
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
