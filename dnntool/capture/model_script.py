"""Runs a script once, as it runs alone, and finds the copy of its costliest model."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dnntool.capture.launch import Process
from dnntool.capture.models import THROUGH_PYTHON
from dnntool.capture.settings import logging_environment
from dnntool.capture.signals import FROM_TERMINAL, Forwarder
from dnntool.capture.startup import dnntool_hooks
from dnntool.errors import DnntoolError

_MINOR = 0.1  # of the costliest model's time; cheaper ones are not mentioned
_NO_MODEL = """\
the program called no PyTorch model, or its Python did not read PYTHONPATH (-I, -E, -S). \
From Python: dnntool.optimize(model, inputs)"""


def run_script(command: Sequence[str], folder: Path, *, output: int = 1) -> int:
    """Runs the program, whose models are copied into `folder`. Returns its status."""
    environment = os.environ | {
        **_loading_hooks(os.environ),
        dnntool_hooks.MODELS: str(folder),
    }
    with Forwarder(shares_group=True) as forwarder:
        process = Process(command, environment, (None, output, None), own_session=False)

        def forward(number: int, has_arrived: bool) -> None:
            if not has_arrived:
                process.send(number, to_group=number in FROM_TERMINAL)

        forwarder.connect(forward)
        return process.wait()


def worker_environment(script: Mapping[str, str], log: Path | None) -> dict[str, str]:
    """Returns a script's environment, changed so that its Python can load dnntool.

    With `log`, that Python records its steps, if that file is its standard output.
    """
    environment = {name: value for name, value in script.items() if name != dnntool_hooks.MODELS}
    environment |= _loading_hooks(script) | {dnntool_hooks.WANTED: "worker"}
    if log:
        with open(log) as file:
            environment[dnntool_hooks.OUTPUT] = dnntool_hooks.identity(file.fileno())
        environment |= logging_environment() | {dnntool_hooks.WANTED: "worker modules"}
    return environment


def _loading_hooks(environment: Mapping[str, str]) -> dict[str, str]:
    import cloudpickle

    folders = [str(Path(dnntool_hooks.__file__).parent), environment.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        dnntool_hooks.PICKLER: str(Path(cloudpickle.__file__).parents[1]),
    }


def costliest(folder: Path) -> tuple[Path, list[str]]:
    """Returns the folder of the costliest model, and notes on the others."""
    found = {file.parent: json.loads(file.read_text()) for file in folder.glob("*/about.json")}
    if not found:
        raise DnntoolError(_NO_MODEL)
    first, *others = sorted(found, key=lambda each: -found[each]["seconds"])
    about = found[first]
    if about["obstacle"]:
        raise DnntoolError(f"cannot take {about['title']}: {about['obstacle']}. {THROUGH_PYTHON}")
    total = sum(each["seconds"] for each in found.values())
    notes = [
        f"Not optimized: {other['title']}, with {other['seconds'] / total:.0%} of the models' time."
        for other in map(found.__getitem__, others[:3])
        if other["seconds"] > _MINOR * about["seconds"]
    ]
    return first, notes
