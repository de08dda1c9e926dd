"""The class that a kernel's author derives from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from dnntool.model import Argument, Attributes, MemoryDesc, Problem, layout
from dnntool.runtime.declaration import FORWARD, check_argument_name
from dnntool.runtime.errors import InvalidArguments, Unimplemented, source_location
from dnntool.runtime.scratchpad import Registry

if TYPE_CHECKING:
    from dnntool.runtime.call import Call
    from dnntool.runtime.engine import Engine
    from dnntool.runtime.instrument.recording import Signature

# These permit a shortcut or ask for what host kernels do anyway, so every kernel honours them.
_HARMLESS_OPTIONS = ("acc-mode", "deterministic", "lda", "ldb", "ldc")

Skip = Callable[["Implementation"], str | None]

_nesting: ContextVar[tuple[tuple[type, Problem], ...]] = ContextVar("nesting", default=())


class Refusal(Exception):
    """Ends `setup`. Dispatch turns it into a Rejection."""

    def __init__(self, reason: str, location: str) -> None:
        super().__init__(reason)
        self.location = location


class Implementation:
    """One way to compute a kind of primitive. An accepted instance is a primitive descriptor.

    Instances are cached and shared between threads, so `execute` must not change them.
    """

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

    def __init__(self, engine: Engine, problem: Problem, hint: Implementation | None = None):
        self.engine = engine
        self.request = problem  # as asked for
        self.problem = problem  # with the layouts chosen
        self.hint = hint  # the forward pass of a backward problem
        self.scratchpad = Registry()
        self.nested: dict[str, Implementation] = {}
        self.cache_key: object = object()  # dispatch replaces it

    def __repr__(self) -> str:
        return f"<{self.name} for {self.problem}>"

    # What authors override.

    def setup(self) -> None:
        """Refuse the problem, or choose layouts and book scratchpad. Keep it cheap."""

    def build(self) -> None:
        """Expensive preparation, such as compiling. Runs once, on a cache miss."""

    def create_resource(self, engine: Engine) -> Any:
        """State of one primitive on one engine; it becomes `call.resource`."""

    def prepare(self, call: Call) -> Any:
        """Runs once when arguments are bound; the result becomes `call.prepared`."""

    def execute(self, call: Call) -> None:
        raise Unimplemented(f"{type(self).__name__} does not define execute(self, call)")

    def size_of(self, argument: str) -> int:
        """The bytes that an argument needs."""
        return self.engine.size_of(self.arguments[argument].desc)

    # What `setup` calls.

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            self.reject(reason)

    def reject(self, reason: str) -> NoReturn:
        frame = sys._getframe()
        while frame.f_back and frame.f_globals is globals():  # the line to show is the author's
            frame = frame.f_back
        raise Refusal(reason, source_location(frame.f_code, frame.f_lineno))

    def choose(self, **layouts: str | MemoryDesc) -> None:
        """Give these layouts to the arguments that are still `any`. Absent ones are ignored."""
        for name, wanted in layouts.items():
            if name not in self.problem.arguments:
                check_argument_name(name)
            elif self.problem[name].is_any:
                chosen = wanted if isinstance(wanted, str) else wanted.but(props="a")
                rank = len(self.problem[name].dims)
                if isinstance(wanted, str) and layout.rank_of(layout.from_name(wanted)) != rank:
                    self.reject(f"bad number of dimensions: {name} has {rank}, unlike {wanted}")
                self.problem = self.problem.with_descs(**{name: chosen})

    def choose_defaults(self) -> None:
        """Each `any` takes the layout of a tensor of its shape, or the plain one."""
        for name, argument in self.problem.arguments.items():
            if argument.desc.is_any:
                self.choose(**{name: self._default_tag(argument.desc)})

    def require_layout(self, **layouts: str | MemoryDesc) -> None:
        """Like `choose`, and refuse the problem if an argument has another layout."""
        self.choose(**layouts)
        for name, wanted in layouts.items():
            if name in self.problem.arguments:
                have = self.problem[name]
                want = have.with_tag(wanted) if isinstance(wanted, str) else wanted
                if not have.same_layout(want):
                    self.reject(f"unsupported format tag: {name} must be {want.tag}")

    def book(self, name: str, size: MemoryDesc | int, alignment: int = 64) -> None:
        """Reserve a scratchpad region: a tensor, or a number of bytes."""
        self.scratchpad.book(name, size, max(alignment, self.engine.alignment))

    def nest(self, name: str, problem: Problem, skip: Skip | None = None) -> Implementation:
        """Dispatch an inner primitive and book its scratchpad. `skip` returns a reason to pass."""
        outer, mine = _nesting.get(), (type(self), problem)
        self.require(mine not in outer, "skipping: it would nest itself")
        token = _nesting.set((*outer, mine))
        try:
            inner = self.engine.dispatch(problem, skip=skip)
        except Unimplemented:
            self.reject(f"failed to create nested primitive {problem.kind}")
        finally:
            _nesting.reset(token)
        if self.handles(problem.kind):  # its place in the list may be the one that this class has
            inner.cache_key = inner.cache_key, type(inner), *(cls for cls, _ in (*outer, mine))
        self.nested[name] = inner
        self.scratchpad.nest(name, inner.scratchpad)
        return inner

    # What the runtime calls.

    @cached_property
    def arguments(self) -> dict[str, Argument]:
        """The problem's, and `workspace` and `scratchpad` where needed. Not for `setup`."""
        found = dict(self.problem.arguments)
        if self.workspace is not None:
            forward = self.problem.is_forward
            found["workspace"] = Argument("workspace", self.workspace, "out" if forward else "in")
        if self.problem.attrs.scratchpad == "user" and self.scratchpad.nbytes:
            found["scratchpad"] = Argument("scratchpad", self.scratchpad.desc, "out")
        return found

    @cached_property
    def signature(self) -> Signature:
        """All that a verbose line needs. Recorders keep this, and not a call with its buffers."""
        return self.engine, self.engine.label, self.name, self.problem

    @classmethod
    def handles(cls, kind: str) -> bool:
        return kind == cls.kind if isinstance(cls.kind, str) else kind in cls.kind

    def accept(self) -> None:
        """Raise Refusal, or leave every layout definite."""
        if not self.name or "," in self.name or not self.name.isprintable():
            raise InvalidArguments(f"{type(self).__name__} needs a printable `name` with no comma")
        if reason := next(self._outside_limits(), None):
            raise Refusal(reason, source_location(type(self).execute.__code__))
        self.setup()
        self.choose_defaults()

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
