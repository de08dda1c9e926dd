"""The worker's side: run the jobs that arrive, until the parent goes."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
from importlib import import_module
from multiprocessing.connection import Connection

from dnntool.errors import DnntoolError
from dnntool.execute import faults, journal, libc
from dnntool.execute.kernels import transfer as shipping

_SET_PARENT_DEATH_SIGNAL = 1


def serve(parent: int, channel_fd: int, fault_fd: int, traceback_fd: int) -> None:
    import resource

    libc.call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    faulthandler.enable(traceback_fd)  # also gives this thread a signal stack
    faulthandler.register(signal.SIGUSR1, traceback_fd, chain=True)
    handler = faults.handler_for(fault_fd)
    channel, sending = Connection(channel_fd), threading.Lock()

    def tell(entry: journal.Entry) -> None:
        if isinstance(entry, journal.Step):
            faults.install(handler)
        with sending:
            channel.send((False, entry))

    journal.tell = tell
    import_module("dnntool.checks.problem_job")  # while the parent is still reading its input
    sys.meta_path.append(modules := shipping.ParentsModules())
    while True:
        sys.path[:], directory, files, packed = channel.recv()
        os.chdir(directory)
        modules.files |= files
        try:
            result = pickle.loads(packed)()
        except DnntoolError as error:
            result = DnntoolError(str(error))
        except Exception as error:
            result = DnntoolError(f"the worker could not start its job: {error!r}")
        channel.send((True, result))


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
