"""What one file that holds oneDNN is. It is examined once, and the answer is kept on disk."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute.builds import ask
from dnntool.execute.store import stored_file
from dnntool.model import isa

TORCH_FILE = "libtorch_cpu.so"
_RUNTIMES = ("OpenMP", "TBB", "sequential", "threadpool")
_FORMAT = 1  # of the stored answer
_PATIENCE_S = 120  # a large file may be on a slow network disk


class UnusableBuild(DnntoolError):
    """A file that the onednn engine cannot run on, or the lack of any. The message says why."""


@dataclass(frozen=True)
class Build:
    """A build of oneDNN 3.x that loads on this machine."""

    path: Path
    version: str
    commit: str  # empty if it was not built from a git checkout
    runtime: str
    isa: str  # the best that it uses on this CPU
    # From the load address, if the file does not export the C API.
    offsets: Mapping[str, int] = field(repr=False, compare=False)

    @property
    def is_in_torch(self) -> bool:
        return self.path.name == TORCH_FILE

    def __str__(self) -> str:
        return f"oneDNN {self.version}" + (" in PyTorch" if self.is_in_torch else "")

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("version", "commit", "runtime", "isa")}
        return {"path": str(self.path), **facts, "in_torch": self.is_in_torch}


def describe(path: Path) -> Build:
    """Return what the file is, or raise UnusableBuild."""
    try:
        stat = path.stat()
        # Any write changes ctime, even one that keeps the size and restores mtime.
        facts = _facts(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    except OSError as error:
        raise UnusableBuild(f"cannot read {path}: {error.strerror}") from None
    if "refused" in facts:
        raise UnusableBuild(f"{path} {facts['refused']}")
    if facts["runtime"] not in _RUNTIMES:
        raise UnusableBuild(f"the CPU runtime of {path} is {facts['runtime']}; use an OpenMP build")
    return Build(path, **facts)


def cpu_flags() -> frozenset[str]:
    """Return the features that Linux lists for this CPU."""
    return frozenset(_cpu_info("flags", "Features").split())


def cpu_vendor() -> str:
    """Return the CPU's maker as Linux names it, or an empty string."""
    return _cpu_info("vendor_id").partition(":")[2].strip()


@cache
def _cpu_info(*names: str) -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(names)), "")
    return ""


@cache
def _facts(path: Path, stamp: tuple[int, ...]) -> dict[str, Any]:
    # Machines with different CPUs may share a home folder.
    key = ascii([_FORMAT, str(path), stamp, sorted(cpu_flags())])
    name = f"build-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    try:
        stored = stored_file(name, lambda file: file.write_text(json.dumps(_examine(path))))
        return json.loads(stored.read_text())
    except (OSError, ValueError):  # the cache is read-only or damaged
        return _examine(path)


def _examine(path: Path) -> dict[str, Any]:
    from dnntool.execute.builds.symbols import NoApi, local_functions  # slow to import

    try:
        offsets = local_functions(path)
    except NoApi as reason:
        return {"refused": str(reason)}
    said = _ask(path, offsets)
    commit = said["commit"] if re.fullmatch("[0-9a-f]+", said["commit"]) else ""
    best = isa.canonical(said["isa"].removeprefix("cpu_isa_"))
    return {**said, "commit": commit, "isa": best, "offsets": offsets}


def _ask(path: Path, offsets: dict[str, int]) -> dict[str, str]:
    """Load the file in another process. A failure is not stored, since the user can mend it."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", ask.__file__, path, json.dumps(offsets)],
            env={name: value for name, value in os.environ.items() if "DNN_" not in name},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise UnusableBuild(f"cannot load {path} in {_PATIENCE_S} s") from None
    if done.returncode or not done.stdout:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UnusableBuild(f"cannot load {path}: {said or 'it crashes'}")
    return json.loads(done.stdout.splitlines()[-1])
