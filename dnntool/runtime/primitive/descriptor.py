"""The part of an implementation that declares limits, chooses layouts and books scratchpad."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NoReturn

from dnntool.model import Argument, Attributes, MemoryDesc, Problem, dtypes, kinds, layout
from dnntool.model.arguments import Role
from dnntool.runtime.errors import InvalidArguments, source_location
from dnntool.runtime.memory import Device
from dnntool.runtime.primitive.scratchpad import Registry

FORWARD = ("forward_training", "forward_inference", "undef")
BACKWARD = ("backward", "backward_data", "backward_weights")

_ATTRIBUTES = (
    *("scales", "zero_points", "post_ops", "output_scale"),
    *("rounding-mode", "precomputed-reductions", "dropout"),
)
_ARGUMENT = re.compile(
    r"(diff_|scales_|zero_points_)?(src\d*|weights|bias|dst|mean|variance|scale|shift)|post_op\d+"
    r"|(diff_)?((src|dst)_(layer|iter|iter_c)|weights_(layer|iter|peephole|projection)|attention)"
)
# These permit a shortcut or ask for what host kernels do anyway, so every kernel honours them.
_HARMLESS_OPTIONS = ("acc-mode", "deterministic", "lda", "ldb", "ldc")

Signature = tuple[Device, str, str, Problem]  # engine, its label, implementation name, problem


class Refusal(Exception):
    """Raised to refuse a problem in `setup`. Dispatch turns it into a Rejection."""

    def __init__(self, reason: str, location: str) -> None:
        super().__init__(reason)
        self.location = location


class Descriptor:
    """A problem with the layouts, workspace and scratchpad that an implementation gave it."""

    name: str = ""  # `setup` may refine it
    kind: str | tuple[str, ...] = ()
    # Problems outside these limits are rejected before `setup`.
    props: Collection[str] = FORWARD
    dtypes: Collection[str] | None = None  # of the logged tensors; None takes all
    attributes: Collection[str] = ()  # scales, zero_points, post_ops, output_scale, dropout, ...
    runtime_dims = False

    is_reference = False
    host_arguments = False  # on a device, also takes host memory
    kernel_cache_hit = False  # `build` sets it if it compiled nothing
    workspace: MemoryDesc | None = None  # written by a forward pass, read by a backward one

    def __init__(self, engine: Device, problem: Problem) -> None:
        self.engine = engine
        self.request = problem  # as asked for
        self.problem = problem  # with the layouts chosen
        self.scratchpad = Registry()

    def __repr__(self) -> str:
        return f"<{self.name} for {self.problem}>"

    # What `setup` calls.

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            self.reject(reason)

    def reject(self, reason: str) -> NoReturn:
        frame = sys._getframe()
        # Report the line in the kernel, not one in this package.
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        raise Refusal(reason, source_location(frame.f_code, frame.f_lineno))

    def choose(self, **layouts: str | MemoryDesc) -> None:
        """Gives these layouts to the arguments that are still `any`. Absent ones are ignored."""
        for name, wanted in layouts.items():
            if name not in self.problem.arguments:
                _check_argument_name(name)
            elif self.problem[name].is_any:
                chosen = wanted if isinstance(wanted, str) else wanted.but(props="a")
                rank = len(self.problem[name].dims)
                if isinstance(wanted, str) and layout.rank_of(layout.from_name(wanted)) != rank:
                    self.reject(f"bad number of dimensions: {name} has {rank}, unlike {wanted}")
                self.problem = self.problem.with_descs(**{name: chosen})

    def choose_defaults(self) -> None:
        """Gives each `any` argument the layout of a tensor of the same shape, or a plain one."""
        for name, argument in self.problem.arguments.items():
            if argument.desc.is_any:
                self.choose(**{name: self._default_tag(argument.desc)})

    def require_layout(self, **layouts: str | MemoryDesc) -> None:
        """Does as `choose` does, and refuses the problem if an argument has another layout."""
        self.choose(**layouts)
        for name, wanted in layouts.items():
            if name in self.problem.arguments:
                have = self.problem[name]
                want = have.with_tag(wanted) if isinstance(wanted, str) else wanted
                if not have.same_layout(want):
                    self.reject(f"unsupported format tag: {name} must be {want.tag}")

    def book(self, name: str, size: MemoryDesc | int, alignment: int = 64) -> None:
        """Reserves a scratchpad region for a tensor or for a number of bytes."""
        self.scratchpad.book(name, size, max(alignment, self.engine.alignment))

    # What the runtime calls.

    def size_of(self, argument: str) -> int:
        """Returns the number of bytes that an argument needs."""
        return self.engine.size_of(self.arguments[argument].desc)

    @cached_property
    def arguments(self) -> dict[str, Argument]:
        """The problem's arguments, plus any workspace and scratchpad. Read it after `setup`."""
        found = dict(self.problem.arguments)
        if self.workspace is not None:
            role: Role = "inout" if kinds.of(self.problem.kind).spoils_workspace else "in"
            role = "out" if self.problem.is_forward else role
            found["workspace"] = Argument("workspace", self.workspace, role)
        if self.problem.attrs.scratchpad == "user" and self.scratchpad.nbytes:
            found["scratchpad"] = Argument("scratchpad", self.scratchpad.desc, "out")
        return found

    @cached_property
    def signature(self) -> Signature:
        """The fields of a verbose line. Recorders keep this, as a call would pin its buffers."""
        return self.engine, self.engine.label, self.name, self.problem

    @classmethod
    def handles(cls, kind: str) -> bool:
        return kind == cls.kind if isinstance(cls.kind, str) else kind in cls.kind

    def _default_tag(self, desc: MemoryDesc) -> str:
        others = (argument.desc for argument in self.problem.arguments.values())
        twins = (other.tag for other in others if other.has_layout and other.dims == desc.dims)
        return next(twins, layout.plain(len(desc.dims)))

    def _outside_limits(self) -> Iterator[str]:
        problem = self.problem
        if not self.handles(problem.kind):
            yield f"skipping: it does not implement {problem.kind}"
        if problem.prop not in self.props:
            yield "bad propagation kind"
        for name, argument in problem.arguments.items():
            desc = argument.desc
            typed = argument.slot is not None and self.dtypes is not None
            if typed and desc.dtype not in (self.dtypes or ()):
                yield f"unsupported datatype: {name} is {desc.dtype}"
            if desc.has_runtime_dims and not self.runtime_dims:
                yield "runtime dimension is not supported"
            if not (desc.is_any or desc.has_layout or desc.has_runtime_dims):
                yield f"unsupported format kind: {name} is {desc.format_kind or desc.tag}"
        for name in _attributes_in_use(problem.attrs):
            if name not in self.attributes:
                yield f"unsupported attribute: {name.replace('_', '-')}"


