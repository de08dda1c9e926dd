"""Finding engines through the `dnntool.engines` entry point."""

from __future__ import annotations

from importlib.metadata import entry_points
from typing import Any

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
    count = factory.count(**options)
    if index not in ("", *map(str, range(count))):
        raise InvalidArguments(f"there is no engine {engine!r}; {name} has {count}, counted from 0")
    return factory(int(index or 0), **options)
