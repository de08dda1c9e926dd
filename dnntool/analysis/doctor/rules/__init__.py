"""The rules of `doctor`. Each module is named after its id and has a function `rule(case)`."""

BUILT_IN = (
    "failed-create",
    "reference-fallback",
    "weight-reorders",
    "layout-round-trip",
    "cache-thrash",
    "shape-churn",
    "slow-create",
    "unused-isa",
    "stalls",
    "tiny-ops",
    "straggler",
    "low-coverage",
)
