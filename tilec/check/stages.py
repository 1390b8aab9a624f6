"""Is the schedule equal to the untiled evaluator?

The host stops after each stage. The evaluator computes that stage's layers from the values that the host has produced
so far, so no difference is handed on, and the first stage that differs is the wrong one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tilec.check.tolerance import difference, largest_finite
from tilec.host.executor import Executor
from tilec.ir.arithmetic import rint
from tilec.ir.dtypes import FLOAT64, Array, DType, is_float
from tilec.ir.evaluate import Evaluator
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest, Node, Repeat
from tilec.ir.ports import input_arrays
from tilec.ir.scalar_ops import LIBM
from tilec.ir.schedule import Rerun, Schedule, Stage
from tilec.ir.view import Buffer, Counter, View

_CANCELLATION = 1e-5  # Of a float sum's largest term: what another order leaves of terms that cancel.
_NEAR_TIE = 0.01  # Of a step.


@dataclass(frozen=True)
class Followed:
    outputs: dict[str, Any]
    first_wrong: Stage | None


def follow_stages(schedule: Schedule, executor: Executor, inputs: Mapping[str, Any], precision: DType) -> Followed:
    evaluator = Evaluator({port.buffer: array.flatten() for port, array in input_arrays(schedule.graph, inputs)})
    stages = _as_executed(schedule.body, evaluator, _repeats(schedule.graph.nodes))
    wrong: list[Stage] = []

    def compare(on_host: Callable[[Buffer], Array]) -> None:
        if not wrong and not _agrees(stage := next(stages), evaluator, on_host, precision):
            wrong.append(stage)

    return Followed(executor.run_by_stage(inputs, compare), wrong[0] if wrong else None)


def _agrees(stage: Stage, evaluator: Evaluator, on_host: Callable[[Buffer], Array], precision: DType) -> bool:
    """Leaves the host's results in the evaluator."""
    layers, agrees = [call.whole.plain for call in stage.last_calls], True
    inexact = any(map(_may_round_otherwise, layers))
    cancelled = _CANCELLATION * max(_largest_term(layer, evaluator) for layer in layers)
    evaluator.run(layers)
    for view in (operand.view for operand in layers[-1].outputs):
        got, expected = view.array(on_host(view.buffer), evaluator.counters), evaluator.array(view).copy()
        slack = cancelled if is_float(got.dtype) else int(inexact)
        if not difference(got, expected, slack, precision).close:
            tipped = _with_ties_tipped(layers, view, evaluator) if inexact else []
            nearest = np.clip(got, np.min([expected, *tipped], axis=0), np.max([expected, *tipped], axis=0))
            agrees &= bool(tipped) and difference(got, np.asarray(nearest, got.dtype), slack, precision).close
        evaluator.array(view)[...] = got
    return agrees


def _with_ties_tipped(layers: Sequence[Layer], view: View, evaluator: Evaluator) -> list[Array]:
    """The result with near ties rounded down, and up. A layer may go on after a quantiser, and magnify its step."""

    def tipped(layer: Layer, by: float) -> Layer:
        if not isinstance(layer, Nest):
            return layer
        result = layer.spelled_out.result.rewrite(lambda x: rint(x.args[0] + by) if x.op == "rint" else None)
        return replace(layer, result=result)

    results = []
    for by in (-_NEAR_TIE, _NEAR_TIE):
        evaluator.run([tipped(layer, by) for layer in layers])
        results.append(evaluator.array(view).copy())
    return results


def _repeats(nodes: Sequence[Node]) -> dict[Counter, Repeat]:
    own = {node.counter: node for node in nodes if isinstance(node, Repeat)}
    return own | {counter: inner for node in own.values() for counter, inner in _repeats(node.body).items()}


def _as_executed(
    items: Sequence[Stage | Rerun], evaluator: Evaluator, repeats: Mapping[Counter, Repeat]
) -> Iterator[Stage]:
    for item in items:
        if isinstance(item, Stage):
            yield item
            continue
        for _ in evaluator.steps(repeats[item.counter]):
            yield from _as_executed(item.body, evaluator, repeats)


def _float_sum_term(layer: Layer) -> Expr | None:
    if isinstance(layer, Nest) and layer.term is not None and layer.reducer in ("add", "mul"):
        return layer.term if is_float(layer.term.dtype) else None
    return None


def _may_round_otherwise(layer: Layer) -> bool:
    """Float sums depend on their order, and exp and its kin on their library. Either can tip a quantiser's tie."""
    return _float_sum_term(layer) is not None or calls_library(layer)


def calls_library(layer: Layer) -> bool:
    if not isinstance(layer, Nest):
        return False
    return any(part.op in LIBM for expr in (layer.result, layer.term) if expr is not None for part in expr.walk())


def _largest_term(layer: Layer, evaluator: Evaluator) -> float:
    """Of a plain float sum, or a sum of products; else 0."""
    if (term := _float_sum_term(layer)) is None or any(part.op not in ("input", "cast", "mul") for part in term.walk()):
        return 0
    factors = (evaluator.array(layer.inputs[part.value].view) for part in term.find("input"))
    return prod(largest_finite(factor.astype(FLOAT64)) for factor in factors)
