"""`dnntool LOG` as a process, with and without a terminal."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.tui.driving import PATIENCE_SECONDS, relu, sample

termios = pytest.importorskip("termios", reason="needs a pseudo-terminal")

_ENTER, _LEAVE = "\x1b[?1049h", "\x1b[?1049l"


class Terminal:
    def __init__(self, *args, python=("-m", "dnntool"), **streams):
        self.ours, self.theirs = os.openpty()
        self.modes = termios.tcgetattr(self.theirs)
        self.shown = ""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs) | streams
        self.process = subprocess.Popen([sys.executable, *python, *map(str, args)], **streams)

    def _read(self, seconds):
        if not select.select([self.ours], [], [], seconds)[0]:
            return False
        self.shown += os.read(self.ours, 1 << 16).decode(errors="replace")
        return True

    def until(self, text):
        while text not in self.shown:
            assert self._read(PATIENCE_SECONDS), self.shown

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def end(self):
        """The exit status, once the terminal is seen to be as it was."""
        while self._read(0.05) or self.process.poll() is None:
            pass
        while self._read(0):
            pass
        assert "Traceback" not in self.shown
        assert self.shown.count(_ENTER) <= self.shown.count(_LEAVE)
        assert termios.tcgetattr(self.theirs) == self.modes
        return self.process.returncode


@pytest.fixture
def terminal():
    started = []
    yield lambda *args, **options: started.append(Terminal(*args, **options)) or started[-1]
    for each in started:
        each.process.kill()
        each.process.wait()
        for descriptor in (each.ours, each.theirs):
            with suppress(OSError):
                os.close(descriptor)


def test_with_no_terminal_it_prints_the_summary_and_loads_no_textual(cli):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = cli(sample("resnet50_all_dispatch"), "--kind", "conv", env=env)
    assert done.returncode == 0 and "40 calls" in done.stdout
    assert "polars" in done.stderr and "textual" not in done.stderr


def test_with_no_terminal_a_second_run_is_compared_and_nothing_is_followed(cli):
    done = cli("-f", sample("resnet50_f32_nchw"), "--diff", sample("resnet50_f32_nchw_avx2"))
    assert "395 calls" in done.stdout and "jit:avx512_core → jit:avx2" in done.stdout
    assert done.returncode == 0 and "following needs a terminal" in done.stderr


@pytest.mark.parametrize(("option", "probes"), [("--probe", True), ("--no-probe", False)])
def test_probing_can_be_turned_off(terminal, option, probes):
    telling = (
        "from dnntool_tui import terminal\n"
        "terminal.run = lambda session: print('probes:', session.probes)\n"
        "from dnntool.cli.main import main; main()"
    )
    ui = terminal(sample("lstm_f32"), option, python=("-c", telling))
    assert ui.end() == 0 and f"probes: {probes}" in ui.shown


def test_input_with_no_onednn_line_is_refused(terminal, log_of):
    ui = terminal(log_of("hello\n"))
    assert ui.end() == 2 and "no oneDNN verbose line" in ui.shown


def test_a_pipe_is_shown_live_while_keys_come_from_the_terminal(terminal):
    ui = terminal("-", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    ui.until("Waiting")
    ui.process.stdin.write(relu(2).encode())
    ui.process.stdin.flush()
    ui.until("1 call")
    ui.type("2")
    ui.until("Executions")
    ui.type("q")  # while the pipe is still open
    assert ui.end() == 0
    ui.process.stdin.close()


@pytest.mark.parametrize("how", ["\x03", signal.SIGTERM])
def test_ctrl_c_and_signals_restore_the_terminal(terminal, how):
    ui = terminal(sample("lstm_f32"))
    ui.until("Execute")
    ui.type(how) if isinstance(how, str) else ui.process.send_signal(how)
    assert ui.end() == (130 if how == "\x03" else 143)


def test_a_bug_in_the_ui_ends_in_one_line(terminal):
    broken = (
        "from dnntool_tui.views.overview import OverviewView as View\n"
        "View.fill = lambda *_: 1 / 0\n"
        "from dnntool.cli.main import main; main()"
    )
    ui = terminal(sample("lstm_f32"), python=("-c", broken))
    assert ui.end() == 70 and "ZeroDivisionError" in ui.shown.rpartition(_LEAVE)[2]
