"""`-o FOLDER`, with which `check` and `fuzz` write a C program for each finding."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli.options import warn
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.model import Finding


def _usable(context: click.Context, option: click.Parameter, folder: str | None) -> str | None:
    """Refuse before the long work what would be refused after it."""
    if folder is not None:
        nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
        if not (folder and nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise click.BadParameter(f"{folder or repr(folder)} is not a folder to write to")
    return folder


def programs_options(command: Any) -> Any:
    """Add the parameters `output` and `force`, which `save_programs` takes."""
    command = click.option("--force", is_flag=True, help="Replace programs in FOLDER.")(command)
    text = "Write a C program for each finding in libdnnl."
    return click.option("-o", "--output", metavar="FOLDER", callback=_usable, help=text)(command)


def save_programs(findings: Sequence[Finding], folder: str | None, force: bool) -> None:
    """Write the programs and name them. One that exists is kept, and reported after the others."""
    if folder is None or not findings:
        return
    from dnntool.checks.c_programs import c_programs
    from dnntool.report.output import atomic_file, check_destination

    refusals = []
    for program in c_programs(findings):
        if program.reason:
            warn(f"no C program for a {program.finding.rule}: {program.reason}")
            continue
        files = {Path(folder, name): contents for name, contents in program.files.items()}
        try:
            os.makedirs(folder, exist_ok=True)
            for path in files:
                check_destination(path, force=force)
        except OSError as error:
            raise DnntoolError(f"cannot write to {folder}: {error.strerror}") from None
        except DnntoolError as error:
            refusals.append(error)
            continue
        for path, contents in files.items():
            with atomic_file(path, force=force) as stream:
                stream.write(contents)
        click.echo(f"Wrote {' and '.join(map(str, files))}", err=True)
    if refusals:
        raise refusals[0]
