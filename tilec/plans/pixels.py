"""`--pixels`: an input becomes a camera's bytes, height by width by channels.

    x = (pixels - mean) / std;  q = quantize(x)      becomes      q[h, w, c] = table[c, pixels[h, w, c]]

The table holds what the model's first elementwise layer makes of each of the 256 values, so the integers are the same.
Only for any other kind of reader is `x` itself written, by such a table too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilec.ir.dtypes import FLOAT32, INT32, UINT8, Array, is_float, value_range
from tilec.ir.errors import TilecError
from tilec.ir.graph import (
    Access,
    Graph,
    Loop,
    Nest,
    Node,
    Operand,
    Port,
    Recoding,
    Source,
    input_value,
    is_plain,
    read_buffers,
    written_buffers,
)
from tilec.ir.view import Buffer, Shape, View
from tilec.kernels.endings import values_over
from tilec.plans.image_axes import image_order

_LEVELS = 256
_LARGEST = 1e15  # So that no quotient overflows float32.


@dataclass(frozen=True)
class Normalisation:
    """Each is one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        if not all(abs(x) < _LARGEST for x in self.mean + self.std) or any(abs(x) < 1 / _LARGEST for x in self.std):
            raise TilecError(
                f"--pixels: cannot take {self.mean} off and divide by {self.std}; use finite figures, and no STD of 0"
            )


def shape_for_frame(declared: Sequence[int | None], frame: Shape) -> Shape | None:
    """The input's shape, where a sample frame settles its open dimensions."""
    orders = {frame, frame[:-1], (*frame[:-3], *frame[-1:], *frame[-3:-1])}
    fitting = [x for x in orders if len(x) == len(declared) and all(a in (None, b) for a, b in zip(declared, x))]
    return fitting[0] if None in declared and len(fitting) == 1 else None


def with_pixels(graph: Graph, inputs: Mapping[str, Normalisation]) -> Graph:
    for name, normalisation in inputs.items():
        port = graph.inputs.get(name)
        if not isinstance(port, Port) or port.counts:
            names = ", ".join(repr(name) for name, port in graph.inputs.items() if isinstance(port, Port))
            raise TilecError(f"--pixels: {name!r} is no input tensor of the model; use {names}")
        if any(port.buffer in written_buffers(node) for node in graph.nodes):
            raise TilecError(f"--pixels: {name!r} is a state that each run overwrites; drop --pixels or --carry for it")
        graph = _Frame(port, image_order(graph, port), normalisation).feeding(graph)
    return graph


