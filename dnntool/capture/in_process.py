"""Records the calls that a block of code makes to a framework's oneDNN or dnntool's runtime."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

from dnntool.analysis.untrusted import recording_warnings
from dnntool.capture import scopes, switches
from dnntool.capture.clock import now
from dnntool.capture.settings import (
    NO_LINES,
    hook_environment,
    logging_environment,
    user_logs_calls,
)
from dnntool.capture.startup.dnntool_hooks import WITHOUT_SWITCH, AfterImport, OpenVinoGuard
from dnntool.capture.stdout_redirect import StdoutRedirect
from dnntool.errors import DnntoolError
from dnntool.runtime import Recorder, verbose
from dnntool.runtime.instrument.verbosity import printed_operations
from dnntool.trace.formats.own_writer import span_line
from dnntool.trace.read.cut import load_shortcuts

if TYPE_CHECKING:
    from dnntool.trace import Trace

_HEADER_LINE = re.compile(rb"(?!dnntool)\w+_verbose,(?:v\d+,)?(?:\w+,)?info,.*\n")
_INFO = re.compile(rb",info,")
_RECORD = re.compile(rb"(?<!dnntool)_verbose,")


def _frameworks_without_switch() -> list[str]:
    return [name for name in WITHOUT_SWITCH if name in sys.modules]


def _header_in(lines: bytes) -> bytes:
    """Returns oneDNN's header. Trying every line would take longer than reading the log."""
    starts = {lines.rfind(b"\n", 0, info.start()) + 1 for info in _INFO.finditer(lines)}
    return b"".join(line[0] for at in sorted(starts) if (line := _HEADER_LINE.match(lines, at)))


def _load_ahead() -> None:
    """Imports what a recording of PyTorch will need, while the relay starts on another core."""
    load_shortcuts()
    with suppress(ImportError, AttributeError):  # `_record_pytorch` says so
        import dnntool.capture.pytorch.recorder  # noqa: F401


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Recording:
    """Records a `with` block. Afterwards `log` has the lines, even if the block raised."""

    _header: ClassVar[bytes] = b""  # oneDNN prints it once a process
    _is_filtering: ClassVar[bool] = False

    def __init__(self, model: Any = None) -> None:
        torch = sys.modules.get("torch")
        if model is not None and not (torch and isinstance(model, torch.nn.Module)):
            raise DnntoolError(
                f"profile() takes a torch.nn.Module, not {type(model).__name__}; "
                'name other regions with dnntool.scope("name")'
            )
        self.log = b""
        self._model = model

    def __enter__(self) -> Recording:
        self._echo_runtime = bool({"exec", "create"} & printed_operations())
        self._user_logs = user_logs_calls()
        with ExitStack() as undo:
            undo.enter_context(verbose(0))
            self._recorder = undo.enter_context(Recorder())
            self._redirect = StdoutRedirect(echo=self._user_logs)
            undo.callback(self._switch_off)
            undo.enter_context(_environment(self._settings()))
            if "torch" in sys.modules:
                _load_ahead()
            if not self._user_logs:
                self._switch_on()
                undo.callback(OpenVinoGuard().cancel)
            undo.enter_context(scopes.recording())
            if "torch" in sys.modules:
                self._record_pytorch(undo)
            else:
                later = undo.enter_context(ExitStack())
                undo.callback(AfterImport("torch", lambda _: self._record_pytorch(later)).cancel)
            self._undo = undo.pop_all()
        self._start = now()
        return self

    def __exit__(self, *exception: object) -> None:
        end = now()
        self._undo.close()
        own = self._recorder.text()
        wall = span_line("wall", str(os.getpid()), "profile", self._start, end)
        self.log += (own + wall).encode()
        if self._echo_runtime:
            sys.stdout.write(own)
        relay = self._redirect.relay
        error, relay.output_error = relay.output_error, None
        if error and not exception[0]:
            raise error  # as the write itself would have

    def explain_gaps(self, trace: Trace) -> None:
        """Warns or raises if `trace`, read from this log, lacks something or may be wrong."""
        for warning in filter(None, [self._redirect.relay.failure, *recording_warnings(trace)]):
            warnings.warn(warning, stacklevel=4)
        if trace.is_empty and not self._redirect.relay.failure:
            warnings.warn(self._why_silent(), stacklevel=4)
        elif trace.execs["start"].null_count() and "scope" in trace.scopes["kind"]:
            warnings.warn(
                "oneDNN was already logging without timestamps, so its calls get no scope. "
                "Unset ONEDNN_VERBOSE, or set ONEDNN_VERBOSE_TIMESTAMP=1 with it.",
                stacklevel=4,
            )

    def _record_pytorch(self, undo: ExitStack) -> None:
        try:
            from dnntool.capture.pytorch.recorder import recording
        except (ImportError, AttributeError) as error:
            warnings.warn(f"this PyTorch is too old to record steps: {error}", stacklevel=5)
        else:
            is_ours = not self._user_logs
            entry = self._redirect.relay.entry if is_ours else None
            undo.enter_context(
                recording(
                    AfterImport,
                    self._model,
                    samples_at_once=True,
                    may_thin_out=is_ours,
                    entry=entry,
                )
            )

    def _settings(self) -> dict[str, str]:
        if self._user_logs:
            return {name: value for name, value in logging_environment().items() if "TIME" in name}
        return logging_environment() | hook_environment(self._redirect.relay.entry, modules=True)

    def _why_silent(self) -> str:
        if self._user_logs and switches.torch_has_onednn():
            return (
                "ONEDNN_VERBOSE is set, so profile() leaves oneDNN as it is. If it was set after "
                f"PyTorch had used oneDNN, it has no effect: unset it.\n{NO_LINES}"
            )
        if names := _frameworks_without_switch():
            raise DnntoolError(
                f"no oneDNN line came. If {' or '.join(names)} ran anything before this block, "
                "its oneDNN has read its settings and cannot be switched on any more. Make "
                "profile() the first use of it, or record the whole program with `dnntool run`."
            )
        return NO_LINES

    def _switch_on(self) -> None:
        switches.set_shared_library_level(2)
        if not switches.torch_has_onednn():
            return
        switches.probe_torch()
        answer = self._redirect.lines_so_far()
        Recording._header = _header_in(answer) or Recording._header
        if b",exec," not in answer:
            switches.set_torch_level(2)

    def _switch_off(self) -> None:
        has_switch = self._user_logs or switches.set_shared_library_level(0)
        if switches.torch_has_onednn():
            has_switch = True
            if not self._user_logs:
                switches.set_torch_level(0)
        lines = self._redirect.lines_so_far()
        # A oneDNN that cannot be switched off goes on printing, so its lines are still filtered.
        keeps_logging = bool(_RECORD.search(lines)) and not self._user_logs
        keeps_logging &= not has_switch or bool(_frameworks_without_switch())
        lines += self._redirect.close(keep_filtering=keeps_logging and not Recording._is_filtering)
        Recording._is_filtering |= keeps_logging
        if header := _header_in(lines):
            Recording._header = header
        elif _RECORD.search(lines):
            lines = Recording._header + lines
        self.log = lines
