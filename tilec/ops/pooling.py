"""Pools and their inverse."""

from collections.abc import Sequence
from math import prod

from tilec.frontend.primitives import Window, compute, pool, reduce
from tilec.frontend.registry import NodeInfo, op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import remainder, where
from tilec.ir.dtypes import INT32, INT64, highest, lowest
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ir.statements import Code
from tilec.ops.padding import absorb_padding
from tilec.ops.real import narrowed, power, root, widened
from tilec.ops.windows import AutoPad, Sliding


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    node: NodeInfo,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: bool = False,
    strides: Sequence[int] | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    windows = Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).windows(x.shape)
    fill = lowest(x.stored().dtype)
    y = pool(*absorb_padding(x, windows, fill), "max", fill=fill)
    return (y, _winners(x, y, windows, column_major=storage_order)) if any(node.outputs[1:]) else y


def _winners(x: Tensor, y: Tensor, windows: Sequence[Window], *, column_major: bool) -> Tensor:
    """The flat position in `x` of the first tap that equals each maximum."""
    rank, extents = len(windows), x.shape[2:]

    def candidate(item: Expr, channel: Expr, *rest: Expr) -> Expr:
        places = list(map(Window.position, windows, rest[:rank], rest[rank:]))
        flat, best = item * x.shape[1] + channel, y.at(item, channel, *rest[:rank])
        wins = ~(x.at(item, channel, *places, fill=0).cast(best.dtype) < best)
        for place, extent in zip(places, extents):
            flat, wins = flat * extent + place, wins & (place >= 0) & (place < extent)
        return where(wins, flat, highest(INT32))

    def reordered(flat: Expr) -> Expr:
        place = const(0)
        for extent in reversed(extents):
            flat, place = flat / extent, place * extent + remainder(flat, extent)
        return flat * prod(extents) + place

    first = compute(y.shape, candidate, over=[window.size for window in windows], reducer="min").cast(INT32)
    return (elementwise(reordered, first) if column_major else first).cast(INT64)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    sliding = Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = pool(*absorb_padding(x, sliding.windows(x.shape), 0), "add", fill=0, dtype=widened(x).dtype)
    counts = sliding.tap_counts(x.shape, include_padding=count_include_pad)
    uniform = prod(count.item() for count in counts if count.size == 1)
    for count in (uniform, *(count for count in counts if count.size > 1)):
        y = y * constant(1 / count, y.dtype)
    return narrowed(y, x)


@op("LpPool", since=2)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    windows = Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).windows(x.shape)
    return narrowed(root(pool(power(widened(x), p), windows, "add", fill=0), p), x)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return narrowed(reduce(widened(x), "add", range(2, x.rank)) * (1 / max(prod(x.shape[2:]), 1)), x)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce(x, "max", range(2, x.rank))


@op("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return narrowed(root(reduce(power(widened(x), p), "add", range(2, x.rank)), p), x)


@op("MaxUnpool", since=9, limits="does not tile")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The indices count within the output, and the last of equal ones wins."""
    axes = Sliding(kernel_shape, strides, None, pads).axes(x.shape)
    inferred = (*x.shape[:2], *((a.extent - 1) * a.stride + a.size - a.before - a.after for a in axes))
    shape = inferred if output_shape is None else output_shape.ints()
    if indices.shape != x.shape or len(shape) != x.rank or min(shape) < 0:
        raise ModelError(f"values {x.shape}, indices {indices.shape} and output {tuple(shape)} disagree; match them")

    def scatter(code: Code, values: Cells, places: Cells, y: Cells) -> None:
        with code.loop(x.size) as i:
            y[places[i]] = values[i]

    return routine(scatter, [x.reshape((-1,)), indices.reshape((-1,))], [((prod(shape),), x.dtype)])[0].reshape(shape)
