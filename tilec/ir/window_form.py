"""Which layers the cluster's sliding-window kernel serves, and along which axis."""

from dataclasses import dataclass, replace
from functools import lru_cache

from tilec.ir.graph import Nest, Operand
from tilec.ir.instruction_counts import expression_cycles
from tilec.ir.work_split import MAX_UNROLLED_CYCLES, byte_factors, is_plain, padded_axes, reduction_loops

MAX_WINDOW_INSTRUCTIONS = 32


@dataclass(frozen=True)
class WindowAxis:
    axis: int  # Of the data.
    loop: int
    tap: int
    taps: int
    stride: int
    dilation: int


@dataclass(frozen=True)
class Window:
    """A depthwise convolution or a pool. For one channel, a small window slides `along` each line of outputs, so that
    each input is loaded once for each line."""

    data: int
    along: WindowAxis
    across: WindowAxis | None
    packed: bool  # Each row of the window is kept as words of bytes.
    lines: int  # Computed together.

    @property
    def rows(self) -> int:
        return self.across.taps if self.across else 1

    @property
    def row_registers(self) -> int:
        return -(-self.along.taps // 4) if self.packed else self.along.taps


@lru_cache(maxsize=1024)
def window_form(nest: Nest) -> Window | None:
    reductions = reduction_loops(nest)
    if nest.term is None or not 1 <= len(reductions) <= 2 or nest.term.find("index"):
        return None
    numbers = [int(part.value) for part in nest.term.find("input")]
    for data in numbers:
        x = nest.inputs[data]
        axes = [axis for tap in reductions if (axis := _window_axis(nest, x, tap))]
        moving = {axis.loop for axis in axes}
        others = [nest.inputs[number] for number in numbers if number != data]
        sliding = [axis for axis in axes if axis.stride <= (axis.taps if axis.dilation == 1 else 1)]
        if (
            len(axes) == len(reductions)
            and sliding
            and x.is_affine
            and set(padded_axes(nest, x)) <= {axis.axis for axis in axes if x.fill is not None}
            and all(is_plain(nest, other) and not other.loops & moving for other in others)
        ):
            along = max(reversed(sliding), key=lambda axis: nest.loops[axis.loop].extent)
            return _sized_window(nest, data, along, next((axis for axis in axes if axis is not along), None))
    return None


def _sized_window(nest: Nest, data: int, along: WindowAxis, across: WindowAxis | None) -> Window | None:
    """None if the window is too large to unroll."""
    assert nest.term is not None
    form = Window(data, along, across, byte_factors(nest), 1)
    each = 2 if form.packed else max(expression_cycles(nest.term) - len(nest.term.find("input")), 1)
    if form.rows > 7 or form.rows * form.row_registers * each > MAX_WINDOW_INSTRUCTIONS:
        return None
    if not (form.packed and across and across.stride == across.dilation == 1 and form.rows * form.row_registers <= 3):
        return form
    # The second line of a pair may not exist, so computing it must be harmless.
    plain = all(is_plain(nest, operand) for number, operand in enumerate(nest.inputs) if number != data)
    return replace(form, lines=2) if plain and expression_cycles(nest.result) <= MAX_UNROLLED_CYCLES else form


def _window_axis(nest: Nest, x: Operand, tap: int) -> WindowAxis | None:
    def axes_of(loop: int) -> list[int]:
        return [axis for axis, access in enumerate(x.accesses) if access.coefficient(loop)]

    if len(axes := axes_of(tap)) != 1 or len(terms := x.accesses[axes[0]].terms) != 2:
        return None
    (loop, stride), (last, dilation) = sorted(terms)
    if last != tap or nest.loops[loop].reduces or axes_of(loop) != axes or min(stride, dilation) < 1:
        return None
    return WindowAxis(axes[0], loop, tap, nest.loops[tap].extent, stride, dilation)
