"""The built-in rules of `doctor`, by id, in the order in which they run."""

from dnntool.analysis.doctor.rules import (
    cache_thrash,
    costly_reorders,
    failed_create,
    gemm_fallback,
    int8_saturation,
    layout_round_trip,
    low_coverage,
    reference_fallback,
    shape_churn,
    slow_create,
    slow_layer,
    stalls,
    straggler,
    tiny_ops,
    unused_isa,
    weight_reorders,
)

BUILT_IN = {
    "failed-create": failed_create.rule,
    "reference-fallback": reference_fallback.rule,
    "gemm-fallback": gemm_fallback.rule,
    "weight-reorders": weight_reorders.rule,
    "layout-round-trip": layout_round_trip.rule,
    "costly-reorders": costly_reorders.rule,
    "cache-thrash": cache_thrash.rule,
    "shape-churn": shape_churn.rule,
    "slow-create": slow_create.rule,
    "unused-isa": unused_isa.rule,
    "int8-saturation": int8_saturation.rule,
    "slow-layer": slow_layer.rule,
    "stalls": stalls.rule,
    "tiny-ops": tiny_ops.rule,
    "straggler": straggler.rule,
    "low-coverage": low_coverage.rule,
}
