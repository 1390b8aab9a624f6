"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tilec.frontend.primitives import Window
from tilec.ir.dtypes import Array
from tilec.ir.errors import ModelError

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]


@dataclass(frozen=True)
class Sliding:
    """A node's window attributes, as the file gives them."""

    kernel_shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    dilations: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False

    def axes(self, shape: Sequence[int], weights: Sequence[int] | None = None) -> list["SlidingAxis"]:
        """Each spatial axis of an input of `shape`, with the pads as the file lists them."""
        rank = len(shape) - 2
        if rank < 1 or (weights is not None and len(weights) != len(shape)):
            found = f"{tuple(shape)}" + ("" if weights is None else f" with weights {tuple(weights)}")
            raise ModelError(f"the input has the shape {found}; give it a batch, a channel and spatial axes to match")
        if weights is not None and self.kernel_shape and tuple(self.kernel_shape) != tuple(weights[2:]):
            raise ModelError(f"kernel_shape is {list(self.kernel_shape)}; make it {list(weights[2:])}, as the weights")
        sizes = per_axis("kernel_shape", self.kernel_shape if weights is None else weights[2:], rank, 1)
        strides, dilations = per_axis("strides", self.strides, rank, 1), per_axis("dilations", self.dilations, rank, 1)
        pads = per_axis("pads", self.pads, 2 * rank, 0)
        if any(pads) and self.auto_pad not in ("NOTSET", ""):
            raise ModelError(f"it has both pads and auto_pad {self.auto_pad}; remove one")
        return list(map(SlidingAxis, shape[2:], sizes, strides, dilations, pads[:rank], pads[rank:]))

    def split(self, padding: int) -> tuple[int, int]:
        """Automatic padding, before and after."""
        before = padding // 2 if self.auto_pad == "SAME_UPPER" else padding - padding // 2
        return before, padding - before

    def _padding(self, axis: "SlidingAxis") -> tuple[int, int]:
        if not self.auto_pad.startswith("SAME"):
            return axis.before, axis.after
        return self.split(max(0, (axis.extent - 1) // axis.stride * axis.stride + axis.span - axis.extent))

    def windows(self, shape: Sequence[int], weights: Sequence[int] | None = None) -> list[Window]:
        windows = []
        for axis in self.axes(shape, weights):
            before, after = self._padding(axis)
            room = axis.extent + before + after - axis.span
            count = room // axis.stride + 1
            # A partial last window counts only if it starts before the trailing padding.
            if self.ceil_mode and self.auto_pad in ("NOTSET", ""):
                count = -(-room // axis.stride) + 1
                count -= (count - 1) * axis.stride >= axis.extent + before
            if count < 1:
                raise ModelError(
                    f"a window of {axis.span} does not fit an axis of {axis.extent} in {tuple(shape)}; "
                    "use a larger input, or pad it"
                )
            windows.append(Window(count, axis.size, axis.stride, axis.dilation, before))
        return windows

    def tap_counts(self, shape: Sequence[int], *, include_padding: bool) -> list[Array]:
        """Per spatial axis, how many taps of each window count, shaped to broadcast. Equal counts are one number."""
        counts = []
        for number, (axis, window) in enumerate(zip(self.axes(shape), self.windows(shape))):
            before, after = self._padding(axis) if include_padding else (0, 0)
            taps = np.add.outer(np.arange(window.count) * window.stride, np.arange(window.size) * window.dilation)
            count = ((taps - window.pad >= -before) & (taps - window.pad < axis.extent + after)).sum(axis=1)
            count = count[:1] if (count == count[0]).all() else count
            counts.append(np.maximum(count, 1).reshape(-1, *[1] * (len(shape) - 3 - number)))
        return counts


@dataclass(frozen=True)
class SlidingAxis:
    extent: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """An attribute's `count` values, which default to the `least` that is allowed."""
    values = values or [least] * count
    if len(values) != count or min(values) < least:
        raise ModelError(f"{name} is {list(values)}; give {count} values of at least {least}")
    return values
