"""PyTorch's rules for sending an operator to oneDNN on x86, restated so as to explain a recording.

They follow `use_mkldnn` in ATen's Convolution.cpp, Activation.cpp and RNN.cpp, and
`use_mkldnn_matmul` in mkldnn/Matmul.cpp. The tests compare them with the installed PyTorch.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

_LEAST_PRODUCT = 16**3  # multiplications, up to which a matrix product stays out of oneDNN
_LEAST_IMAGE = 20_480  # elements, up to which one image with a small filter does
_LEAST_BATCH = 16  # from which a 1x1 convolution goes to oneDNN even on one thread
_FLOATS = ("f32", "bf16", "f16")
_ISA_FOR = {
    "bf16": re.compile(r"AVX-512|AVX10|AMX|bfloat16"),
    "f16": re.compile(r"AVX10|(?<!b)float16"),
}


class Reason(NamedTuple):
    cause: str  # a stable id, such as one-thread
    text: str


class Tensor(NamedTuple):
    dtype: str
    dims: tuple[int, ...]


@dataclass(frozen=True)
class OperatorCall:
    """What a recording knows of one call. `options` has its arguments and PyTorch's settings."""

    name: str
    tensors: tuple[Tensor, ...]
    options: Mapping[str, str]
    isa: str  # from oneDNN's header, which a run that never calls oneDNN lacks

    @classmethod
    def parse(cls, name: str, tensors: str, options: str, isa: str = "") -> OperatorCall:
        given = (tensor.partition(":") for tensor in tensors.split())
        parsed = tuple(Tensor(dtype, _numbers(dims)) for dtype, _, dims in given)
        return cls(name, parsed, dict(item.partition(":")[::2] for item in options.split()), isa)

    def numbers(self, option: str) -> tuple[int, ...]:
        return _numbers(self.options.get(option, ""))

    @property
    def family(self) -> str | None:
        return family_of(self.name)

    @property
    def multiplications(self) -> int | None:
        """The multiplications of a matrix product, or None for any other operator."""
        if self.family != "matmul" or len(self.tensors) < 2:
            return None
        first = 1 if "add" in self.name and len(self.tensors) > 2 else 0  # after the bias
        left, right = (tensor.dims for tensor in self.tensors[first : first + 2])
        return math.prod(left) * (right[-1] if len(right) > 1 else 1)


Rule = Callable[[OperatorCall], Reason | None]


def family_of(name: str) -> str | None:
    """Returns the family of an operator whose route PyTorch decides, such as `matmul`."""
    return _family_and_rule(name)[0]


@lru_cache(maxsize=4096)
def _family_and_rule(name: str) -> tuple[str, Rule] | tuple[None, None]:
    found = ((family, rule) for family, names, rule in _FAMILIES if re.fullmatch(names, name))
    return next(found, None) or (None, None)


def why_not_onednn(call: OperatorCall) -> Reason:
    """Returns why a call is kept from oneDNN. The cause is `unknown` if no rule keeps it out."""
    if rule := _family_and_rule(call.name)[1]:
        if not call.tensors:
            return Reason("unknown", "not known: its inputs were not recorded")
        if call.options.get("onednn") == "0" and rule in _SWITCHED:
            return Reason("disabled", "oneDNN is off (torch.backends.mkldnn.enabled)")
        return rule(call) or _unexplained(call)
    if re.search(r"Compiled|^graph_\d+_cpp|^cpp_fused", call.name):
        return Reason("compiled", "this is code that torch.compile generated")
    if call.name.startswith("mkl::"):
        return Reason("compiled", "torch.compile packs frozen f32 linear layers for MKL")
    if re.search(r"mkldnn|onednn|^quantized::", call.name) or not call.name.startswith("aten::"):
        return Reason("unknown", "not known: no rule is on file for this operator")
    return Reason("no-route", "eager PyTorch has no route to oneDNN for this operator")


@lru_cache(maxsize=4096)
def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,18}", text)))


def _unexplained(call: OperatorCall) -> Reason:
    text = "not known: by PyTorch's rules it would go to oneDNN"
    if (dtype := call.tensors[0].dtype) in _ISA_FOR and not call.isa:
        text += f" on a CPU with {dtype} support, which the log does not show"
    elif call.family == "gelu":
        text += ", unless approximate='tanh' or its input is not contiguous (neither is recorded)"
    elif call.options.get("transposed") == "1" and "stride" not in call.options:
        text += ", unless its output padding is not less than its stride (neither is recorded)"
    return Reason("unknown", text)


