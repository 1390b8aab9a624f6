"""Checks a schedule against the hardware's rules. It reads the schedule alone, and shares no logic with the planner."""

from tilec.ir.schedule import Memory, Schedule
from tilec.validate.events import trace
from tilec.validate.geometry import check_geometry, require
from tilec.validate.hazards import check_hazards
from tilec.validate.overlap import check_overlap


def validate(schedule: Schedule, l1_bytes: int | None, l2_bytes: int | None, l3_bytes: int | None) -> None:
    """Raises ScheduleError. A budget of None is not checked."""
    sizes = schedule.sizes
    for name, used, budget in (
        ("L1", sizes[Memory.L1], l1_bytes),
        ("L2", sizes[Memory.L2] + sizes[Memory.WEIGHTS], l2_bytes),
        ("L3", sizes[Memory.L3], l3_bytes),
    ):
        require(budget is None or used <= budget, f"it needs {used:,} bytes of {name} but has {budget}")
    for stage in schedule.stages:
        check_geometry(schedule, stage)
    events = trace(schedule)
    check_hazards(events)
    check_overlap(schedule, events)
