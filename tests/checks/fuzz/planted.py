"""Kernels with a bug that only some problems show, and their clean twins."""

import os

import numpy as np

from dnntool.runtime import Implementation


class Relu(Implementation):
    name, kind, dtypes = "clean:relu", "eltwise", ("f32",)

    def setup(self):
        self.require(self.problem.alg == "eltwise_relu", "only relu")
        self.choose_defaults()

    def compute(self, src):
        return np.where(src > 0, src, np.float32(self.problem.number("alpha", 0)) * src)

    def execute(self, call):
        call.write("dst", self.compute(call.read("src")))


class BadTail(Relu):
    name = "planted:tail"

    def compute(self, src):
        result = super().compute(src)
        if src.shape[-1] > 16 and src.shape[-1] % 16:
            result[..., -1] += 1
        return result


class BadLayout(Relu):
    name = "planted:layout"

    def compute(self, src):
        result = super().compute(src)
        return result + 1 if self.problem["src"].tag.endswith("8b") else result


class TwoBugs(BadTail):
    name = "planted:two"

    def execute(self, call):
        if self.problem["src"].blocking.blocks:
            raise IndexError("no blocks were expected")
        super().execute(call)


class Picky(Relu):
    """Its limits together leave about one new problem in a thousand."""

    name, dtypes = "clean:picky", ("bf16",)

    def setup(self):
        super().setup()
        self.require(len(self.problem["src"].dims) == 4, "only images")
        self.require_layout(src="acdb")
        self.require(self.problem["src"].dims[1] % 8 == 0, "only whole vectors")

    def compute(self, src):
        return super().compute(src.astype(np.float32))


class Refuses(Relu):
    name = "planted:refuses"

    def setup(self):
        self.reject("not today")


class RaisesInSetup(Relu):
    name = "planted:setup"

    def setup(self):
        super().setup()
        self.width = self.problem["src"].dims[3]


class ExitsInSetup(Relu):
    name = "planted:exit"

    def setup(self):
        super().setup()
        if self.problem.prop == "forward_training":
            os.abort()


class CrashesInItsLayout(Implementation):
    """`check` gives it `any` for a layout that it refuses, and then it crashes too."""

    name, kind = "planted:transposed", "matmul"

    def setup(self):
        self.require_layout(weights="ba")
        self.require(self.problem["weights"].tag == "ba", "only transposed weights")
        self.choose_defaults()

    def execute(self, call):
        os.abort()


class IgnoresTheLayout(Implementation):
    """Is wrong whenever `src` and `dst` have different layouts."""

    name, kind, dtypes = "planted:order", "softmax", ("f32",)

    def setup(self):
        self.require(self.problem.alg == "softmax_accurate", "no logarithm")
        self.choose_defaults()

    def execute(self, call):
        src, axis = call.read("src"), int(self.problem.number("axis", 1))
        powers = np.exp(src - src.max(axis, keepdims=True))
        is_mixed = self.problem["src"].tag != self.problem["dst"].tag
        call.write("dst", powers / powers.sum(axis, keepdims=True) + is_mixed)


class IgnoresTheLayoutToo(IgnoresTheLayout):
    name = "planted:too"

    def setup(self):
        super().setup()
        self.require(len(self.problem["src"].dims) > 3, "only images")


class AlwaysWrong(IgnoresTheLayoutToo):
    name = "planted:always"

    def execute(self, call):
        call.write("dst", 2)
