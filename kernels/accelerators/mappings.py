"""The ways to make jobs of a convolution. A job has a window of 1x1 or 3x3, and stride 1.

    1x1, 3x3, depthwise    as it is; a smaller window gets zeros, and a 1x1 job takes any stride
    folded                 several neighbouring pixels count as one with more channels, which absorbs a stride
    strided                NE16 keeps the corners of each 3x3 block, so a job gives 2x2 outputs
    oversampled            at stride 1, and the cores pick the wanted results
    vector                 one pixel, in NE16's linear mode or as the nine pixels of a 3x3 window

Any other dense window is 1x1 once the cores have gathered it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilec.ir.dtypes import INT16, Array
from tilec.kernels.accelerators.convolution import Axis, Convolution
from tilec.kernels.accelerators.hardware import Hardware, Mode, padded

WINDOW = 3
_FOLDS = range(1, 7)
_MOST_FOLDED_INPUTS, _MOST_FOLDED_OUTPUTS = 128, 192  # The weights grow with the square of the fold.
_LINEAR_MULTIPLE = 16


@dataclass(frozen=True)
class Sweep:
    """How jobs move along an axis. Output `o` has its window at the data's position `o * axis.stride + corner`."""

    axis: Axis
    corner: int
    unit: int = 1  # The positions in one of a job's pixels.
    fixed_step: int = 0  # The bytes between those, where the data has no such axis.


@dataclass(frozen=True, eq=False)
class Mapping:
    name: str
    mode: Mode
    kernel: Array  # As in a Convolution, for a job's pixels.
    rows: Sweep
    columns: Sweep
    fold: int = 1  # The outputs in one of a job's pixels.
    oversampled: tuple[Axis, ...] = ()  # As they were, with their strides.
    in_corners: bool = False
    whole_channels: bool = False


Estimate = Callable[[Mapping], float]


def mappings(conv: Convolution, hardware: Hardware, estimate: Estimate) -> Iterator[Mapping]:
    """Those that need nothing gathered."""
    rows, columns = conv.rows, conv.columns
    is_run = columns.size == 1 or (columns.dilation == 1 and conv.has_dense_pixels)
    if not conv.depthwise and rows.size == 1 and is_run and not (rows.is_padded or columns.is_padded):
        yield from _pointwise(conv, hardware, estimate)
    elif rows.size * columns.size > 1 or conv.depthwise:
        yield from _windowed(conv, hardware)
        folds = [folded for fold in _FOLDS if (folded := _folded_window(conv, fold))]
        yield from sorted(folds, key=estimate)[:1]


