"""benchdnn's problem descriptors, such as `2x3:3x4` or `ic3ih224oc64kh7sh2ph3`."""

import re
from collections.abc import Iterable

from dnntool.model.kinds.base.assembly import number_text
from dnntool.model.kinds.base.benchdnn.command import Command, NoReproducer, spelled
from dnntool.model.kinds.base.benchdnn.draft import Draft, NotRead, number, whole
from dnntool.model.shape import Axis, Dims, Shape, parse_dims

_PAIR = re.compile(r"([a-z]+)(-?[0-9.]+(?:e[-+]?[0-9]+)?)")
_BATCH = "2"


class Sizes:
    """A descriptor that is spelled as in the log. Descriptors are read before the options."""

    def write(self, command: Command) -> str:
        return command.problem.shape.text

    def read(self, text: str, draft: Draft) -> None:
        draft.shape = Shape(text)


class Listed(Sizes):
    """The dimensions of each role, or with no role, of every source."""

    def __init__(self, *roles: str) -> None:
        self.roles = roles

    def write(self, command: Command) -> str:
        descs = map(command.tensor, self.roles) if self.roles else command.sources()
        return Shape.of_tensors(*(desc.dims for desc in descs)).text

    def read(self, text: str, draft: Draft) -> None:
        tensors = [parse_dims(part) for part in text.split(":")]
        if self.roles and len(tensors) != len(self.roles):
            raise NotRead(f"it needs {len(self.roles)} lists of dimensions, not {len(tensors)}")
        draft.rank = len(tensors[0])
        draft.shape = Shape.of_tensors(*(d + (1,) * (draft.rank - len(d)) for d in tensors))


class Named(Sizes):
    """`mb2ic16ih5`, with sizes `before` and `after` it, each with its default or None.

    `unlogged` maps the numbers that a log lacks to their keys in the auxiliary field.
    """

    def __init__(
        self,
        role: str,
        *,
        before: dict[str, str | None] | None = None,
        after: dict[str, str | None] | None = None,
        unlogged: dict[str, str] | None = None,
    ) -> None:
        self.role, self.before, self.after = role, before or {}, after or {}
        self.unlogged = unlogged or {}

    def write(self, command: Command) -> str:
        dims, problem = command.tensor(self.role).dims, command.problem
        if not 2 <= len(dims) <= 5:
            raise NoReproducer("this benchdnn driver takes 2 to 5 dimensions")
        logged = {**problem.shape.sizes, "beta": problem.shape.beta}
        if missing := {*self.before, *self.after} - logged.keys():
            raise NoReproducer(f"the line has no {min(missing)}")
        before, after = (
            "".join(key + spelled(logged[key]) for key in keys)
            for keys in (self.before, self.after)
        )
        for key, aux in self.unlogged.items():
            if command.aux(aux):
                after += key + spelled(problem.number(aux, 0))
        return Shape.of_data(dims, before, after).text

    def read(self, text: str, draft: Draft) -> None:
        keys = "mb", "ic", "id", "ih", "iw", *self.before, *self.after, *self.unlogged
        given = pairs(text, keys)
        spatial = [whole(given.get(f"i{name}", "0")) for name in "dhw"]
        filled = [axis.input for axis in _filled([Axis(n, n) if n else None for n in spatial])]
        dims: Dims = (batch(given, draft), needed(given, "ic"), *filled)

        def spell(defaults: dict[str, str | None]) -> str:
            text = ""
            for key, default in defaults.items():
                value = given.get(key, default)
                if key == "beta":
                    text += f"beta{number(value or ''):g}"
                else:
                    text += f"{key}{needed({key: value or '0'}, key)}"
            return text

        draft.rank = len(dims)
        draft.shape = Shape.of_data(dims, spell(self.before), spell(self.after))
        for key, aux in self.unlogged.items():
            if key in given:
                draft.aux[aux] = number_text(number(given[key]))


