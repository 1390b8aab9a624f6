"""Checks that a schedule computes its graph, within the hardware's rules. It shares no logic with the planner.

Take `y = conv(x)` in four tiles of 16 rows. Each module answers one question, and relies on those before it:

    order      Is the conv called, once, after whatever writes x?
    kept       In a loop, may the weights really be loaded only once?
    geometry   Does tile 1 hold rows 15 to 32 of x, and do they fit its slot?
    routes     Do those rows come from x's own bytes, and do the results go to y's?
    coverage   Are the four tiles rows 0 to 63, each once?
    hazards    Has tile 1 arrived when the kernel reads it?
    batches    Does that wait really cover its load?
    updates    If y and x are one buffer, is each row read before it is replaced?
    overlap    Does anything else use the same bytes meanwhile?
"""

from tilec.ir.memories import BUDGETS
from tilec.ir.schedule import Schedule
from tilec.validate.batches import check_batches
from tilec.validate.boxes import Boxes
from tilec.validate.coverage import check_coverage
from tilec.validate.events import trace
from tilec.validate.faults import require
from tilec.validate.geometry import check_geometry
from tilec.validate.hazards import check_hazards
from tilec.validate.kept import check_kept
from tilec.validate.order import check_order
from tilec.validate.overlap import check_overlap
from tilec.validate.routes import check_routes, moves_by_stage
from tilec.validate.updates import check_updates


def validate(schedule: Schedule, *budgets: int | None) -> None:
    """Raises ScheduleError. The budgets are in the order of `BUDGETS`; one that is None or left out is not checked."""
    for (name, memories), budget in zip(BUDGETS.items(), budgets):
        used = sum(schedule.sizes[memory] for memory in memories)
        require(budget is None or used <= budget, f"it needs {used:,} bytes of {name.upper()} but has {budget}")
    check_order(schedule)
    check_kept(schedule.body)
    for stage, moves in moves_by_stage(schedule.body).items():
        boxes = Boxes(stage.tiles)
        check_geometry(schedule, stage, moves, boxes)
        result_routes = check_routes(schedule, stage, moves)
        check_coverage(stage, result_routes, boxes)
    events = trace(schedule)
    check_hazards(events)
    check_batches(events)
    check_updates(schedule, events)
    check_overlap(schedule, events)
