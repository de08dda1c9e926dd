"""Decides where the problems of a log run. Replay, tune, check and the UI all ask here."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dnntool.errors import DnntoolError
from dnntool.execute.builds import Lib, UnusableBuild, Writer, find_builds, rank
from dnntool.execute.machine import where_recorded
from dnntool.runtime import Engine, EngineUnavailable, InvalidArguments, engine_names, get_engine

if TYPE_CHECKING:
    from dnntool.trace import Trace

NATIVE = "native"  # as `isa`: all that this CPU has, whatever the log's had
_GRAPH_HEAD = 4096  # oneDNN writes a graph's version and device first


def choose_engine(
    traces: Sequence[Trace] = (),
    engine: str | Engine | None = None,
    *,
    lib: Lib | None = None,
    isa: str | None = None,
    ids: Collection[int] | None = None,
    graphs: Sequence[Path] = (),
) -> Engine:
    """Return the engine that is asked for, else the one that wrote the logs and graph files.

    For onednn, that is the build that fits them best, limited to their instruction set. `ids`
    are the signatures that will run, if not all. With nothing to go by, the engine is numpy.
    """
    if isinstance(engine, Engine):
        if lib or isa:
            raise InvalidArguments("lib and isa go with the name of an engine, not with an Engine")
        return engine
    stated = [_graph_header(path) for path in graphs]
    writer = Writer.of(*traces)
    writer = replace(writer, versions=writer.versions | {v for v, _ in stated if v})
    if engine or lib:
        return _create(engine or "onednn", writer, lib, isa)

    names, devices = set[str](), {device for _, device in stated if device}
    for trace in traces:
        names |= _engine_names(trace, ids)
        devices |= _devices(trace, ids)
    if graphs:
        names.add("onednn")
    if len(names) > 1:
        listed = " and ".join(sorted(names))
        raise DnntoolError(
            f"the input comes from several engines, {listed}: give each one's files alone, "
            "or run everything on one with --engine"
        )
    name = names.pop() if names else "numpy"
    if name == "onednn" and "gpu" in devices:
        raise DnntoolError(
            "the input ran on oneDNN's GPU kernels, which dnntool cannot run. `dnntool export "
            "--to benchdnn` writes commands for them; --engine onednn runs the same problems on "
            "its CPU kernels, and --engine opencl on dnntool's GPU kernels"
        )
    try:
        if name not in engine_names():
            raise EngineUnavailable("install the package that provides it")
        chosen = _create(name, writer, lib, isa)
    except EngineUnavailable as error:
        missing = f"the input comes from the {name} engine, which cannot run here: {error}."
        other = "--engine numpy runs the same problems on dnntool's own kernels."
        raise EngineUnavailable(" ".join([missing, *where_recorded(traces), other])) from None
    if others := devices - {chosen.kind}:
        raise DnntoolError(
            f"part of the input ran on a {min(others)}, not on the {name} engine: "
            "run everything on one with --engine"
        )
    return chosen


def choose_engines(
    traces: Sequence[Trace] = (),
    engine: str | Engine | None = None,
    *,
    lib: Lib | Sequence[Lib] | None = None,
    isa: str | None = None,
    ids: Collection[int] | None = None,
    graphs: Sequence[Path] = (),
) -> list[Engine]:
    """Return what `choose_engine` gives for each `lib` in order, or for none."""
    libs = [lib] if isinstance(lib, str | os.PathLike) else list(lib or ())
    return [
        choose_engine(traces, engine, lib=each, isa=isa, ids=ids, graphs=graphs)
        for each in libs or (None,)
    ]


def _create(name: str, writer: Writer, lib: Lib | None, isa: str | None) -> Engine:
    if name.partition(":")[0] == "onednn":
        try:
            best = rank(find_builds(lib), writer)[0]
        except UnusableBuild as error:
            raise EngineUnavailable(str(error)) from None
        lib, isa = best.build.path, isa or best.isa
    return get_engine(name, lib=lib, isa=None if isa == NATIVE else isa)


def _engine_names(trace: Trace, ids: Collection[int] | None) -> set[str]:
    """Return the engines that the headers name. Lines without a header are oneDNN's."""
    events = trace.events.select("source", "sig").unique()
    if ids is not None:
        events = events.filter(events["sig"].is_in(list(ids)))
    named: dict[int, set[str]] = {source: set() for source in events["source"].unique()}
    info = trace.messages.filter(trace.messages["level"] == "info")
    for source, text in info.select("source", "text").unique().iter_rows():
        found = re.match(r"dnntool (\S+) engine|(?:oneDNN|DNNL|Intel\S* MKL-DNN) v", text)
        if found and source in named:
            named[source].add(found[1] or "onednn")
    return {name for each in named.values() for name in each or ["onednn"]}


def _devices(trace: Trace, ids: Collection[int] | None) -> set[str]:
    sigs = trace.events["sig"].unique()
    if ids is not None:
        sigs = sigs.filter(sigs.is_in(list(ids)))
    labels = trace.signatures["engine"].gather(sigs).unique()
    return {label.partition(":")[0] for label in labels} & {"cpu", "gpu"}  # not cpu2gpu copies


def _graph_header(path: Path) -> tuple[str, str]:
    """Return a graph file's version and device. Its check reports a file that is malformed."""
    head = ""
    with suppress(OSError), path.open(errors="replace") as file:
        head = file.read(_GRAPH_HEAD)
    version = re.search(r'"version"\s*:\s*"([0-9.]+)"', head)
    device = re.search(r'"engine_kind"\s*:\s*"(cpu|gpu)"', head)
    return version[1] if version else "", device[1] if device else ""
