"""Finds engines through the `dnntool.engines` entry point."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import entry_points
from os import PathLike
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.runtime.engine import Engine
from dnntool.runtime.errors import EngineUnavailable, InvalidArguments
from dnntool.runtime.isa import checked

_GROUP = "dnntool.engines"


def engine_names() -> list[str]:
    """Returns the names of the installed engines, without importing them."""
    return sorted(entry_points(group=_GROUP).names)


def engine_factory(name: str) -> type[Engine]:
    found = entry_points(group=_GROUP)
    if name not in found.names:
        raise InvalidArguments(f"there is no engine {name!r}; choose {', '.join(engine_names())}")
    try:
        return found[name].load()
    except ImportError as error:
        raise EngineUnavailable(f"the {name} engine cannot be imported: {error}") from error


def get_engine(
    engine: str | Engine = "numpy",
    *,
    isa: str | None = None,
    lib: str | PathLike[str] | None = None,
    threads: int | None = None,
    **plugin_options: object,
) -> Engine:
    """Returns a new engine by name, such as `numpy` or `opencl:1`. An Engine is returned as it is.

    `isa` limits the instruction set. `lib` (a path, or "torch") and `threads` are for the onednn
    engine. `plugin_options` are those that another plugin lists in its `option_names`.
    """
    if isinstance(engine, Engine):
        return engine
    name, _, index = engine.partition(":")
    factory = engine_factory(name)
    given = {"isa": isa, "lib": lib, "threads": threads, **plugin_options}
    options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if unknown := options.keys() - {"isa", *factory.option_names}:
        raise InvalidArguments(f"the {name} engine has no option {min(unknown)!r}")
    if isa is not None:
        options["isa"] = checked(isa)
    count = factory.count(**options)
    if index not in ("", *map(str, range(count))):
        raise InvalidArguments(f"there is no engine {engine!r}; {name} has {count}, counted from 0")
    return factory(int(index or 0), **options)


def survey(*, lib: str | PathLike[str] | None = None) -> Iterator[dict[str, Any]]:
    """Describes each device of each plugin, or says why a plugin has none."""
    for name in engine_names():
        try:
            factory = engine_factory(name)
            taken: dict[str, Any] = {"lib": lib} if lib and "lib" in factory.option_names else {}
            engines = [factory(index, **taken) for index in range(factory.count(**taken))]
        except DnntoolError as error:
            yield {"name": name, "available": False, "reason": str(error)}
            continue
        for engine in engines:
            yield {
                "name": name,
                "available": True,
                "index": engine.index,
                "kind": engine.kind,
                "runtime": engine.runtime_kind,
                "version": engine.version,
                "device": engine.device,
                "isa": engine.isa if engine.is_host else None,
                "threads": engine.threads,
            }
