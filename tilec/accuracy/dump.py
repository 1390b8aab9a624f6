"""`plan.tensors`: every layer's result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tilec.accuracy.probe import Probe
from tilec.ir.dtypes import is_integer
from tilec.ir.graph import Graph, Port
from tilec.ir.ports import with_declared_ports
from tilec.plans.flags import Request
from tilec.plans.graphs import model_graph
from tilec.plans.results import layer_results
from tilec.readers.model import Model


class Dump:
    """A layer may leave the end of its operator, such as a bias, to its reader. Then no buffer holds the file's tensor,
    and it comes from a second graph that has it as an output."""

    def __init__(self, model: Model, request: Request, graph: Graph, progress: Callable[[str], None]) -> None:
        results, names = layer_results(graph), model.tensor_index().names
        stored = {named.name: named for found in results.values() for named in found}
        unnamed = dict.fromkeys(layer.source.output_name for layer, found in results.items() if not found)
        self._unfinished = [name for name in unnamed if name in names and name not in (*stored, *graph.outputs)]
        self._probe, self._finisher = Probe(graph, stored.values(), request.settings, progress), None
        if self._unfinished:
            opened = model_graph(
                model.with_outputs(self._unfinished), _fixed(request, model, graph), graph.static_inputs
            )
            self._finisher = Probe(opened, (), request.settings, progress)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self._finisher.executor.run(inputs).outputs if self._finisher else {}
        return self._probe.run(inputs) | {name: outputs[name] for name in self._unfinished}


def _fixed(request: Request, model: Model, graph: Graph) -> Request:
    """With the shapes and the types that the samples gave the inputs."""
    ports = {name: x for name, x in with_declared_ports(graph).inputs.items() if isinstance(x, Port)}
    types = {
        name: x.buffer.dtype for name, x in ports.items() if model.inputs[name].is_float and is_integer(x.buffer.dtype)
    }
    return replace(request, shapes={name: port.shape for name, port in ports.items()}, types=request.types | types)
