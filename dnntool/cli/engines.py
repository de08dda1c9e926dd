"""`dnntool engines`"""

import click

from dnntool.cli.engine_options import lib_option
from dnntool.cli.options import console, json_option, print_json
from dnntool.report.style import plain, table

_COLUMNS = ("kind", "runtime", "version", "device")
_SHORT_COMMIT = 10


@click.command("engines")
@lib_option
@json_option
def command(lib: str | None, as_json: bool) -> None:
    """List engines, devices and builds of oneDNN, and say how to get what is missing."""
    from dnntool.execute.builds import Writer, rank, survey_builds
    from dnntool.runtime.plugins import survey  # --help should not wait for numpy

    engines = list(survey(lib=lib))
    found, refusals = survey_builds(lib)
    builds = [fit.build for fit in rank(found, Writer())]
    if as_json:
        listed = [build.to_json() for build in builds]
        print_json({"engines": engines, "builds": listed, "unusable_builds": refusals})
        return
    rows = [
        [e["name"] + (f":{e['index']}" if e["index"] else ""), *(e[key] for key in _COLUMNS)]
        for e in engines
        if e["available"]
    ]
    console().print(table(("engine", *_COLUMNS), rows))
    if builds:
        console().print("\nBuilds for the onednn engine. A log runs on the one nearest its own.")
    for build in builds:  # not a table, which would break a path that is meant to be copied
        facts = ", ".join(filter(None, [build.runtime, build.commit[:_SHORT_COMMIT]]))
        console().print(plain(f"  {build} ({facts}): {build.path}"), soft_wrap=True)
    missing = [f"{e['name']} is missing: {e['reason']}" for e in engines if not e["available"]]
    if builds:  # otherwise the engine's reason has them
        missing += [f"Not usable: {reason}" for reason in refusals]
    for line in missing:
        console().print(plain(line, "yellow"), soft_wrap=True)
