"""Small programs must do under `dnntool run` what they do alone."""

import os
import signal
import subprocess
import sys

import pytest

from tests.capture.terminal import Shell
from tests.checks.test_worker import is_gone, wait_for
from tests.trace.support import exec_line

RUN = [sys.executable, "-m", "dnntool", "run", "--"]
AWAIT = "await() { until [ -e $1 ]; do sleep 0.05; done; }; export -f await\n"

# Each is a bash script with `$R` before the program, and a part of what it must print.
CASES = {
    "a marker in CSV": (r"$R printf 'impl,mkldnn_verbose,threads\njit,1,4\n'", "threads"),
    "a marker in JSON": ("""$R echo '{"note": "grep onednn_verbose,exec", "a": 0.9}'""", "0.9"),
    "binary output": ("$R sh -c 'seq 900000 | gzip -1n; printf on' | cksum", " "),
    "an unfinished line": (
        "$R bash -c 'printf onednn_; await seen' | { head -c 7; touch seen; }",
        "onednn_",
    ),
    "a child that outlives the program": (
        """$R bash -c '(await go; echo late; touch done) & echo early' >out
        touch go; await done; until grep -q late out; do sleep 0.05; done; cat out""",
        "early\nlate",
    ),
    "a child that never stops writing": (
        """$R sh -c '(until [ -e stop ]; do echo on; sleep 0.05; done) &' >out
        touch stop; echo back; sleep 0.5""",
        "back",
    ),
    "process substitution": ("$R cat <(echo x)", "x"),
    "an extra descriptor": ("$R sh -c 'echo x >&3' 3>three; cat three", "x"),
    "no descriptor of ours": ("$R ls /dev/fd/", "2"),
    "an extra descriptor that is closed early": (
        "mkfifo f; (cat f; touch seen) & $R bash -c 'exec 3>&-; await seen; echo ok' 3>f",
        "ok",
    ),
    "closed input and errors": ("$R sh -c 'ls /dev/fd/; exit 4' <&- 2>&-; echo $?", "4"),
    "closed output": ("$R sh -c 'echo x || exit 5' >&-; echo $?", "5"),
    "output to /dev/full": ("$R yes >/dev/full; echo $?", "1"),
    "output that outgrows its limit": (
        "(ulimit -f 100; $R head -c 200000 /dev/zero >out) || echo failed",
        "failed",
    ),
    "an endless writer and head": ("$R yes | head -1; echo $PIPESTATUS", "141"),
    "a last line after head": (
        "$R bash -c 'echo a; await seen; sleep 1; echo b' | { head -1; exec <&-; touch seen; }\n"
        "echo $PIPESTATUS",
        "141",
    ),
    "errors that cannot be written": ("$R sh -c 'exit 7' 2>/dev/full; echo $?", "7"),
    "output and errors in one file": (
        """$R sh -c 'for i in $(seq 200); do echo out$i; echo err$i >&2; done' >both 2>&1
        grep -E '^(out|err)[0-9]' both""",
        "out200\nerr200",
    ),
    "Python's own buffering": (
        """$R $PYTHON -c 'import os; print("out"); os.write(2, b"err\\n")' 2>&1 | head -2""",
        "err\nout",
    ),
    "signals are passed on": (
        """$R sh -c 'for s in USR1 USR2 ALRM HUP; do trap "echo $s; touch $s" $s; done
            trap "exit 3" TERM; touch up; while :; do sleep 0.05; done' &
        await up; for s in USR1 USR2 ALRM HUP; do kill -$s $!; await $s; done
        kill $!; wait $!; echo $?""",
        "HUP\n3",
    ),
    "ignored signals stay ignored": (
        """$PYTHON -c 'import os, sys; from signal import *
for s in SIGHUP, SIGINT, SIGCHLD: signal(s, SIG_IGN)
for s in SIGPIPE, SIGXFSZ: signal(s, SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])' $R grep -E 'Sig(Ign|Blk)' /proc/self/status none
        echo $?""",
        "0010003\n2",
    ),
    "a script with no first line": ("echo 'echo $1' >s; chmod +x s; $R ./s hello", "hello"),
    "a sitecustomize of its own": (
        """echo 'x = 42' >sitecustomize.py
        export PYTHONPATH=$PWD
        $R $PYTHON -c 'import sitecustomize as s, sys; print(s.x, sys.path[2:])'""",
        "42",
    ),
}


@pytest.fixture(autouse=True)
def usual_buffering(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.parametrize(("script", "expected"), CASES.values(), ids=list(CASES))
def test_a_script_prints_what_it_prints_alone(script, expected, tmp_path):
    def printed(name, recorder):
        (tmp_path / name).mkdir()
        environment = {**os.environ, "R": recorder, "PYTHON": sys.executable}
        options = {"cwd": tmp_path / name, "env": environment, "text": True, "timeout": 120}
        command = ["bash", "-c", AWAIT + script]
        return subprocess.run(command, capture_output=True, **options).stdout

    alone = printed("alone", "")
    assert expected in alone
    assert printed("recorded", " ".join(RUN)) == alone


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGSEGV, signal.SIGKILL])
def test_death_by_a_signal_is_reported_as_such(cli, number):
    done = cli("run", "--", "sh", "-c", f"kill -{number} $$")
    assert done.returncode == -number and number.name in done.stderr


COUNTER = """
import os, signal
signals = [signal.SIGRTMIN, signal.SIGRTMIN + 1]
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("up", os.getpid(), flush=True)
while signal.sigwait(signals) == signal.SIGRTMIN:
    print("got it", flush=True)
"""


