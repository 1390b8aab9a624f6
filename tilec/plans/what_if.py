"""What a plan would gain from a flag that the user has not given."""

from tilec.ir.errors import FitError
from tilec.ir.graph import Layer, Nest, layers
from tilec.planner.planning import Planned, plan_graph
from tilec.planner.settings import Settings
from tilec.planner.variants import allowed_engines, methods_of
from tilec.plans.shifts import with_shifts


def shifted_cycles(planned: Planned, settings: Settings) -> int | None:
    """None if `--requantize shift` changes no layer that an accelerator may take, or does not fit."""
    graph = planned.schedule.graph
    shifted = with_shifts(graph)
    pairs = zip(layers(graph.nodes), layers(shifted.nodes))
    changed = (a for a, b in pairs if isinstance(a, Nest) and isinstance(b, Nest) and a.result is not b.result)
    if not any(_may_accelerate(layer, planned.timeline.names[layer], settings) for layer in changed):
        return None
    try:
        return plan_graph(shifted, settings).cycles
    except FitError:
        return None


def _may_accelerate(layer: Layer, name: str, settings: Settings) -> bool:
    methods = (method for engine in allowed_engines(settings, name) for method in methods_of(engine, layer))
    return any(part.is_awaited for method in methods for part in method.parts)
