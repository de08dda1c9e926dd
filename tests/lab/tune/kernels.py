"""Planted implementations of relu for tune to choose between."""

import os
import signal
import time

import numpy as np

from dnntool.runtime import Implementation


class Right(Implementation):
    name, kind = "right", "eltwise"

    def execute(self, call):
        call.write("dst", np.maximum(call.read("src"), 0))


class Slow(Right):
    name = "slow"

    def execute(self, call):
        time.sleep(0.15)
        super().execute(call)


class Wrong(Right):
    name = "wrong"

    def execute(self, call):
        call.write("dst", call.read("src"))


class Idle(Right):
    """Would pass on the output that the candidate before it left."""

    name = "idle"

    def execute(self, call):
        pass


class Spoils(Right):
    """Right itself, but it makes the next candidate look wrong."""

    name = "spoils"

    def execute(self, call):
        super().execute(call)
        call.write("src", 1)


class Raises(Right):
    name = "raises"

    def execute(self, call):
        raise IndexError("planted")


class Crashes(Right):
    name = "crashes"

    def execute(self, call):
        os.kill(os.getpid(), signal.SIGABRT)


class Hangs(Right):
    name = "hangs"

    def execute(self, call):
        time.sleep(3600)
