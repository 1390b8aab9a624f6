"""Finds an image's height, width and channels by following its axes to the first convolution.

If it reads `x[1, 3, 224, 224]` as `x[k, 2*h + kh, 2*w + kw]`, its window moves along the last two axes. That leaves
axis 1 for the channels.
"""

from collections.abc import Mapping

from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Nest, Operand, Port, layers
from tilec.ir.view import Buffer, View
from tilec.kernels.contraction import contraction

Strides = Mapping[int, int]  # Where each of the input's axes is in some buffer.


def image_order(graph: Graph, port: Port) -> list[int]:
    """The port's axes: any batch, then the height, the width and the channels. -1 stands for channels that it lacks."""
    rank, spatial = len(port.shape), _window_axes(graph, port)
    others = [axis for axis in range(rank) if axis not in spatial]
    if len(spatial) != 2 or len(others) > 2:
        raise TilecError(
            f"--pixels: it is unclear which axes of {port.name!r}, of shape {port.shape}, are its channels, as no 2-D "
            "convolution reads it whole; normalise it in your application instead"
        )
    lacks_channels = not others or (others == [0] and port.shape[0] == 1)
    *batch, channels = [*others, -1] if lacks_channels else others
    return [*batch, *spatial, channels]


def _window_axes(graph: Graph, port: Port) -> list[int]:
    dense = View.dense(port.buffer, port.shape)
    found: dict[Buffer, Strides] = {port.buffer: {n: dense.strides[n] for n, size in enumerate(port.shape) if size > 1}}
    for layer in (layer for layer in layers(graph.nodes) if isinstance(layer, Nest)):
        if (product := contraction(layer)) and (data := layer.inputs[product.data]).buffer in found:
            moving = [axis for axis, loops in _loops(data, found[data.buffer]).items() if loops & set(product.rows)]
            return moving[-2:]
        for operand in (x for x in layer.inputs if x.buffer in found and layer.term is None):
            steps = dict(
                zip((access.plain_loop for access in layer.outputs[0].accesses), layer.outputs[0].view.strides)
            )
            own = _loops(operand, found[operand.buffer]).items()
            found.setdefault(
                layer.outputs[0].buffer, {axis: steps[min(loops)] for axis, loops in own if len(loops) == 1}
            )
    return []


def _loops(operand: Operand, strides: Strides) -> dict[int, set[int]]:
    """The loops that move along each of the input's axes."""
    by_stride = dict(zip(operand.view.strides, operand.accesses))
    return {axis: {loop for loop, _ in by_stride[x].terms} for axis, x in strides.items() if x in by_stride}
