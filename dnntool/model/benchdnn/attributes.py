"""Primitive attributes as benchdnn's `--attr-` options, which every driver takes."""

import re
from collections.abc import Collection

from dnntool.model import dtypes, kinds, layout, post_ops
from dnntool.model.attributes import Quantization
from dnntool.model.kinds.base.benchdnn import Command, Draft, NotRead
from dnntool.model.kinds.base.benchdnn.draft import full_tag, number, truth, whole
from dnntool.model.kinds.base.benchdnn.options import Option, data_type, lengthened, shortened
from dnntool.model.shape import format_dims, parse_dims

# Logs have no values, and benchdnn wants one where a single value covers a tensor.
_DROPOUT_PROBABILITY, _DROPOUT_SEED = "0.5", "1"
_SPECIAL_POLICIES = {"host_scalar": "host_scalar", "dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}
_MASKS = {
    "common": 0, "host_scalar": 0, "per_dim_0": 1, "per_dim_1": 2, "per_oc": 2, "per_dim_01": 3,
    "per_ocic": 3, "per_dim_2": 4, "per_dim_3": 8,
}  # fmt: skip
_BINARY = ("add", "sub", "mul", "div", "max", "min", "eq", "ne", "ge", "gt", "le", "lt", "select")
_PLUS = re.compile(r"\+(?=[A-Za-z])")  # 1e+06 is one number


def _mask(policy: str, arg: str, draft: Draft) -> int:
    """Return the mask that a number or a word such as `per_oc` means for the argument `arg`."""
    policy, last = policy.lower(), 1 << draft.rank - 1
    if policy.isdecimal():
        return whole(policy)
    if policy in ("per_tensor", "mx", "dynamic_fp"):
        return 2 * last - 1
    if policy not in _MASKS:
        raise NotRead(f"there is no policy {policy[:40]!r}")
    if draft.kind == "matmul" and arg in ("src0", "wei", "dst"):
        by_policy = {"per_oc": last, "per_dim_1": last, "per_ocic": last | last >> 1}
        return by_policy.get(policy, _MASKS[policy])
    if policy == "per_oc" and arg == "wei" and kinds.of(draft.kind).multiplies_weights:
        return 3 if draft.has_groups else 1
    if policy == "per_oc" and arg == "src1" and draft.kind == "layer_normalization":
        return last
    return _MASKS[policy]


def _one_of(text: str, known: Collection[str]) -> str:
    if text.lower() not in known:
        raise NotRead(f"choose from {', '.join(known)}")
    return text.lower()


def _add_option(draft: Draft, name: str, value: str) -> None:
    draft.attrs["options"] = (*draft.attrs.get("options", ()), (name, value))


class _Scratchpad(Option):
    def write(self, command: Command) -> None:
        if command.problem.attrs.scratchpad != self.default:
            command.add(self.name, command.problem.attrs.scratchpad)

    def read(self, text: str, draft: Draft) -> None:
        draft.attrs["scratchpad"] = _one_of(text, ("library", "user"))


class _Fpmath(Option):
    def write(self, command: Command) -> None:
        attrs = command.problem.attrs
        if attrs.fpmath_on_integers:
            command.add(self.name, attrs.fpmath, "true")
        elif attrs.fpmath != self.default:
            command.add(self.name, attrs.fpmath)

    def read(self, text: str, draft: Draft) -> None:
        mode, _, on_integers = text.partition(":")
        draft.attrs["fpmath"] = _one_of(mode, ("strict", "bf16", "f16", "tf32", "any"))
        draft.attrs["fpmath_on_integers"] = truth(on_integers or "false")


class _Quantization(Option):
    """Scales or zero points. Their values are data, which a problem does not hold."""

    def __init__(self, field: str, dtype: str, placeholder: str) -> None:
        super().__init__(f"attr-{field.replace('_', '-')}")
        self.field, self.dtype, self.placeholder = field, dtype, placeholder

    def write(self, command: Command) -> None:
        entries = getattr(command.problem.attrs, self.field)
        command.add(self.name, "+".join(map(self._text, entries)))

    def _text(self, entry: Quantization) -> str:
        policy = next((_SPECIAL_POLICIES[o] for o in entry.options if o in _SPECIAL_POLICIES), "")
        parts = ["src" if entry.arg == "src0" else entry.arg, policy or str(entry.mask)]
        if parts[1] in ("0", "host_scalar"):
            parts.append(self.placeholder)
        if entry.groups or entry.dtype not in ("", self.dtype):
            parts += [entry.dtype, format_dims(entry.groups)]
        return ":".join(filter(None, parts))

    def read(self, text: str, draft: Draft) -> None:
        entries = (self._entry(part, draft) for part in _PLUS.split(text))
        draft.attrs[self.field] = tuple({entry.arg: entry for entry in entries}.values())

    def _entry(self, text: str, draft: Draft) -> Quantization:
        arg, policy, *rest = [*text.lower().split(":"), ""]
        arg = {"src": "src0", "weights": "wei"}.get(arg, arg)
        if not re.fullmatch(r"src[012]|wei|dst|msrc[0-9]{1,4}", arg):
            raise NotRead(f"the argument {arg[:40]} is not supported")
        rest = list(filter(None, rest))
        if rest and rest[0] not in dtypes.BITS:
            number(rest.pop(0).removesuffix("*"))  # 2.x marks a runtime value with a star
        dtype = data_type(rest.pop(0)) if rest else self.dtype
        groups = parse_dims(rest.pop(0)) if rest else ()
        if rest:
            raise NotRead(f"{rest[0][:40]} is not understood")
        options = tuple(name for name, word in _SPECIAL_POLICIES.items() if word == policy)
        return Quantization(arg, _mask(policy, arg, draft), dtype, groups, options)


class _PostOps(Option):
    def write(self, command: Command) -> None:
        command.add(self.name, "+".join(map(self._text, command.problem.attrs.post_ops)))

    def _text(self, op: post_ops.PostOp) -> str:
        if not isinstance(op, post_ops.Binary):
            return shortened(str(op).removeprefix("eltwise_")).replace("e+", "e")
        tag = op.tag or "abx"  # as the engines run it; to benchdnn, no tag means `any`
        operand = [op.dtype, str(op.mask), "" if tag == "any" else tag, format_dims(op.strides)]
        separator = "." if op.alg == "binary_select" else ":"
        return f"{op.alg.removeprefix('binary_')}:{separator.join(filter(None, operand))}"

    def read(self, text: str, draft: Draft) -> None:
        draft.attrs["post_ops"] = tuple(self._op(part, draft) for part in _PLUS.split(text))

    def _op(self, text: str, draft: Draft) -> post_ops.PostOp:
        word, colon, values = text.partition(":")
        word = word.lower().removeprefix("eltwise_").removeprefix("binary_")
        if word in _BINARY:
            return self._binary(word, values, draft)
        if word == "prelu":
            return post_ops.Prelu(_mask(values or "0", "prelu", draft))
        name = word if word in ("sum", "dw") else f"eltwise_{lengthened(word)}"
        op = post_ops.parse_post_op(name + colon + values)
        if isinstance(op, post_ops.UnknownPostOp) or not word.isidentifier():
            raise NotRead(f"the post-op {text[:40]} is not understood")
        return op

    def _binary(self, word: str, values: str, draft: Draft) -> post_ops.Binary:
        if word == "select" and ":" in values:
            raise NotRead("the condition of a select post-op is not supported")
        parts = values.split("." if word == "select" else ":")
        dtype, policy, tag, strides, *rest = parts + [""] * (4 - len(parts))
        if rest:
            raise NotRead(f"{rest[0][:40]} is not understood")
        mask = _mask(policy or "0", "src1", draft) & (1 << draft.rank) - 1
        tag = full_tag(tag or "any", draft.rank)
        if tag == layout.plain(draft.rank) and mask.bit_count() <= 1 and not strides:
            tag = ""
        given = parse_dims(strides) if strides else ()
        return post_ops.Binary(f"binary_{word}", data_type(dtype), mask, tag, given)


class _Plain(Option):
    """An attribute that benchdnn spells as the log does."""

    def write(self, command: Command) -> None:
        value = command.problem.attrs.option(self.name.removeprefix("attr-")) or ""
        command.add(self.name, value.replace("src0:", "src:").replace("_wei:", "_weights:"))

    def read(self, text: str, draft: Draft) -> None:
        if not re.fullmatch(r"[\w:+]+", text, re.ASCII):
            raise NotRead("it is not understood")
        logged = re.sub(r"\bsrc:", "src0:", text.lower()).replace("_weights:", "_wei:")
        if logged != self.default:
            _add_option(draft, self.name.removeprefix("attr-"), logged)


class _Deterministic(Option):
    def write(self, command: Command) -> None:
        if command.problem.attrs.option("deterministic") is not None:
            command.add(self.name, "true")

    def read(self, text: str, draft: Draft) -> None:
        if truth(text):
            _add_option(draft, "deterministic", "1")


class _Dropout(Option):
    def write(self, command: Command) -> None:
        if (value := command.problem.attrs.option("dropout")) is None:
            return
        tag, _, has_offset, on_host = [*value.split(":"), "", "", ""][:4]
        if tag == "s64":  # a mask with one long dimension prints no tag
            tag, has_offset, on_host = "", *[*value.split(":"), "", ""][1:3]
        extras = int(has_offset == "1"), "true" if on_host == "1" else "false"
        command.add(self.name, _DROPOUT_PROBABILITY, _DROPOUT_SEED, tag or "abx", *extras)

    def read(self, text: str, draft: Draft) -> None:
        probability, _, tag, offset, on_host = [*text.split(":"), "", "", "", ""][:5]
        if number(probability):
            tag = tag if tag == "undef" else full_tag(tag or "any", draft.rank)
            flags = int(whole(offset or "0") != 0), int(truth(on_host or "false"))
            _add_option(draft, "dropout", "{}:s64:{}:{}".format(tag, *flags))


ATTRIBUTES = (
    _Scratchpad("attr-scratchpad", "library"),
    _Fpmath("attr-fpmath", "strict"),
    _Quantization("scales", "f32", placeholder="0.5"),
    _Quantization("zero_points", "s32", placeholder="1"),
    _PostOps("attr-post-ops"),
    _Plain("attr-acc-mode", "strict"),
    _Plain("attr-rounding-mode"),
    _Deterministic("attr-deterministic", "false"),
    _Plain("attr-precomputed-reductions"),
    _Dropout("attr-dropout"),
)