def _by_type(call: OperatorCall, dtype: str) -> Reason | None:
    if dtype not in _FLOATS:
        return Reason("type", f"only f32, bf16 and f16 go to oneDNN, and this is {dtype}")
    if call.isa and dtype in _ISA_FOR and not _ISA_FOR[dtype].search(call.isa):
        return Reason("cpu", f"this CPU lacks the instructions that oneDNN needs for {dtype}")
    return None


def _convolution(call: OperatorCall) -> Reason | None:
    tensors = call.tensors[1:] if call.name.endswith("backward") else call.tensors
    if len(tensors) < 2 or min(len(tensors[0].dims), len(tensors[1].dims)) < 3:
        return None
    (dtype, image), (_, weights) = tensors[:2]
    padded = zip(call.numbers("output_padding"), call.numbers("stride"), strict=False)
    if call.options.get("transposed") == "1" and any(pad >= step for pad, step in padded):
        return Reason("arguments", "its output padding is not less than its stride")
    if dtype != "f32":
        return _by_type(call, dtype)
    window = (1, *weights[2:])[-2:]  # a 1D convolution runs as a 2D one of height 1
    is_dense = set(call.numbers("stride") + call.numbers("dilation")) <= {1}
    is_ungrouped, elements = call.options.get("groups", "1") == "1", math.prod(image[:4])
    if is_ungrouped and min(window) <= 3 and image[0] <= 1 and elements <= _LEAST_IMAGE:
        return Reason(
            "small",
            f"an f32 convolution of one image with a small filter needs over {_LEAST_IMAGE:,} "
            f"input elements, and this has {elements:,}",
        )
    is_alone = call.options.get("threads") == "1"
    if is_alone and window == (1, 1) and is_dense and image[0] < _LEAST_BATCH:
        return Reason(
            "one-thread",
            f"on one thread, an f32 1x1 convolution with no stride needs a batch of {_LEAST_BATCH}",
        )
    return None


def _matmul(call: OperatorCall) -> Reason | None:
    dtype, precision = call.tensors[-1].dtype, call.options.get("matmul", "highest")
    if dtype == "f32" and precision == "highest":
        return Reason("f32-matmul", "at the default precision, f32 matrix products go to MKL")
    if dtype == "f32" and precision == "tf32" and not ("AMX" in call.isa and "float16" in call.isa):
        return Reason("f32-matmul", "at tf32 precision, only a CPU with AMX-FP16 uses oneDNN")
    if reason := _by_type(call, "bf16" if dtype == "f32" else dtype):
        return reason
    if (count := call.multiplications) is not None and count <= _LEAST_PRODUCT:
        return Reason(
            "small",
            f"a matrix product needs over {_LEAST_PRODUCT:,} multiplications, "
            f"and this has {count:,}",
        )
    return None


def _gelu(call: OperatorCall) -> Reason | None:
    dtype, dims = call.tensors[0]
    if math.prod(dims) <= 1:
        return Reason("small", "its input has a single element")
    return _by_type(call, dtype)


def _lstm(call: OperatorCall) -> Reason | None:
    if len(call.tensors) > 1:  # the second gives the batch sizes
        return Reason("arguments", "an LSTM on a packed sequence does not go to oneDNN")
    return _by_type(call, call.tensors[0].dtype)


def _always(cause: str, text: str) -> Callable[[OperatorCall], Reason]:
    return lambda _: Reason(cause, text)


_own_layout = _always("layout", "it goes to oneDNN only for tensors in oneDNN's own layout")
_other_rnn = _always("no-route", "of the recurrent layers, only a whole LSTM goes to oneDNN")
_attention = _always("no-route", "PyTorch has its own fused kernel for attention")
_SWITCHED = (_convolution, _matmul, _gelu, _lstm)
_FAMILIES: tuple[tuple[str, str, Rule], ...] = (
    ("convolution", r"aten::convolution(_backward)?", _convolution),
    ("matmul", r"aten::((add|badd|addb|b)?mm_?|addmv_?|_addmm_activation)", _matmul),
    ("gelu", r"aten::gelu_?", _gelu),
    ("rnn", r"aten::lstm", _lstm),
    ("rnn", r"aten::(gru|rnn_tanh|rnn_relu|lstm)(_cell)?", _other_rnn),
    ("attention", r"aten::_scaled_dot_product_flash_attention\w*", _attention),
    ("pooling", r"aten::(max_pool[23]d|avg_pool[23]d|adaptive_avg_pool2d)\w*", _own_layout),
    ("normalization", r"aten::(native_)?batch_norm(_backward)?", _own_layout),
    ("activation", r"aten::(relu|sigmoid|tanh|_?softmax|prelu)_?", _own_layout),
)