class _Frame:
    def __init__(self, declared: Port, order: Sequence[int], normalisation: Normalisation) -> None:
        """`order` has the port's axes as the frame stores them. A grey one may lack the last, for the channel."""
        self._declared, self._order = declared, tuple(order)
        shape = (*(declared.shape[axis] for axis in order if axis >= 0), *[1] * (order[-1] < 0))
        self._port = Port(declared.name, Buffer(UINT8, declared.buffer.size, declared.name), shape)
        stored = [axis for axis in order if axis >= 0]
        self._real, self._bytes = (
            View.dense(buffer, declared.shape, axes)
            for buffer, axes in ((declared.buffer, None), (self._port.buffer, stored))
        )
        self._table = _table(declared, normalisation, shape[-1])

    def feeding(self, graph: Graph) -> Graph:
        name, old = self._declared.name, self._declared.buffer
        nodes = [self._absorbed(node) or node for node in graph.nodes]
        if old in graph.output_buffers or any(old in read_buffers(node) for node in nodes):
            nodes.insert(0, self._looked_up(self._copy(), self._table))
        recoded = graph.recoded | {self._port: Recoding(self._declared, self._decode)}
        return replace(graph, nodes=tuple(nodes), inputs=graph.inputs | {name: self._port}, recoded=recoded)

    def _decode(self, frame: Array) -> Array:
        real = self._table[np.arange(len(self._table)), frame.astype(UINT8).reshape(self._port.shape)]
        return self._bytes.array(real.reshape(-1)).copy()

    def _copy(self) -> Nest:
        """Of the declared input onto itself."""
        axes = [axis for axis, extent in enumerate(self._real.shape) if extent > 1]
        letters = dict(zip(reversed(self._order), "cwh"))
        loops = tuple(Loop(letters.get(axis, "n"), self._real.shape[axis]) for axis in axes)
        operand = Operand(self._real.permute(axes), tuple(map(Access.along, range(len(axes)))))
        source = Source(("Pixels",), "", self._declared.name)
        return Nest(source, loops, (operand,), (operand,), input_value(0, operand.dtype))

    def _axes_of(self, view: View) -> list[int] | None:
        """The port's axis that each of the view's is a part of, unless it has reshaped them."""
        real, starts = self._real, np.unravel_index(view.offset, self._real.shape)
        by_stride = {stride: axis for axis, stride in enumerate(real.strides) if real.shape[axis] > 1}
        axes = [by_stride[stride] for stride in view.strides if stride in by_stride]
        fits = all(starts[axis] + extent <= real.shape[axis] for axis, extent in zip(axes, view.shape))
        return axes if len(axes) == len(view.shape) and fits else None

    def _absorbed(self, node: Node) -> Nest | None:
        """The layer as one lookup, if each of its results depends only on a pixel and its channel."""
        if not isinstance(node, Nest) or node.term is not None or node.result.find("index"):
            return None
        varying = [operand for operand in node.inputs if not operand.buffer.is_constant]
        if [x.buffer for x in varying] != [self._declared.buffer] or not is_plain(node, image := varying[0]):
            return None
        if (axes := self._axes_of(image.view)) is None:
            return None
        first = np.unravel_index(image.view.offset, self._real.shape)[self._order[-1]] * (self._order[-1] >= 0)
        channel = dict(zip(axes, image.accesses)).get(self._order[-1], Access((), 0, 0))
        loops = [loop for loop, _ in channel.terms]
        if len(loops) > 1:
            return None
        rows = first + channel.first + sum(step * np.arange(node.loops[x].extent) for x, step in channel.terms)
        values = {}
        for part in node.result.find("input"):
            if node.inputs[part.value] is image:
                values[part] = self._table[np.reshape(rows, -1)]
            elif (found := values_over(node, part, loops)) is not None:
                values[part] = found.reshape(-1, 1)
            else:
                return None
        table = node.result.evaluate(lambda part, _: values[part])
        return self._looked_up(replace(node, inputs=(image,)), table.reshape(-1, _LEVELS))

    def _looked_up(self, nest: Nest, table: Array) -> Nest:
        """`nest` reads the declared input alone. `table` has a row for each channel that it reads."""
        (image,) = nest.inputs
        axes = self._axes_of(image.view) or []
        offset = int(np.dot(np.unravel_index(image.view.offset, self._real.shape), self._bytes.strides))
        view = View(self._port.buffer, image.view.shape, tuple(self._bytes.strides[axis] for axis in axes), offset)
        pixels = Operand(view.permute(view.order), tuple(image.accesses[place] for place in view.order))
        accesses = [Access.whole(_LEVELS, input_value(0, UINT8).cast(INT32))]
        if (table.view(UINT8) == table[:1].view(UINT8)).all():
            table = table[0]
        else:
            accesses.insert(0, Access.along(image.accesses[axes.index(self._order[-1])].terms[0][0]))
        buffer = Buffer(table.dtype, table.size, f"{self._declared.name} table", table.reshape(-1))
        lookup = Operand(View.dense(buffer, table.shape), tuple(accesses))
        return replace(nest, inputs=(pixels, lookup), result=input_value(1, table.dtype))


def _table(port: Port, normalisation: Normalisation, channels: int) -> Array:
    """What the model's own input holds, for each channel and value of a pixel."""
    for figures in (normalisation.mean, normalisation.std):
        if len(figures) not in (1, channels):
            raise TilecError(
                f"--pixels: {port.name!r} has {channels} channels, but is given {len(figures)} figures; "
                "give one, or one for each channel"
            )
    mean, std = (np.resize(np.array(x, FLOAT32), (channels, 1)) for x in (normalisation.mean, normalisation.std))
    real, dtype = (np.arange(_LEVELS, dtype=FLOAT32) - mean) / std, port.buffer.dtype
    if is_float(dtype):
        return np.asarray(real.astype(dtype))
    scale, zero_point = (port.quantization.scale, port.quantization.zero_point) if port.quantization else (1, 0)
    return np.asarray(np.clip(np.rint(real / np.float32(scale)) + zero_point, *value_range(dtype)).astype(dtype))