class Windows(Sizes):
    """Channels, then the sizes in `keys` for each axis. Outputs and padding may be left out."""

    def __init__(self, keys: str = "ioksdp", *, has_weights: bool = False) -> None:
        self.keys, self.has_weights = keys, has_weights

    def write(self, command: Command) -> str:
        src, dst, shape = (
            command.tensor("src").dims,
            command.tensor("dst").dims,
            command.problem.shape,
        )
        if not 3 <= len(src) == len(dst) <= 5:
            raise NoReproducer("this benchdnn driver takes 3 to 5 dimensions")
        # Old versions add a height of 1 to 1-D data, and g1 to weights without groups.
        axes = shape.axes[2 - len(src) :] or tuple(map(Axis, src[2:], dst[2:]))
        if not self.has_weights:
            return Shape.of_windows(f"mb{src[0]}ic{src[1]}", axes, self.keys).text
        groups = f"g{shape['g']}" if len(command.tensor("weights").dims) > len(src) else ""
        return Shape.of_windows(f"{groups}mb{src[0]}_ic{src[1]}oc{shape['oc']}", axes).text

    def read(self, text: str, draft: Draft) -> None:
        keys = ["mb", "ic", *(key + name for key in self.keys for name in "dhw")]
        given = pairs(text, [*keys, "g", "oc"] if self.has_weights else keys)
        axes = _filled([self._axis(given, name, draft.kind == "deconvolution") for name in "dhw"])
        if not axes:
            raise NotRead("it has no spatial size")
        head = f"mb{batch(given, draft)}ic{needed(given, 'ic')}"
        if self.has_weights:
            head = head.replace("ic", "_ic") + f"oc{needed(given, 'oc')}"
            if "g" in given:
                head, draft.has_groups = f"g{needed(given, 'g')}{head}", True
        draft.rank, draft.shape = len(axes) + 2, Shape.of_windows(head, axes, self.keys)

    def _axis(self, given: dict[str, str], name: str, is_transposed: bool) -> Axis | None:
        own = {key: whole(given[key + name]) for key in self.keys if key + name in given}
        stride = needed(given, f"s{name}") if "s" in own else 1
        telling = "iokdp" if self.has_weights else "iokp"  # as in benchdnn
        if not any(own.get(key) for key in telling) and stride == 1:
            return None
        if "k" not in self.keys:
            return Axis(needed(given, f"i{name}"), needed(given, f"o{name}"))
        size, kernel = needed(given, f"i{name}"), needed(given, f"k{name}")
        axis = Axis(size, own.get("o", 0), kernel, stride, own.get("d", 0), own.get("p", 0))
        if min(axis.output, axis.dilation) < 0:
            raise NotRead("a size is negative")
        if not axis.output:
            output = _truncated(size - axis.extent + 2 * axis.padding, stride) + 1
            if is_transposed:
                output = (size - 1) * stride + axis.extent - 2 * axis.padding
            if output < 1:
                raise NotRead(f"the kernel is larger than i{name}")
            return axis._replace(output=output)
        if "p" not in own:
            both_ends = (axis.transposed() if is_transposed else axis).trailing_padding
            return axis._replace(padding=_truncated(both_ends, 2))
        return axis


def _truncated(dividend: int, divisor: int) -> int:
    """Divide as C does, towards zero."""
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


def _filled(axes: list[Axis | None]) -> list[Axis]:
    """Return the axes in use. A depth alone makes a cube, and a height alone a square."""
    depth, height, width = axes
    if depth and (height is None) != (width is None):
        raise NotRead("with a depth, give both height and width, or neither")
    if depth:
        return [depth, height or depth, width or depth]
    if height:
        return [height, width or height]
    return [width] if width else []


def pairs(text: str, keys: Iterable[str]) -> dict[str, str]:
    """Split `mb2_ic3` into its keys and values."""
    text = text.replace("_", " ")
    if rest := _PAIR.sub("", text).strip():
        raise NotRead(f"{rest[:40]!r} is not a key with a number")
    found = dict(_PAIR.findall(text))
    if unknown := found.keys() - set(keys):
        raise NotRead(f"this driver has no size {min(unknown)[:40]}")
    return found


def needed(given: dict[str, str], key: str) -> int:
    if (value := whole(given.get(key, "0"))) < 1:
        raise NotRead(f"{key} must be given, and be at least 1")
    return value


def batch(given: dict[str, str], draft: Draft, key: str = "mb", default: str = _BATCH) -> int:
    """Return a size that an option of the same name overrides, unless that is 0."""
    size = whole(draft.given.get(key) or "0") or whole(given.get(key, default))
    if size < 0:
        raise NotRead(f"{key} is negative")
    return size
