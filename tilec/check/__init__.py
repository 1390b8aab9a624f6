"""`tilec run --check`: judges a run and, on a mismatch, finds the first layer that differs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tilec.api import Plan
from tilec.check.stages import follow_stages
from tilec.check.tensors import float_results, function_error, layer_of, probe
from tilec.check.tolerance import Difference, difference
from tilec.host.executor import Executor
from tilec.ir.dtypes import FLOAT32, is_float
from tilec.ir.errors import FitError, ModelError
from tilec.ir.evaluate import evaluate
from tilec.ir.ports import decoded, with_declared_ports
from tilec.planner.planning import plan_graph
from tilec.readers.model import NoOracleError


@dataclass(frozen=True)
class Verdict:
    oracle: str
    passed: bool
    largest_error: float  # At the outputs. It does not decide on a quantised model.
    first_difference: str | None = None
    largest_steps: int | None = None  # At any quantiser, if the model was judged there.


def check(plan: Plan, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Verdict:
    """`outputs` are those of a run of `plan` on `inputs`."""
    return _Check(plan.specialised(inputs), inputs, outputs).verdict()


def compare(got: Any, expected: Any) -> tuple[float, bool]:
    """The largest difference, and whether it is within the tolerance."""
    found = difference(got, expected)
    return found.largest, found.close


class _Check:
    def __init__(self, plan: Plan, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        self._plan, self._inputs = plan, inputs
        self._declared_inputs, self._outputs = decoded(plan.graph, plan.graph.inputs, inputs), self._decoded(outputs)
        self._oracle, self._precision = plan.model.oracle(), plan.graph.precision
        self._quantized = bool(self._oracle.quantized) or self._oracle.has_hidden_quantizers

    def verdict(self) -> Verdict:
        try:
            expected = self._oracle.ask(with_declared_ports(self._plan.graph), self._declared_inputs)
            return self._at_quantizers(expected) if self._quantized else self._at_outputs(expected)
        except NoOracleError as reason:
            return self._by_evaluator(f"the untiled NumPy evaluator ({reason})")

    def _at_quantizers(self, expected: Mapping[str, Any]) -> Verdict:
        probed = probe(self._plan, self._oracle, self._declared_inputs, self._precision)
        culprit = self._wrong_stage()
        if not culprit and probed.first_wrong:
            culprit = self._wrong_tensor() or layer_of(self._plan, self._oracle, probed.first_wrong)
        if not culprit and self._wrong_output(probed.outputs):
            # Either a float sum has tipped a tie, or the probes have changed how the model is lowered.
            culprit = self._wrong_output(probed.outputs, got=self._evaluated())
        return Verdict(self._oracle.name, not culprit, self._largest_error(expected), culprit, probed.largest_steps)

    def _at_outputs(self, expected: Mapping[str, Any]) -> Verdict:
        delayed = self._decoded(self._plan.execute(self._inputs, strict=True).outputs)
        culprit = self._wrong_output(delayed) and self._wrong_stage()
        if not culprit and self._wrong_output(expected):
            # Where only the oracle's own error can excuse an output, every inner tensor has to agree too.
            beyond_excuse = self._wrong_output(expected, slack=function_error(self._plan.graph))
            culprit = (beyond_excuse and self._wrong_stage()) or self._wrong_tensor() or beyond_excuse
        return Verdict(self._oracle.name, not culprit, self._largest_error(expected), culprit)

    def _by_evaluator(self, oracle: str) -> Verdict:
        expected = self._evaluated()
        culprit = self._wrong_stage() or (None if self._quantized else self._wrong_output(expected))
        return Verdict(oracle, not culprit, self._largest_error(expected), culprit)

    def _decoded(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        return decoded(self._plan.graph, self._plan.graph.outputs, outputs)

    def _evaluated(self) -> dict[str, Any]:
        return self._decoded(evaluate(self._plan.graph, self._inputs))

    def _differences(self, got: Mapping[str, Any], expected: Mapping[str, Any], slack: float) -> dict[str, Difference]:
        def allowed(value: Any) -> float:
            return slack if is_float(getattr(value, "dtype", FLOAT32)) else 0

        return {name: difference(got[name], expected[name], allowed(got[name]), self._precision) for name in got}

    def _largest_error(self, expected: Mapping[str, Any]) -> float:
        return max((item.largest for item in self._differences(self._outputs, expected, 0).values()), default=0.0)

    def _wrong_output(
        self, expected: Mapping[str, Any], *, got: Mapping[str, Any] | None = None, slack: float = 0
    ) -> str | None:
        found = self._differences(got or self._outputs, expected, slack)
        return next((f"the output {name!r}" for name, item in found.items() if not item.close), None)

    def _wrong_stage(self) -> str | None:
        plan = self._plan
        followed = follow_stages(plan.schedule, plan.executor, self._inputs, self._precision)
        if (stage := followed.first_wrong) is None:
            return self._wrong_output(self._decoded(followed.outputs))
        calls = stage.last_calls
        if len(calls) > 1:  # What fused layers hand on is never stored, so they are tried apart.
            with suppress(FitError):
                settings = replace(plan.request.settings, fuse=False, l2_bytes=None, l3_bytes=0)
                apart = plan_graph(plan.graph, settings).schedule
                alone = follow_stages(apart, Executor(apart), self._inputs, self._precision).first_wrong
                calls = [call for call in calls if alone and call.name == alone.calls[0].name] or calls
        return f"layer {'+'.join(call.name for call in calls)} ({calls[-1].layer.source.output_name!r})"

    def _wrong_tensor(self) -> str | None:
        inner = float_results(self._plan, self._oracle)
        with suppress(ModelError, NoOracleError):  # Not every inner value can be an output.
            if name := probe(self._plan, self._oracle, self._declared_inputs, self._precision, inner).first_wrong:
                return layer_of(self._plan, self._oracle, name)
        return None
