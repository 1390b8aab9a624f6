"""The two models that are compared, and which of their tensors stand for the same values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np

from tilec.ir.dtypes import FLOAT64, Array, is_float, is_integer
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Named, Port
from tilec.ir.ports import convert, decoded, with_declared_ports
from tilec.plans.flags import Request
from tilec.plans.graphs import model_graph
from tilec.plans.results import names_by_buffer
from tilec.readers.model import Model, Scale, TensorIndex


@dataclass(frozen=True)
class Side:
    model: Model
    graph: Graph

    @cached_property
    def index(self) -> TensorIndex:
        return self.model.tensor_index()

    @cached_property
    def outputs(self) -> dict[str, Port]:
        """Those of a fixed shape."""
        return {name: x for name, x in self.graph.outputs.items() if isinstance(x, Port) and not x.counts}

    @cached_property
    def tensors(self) -> dict[str, Named]:
        inner = {x.name: x for named in names_by_buffer(self.graph).values() for x in named}
        ports = [*(x for x in self.graph.inputs.values() if isinstance(x, Port)), *self.outputs.values()]
        return {x.name: Named(x.name, x.view) for x in ports} | inner

    def scale_of(self, named: Named) -> Scale | None:
        """None for real values, and for integers whose scale the file does not give."""
        if named.scaling or not is_integer(named.view.buffer.dtype):
            return None
        port = self.outputs.get(named.name)
        return Scale.of(port.quantization) if port and port.quantization else self.index.scales.get(named.name)

    def is_real(self, named: Named) -> bool:
        return bool(named.scaling or self.scale_of(named)) or is_float(named.view.buffer.dtype)

    def real(self, name: str, samples: Array) -> Array:
        scale = self.scale_of(self.tensors[name])
        return np.asarray(scale.real(samples) if scale else samples, FLOAT64)

    @cached_property
    def _conversions(self) -> "nx.DiGraph[str]":
        return nx.DiGraph(self.index.conversions)

    def synonyms(self, name: str) -> list[str]:
        """The name, then what its quantiser reads, then what it is dequantised to."""
        if name not in self._conversions:
            return [name]
        earlier, later = (nx.bfs_tree(self._conversions, name, reverse=reverse) for reverse in (True, False))
        return list(dict.fromkeys([*earlier, *later]))

    def counterparts(self, name: str, reference: "Side") -> Iterator[str]:
        """The reference's tensors that may hold the same values, the likeliest first."""
        for other in self.synonyms(name):
            clamped = reference.index.clamped.get(other)
            if clamped and clamped not in self.index.names and clamped not in self._conversions:
                yield clamped  # The quantiser's range has taken the place of that activation.
            elif other in reference.index.names or other in reference.graph.inputs:
                yield other
        if len(self.outputs) == len(reference.outputs):
            places = dict(zip(self.outputs, reference.outputs))
            yield from (places[x] for x in self.synonyms(name) if x in places and x not in reference.outputs)


class Reference:
    """Takes the inputs that the model declares, as real values where only it has floats."""

    def __init__(self, model: Model, ours: Side, request: Request, first: Mapping[str, Array]) -> None:
        """`first` holds one sample."""
        self._model, self._ours = model, ours
        self._ports = {x.name: x for x in with_declared_ports(ours.graph).inputs.values() if isinstance(x, Port)}
        _check_inputs(model, ours.model, self._ports)
        self._samples = ours.graph.static_inputs | {name: x[0] for name, x in self.inputs(first).items()}
        self.is_same_model = model.content() == ours.model.content()
        self._request = Request(request.settings, {}, {}, request.types if self.is_same_model else {}, {}, ())
        self.side = self.with_outputs(())
        # An integer graph takes an input's type from its sample, and the first may not show the whole range.
        inferred = [x.name for x in self.side.graph.input_ports if x.name in self._ports and self._is_retyped(x)]
        if types := {name: self._ports[name].buffer.dtype for name in inferred if self._is_retyped(self._ports[name])}:
            self._request = replace(self._request, types=types)
            self.side = self.with_outputs(())

    def _is_retyped(self, port: Port) -> bool:
        return self._model.inputs[port.name].is_float and is_integer(port.buffer.dtype)

    def with_outputs(self, names: Sequence[str]) -> Side:
        try:
            return Side(self._model, model_graph(self._model.with_outputs(names), self._request, self._samples))
        except TilecError as error:
            raise type(error)(f"--reference: {error}") from None

    def inputs(self, samples: Mapping[str, Array]) -> dict[str, Array]:
        """From the plan's own. Each has an axis of samples before the port's."""
        graph, inputs = self._ours.graph, {}
        for name, given in samples.items():
            port, own = self._ports[name], graph.inputs[name]
            assert isinstance(own, Port)
            array = convert(name, given, own.buffer.dtype)
            if own in graph.recoded:
                array = np.stack([decoded(graph, graph.inputs, {name: x})[name] for x in array])
            takes_reals = self._model.inputs[name].is_float and not self._ours.model.inputs[name].is_float
            if takes_reals and (scale := self._ours.index.scales.get(name)):
                array = scale.real(array)
            inputs[name] = array.reshape(len(array), *port.shape)
        return inputs


def _check_inputs(reference: Model, model: Model, ports: Mapping[str, Port]) -> None:
    advice = "give a reference with the same inputs, such as the float model that was quantised"
    if set(reference.inputs) != set(model.inputs):
        raise TilecError(
            f"--reference: {reference.label} has the inputs {reference.input_names}, "
            f"but the model has {model.input_names}; {advice}"
        )
    for name, port in ports.items():
        declared = reference.inputs[name].shape
        fits = len(declared) == len(port.shape) and all(x in (None, y) for x, y in zip(declared, port.shape))
        if declared and not fits:
            raise TilecError(
                f"--reference: the input {name!r} of {reference.label} has the shape {declared}, "
                f"but the model's has {port.shape}; {advice}"
            )
