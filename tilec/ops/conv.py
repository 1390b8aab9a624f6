"""Convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, prod

from tilec.frontend.builder import current
from tilec.frontend.primitives import Window, channels_last, compute, convolve, flip, matmul
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, full
from tilec.ir.arithmetic import clamp, floor
from tilec.ir.dtypes import INT32
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ir.view import Shape
from tilec.ops.linear import linear
from tilec.ops.padding import absorb_padding
from tilec.ops.real import as_real
from tilec.ops.windows import AutoPad, Sliding, SlidingAxis, per_axis


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    sliding = Sliding(kernel_shape, strides, dilations, pads, auto_pad)
    x, windows = absorb_padding(x, sliding.windows(x.shape, w.shape), 0)
    return linear(lambda w, bias: biased(convolve(x, w, windows, groups=group), bias), w, bias, 0)


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """One value for each channel of `like[N, C, ...]`, shaped to broadcast."""
    if like.rank < 2 or values.size != like.shape[1]:
        raise ModelError(f"a parameter of shape {values.shape} does not suit {like.shape}; give one value per channel")
    return values.reshape((values.size, *[1] * (like.rank - 2)))


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias, y)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    sliding = Sliding(kernel_shape, strides, dilations, pads, auto_pad)
    transposed = Transposed(x.shape, w.shape, sliding, group, output_padding, output_shape)
    data = x.laid_out(channels_last(x.rank))
    return transposed.run(
        flip(transposed.filters(w), range(2, w.rank)),
        lambda taps, windows: convolve(data, taps, windows, groups=group),
        lambda y: biased(y, bias),
    )


@dataclass(frozen=True)
class Transposed:
    """Outputs that lie a stride apart meet the same taps, so each such phase is one ordinary convolution."""

    data: Shape
    weights: Shape
    sliding: Sliding
    group: int
    output_padding: Sequence[int] | None
    output_shape: Sequence[int] | None

    def __post_init__(self) -> None:
        self.sliding.axes(self.data, self.weights)
        if self.group < 1 or self.weights[0] != self.data[1] or self.weights[0] % self.group:
            raise ModelError(
                f"weights of shape {self.weights} in {self.group} groups do not suit {self.data}; "
                "their first extent must be the input's channels"
            )

    def filters(self, w: Tensor) -> Tensor:
        """With the channel axes as Conv has them."""
        grouped = w.reshape((self.group, -1, *w.shape[1:])).move_axis(1, 2)
        return grouped.reshape((-1, w.shape[0] // self.group, *w.shape[2:]))

    def run(
        self,
        flipped: Tensor,
        convolution: Callable[[Tensor, Sequence[Window]], Tensor],
        finish: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """`finish` is the elementwise end of each phase."""
        axes = self.sliding.axes(self.data, self.weights)
        rank, given = len(axes), self.output_shape
        wanted = per_axis("output_shape", given[-rank:], rank, 1) if given else [0] * rank
        extras = per_axis("output_padding", self.output_padding, rank, 0)
        crops = [_crop(self.sliding, *parts) for parts in zip(axes, extras, wanted)]
        shape = (self.data[0], flipped.shape[0], *(extent for _, extent in crops))

        def layer(phases: Sequence[tuple[range, range, Window]]) -> Tensor:
            places, taps, windows = zip(*phases)
            if not all(taps):
                return finish(full((*shape[:2], *map(len, places)), 0, flipped.dtype))
            chosen = flipped
            for axis, part in enumerate(taps, 2):
                chosen = chosen.slice(axis, part.start, part.stop, part.step)
            return finish(convolution(chosen, windows))

        every = list(product(*(_phases(axis, *crop) for axis, crop in zip(axes, crops))))
        parts = [layer(phases) for phases in every]
        if len(parts) == 1:
            return parts[0]
        # In an integer graph each phase has its own narrow type, and one without taps that of the weights.
        dtype = next((part.dtype for part in parts if not part.is_constant), parts[0].dtype)
        whole = current().allocate(current().types.unnarrowed(dtype), shape, channels_last(len(shape)))
        for part, phases in zip(parts, every):
            part.write(whole.slice([range(shape[0]), range(shape[1]), *(places for places, _, _ in phases)]))
        return Tensor.of(whole)


def _crop(sliding: Sliding, axis: SlidingAxis, extra: int, wanted: int) -> tuple[int, int]:
    """Where the output starts within the full transposed convolution, and its extent."""
    whole = (axis.extent - 1) * axis.stride + axis.span + extra
    if wanted or sliding.auto_pad.startswith("SAME"):
        extent = wanted or axis.extent * axis.stride
        return sliding.split(max(whole - extent, 0))[0], extent
    if whole <= axis.before + axis.after:
        raise ModelError(f"pads of {axis.before} and {axis.after} leave nothing of {whole} outputs; use smaller pads")
    return axis.before, whole - axis.before - axis.after


def _phases(axis: SlidingAxis, start: int, extent: int) -> list[tuple[range, range, Window]]:
    """For each phase: its outputs, its taps of the flipped kernel, and their window on the input."""
    common, phases = gcd(axis.stride, axis.dilation), []
    for phase in range(min(axis.stride, extent)):
        places, origin = range(phase, extent, axis.stride), phase + start - axis.span + 1
        first = next((k for k in range(axis.size) if (origin + k * axis.dilation) % axis.stride == 0), axis.size)
        taps = range(first, axis.size, axis.stride // common)
        pad = -((origin + first * axis.dilation) // axis.stride)
        phases.append((places, taps, Window(len(places), len(taps), 1, axis.dilation // common, pad)))
    return phases


@op("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Samples every tap first; the rest is a matrix product."""
    windows = Sliding(kernel_shape, strides, dilations, pads).windows(x.shape, w.shape)
    rank, batch, sizes = len(windows), x.shape[0], w.shape[2:]
    counts = [window.count for window in windows]
    if min(group, offset_group) < 1 or x.shape[1] != w.shape[1] * group:
        raise ModelError(f"weights of shape {w.shape} in {group} groups do not suit {x.shape}; check the groups")
    x, offset = as_real(x), as_real(offset)
    data = x.reshape((batch, offset_group, -1, *x.shape[2:]))
    shifts = offset.reshape((batch, offset_group, *sizes, rank, *counts))
    gains = None if mask is None else as_real(mask).reshape((batch, offset_group, *sizes, *counts))

    def sample(item: Expr, part: Expr, channel: Expr, *rest: Expr) -> Expr:
        taps, outputs, wide = rest[:rank], rest[rank:], x.expr.dtype
        neighbours = []
        for axis, window in enumerate(windows):
            place = window.position(outputs[axis], taps[axis]).cast(wide) + shifts.at(item, part, *taps, axis, *outputs)
            below = clamp(floor(place), -2, x.shape[axis + 2]).cast(INT32)
            neighbours.append([(below, 1 - (place - floor(place))), (below + 1, place - floor(place))])
        value = const(0, wide)
        for corner in product(*neighbours):
            places, weights = zip(*corner)
            value += prod(weights) * data.at(item, part, channel, *places, fill=0)
        return value if gains is None else value * gains.at(item, part, *rest)

    columns = compute((*data.shape[:3], *sizes, *counts), sample, dtype=x.dtype)
    y = matmul(w.reshape((group, -1, prod(w.shape[1:]))), columns.reshape((batch, group, -1, prod(counts))))
    return biased(y.reshape((batch, w.shape[0], *counts)), bias)
