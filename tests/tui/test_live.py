import sys
import threading

from dnntool.capture.program import ProgramFeed
from dnntool.trace.read.follow import LogFeed
from dnntool_tui.scripted import screen_text, settle
from tests.tui.driving import app_for, opened, piloted, relu


def append(log, *lines):
    with log.open("a") as file:
        file.writelines(lines)


@piloted
async def test_following_keeps_cursor_and_filter_and_can_pause(log_of):
    log = log_of()
    async with opened(LogFeed([str(log)], follow=True)) as user:
        assert "Waiting for the first oneDNN line" in user.sees
        append(log, relu(3, 30), relu(2, 20), relu(1, 10), relu(9, 90, impl="ref:any"))
        await user.until("4 calls")
        await user.press("2")
        await user.filter("jit")
        await user.press("j")
        append(log, relu(5, 50), relu(4, 40))
        await user.until("5 rows")
        assert user.row[4] == "2x20" and "/jit" in user.sees and "ref:any" not in user.sees
        await user.press("p")
        version = user.app.session.feed.version
        log.rename(log.with_suffix(".1"))
        append(log, relu(6, 60))
        await user.until(lambda: user.app.session.feed.version > version)
        assert "PAUSED" in user.sees and "5 rows" in user.sees
        await user.press("p")
        await user.until("6 rows")
        assert user.row[4] == "2x20"
        await user.press("9", "end")
        append(log, relu(7, 70))
        await user.until("7 lines")
        assert "2x70" in user.row


@piloted
async def test_a_first_frame_with_progress_comes_before_the_log(log_of):
    go_on = threading.Event()

    class Slow(LogFeed):
        def _read(self):
            go_on.wait()
            return super()._read()

    feed = Slow([str(log_of(relu(1)))])
    feed.progress = (250_000_000, 1_000_000_000)
    app = app_for(feed)
    async with app.run_test() as pilot:
        try:
            await pilot.pause()
            app.workspace.poll()
            await pilot.pause()
            assert "250 of 1,000 MB" in screen_text(app)
            await pilot.press("2")
            assert "1 row" not in screen_text(app)
        finally:
            go_on.set()
        await settle(pilot)
        assert "Executions · 1 row" in screen_text(app)


@piloted
async def test_a_recorded_program_shows_its_output_and_gets_ctrl_c():
    program = f"""
import time
try:
    print({relu(2)!r}, "\\x1b[31m[b]ready", sep="")
    time.sleep(1000)
except KeyboardInterrupt:
    print("interrupted")
    raise SystemExit(3)
"""
    feed = ProgramFeed([sys.executable, "-c", program])
    try:
        async with opened(feed) as user:
            await user.until("\n [b]ready")
            await user.until("1 call")
            await user.press("ctrl+c")
            await user.until("exited with status 3")
            await user.until("\n interrupted")
            await user.press("o", "o")
            assert "\n interrupted" not in user.sees
    finally:
        feed.send(9)


@piloted
async def test_the_first_view_does_not_take_the_keys_that_are_typed_to_the_program():
    program = f"input('first? '); print({relu(2)!r}, end=''); print('got', input('second? '))"
    feed = ProgramFeed([sys.executable, "-c", f"import os; os.dup2(1, 0); {program}"])
    try:
        async with opened(feed) as user:
            await user.until("first?")
            await user.press("i", "enter")
            await user.until("Costliest problems")
            await user.press("w", "p", "enter")
            await user.until("got wp")
    finally:
        feed.send(9)
