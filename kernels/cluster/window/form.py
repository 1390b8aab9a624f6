"""Which layers the cluster's sliding-window kernel serves, and along which axis."""

from dataclasses import dataclass, replace

from tilec.ir.dtypes import FLOAT32, HALVES
from tilec.ir.graph import Nest, Operand, is_plain, padded_axes, reduction_loops
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.work_split import MAX_UNROLLED_CYCLES, byte_factors

MAX_WINDOW_INSTRUCTIONS = 32
MAX_WINDOW_ROWS = 7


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


def has_window(nest: Nest) -> bool:
    """Whether every reduction moves a window over one input."""
    return any(all(_window_axis(nest, x, tap) for tap in reduction_loops(nest)) for x in nest.inputs)


def window_form(nest: Nest) -> Window | str:
    """Of a layer that `has_window`; or why the kernel cannot take it."""
    assert nest.term is not None
    if (rank := len(reduction_loops(nest))) > 2:
        return f"its window has {rank} axes, and the kernel takes one or two"
    if nest.term.find("index"):
        return "it needs each value's position"
    numbers = [int(part.value) for part in nest.term.find("input")]
    reason = "its window is not over a factor"
    for data in numbers:
        axes = [axis for tap in reduction_loops(nest) if (axis := _window_axis(nest, nest.inputs[data], tap))]
        if len(axes) == rank:
            form = _sliding(nest, data, axes, [nest.inputs[number] for number in numbers if number != data])
            if isinstance(form, Window):
                return form
            reason = form
    return reason


def _sliding(nest: Nest, data: int, axes: list[WindowAxis], others: list[Operand]) -> Window | str:
    x, moving = nest.inputs[data], {axis.loop for axis in axes}
    sliding = [axis for axis in axes if axis.stride <= (axis.taps if axis.dilation == 1 else 1)]
    if not sliding:
        return "its window jumps over inputs on every axis"
    if not x.is_affine or not set(padded_axes(nest, x)) <= {axis.axis for axis in axes if x.fill is not None}:
        return "its data are looked up, or padded outside the window"
    if not all(is_plain(nest, other) and not other.loops & moving for other in others):
        return "its weights change as the window moves"
    along = max(reversed(sliding), key=lambda axis: nest.loops[axis.loop].extent)
    return _sized_window(nest, data, along, next((axis for axis in axes if axis is not along), None))


def _sized_window(nest: Nest, data: int, along: WindowAxis, across: WindowAxis | None) -> Window | str:
    assert nest.term is not None
    form = Window(data, along, across, byte_factors(nest), 1)
    loads = sum(expression_cycles(x.cast(FLOAT32) if x.dtype in HALVES else x) for x in nest.term.find("input"))
    each = 2 if form.packed else max(expression_cycles(nest.term) - loads, 1)
    if form.rows > MAX_WINDOW_ROWS:
        return f"its window has {form.rows} rows, and the kernel unrolls at most {MAX_WINDOW_ROWS}"
    if (instructions := form.rows * form.row_registers * each) > MAX_WINDOW_INSTRUCTIONS:
        return f"its window takes {instructions} instructions, and the kernel unrolls at most {MAX_WINDOW_INSTRUCTIONS}"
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
