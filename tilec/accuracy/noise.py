"""Each layer's signal-to-noise ratio against the reference, and how much of it the layer itself loses."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from tilec.accuracy.probe import of_each_row
from tilec.accuracy.sides import Reference, Side
from tilec.ir.dtypes import Array
from tilec.ir.expr import NAMED_FORM
from tilec.ir.graph import Layer, Named, Nest, layers, read_buffers
from tilec.ir.requantization import IntegerShift
from tilec.ir.view import Buffer, Shape
from tilec.planner.timeline import layer_names
from tilec.plans.results import layer_results, names_by_buffer

EXACT_DB = 200.0  # Stands for no noise at all, as JSON has no infinity.
_BYTE_DB = 40.0  # What rounding to 8 bits leaves of a bell-shaped signal.


@dataclass(frozen=True)
class LayerNoise:
    id: str
    tensor: str
    reference_tensor: str
    snr_db: float
    lost_db: float  # How far it lies below its noisiest input.


@dataclass
class Pair:
    """A layer's result and the reference's tensor, with sums over the samples so far."""

    layer: Layer
    ours: Named
    theirs: Named
    axes: Shape  # Ours in the reference's order.
    fits_scale: bool  # Only one side has real values, so the other gets the scale that suits it best.
    sums: Array = field(default_factory=lambda: np.zeros(4))

    def add(self, ours: Array, theirs: Array) -> None:
        moved = ours.transpose(0, *(1 + axis for axis in self.axes))
        theirs = theirs.reshape(moved.shape).transpose(0, *(1 + np.argsort(self.axes).astype(int)))
        got, wanted = self._written(ours), self._written(theirs)
        masked = np.isinf(wanted) & (got == wanted)  # As in an attention mask.
        got, wanted = got[~masked], wanted[~masked]
        with np.errstate(all="ignore"):
            self.sums += (wanted @ wanted, (got - wanted) @ (got - wanted), got @ got, got @ wanted)

    def _written(self, samples: Array) -> Array:
        """A layer may fill only its part of a Concat."""
        view = self.layer.outputs[0].view
        if view.steps or view.covers_buffer or view.buffer is not self.ours.view.buffer:
            return samples.ravel()
        rows = np.empty((len(samples), view.buffer.size))
        of_each_row(self.ours.view, rows)[...] = samples
        return of_each_row(view, rows).ravel()

    @property
    def snr_db(self) -> float:
        signal, noise, own, shared = self.sums
        with np.errstate(all="ignore"):
            noise = max(signal - shared**2 / own, 0) if self.fits_scale and own else noise
            ratio = 10 * np.log10(signal / noise) if noise else EXACT_DB
        return float(np.clip(np.nan_to_num(ratio, nan=-EXACT_DB), -EXACT_DB, EXACT_DB))


def paired(ours: Side, reference: Reference) -> tuple[Side, list[Pair]]:
    """The reference with every tensor that is needed of it, and a pair for each layer that has a counterpart."""
    aliases, theirs = names_by_buffer(ours.graph), reference.side
    candidates = {
        layer: [(x, name) for x in (own, *aliases[own.view.buffer]) for name in ours.counterparts(x.name, theirs)]
        for layer, own in final_results(ours)
    }
    wanted = [found[0][1] for found in candidates.values() if found]
    if any(name not in theirs.tensors for name in wanted):
        theirs = reference.with_outputs([name for name in wanted if name not in theirs.graph.inputs])
    pairs = []
    for layer, found in candidates.items():
        for own, other in ((x, theirs.tensors[name]) for x, name in found if name in theirs.tensors):
            if (axes := _axes_as(own.view.shape, other.view.shape)) is not None:
                pairs.append(Pair(layer, own, other, axes, ours.is_real(own) != theirs.is_real(other)))
                break
    return theirs, pairs


def final_results(side: Side) -> Iterator[tuple[Layer, Named]]:
    """Not a loop's first state, which later layers overwrite."""
    results = {layer: found[0] for layer, found in layer_results(side.graph).items() if found}
    last = {named.view.buffer: layer for layer, named in results.items()}
    for layer, named in results.items():
        if last[named.view.buffer] is layer or not layer.outputs[0].view.covers_buffer:
            yield layer, named


def _axes_as(shape: Shape, other: Shape) -> Shape | None:
    """One of the two may have its channels last."""
    orders = [tuple(range(len(shape))), *([(0, 3, 1, 2), (0, 2, 3, 1)] if len(shape) == 4 else [])]
    wanted = [extent for extent in other if extent != 1]
    return next((x for x in orders if [shape[axis] for axis in x if shape[axis] != 1] == wanted), None)


def layer_noise(ours: Side, pairs: list[Pair]) -> list[LayerNoise]:
    """An unusually clean input counts as a usual one, or the first layer to round would always get the blame."""
    by_layer = {pair.layer: pair for pair in pairs}
    usual = max(_BYTE_DB, median([pair.snr_db for pair in pairs] or [0]))
    ids, quality, found = layer_names(ours.graph), dict[Buffer, float](), []
    for layer in layers(ours.graph.nodes):
        snr_db = fed_db = min([usual, *(quality.get(buffer, usual) for buffer in read_buffers(layer))])
        if pair := by_layer.get(layer):
            snr_db = pair.snr_db
            lost_db = round(max(fed_db - snr_db, 0), 2)
            found.append(LayerNoise(ids[layer], pair.ours.name, pair.theirs.name, round(snr_db, 2), lost_db))
        for operand in layer.outputs:
            quality[operand.buffer] = min(snr_db, quality.get(operand.buffer, snr_db))
    return found


def worst_layer(ours: Side, noise: list[LayerNoise], is_same_model: bool) -> str | None:
    """Against its own exact form, only a layer that ends in a shift adds error; the others pass it on."""
    shifted = {name for layer, name in layer_names(ours.graph).items() if _ends_in_shift(layer)}
    suspects = [x for x in noise if x.snr_db < EXACT_DB and (x.id in shifted or not is_same_model)]
    return max(suspects, key=lambda layer: (layer.lost_db, -layer.snr_db)).id if suspects else None


def _ends_in_shift(layer: Layer) -> bool:
    return isinstance(layer, Nest) and any(isinstance(x.value, IntegerShift) for x in layer.result.find(NAMED_FORM))
