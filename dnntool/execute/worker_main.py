"""The worker's side: run the jobs that arrive, until the parent goes."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection

from dnntool.errors import InternalError
from dnntool.execute import faults, journal, libc
from dnntool.execute.kernels import transfer
from dnntool.execute.outcome import Outcome, attempt

_SET_PARENT_DEATH_SIGNAL = 1


def end_with(parent: int) -> bool:
    """Have this process killed when its parent ends. Return whether the parent is still there."""
    libc.call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    return os.getppid() == parent


def serve(
    parent: int, channel_fd: int, fault_fd: int, traceback_fd: int, preload: list[str]
) -> None:
    import resource

    if not end_with(parent):
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    faulthandler.enable(traceback_fd)  # also gives this thread a signal stack
    faulthandler.register(signal.SIGUSR1, traceback_fd, chain=True)
    handler = faults.handler_for(fault_fd)
    channel, sending = Connection(channel_fd), threading.Lock()

    def tell(entry: journal.Entry | Outcome) -> None:
        if isinstance(entry, journal.Phase):
            faults.install(handler)
        with sending:
            channel.send(entry)

    journal.tell = tell
    for module in preload:  # while the parent is still reading its input
        import_module(module)
    sys.meta_path.append(modules := transfer.ParentsModules())

    def run_next_job() -> None:
        sys.path[:], directory, files, packed = channel.recv()
        os.chdir(directory)
        modules.files |= files
        outcome = attempt(partial(pickle.loads, packed))
        if outcome.status == "passed":
            tell(journal.Phase("the job"))
            outcome = attempt(outcome.value)
        tell(outcome)

    while True:
        try:
            run_next_job()
        except Exception as error:  # dying of it would look like a crash of the kernel
            with sending:
                channel.send(InternalError.of(error))


if __name__ == "__main__":
    parent, channel_fd, fault_fd, traceback_fd = map(int, sys.argv[1:5])
    serve(parent, channel_fd, fault_fd, traceback_fd, sys.argv[5:])
