"""How every check refuses a schedule."""

from typing import Any

from tilec.ir.errors import ScheduleError


def require(holds: Any, fault: str) -> None:
    """`holds` is one truth, or an array with one for each tile."""
    if not (holds if isinstance(holds, bool) else holds.all()):
        raise ScheduleError(f"the schedule is invalid: {fault}")
