import click

from dnntool.cli.engine_options import lib_option
from dnntool.cli.options import console, json_option, print_json
from dnntool.report.style import plain, table

_COLUMNS = ("kind", "runtime", "version", "device")


@click.command("engines")
@lib_option
@json_option
def command(lib: str | None, as_json: bool) -> None:
    """List engines and devices, and say how to get the missing ones."""
    from dnntool.runtime.plugins import survey  # --help should not wait for numpy

    engines = list(survey(lib=lib))
    if as_json:
        print_json({"engines": engines})
        return
    rows = [
        [e["name"] + (f":{e['index']}" if e["index"] else ""), *(e[key] for key in _COLUMNS)]
        for e in engines
        if e["available"]
    ]
    console().print(table(("engine", *_COLUMNS), rows))
    for engine in engines:
        if not engine["available"]:
            line = plain(f"{engine['name']} is missing: {engine['reason']}", "yellow")
            console().print(line, soft_wrap=True)
