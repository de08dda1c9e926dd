"""Finding engines through the `dnntool.engines` entry point."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.runtime import isa
from dnntool.runtime.engine import Engine
from dnntool.runtime.errors import EngineUnavailable, InvalidArguments

_GROUP = "dnntool.engines"


def engine_names() -> list[str]:
    """No plugin is imported for this."""
    return sorted(entry_points(group=_GROUP).names)


def engine_factory(name: str) -> type[Engine]:
    found = entry_points(group=_GROUP)
    if name not in found.names:
        raise InvalidArguments(f"there is no engine {name!r}; choose {', '.join(engine_names())}")
    try:
        return found[name].load()
    except ImportError as error:
        raise EngineUnavailable(f"the {name} engine cannot be imported: {error}") from error


def get_engine(engine: str | Engine = "numpy", **options: Any) -> Engine:
    """A new engine by name, as in `numpy` or `opencl:1`. Options that are None are left out."""
    if isinstance(engine, Engine):
        return engine
    name, _, index = engine.partition(":")
    factory = engine_factory(name)
    options = {key: value for key, value in options.items() if value is not None}
    if unknown := options.keys() - {"isa", *factory.option_names}:
        raise InvalidArguments(f"the {name} engine has no option {min(unknown)!r}")
    if "isa" in options:
        options["isa"] = isa.checked(options["isa"])
    count = factory.count(**options)
    if index not in ("", *map(str, range(count))):
        raise InvalidArguments(f"there is no engine {engine!r}; {name} has {count}, counted from 0")
    return factory(int(index or 0), **options)


def survey(**options: Any) -> Iterator[dict[str, Any]]:
    """Each device of each plugin, or why it has none. Options go to the engines that take them."""
    for name in engine_names():
        try:
            factory = engine_factory(name)
            taken = {
                k: v for k, v in options.items() if k in factory.option_names and v is not None
            }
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
