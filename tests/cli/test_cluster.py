import os
import signal
import threading
import time
from unittest import mock

import pytest

from dnntool.analysis.summary import summary
from dnntool.analysis.summary.cluster import read_on_cluster
from dnntool.trace import Selection, read_logs
from tests.analysis.steps import lines
from tests.trace.support import CASES, SAMPLES, exec_line

distributed = pytest.importorskip("distributed", reason="needs the dask extra")

LOGS = [*sorted(SAMPLES.glob("cnn_*.log")), CASES / "prefix-ranks.log", CASES / "cut-last-line.log"]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    # A cluster sets OMP_NUM_THREADS and more in the process that starts it.
    with mock.patch.dict(os.environ), distributed.LocalCluster(n_workers=2, **options) as local:
        yield local


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.9g}") if isinstance(value, float) else value


@pytest.mark.parametrize(
    "args",
    [
        ["summary"],
        ["top", "--by", "source,id,impl,module"],
        ["top", "--by", "cache", "--op", "create", "--kind", "conv", "--since", "0.1s"],
    ],
)
def test_a_cluster_gives_what_a_local_run_gives(cli, cluster, args):
    local = cli(*args, *LOGS, "--json")
    remote = cli(*args, *LOGS, "--json", "--scheduler", cluster.scheduler_address)
    assert rounded(remote.json) == rounded(local.json)
    assert remote.stderr == local.stderr


@pytest.mark.parametrize(
    "args",
    [
        ["summary", "--steady"],
        ["top", "--by", "source,operator,library,id", "--since", "50"],
        ["top", "--source", "b"],
    ],
)
def test_recorded_steps_cross_the_cluster(cli, cluster, tmp_path, args):
    (tmp_path / "a.log").write_text(lines.sgemm(1, 2, 3, 4) + lines.run(8))
    (tmp_path / "b.log").write_text(lines.run(12))
    local = cli(*args, tmp_path, "--json")
    remote = cli(*args, tmp_path, "--json", "--scheduler", cluster.scheduler_address)
    assert rounded(remote.json) == rounded(local.json) and "mkl" in local.stdout


def test_totals_survive_the_death_of_a_worker(cluster, tmp_path):
    """A worker blocks on a named pipe, and is killed while it does. The retry finds a file."""
    slow = tmp_path / "slow.log"
    os.mkfifo(slow)

    def kill_the_reader():
        with distributed.Client(cluster, set_as_default=False) as client, slow.open("w"):
            (tmp_path / "real").write_text(exec_line() * 7)
            pids = client.run(os.getpid).values()
            while not (readers := [pid for pid in pids if has_open(pid, slow)]):
                time.sleep(0.01)
            (tmp_path / "real").replace(slow)
            os.kill(readers[0], signal.SIGKILL)

    killer = threading.Thread(target=kill_the_reader, daemon=True)
    killer.start()
    trace, _ = read_on_cluster(cluster.scheduler_address, [*LOGS, slow], Selection())
    killer.join()
    remote, local = summary(trace), summary(read_logs([*LOGS, slow]))
    assert (remote.exec_calls, remote.exec_ms) == (local.exec_calls, pytest.approx(local.exec_ms))


def has_open(pid, path):
    folder = f"/proc/{pid}/fd"
    return any(
        os.path.realpath(f"{folder}/{fd}") == str(path.resolve()) for fd in os.listdir(folder)
    )


def test_a_bad_address_is_named(cli):
    done = cli("summary", LOGS[0], "--scheduler", "nonsense://127.0.0.1:1")
    assert done.returncode == 2
    assert "cannot reach a Dask scheduler" in done.stderr
