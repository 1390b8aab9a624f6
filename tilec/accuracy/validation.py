"""`tilec accuracy`: runs a validation set through a plan and its reference, a few samples at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tilec.accuracy.classes import Classifier, read_labels
from tilec.accuracy.noise import final_results, layer_noise, paired, worst_layer
from tilec.accuracy.probe import Probe
from tilec.accuracy.sides import Reference, Side
from tilec.host.batch import BatchProgress
from tilec.host.executor import Executor
from tilec.ir.dtypes import Array
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph
from tilec.ir.ports import batch_layout
from tilec.planner.timeline import layer_names
from tilec.plans.flags import Request
from tilec.readers.model import Model

_CHUNK_SAMPLES, _CHUNK_BYTES = 64, 8 << 20


class Validation:
    """Everything is checked as it is made, before any sample runs."""

    def __init__(
        self,
        ours: Side,
        request: Request,
        inputs: Mapping[str, Any],
        labels: Any,
        reference: Model | None,
        progress: Callable[[str], None],
    ) -> None:
        """The reference runs as its file says, whatever the flags in `request`."""
        self._ours, self._samples = ours, _Samples(ours.graph, inputs)
        outputs = {name: port for name, port in ours.outputs.items() if name not in request.carries}
        name, given = next(iter(outputs), ""), None
        if labels is not None:
            name, given = read_labels(labels, self._samples.count, outputs)
        self._classifier = Classifier.of(outputs[name], given) if outputs else None
        self._labels = self._classifier.checked(given) if self._classifier and given is not None else None
        self._comparison = None
        if reference:
            theirs = Reference(reference, ours, request, next(self._samples.chunks(1)))
            self._comparison = _Comparison(ours, theirs, self._classifier, request, progress)

    def measure(self, executor: Executor, threads: int, progress: BatchProgress) -> dict[str, Any]:
        classifier, comparison, count = self._classifier, self._comparison, self._samples.count
        ports = (*self._ours.graph.input_ports, *self._ours.graph.output_ports)
        sample_bytes = sum(port.buffer.nbytes for port in ports) + (comparison.sample_bytes if comparison else 0)
        ours, theirs, done = [], [], 0
        progress(done, count)
        for chunk in self._samples.chunks(int(np.clip(_CHUNK_BYTES // max(sample_bytes, 1), threads, _CHUNK_SAMPLES))):
            try:
                outputs = executor.run_batch(chunk, threads=threads).outputs
                scores = comparison.add(chunk, threads) if comparison else None
            except TilecError as error:
                raise type(error)(f"counting from sample {done}: {error}" if done else str(error)) from None
            if classifier:
                ours.append(classifier.picks(self._ours.real(classifier.port.name, outputs[classifier.port.name])))
                theirs += [] if scores is None else [classifier.picks(scores)]
            done += len(next(iter(chunk.values())))
            progress(done, count)
        own, other = (classifier.classes(np.concatenate(x)) if classifier and x else None for x in (ours, theirs))
        return {
            "samples": count,
            "output": classifier and classifier.port.name,
            "top1": _share(own, self._labels),
            "reference_top1": _share(other, self._labels),
            "agreement": _share(own, other),
            **(comparison.figures() if comparison else {"layers": [], "unmatched_layers": [], "worst_layer": None}),
        }


def _share(one: Array | None, other: Array | None) -> float | None:
    return None if one is None or other is None else float(np.mean(one == other))


class _Samples:
    def __init__(self, graph: Graph, inputs: Mapping[str, Any]) -> None:
        """A carried state without samples is its first value in each."""
        self._states = {
            x.name: first for x, first in graph.first_states.items() if x.name in graph.inputs.keys() - inputs
        }
        self._ports, self.count, _ = batch_layout(graph, inputs, self._states)
        self._arrays = {name: np.asarray(inputs[name]) for name in self._ports}
        if not self.count:
            raise TilecError("--inputs: it holds no sample; give at least one")

    def chunks(self, size: int) -> Iterator[dict[str, Array]]:
        for start in range(0, self.count, size):
            count = min(size, self.count - start)
            chunk = {name: np.broadcast_to(first, (count, *first.shape)) for name, first in self._states.items()}
            for name, array in self._arrays.items():
                chunk[name] = array[start : start + count].reshape(count, *self._ports[name].shape)
            yield chunk


class _Comparison:
    def __init__(
        self,
        ours: Side,
        reference: Reference,
        classifier: Classifier | None,
        request: Request,
        progress: Callable[[str], None],
    ) -> None:
        self._scores = classifier and _scores_of(reference.side, ours, classifier)
        self._ours, self._reference = ours, reference
        self._theirs, pairs = paired(ours, reference)
        self._pairs = pairs
        wanted = [pair.theirs for pair in pairs] + ([self._theirs.tensors[self._scores]] if self._scores else [])
        self._own_probe = Probe(ours.graph, [pair.ours for pair in pairs], request.settings, progress)
        self._their_probe = Probe(self._theirs.graph, wanted, request.settings, progress)
        self.sample_bytes = self._own_probe.sample_bytes + self._their_probe.sample_bytes

    def add(self, chunk: Mapping[str, Array], threads: int) -> Array | None:
        """Gives the reference's scores."""
        inputs = {name: x for name, x in self._reference.inputs(chunk).items() if name in self._theirs.graph.inputs}
        own, other = self._own_probe.run_batch(chunk, threads), self._their_probe.run_batch(inputs, threads)
        for pair in self._pairs:
            name, counterpart = pair.ours.name, pair.theirs.name
            pair.add(self._ours.real(name, own[name]), self._theirs.real(counterpart, other[counterpart]))
        return self._theirs.real(self._scores, other[self._scores]) if self._scores else None

    def figures(self) -> dict[str, Any]:
        noise, ids = layer_noise(self._ours, self._pairs), layer_names(self._ours.graph)
        matched = {pair.layer for pair in self._pairs}
        return {
            "layers": list(map(asdict, noise)),
            "unmatched_layers": [ids[layer] for layer, _ in final_results(self._ours) if layer not in matched],
            "worst_layer": worst_layer(self._ours, noise, self._reference.is_same_model),
        }


def _scores_of(reference: Side, ours: Side, classifier: Classifier) -> str:
    """The reference's output of the same name, or else in the same place."""
    port = classifier.port
    name = port.name if port.name in reference.outputs else dict(zip(ours.outputs, reference.outputs)).get(port.name)
    if name is None or Classifier.of(reference.outputs[name], None).shape != classifier.shape:
        shapes = {name: x.shape for name, x in reference.outputs.items()}
        raise TilecError(
            f"--reference: {reference.model.label} has the outputs {shapes}, but the model's {port.name!r} has the "
            f"shape {port.shape}; give a reference with the same outputs"
        )
    return name
