"""Pad, and the way that a following window absorbs it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from tilec.frontend.builder import current
from tilec.frontend.primitives import Window, compute
from tilec.frontend.quantized import Derived
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, as_tensor
from tilec.ir.arithmetic import clamp, minimum, remainder, where
from tilec.ir.dtypes import BOOL, FLOAT32, Scalar, is_integer, lowest
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ops import count_rules

Mode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]
Margins: TypeAlias = Sequence[tuple[int, int]]


class Padded(Derived):
    """`inner` within a border of `fill`. It is never computed if all its users absorb the border."""

    def __init__(self, inner: Tensor, margins: Margins, fill: Scalar) -> None:
        def item(*index: Expr) -> Expr:
            return inner.at(*(place - before for place, (before, _) in zip(index, margins)), fill=fill)

        inner.stored()
        super().__init__(compute(_grown(inner, margins), item, order=inner.order, dtype=inner.dtype))
        self.inner, self.margins, self.fill = inner, margins, fill


def absorb_padding(x: Tensor, windows: Sequence[Window], fill: Scalar) -> tuple[Tensor, Sequence[Window]]:
    """The same windows over what `x` pads, if it pads its spatial axes with `fill`."""
    if not isinstance(x, Padded) or x.fill != fill or any(map(sum, x.margins[:2])) or not x.inner.size:
        return x, windows
    return x.inner, [replace(window, pad=window.pad + before) for window, (before, _) in zip(windows, x.margins[2:])]


@op("Pad", since=11, counts=count_rules.pad)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: Mode = "constant"
) -> Tensor:
    return padded(x, margins_of(x, pads.ints(), None if axes is None else axes.ints()), value, mode)


@op("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: Sequence[int], mode: Mode = "constant", value: float = 0.0) -> Tensor:
    return padded(x, margins_of(x, pads), as_tensor(value), mode)


def margins_of(x: Tensor, pads: Sequence[int], axes: Sequence[int] | None = None) -> Margins:
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    if len(pads) != 2 * len(set(chosen)) or len(set(chosen)) < len(chosen):
        raise ModelError(f"pads {list(pads)} do not match the axes {list(chosen)}; give two for each distinct axis")
    given = dict(zip(chosen, zip(pads, pads[len(chosen) :])))
    return [given.get(axis, (0, 0)) for axis in range(x.rank)]


def padded(x: Tensor, margins: Margins, value: Tensor | None = None, mode: Mode = "constant") -> Tensor:
    """Negative margins crop."""
    if mode == "constant" and any(max(margin) > 0 for margin in margins):
        return _bordered(x, margins, value)
    for axis, (before, after) in enumerate(margins):
        if min(before, after) < 0:
            x = x.slice(axis, max(-before, 0), x.shape[axis] + min(after, 0))
    margins = [(max(before, 0), max(after, 0)) for before, after in margins]
    if not any(map(any, margins)):
        return x

    def item(*index: Expr) -> Expr:
        return x.at(*(_source(*axis, mode) for axis in zip(index, x.shape, margins)))

    if any(extent == 0 and any(margin) for extent, margin in zip(x.shape, margins)):
        raise ModelError(f"mode {mode!r} cannot pad the empty shape {x.shape}; use mode 'constant'")
    return compute(_grown(x, margins), item, order=x.order, dtype=x.dtype)


def _grown(x: Tensor, margins: Margins) -> list[int]:
    shape = [extent + before + after for extent, (before, after) in zip(x.shape, margins)]
    if min(shape) < 0:
        raise ModelError(f"pads {list(margins)} crop more than the shape {x.shape} holds; crop less")
    return shape


def _bordered(x: Tensor, margins: Margins, value: Tensor | None) -> Tensor:
    if value is None or value.size == 0:
        return Padded(x, margins, 0)
    fill = value.item() if value.is_constant else None
    if fill == lowest(FLOAT32) and is_integer(x.stored().dtype):
        return Padded(x, margins, lowest(x.dtype))
    if wider := current().types.type_with(x.stored().dtype, value):
        return _bordered_at_run_time(x.cast(wider), margins, value)
    if fill is None:
        return _bordered_at_run_time(x, margins, value)
    return Padded(x, margins, const(fill, x.expr.dtype).value)


def _bordered_at_run_time(x: Tensor, margins: Margins, value: Tensor) -> Tensor:
    dtype = x.dtype
    fill = value.reshape(()).cast(dtype)

    def item(*index: Expr) -> Expr:
        places = [place - before for place, (before, _) in zip(index, margins)]
        inside = const(True, BOOL)
        for place, extent, margin in zip(places, x.shape, margins):
            if any(margin):
                inside = inside & (place >= 0) & (place < extent)
        border = fill.at()
        return where(inside, x.at(*places, fill=0).cast(border.dtype), border)

    return compute(_grown(x, margins), item, order=x.order, dtype=dtype)


def _source(place: Expr, extent: int, margin: tuple[int, int], mode: Mode) -> Expr:
    """The position that `place` of a padded axis copies."""
    place, last = place - margin[0], extent - 1
    if not any(margin):
        return place
    if mode == "edge" or extent == 1:
        return clamp(place, 0, last)
    if mode == "wrap":
        return remainder(place + extent * margin[0], extent)
    folded = abs(place) if max(margin) <= last else remainder(abs(place), 2 * last)
    return minimum(folded, 2 * last - folded)
