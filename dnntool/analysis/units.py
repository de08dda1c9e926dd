"""Formats numbers for reports and for the sentences of findings."""


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    for limit, scale, unit in ((0.9995, 1e3, "µs"), (999.5, 1, "ms"), (999_500, 1e-3, "s")):
        if abs(ms) < limit:
            return f"{ms * scale:.3g} {unit}" if ms else "0 ms"
    return f"{ms / 1e3:,.0f} s"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
