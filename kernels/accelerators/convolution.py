"""Reads a layer as the accelerators see it: a 2-D convolution of bytes, channels last, with constant weights.

y[h, w, c] = sum of x[2*h + kh - 1, w + kw - 1, k] * weights[c, kh, kw, k]     rows of stride 2, and columns
y[m, n]    = sum of x[m, k] * weights[n, k]                                    one row of `m` columns
y[n]       = sum of x[k] * weights[n, k]                                       one pixel
"""

from dataclasses import dataclass
from math import prod

from tilec.ir.dtypes import INT8, INT16, INT32, UINT8, Array
from tilec.ir.graph import Access, Loop, Nest, Operand, input_value, padded_axes
from tilec.kernels.cluster.work_split import multiplies
from tilec.kernels.contraction import Contraction
from tilec.kernels.endings import values_over

_SCATTERED = "its input is not an image with its channels side by side"


@dataclass(frozen=True)
class Axis:
    """Output `o` of `count` reads the data at `o * stride + tap * dilation + first`, for each tap below `size`."""

    place: int | None = None  # Among the data's axes.
    extent: int = 1
    first: int = 0
    loop: int | None = None
    count: int = 1
    stride: int = 1
    tap: int | None = None
    size: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def pad_before(self) -> int:
        return max(-self.first, 0)

    @property
    def pad_after(self) -> int:
        return max((self.count - 1) * self.stride + self.first + self.span - self.extent, 0)

    @property
    def is_padded(self) -> bool:
        return bool(self.pad_before or self.pad_after)


@dataclass(frozen=True, eq=False)
class Convolution:
    loops: tuple[Loop, ...]
    data: Operand
    rows: Axis
    columns: Axis
    channel: int  # The output's loop.
    kernel: Array  # By output channel, row, column and input channel. A depthwise one has one input channel.
    depthwise: bool

    @property
    def outputs(self) -> int:
        return int(self.kernel.shape[0])

    @property
    def inputs(self) -> int:
        return self.outputs if self.depthwise else int(self.kernel.shape[3])

    @property
    def outer(self) -> list[int]:
        """The loops over whole images."""
        return [loop for loop in range(self.channel) if loop not in (self.rows.loop, self.columns.loop)]

    @property
    def has_dense_pixels(self) -> bool:
        """Whether each pixel's channels continue those of the one before."""
        return self.columns.place is not None and self.data.view.strides[self.columns.place] == self.inputs


def convolution(nest: Nest, product: Contraction) -> Convolution | str:
    """Or the reason why it is none."""
    assert nest.term is not None
    data, weights = nest.inputs[product.data], nest.inputs[product.weights]
    if data.dtype not in (INT8, UINT8) or not multiplies(nest, INT32, (INT8, UINT8, INT16)):
        return f"it sums {data.dtype} by {weights.dtype} in {nest.term.dtype}, not bytes in int32"
    if not weights.buffer.is_constant or weights.view.steps:
        return "its weights are not constant"
    if product.batch:
        return "it has groups, or a batch of weights"
    channels = _channel_loops(nest, data, product)
    image = _image_axes(nest, data, len(data.accesses) - len(channels))
    if image is None or (product.depthwise and not channels):
        return _SCATTERED
    rows, columns = image
    summed = [axis.tap for axis in image if axis.tap is not None] + ([] if product.depthwise else channels)
    if sorted(summed) != list(product.reductions) or product.column in (rows.loop, columns.loop):
        return _SCATTERED
    kernel = values_over(nest, input_value(product.weights, weights.dtype), [product.column, *summed])
    if kernel is None:
        return "its weights are not constant"
    if max(int(kernel.max()), 0) - min(int(kernel.min()), 0) > 255:
        return "its weights take more than 8 bits"
    kernel = kernel.reshape(len(kernel), rows.size, columns.size, -1)
    return Convolution(nest.loops, data, rows, columns, product.column, kernel, product.depthwise)


def _channel_loops(nest: Nest, data: Operand, product: Contraction) -> list[int]:
    """Those that run along the data's last axes, without a gap."""
    wanted = [product.column] if product.depthwise else product.reductions
    loops: list[int] = []
    for axis, access in reversed(list(enumerate(data.accesses))):
        match access.terms:
            case ((loop, 1),) if loop in wanted and axis not in padded_axes(nest, data):
                if data.view.strides[axis] != prod(nest.loops[inner].extent for inner in loops):
                    break
                loops.insert(0, loop)
            case _:
                break
    return loops


def _image_axes(nest: Nest, data: Operand, count: int) -> tuple[Axis, Axis] | None:
    """Of the first `count` axes: those with a window or padding, and then the innermost that move."""
    axes = [_axis(nest, place, data.view.shape[place], data.accesses[place]) for place in range(count)]
    found = [axis for axis in axes if axis]
    loops = [loop for access in data.accesses for loop, _ in access.terms]
    needed = [axis for axis in found if axis.tap is not None or axis.is_padded]
    if len(found) < count or len(set(loops)) < len(loops) or len(needed) > 2:
        return None
    others = [axis for axis in reversed(found) if axis not in needed and axis.loop is not None]
    *_, rows, columns = Axis(), Axis(), *sorted([*needed, *others][:2], key=found.index)
    return rows, columns


def _axis(nest: Nest, place: int, extent: int, access: Access) -> Axis | None:
    moves = [(loop, factor) for loop, factor in access.terms if not nest.loops[loop].reduces]
    taps = [(loop, factor) for loop, factor in access.terms if nest.loops[loop].reduces]
    if len(moves) > 1 or len(taps) > 1 or any(factor < 0 for _, factor in access.terms):
        return None
    (loop, stride), (tap, dilation) = (terms[0] if terms else (None, 1) for terms in (moves, taps))
    count, size = (1 if number is None else nest.loops[number].extent for number in (loop, tap))
    return Axis(place, extent, access.first, loop, count, stride, tap, size, dilation)
