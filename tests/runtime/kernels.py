"""Small implementations that the runtime's tests dispatch to."""

import numpy as np

from dnntool.model import MemoryDesc, build
from dnntool.runtime import Engine, Implementation


def relu(*dims, **options):
    return build.eltwise(MemoryDesc.plain(dims or (2, 3)), "relu", **options)


def tensors(*dims):
    size = int(np.prod(dims or (2, 3)))
    src = (np.arange(size, dtype=np.float32) - size // 2).reshape(dims or (2, 3))
    return {"src": src, "dst": np.zeros_like(src)}


class Relu(Implementation):
    name, kind = "plain", "eltwise"

    def execute(self, call):
        call.write("dst", np.maximum(call.read("src"), 0))


class Picky(Relu):
    name = "picky"

    def setup(self):
        self.require(self.problem["src"].dims[0] == 7, "bad dimension: wants 7, and no other")


class Staged(Implementation):
    """Goes through a scratchpad region."""

    name, kind = "staged", "eltwise"

    def setup(self):
        self.book("odd", 3, alignment=1)
        self.book("copy", self.problem["src"], alignment=256)

    def execute(self, call):
        staged = call.scratch("copy").write(call.read("src"))
        call.write("dst", np.maximum(staged.array, 0))


class Wrapper(Implementation):
    """Runs a two-dimensional problem as a nested flat one."""

    name, kind = "wrap", "eltwise"

    def setup(self):
        src = self.problem["src"]
        self.require(len(src.dims) == 2, "skipping: already flat")
        self.book("own", 10)
        inner = self.nest("inner", relu(src.elements), lambda impl: impl.name == "plain" and "slow")
        self.name = f"wrap+{inner.name}"

    def execute(self, call):
        flat = self.nested["inner"].problem["src"]
        call.run("inner", src=call["src"].view(flat), dst=call["dst"].view(flat))


class Failing(Relu):
    name = "failing"

    def execute(self, call):
        raise ZeroDivisionError("planted")


def engine_of(*classes):
    engine = Engine()
    for cls in reversed(classes):
        engine.register(cls)
    return engine
