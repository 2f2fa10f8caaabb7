"""Targets that only a real GPU can meet or miss."""

from typing import Any

import report

from gpu import driver


def target(measure: str, value: float | None, relation: str, bound: float) -> dict[str, Any]:
    """As `report.target`, but with no verdict on a missing value or a simulated one."""
    if value is not None and not driver.is_simulated():
        return report.target(measure, value, relation, bound)
    why = ", since there is no GPU" if driver.why_no_gpu() else ""
    if driver.is_simulated():
        why = ", since times on a simulated GPU mean nothing"
    report.note(f"{measure}: unmeasured{why}  (target: {relation} {bound:g})")
    return {"measure": measure, "value": None, "relation": relation, "bound": bound, "met": None}