@pytest.fixture
def counter():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    command = [*RUN, sys.executable, "-c", COUNTER]
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        yield process, int(process.stdout.readline().split()[1])
        process.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_sent_to_dnntool_or_its_group(counter, kill):
    process, _ = counter
    kill(process.pid, signal.SIGRTMIN)  # unlike the others, two of these never merge
    assert process.stdout.readline() == "got it\n"
    process.send_signal(signal.SIGRTMIN + 1)
    assert process.stdout.read() == "" and process.wait() == 0


def test_killing_dnntool_leaves_no_program_behind(counter):
    process, program = counter
    process.kill()
    assert process.stdout.read() == ""
    wait_for(lambda: is_gone(program))


def state(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(") ")[2][0]


IN_BLOCK = "import dnntool, runpy, sys\nwith dnntool.profile(): runpy.run_path(sys.argv[1])"
WAYS = {
    "run": "$PYTHON -m dnntool run --no-tui -- $PYTHON",
    "profile": "$PYTHON block.py",
}


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "block.py").write_text(IN_BLOCK)
    with Shell(tmp_path) as started:
        yield started


@pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))
def test_a_terminal_keeps_its_size_and_keys(shell, tmp_path, way):
    program = f"""
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
print({exec_line()!r}, end="")
print("up", os.getpid(), [os.isatty(n) for n in range(3)], *os.get_terminal_size())
print("hello", input("name? "))
while os.get_terminal_size().columns != 90:
    time.sleep(0.05)
print("resized")
print("bye", input())
"""
    (tmp_path / "p.py").write_text(program)
    shell.type(f"{way} p.py; echo status $?.\n")
    pid = int(shell.until(r"up (\d+) \[True, True, True\] 100 40\r\nname\? ")[1])
    shell.type("Ada\n")
    shell.until("hello Ada\r\n")
    shell.resize(90, 30)
    shell.until("resized")
    shell.type("\x1a")
    shell.until("status 148")
    wait_for(lambda: state(pid) == "T")
    shell.type("fg; echo status $?.\n")
    wait_for(lambda: state(pid) != "T")
    shell.type("\x03")
    shell.until("interrupted")
    shell.type("now\n")
    shell.until(r"(?s)bye now.*status 0\.")
    assert shell.shown.count("interrupted") == 1 and "onednn_verbose" not in shell.shown


def test_modes_set_through_standard_output_reach_the_terminal(shell, tmp_path):
    program = """
import os, termios, tty
modes = termios.tcgetattr(1)
tty.setcbreak(1)
print("press")
key = os.read(0, 1)
termios.tcsetattr(1, termios.TCSANOW, modes)
print("key", key)
"""
    (tmp_path / "p.py").write_text(program)
    shell.type(f"a=$(stty -g); {WAYS['run']} p.py; [ $a = $(stty -g) ]; echo same $?.\n")
    shell.until("press")
    shell.type("x")
    assert shell.until(r"(?s)key b'x'.*same (\d)\.")[1] == "0"


def test_line_ends_stay_whole_when_a_terminal_is_written_faster_than_it_is_read(shell, tmp_path):
    (tmp_path / "p.py").write_text(r"print('ab\n' * 50_000)")
    shell.type(f"{WAYS['run']} p.py; echo status $?.\n")
    shell.until(r"status 0\.")
    assert shell.shown.count("ab\r\n") == 50_000


def test_under_the_ui_all_output_is_delivered_and_prompts_are_answered(shell, tmp_path):
    program = f"""
import getpass, os, subprocess, sys
print({exec_line()!r}, *(f"line {{n}}" for n in range(20_000)), sep="\\n")
print("oops", file=sys.stderr)
print("name?", os.getpid(), end=" ", flush=True)
print("hello", input())
print("length", len(getpass.getpass("secret? ")))
subprocess.Popen("until [ -e go ]; do sleep 0.05; done; echo late", shell=True)
sys.exit(3)
"""
    (tmp_path / "p.py").write_text(program)
    shell.type("$PYTHON -m dnntool run -- $PYTHON p.py 2>errors\n")
    pid = int(shell.until(r"name\? (\d+)")[1])
    shell.type("\x1a")
    shell.until("Stopped")
    wait_for(lambda: state(pid) == "T")
    shell.type("fg; echo status $?.\n")
    shell.until(r"Stopped(?s:.*)name\?")
    shell.type("iquix\x7ft\r")
    shell.until(r"secret\?")
    shell.type("hunter2\r")
    shell.until("exited with status 3")
    shell.type("q")
    shell.until(r"status 3\.")
    (tmp_path / "go").touch()
    shell.until("late\r\n")
    after = shell.shown.rpartition("\x1b[?1049l")[2]
    assert "".join(f"line {n}\r\n" for n in range(20_000)) in after
    assert "hello quit\r\n" in after and "length 7" in after and "hunter2" not in shell.shown
    errors = (tmp_path / "errors").read_text()
    assert errors.startswith("oops\n") and "1 call" in errors and "oops" not in shell.shown


def test_under_the_ui_a_signal_goes_to_the_program_which_may_take_its_time(shell, tmp_path):
    script = "trap 'sleep 1; echo saved; exit 5' TERM; echo up; while :; do sleep 0.05; done"
    (tmp_path / "p.sh").write_text(script)
    shell.type("sh -c 'echo pid $$.; exec $PYTHON -m dnntool run -- sh p.sh'; echo status $?.\n")
    pid = int(shell.until(r"(?s)pid (\d+)\..*Output.*up")[1])
    os.kill(pid, signal.SIGTERM)
    assert shell.until(r"(?s)saved.*status (\d+)\.")[1] == "5"