def _pointwise(conv: Convolution, hardware: Hardware, estimate: Estimate) -> Iterator[Mapping]:
    kernel = conv.kernel.reshape(conv.outputs, 1, 1, -1)
    rows, columns = (Sweep(axis, axis.first, axis.stride) for axis in (conv.rows, conv.columns))
    yield (plain := Mapping("1x1", Mode.POINTWISE, kernel, rows, columns))
    inputs = kernel.shape[3]
    if conv.columns.count == conv.rows.count == 1:
        if hardware.has_linear_mode and inputs % _LINEAR_MULTIPLE == 0:  # Else it would sum the bytes that follow.
            yield replace(plain, name="vector", mode=Mode.LINEAR)
        elif not hardware.has_linear_mode and conv.columns.place is None:
            step = -(-inputs // WINDOW**2)
            window = padded(kernel, step * WINDOW**2).reshape(conv.outputs, WINDOW, WINDOW, step)
            yield Mapping("vector", Mode.DENSE, window, Sweep(Axis(), 0, 1, WINDOW * step), Sweep(Axis(), 0, 1, step))
    elif conv.columns.size == conv.columns.stride == 1:
        folds = [plain]
        for fold in (fold for fold in _FOLDS if fold > 1 and _may_fold(conv, fold)):
            diagonal = np.kron(np.eye(fold, dtype=INT16), kernel[:, 0, 0])[:, np.newaxis, np.newaxis]
            wider = replace(columns, unit=fold)
            folds.append(Mapping("1x1-folded", Mode.POINTWISE, diagonal, rows, wider, fold, whole_channels=True))
        yield from {min(folds, key=estimate)} - {plain}


def _may_fold(conv: Convolution, fold: int) -> bool:
    is_small = fold * conv.columns.stride * conv.inputs <= _MOST_FOLDED_INPUTS
    are_neighbours = conv.has_dense_pixels and (fold == 1 or conv.columns.loop == conv.channel - 1)  # In and out.
    return (
        is_small and are_neighbours and fold * conv.outputs <= _MOST_FOLDED_OUTPUTS and conv.columns.count % fold == 0
    )


def _windowed(conv: Convolution, hardware: Hardware) -> Iterator[Mapping]:
    axes = conv.rows, conv.columns
    if not all(map(_fits_window, axes)):
        return
    name, mode = ("depthwise", Mode.DEPTHWISE) if conv.depthwise else ("3x3", Mode.DENSE)
    kernel = _in_window(_in_window(conv.kernel, conv.rows, 1), conv.columns, 2)
    strided = tuple(axis for axis in axes if axis.stride > 1)
    rows, columns = map(_sweep, axes)
    if not strided:
        yield Mapping(name, mode, kernel, rows, columns)
    elif hardware.has_stride_2 and all(axis.stride == 2 or axis.loop is None for axis in axes):
        yield Mapping(f"{name}-strided", mode, kernel, rows, columns, in_corners=True)
    if strided and conv.depthwise:
        rows, columns = (_sweep(_at_stride_1(axis)) for axis in axes)
        yield Mapping(f"{name}-oversampled", mode, kernel, rows, columns, oversampled=strided)


def _fits_window(axis: Axis) -> bool:
    """The hardware pads up to two positions before the data. Two after it can fail, so one is the limit there."""
    return axis.span <= WINDOW and axis.pad_before < axis.span and axis.pad_after <= 1


def _sweep(axis: Axis) -> Sweep:
    """A short window gets its zeros in front, where padding is safer."""
    return Sweep(axis, axis.first + axis.span - WINDOW)


def _in_window(kernel: Array, axis: Axis, place: int) -> Array:
    window = np.zeros((*kernel.shape[:place], WINDOW, *kernel.shape[place + 1 :]), INT16)
    window.swapaxes(0, place)[WINDOW - axis.span :: axis.dilation] = kernel.swapaxes(0, place)
    return window


def _at_stride_1(axis: Axis) -> Axis:
    return replace(axis, count=(axis.count - 1) * axis.stride + 1, stride=1)


def _folded_window(conv: Convolution, fold: int) -> Mapping | None:
    """With a stride of 2 and a fold of 4, eight pixels of the data become one, which gives four outputs."""
    axis, unit = conv.columns, fold * conv.columns.stride
    if unit == 1 or not (_may_fold(conv, fold) and _fits_window(conv.rows)):
        return None
    origin = max(axis.first, 0)  # Padding is in whole pixels, so they must start where the data does.
    positions = np.add.outer(axis.stride * np.arange(fold), axis.dilation * np.arange(axis.size)) + axis.first - origin
    first_pixel = int(positions.max()) // unit - (WINDOW - 1)
    pads_whole_pixels = axis.pad_after == 0 or ((axis.extent - origin) % unit == 0 and axis.pad_after <= unit)
    if positions.min() < first_pixel * unit or first_pixel < 1 - WINDOW or not pads_whole_pixels:
        return None
    dense = _in_window(conv.kernel, conv.rows, 1)
    if conv.depthwise:
        dense = dense * np.eye(conv.outputs, dtype=INT16)[:, np.newaxis, np.newaxis]
    by_output = np.zeros((fold, conv.outputs, WINDOW, WINDOW * unit, conv.inputs), INT16)
    for own, taps in zip(by_output, positions):
        own[:, :, taps - first_pixel * unit] = dense
    rows, columns = _sweep(_at_stride_1(conv.rows)), Sweep(axis, origin + first_pixel * unit, unit)
    kernel = by_output.reshape(fold * conv.outputs, WINDOW, WINDOW, -1)
    oversampled = (conv.rows,) * (conv.rows.stride > 1)
    return Mapping("3x3-folded", Mode.DENSE, kernel, rows, columns, fold, oversampled, whole_channels=True)
