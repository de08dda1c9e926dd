"""Plugs two toy formats into the reader, reads standard input, and prints the tables as JSON.

This runs as a process of its own, because the list of formats is read at import.
"""

import json
import re
import sys

from dnntool.trace.formats.fields import damaged
from dnntool.trace.formats.line_format import CUT, LineFormat, Record
from dnntool.trace.formats.registry import FORMATS

parsed = []


def parse_blas(marker, key, headers):
    parsed.append(key)
    found = re.fullmatch(rf"gemm\((\d+),(\d+),(\d+),,\){CUT} threads:\d+", key)
    if not found:
        return damaged(key)
    m, n, k = found.groups()
    return Record("events", "external", kind="matmul", problem=f"{m}x{k}:{k}x{n}")


def parse_step(marker, key, headers):
    parsed.append(key)
    kind, name, *_ = key.split(",")
    return Record("scopes", kind=kind, name=name)


def main(bulk_bytes):
    time = {"numbers": r" (?P<ms>[0-9.]+)(?P<unit>us|ms|s)\b", "units": {"us": 1e-3, "s": 1e3}}
    faults = r"faults:(?P<faults>[0-9]+)"
    FORMATS.append(LineFormat(("TOY_BLAS ",), parse_blas, ignored="0x[0-9a-f]+", **time))
    FORMATS.append(LineFormat(("toy_verbose,",), parse_step, True, faults))

    from dnntool.trace.formats.markers import MARKER

    assert re.match(MARKER, "TOY_BLAS gemm") and "polars" not in sys.modules

    import polars as pl

    from dnntool.trace import read_text, tables
    from dnntool.trace.read import cut

    tables.SCOPES["faults"] = pl.Float64
    cut.BULK_BYTES = bulk_bytes
    trace = read_text(sys.stdin.read())
    events = trace.events.join(trace.signatures, on="sig", maintain_order="left")
    result = {
        "events": events.select("line", "source", "op", "problem", "ms").rows(),
        "scopes": trace.scopes.select("name", "start", "ms", "faults").rows(),
        "messages": trace.messages.select("line", "level").rows(),
        "parses": len(parsed),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]))
