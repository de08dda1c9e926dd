"""Where builds of oneDNN are looked for."""

from __future__ import annotations

import os
import platform
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import metadata, util
from pathlib import Path

from dnntool.execute.builds.build import TORCH_FILE, Build, UnusableBuild, describe

Lib = str | os.PathLike[str]  # a file, a folder above it, or "torch"

_FILE = "libdnnl.so.3"
_IN_PREFIX = f"lib/python3*/site-packages/torch/lib/{TORCH_FILE}"
_SYSTEM_FOLDERS = (
    "/usr/local/lib",
    "/usr/lib64",
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or ''}",
)
_NEEDS_GLIBC = "the onednn engine needs Linux with glibc"
_HOW_TO_GET = (
    'pip install torch, or pip install ".[onednn]" in the checkout, or '
    "conda install -c conda-forge onednn, or give --lib"
)


def find_builds(lib: Lib | None = None) -> list[Build]:
    """Return the builds that `lib` names, or all that are installed. Raises if there is none."""
    builds, refusals = survey_builds(lib)
    if builds:
        return builds
    if refusals == [_NEEDS_GLIBC]:
        raise UnusableBuild(_NEEDS_GLIBC)
    if lib is None:
        raise UnusableBuild("; ".join([f"libdnnl was not found: {_HOW_TO_GET}", *refusals]))
    if refusals:
        raise UnusableBuild(refusals[0])
    if lib == "torch":
        raise UnusableBuild(f"PyTorch was not found: pip install torch, or name its {TORCH_FILE}")
    if not os.path.exists(os.path.expanduser(lib)):
        raise UnusableBuild(f"{lib}: no such file or folder")
    raise UnusableBuild(f"{lib} is not libdnnl and holds no {_FILE} or {TORCH_FILE}")


def survey_builds(lib: Lib | None = None) -> tuple[list[Build], list[str]]:
    """Return the usable builds, and the reason why each other file that was found is not."""
    if platform.libc_ver()[0] != "glibc":
        return [], [_NEEDS_GLIBC]
    if lib is None:
        places = _installed()
    elif lib == "torch":
        places = (path for path in _installed() if path.name == TORCH_FILE)
    else:
        places = _at(Path(lib).expanduser())
    paths = dict.fromkeys(path.resolve() for path in places if os.path.isfile(path))
    answers = [_describe_or_refuse(path) for path in paths]
    builds = [each for each in answers if isinstance(each, Build)]
    return builds, [each for each in answers if isinstance(each, str)]


def _describe_or_refuse(path: Path) -> Build | str:
    try:
        return describe(path)
    except UnusableBuild as error:
        return str(error)


def _at(place: Path) -> Iterator[Path]:
    yield place
    for folder in place, place / "lib":
        yield from (folder / _FILE, folder / TORCH_FILE)
    yield from sorted(place.glob(_IN_PREFIX))


def _installed() -> Iterator[Path]:
    """Yield where a build may be, in this Python, the active environments and the system."""
    torch = util.find_spec("torch")  # this does not import it
    for folder in (torch and torch.submodule_search_locations) or ():
        yield Path(folder, "lib", TORCH_FILE)
    active = [os.environ.get(name, "") for name in ("CONDA_PREFIX", "VIRTUAL_ENV", "DNNLROOT")]
    for prefix in _absolute([*active, sys.prefix]):
        yield from _at(prefix)
    for wheel in metadata.distributions(name="onednn-cpu-gomp"):  # also under --user
        yield from (Path(file.locate()) for file in wheel.files or () if file.name == _FILE)
    for searched in _absolute(
        [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_SYSTEM_FOLDERS]
    ):
        yield searched / _FILE


def _absolute(folders: Iterable[str]) -> Iterator[Path]:
    """Leave out relative entries: the current folder may be a download with a log in it."""
    return (Path(folder) for folder in folders if os.path.isabs(folder))
