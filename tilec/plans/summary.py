"""What `tilec plan --json` prints."""

from dataclasses import asdict
from typing import Any

from tilec.ir.memories import Memory
from tilec.planner.planning import Planned
from tilec.plans.figures import StageFigures, totals
from tilec.plans.loops import loop_figures
from tilec.plans.occupancy import occupants, peak


def summary(planned: Planned, stages: list[StageFigures]) -> dict[str, Any]:
    fullest = peak(occupants(planned, Memory.L2))
    tensors = [{"name": x.name, "offset": x.offset, "bytes": x.bytes} for x in fullest.occupants]
    return {
        **totals(planned, stages),
        "l2_peak": {"stage": fullest.stage, "bytes": fullest.bytes, "tensors": tensors},
        "loops": list(map(asdict, loop_figures(planned.schedule, stages))),
        "stages": list(map(asdict, stages)),
    }
