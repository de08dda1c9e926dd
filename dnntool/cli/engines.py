"""`dnntool engines`."""

import json

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dnntool.cli.engine_options import lib_option


@click.command("engines")
@lib_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(lib: str | None, as_json: bool) -> None:
    """List engines and devices, and say how to get the missing ones."""
    from dnntool.runtime.plugins import survey  # --help should not wait for numpy

    engines = list(survey(lib=lib))
    if as_json:
        click.echo(json.dumps({"engines": engines}))
        return
    table = Table("engine", "kind", "runtime", "version", "device", box=None, pad_edge=False)
    missing = []
    for engine in engines:
        if engine["available"]:
            name = engine["name"] + (f":{engine['index']}" if engine["index"] else "")
            cells = [name, *(engine[key] for key in ("kind", "runtime", "version", "device"))]
            table.add_row(*map(Text, cells))
        else:
            missing.append(Text(f"{engine['name']} is missing: {engine['reason']}", "yellow"))
    console = Console(highlight=False)
    console.print(table)
    for line in missing:
        console.print(line, soft_wrap=True)