def _attributes_in_use(attrs: Attributes) -> list[str]:
    fields = [n for n in ("scales", "zero_points", "post_ops", "output_scale") if getattr(attrs, n)]
    options = [name for name, _ in attrs.options if name not in _HARMLESS_OPTIONS]
    return [*fields, *options, *attrs.not_understood]


def check_class(cls: type[Descriptor]) -> None:
    """Refuses a misspelt limit, which would otherwise just keep the class from being chosen."""

    def check(field: str, values: str | Iterable[object], known: Collection[str]) -> None:
        for value in [values] if isinstance(values, str) else values:
            if value not in known:
                raise InvalidArguments(
                    f"{cls.__name__}.{field} has {value!r}; choose from {', '.join(known)}"
                )

    check("kind", cls.kind, sorted(kinds.KINDS))
    check("props", cls.props, FORWARD + BACKWARD)
    check("dtypes", cls.dtypes or (), dtypes.BITS)
    check("attributes", cls.attributes, _ATTRIBUTES)
    for field in "props", "dtypes", "attributes":
        if isinstance(getattr(cls, field), str):  # `in` would then find `f16` in `bf16`
            raise InvalidArguments(f"{cls.__name__}.{field} must be a list, not a string")


def _check_argument_name(name: str) -> None:
    """Raises if no kind of primitive has an argument of this name, as with a typo."""
    if not _ARGUMENT.fullmatch(name):
        raise InvalidArguments(
            f"no primitive has an argument {name!r}; names are such as src, weights and diff_dst"
        )
