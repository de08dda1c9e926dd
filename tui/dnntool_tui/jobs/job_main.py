"""The process of one job. It reads a pickled request and writes pickled replies."""

import os
import pickle
import sys
import threading
from importlib import import_module
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.runtime import Engine, EngineUnavailable, get_engine
from dnntool.trace import Trace

_HOMES = {"replay": "dnntool.lab.replay", "tune": "dnntool.lab.tune", "check": "dnntool.checks"}


def _engine(trace: Trace, name: str | None, lib: str | None, isa: str | None) -> Engine:
    recorded = trace.messages["text"].str.extract(r"^dnntool (\w+) engine").drop_nulls()
    usual = recorded[0] if len(recorded) and not lib else "onednn"
    try:
        return get_engine(name or usual, lib=lib, isa=isa)
    except EngineUnavailable:
        if name or lib:
            raise
        return get_engine("numpy", isa=isa)


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the pipe closes, however the UI ended
    os._exit(0)


def main() -> None:
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # what a kernel prints is no reply

    def reply(kind: str, value: Any) -> None:
        replies.write(pickle.dumps((kind, value)))
        replies.flush()

    action, options, choice = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        trace = options.pop("trace")
        engine = _engine(trace, **choice)

        def progress(done: int, total: int, text: str) -> None:
            reply("progress", f"on {engine.name}, {min(done + 1, total)} of {total}: {text}")

        run = getattr(import_module(_HOMES[action]), action)
        reply("result", run(trace, engine, progress=progress, **options))
    except DnntoolError as error:
        reply("error", str(error))
    except Exception as error:  # of a plugin, perhaps
        reply("error", f"{action} failed: {type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
