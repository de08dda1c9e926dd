"""The rules of `doctor` that judge recorded steps, by id."""

from dnntool.analysis.doctor.step_rules import (
    framework_fallback,
    outside_operators,
    page_faults,
    repeated_casts,
    unfused_optimizer,
)

STEP_RULES = {
    "framework-fallback": framework_fallback.rule,
    "repeated-casts": repeated_casts.rule,
    "unfused-optimizer": unfused_optimizer.rule,
    "outside-operators": outside_operators.rule,
    "page-faults": page_faults.rule,
}
