"""Which kernel serves a layer on the cluster, and in what blocks. The kernels and the cost model must agree on it.

Every kernel but a routine's numbers its blocks in order and gives each core an equal stretch of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.contraction import contraction
from tilec.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest, Operand, input_value
from tilec.ir.instruction_counts import expression_cycles

LANES = 4  # Rows that a product multiplies at once, and outputs that a reduction keeps at once.
COLUMN_GROUP = 4
MAX_SEGMENTS = 25  # The most pieces of a row that a product lists on its stack.
STACK_ROW_BYTES = 256  # Gathered rows up to this size, for all lanes together, need no scratch.
MAX_UNROLLED_CYCLES = 20  # Copies of a longer expression would crowd a core's 512 bytes of instruction cache.
MAX_WINDOW_INSTRUCTIONS = 32
LONG_RUN = 16  # Iterations that repay the start of an inner loop.


def core_loop(layer: Layer, extents: Sequence[Array | int], cores: int) -> Array:
    """For a routine: the parallel loop that divides most evenly, the outermost among equals; -1 if there is none."""
    shares = [
        np.ceil(np.asarray(extent) / cores) / np.maximum(extent, 1)
        for loop, extent in zip(layer.loops, extents)
        if not loop.reduces
    ]
    return np.asarray(np.argmin(shares, axis=0) if shares else -1)


def parallel_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if not loop.reduces]


def reduction_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if loop.reduces]


def padded_axes(layer: Layer, operand: Operand) -> list[int]:
    everything = [range(loop.extent) for loop in layer.loops]
    spans = [access.reads(everything) for access in operand.accesses]
    return [axis for axis, span in enumerate(spans) if span.start < 0 or span.stop > operand.view.shape[axis]]


def is_plain(layer: Layer, operand: Operand) -> bool:
    """Whether a pointer can walk it with no checks."""
    return operand.is_affine and not padded_axes(layer, operand)


def element_step(operand: Operand, loop: int) -> int:
    return sum(stride * access.coefficient(loop) for stride, access in zip(operand.view.strides, operand.accesses))


@lru_cache(maxsize=1024)
def counted_loops(nest: Nest) -> frozenset[int]:
    """The loops whose index is needed as a number, so that they cannot merge with their neighbours."""
    operands = nest.inputs + nest.outputs
    accesses = [access for operand in operands for access in operand.accesses if not access.is_affine]
    accesses += [operand.accesses[axis] for operand in operands for axis in padded_axes(nest, operand)]
    exprs = [nest.result, nest.term, *(access.position for access in accesses)]
    indices = {int(part.value) for expr in exprs if expr is not None for part in expr.find("index")}
    return frozenset(indices | {loop for access in accesses for loop, _ in access.terms})


def _multiplies(nest: Nest, computed: DType, stored: Sequence[DType]) -> bool:
    """Whether the layer sums products of two inputs, each of a `stored` type and cast straight to `computed`."""
    if nest.term is None or contraction(nest) is None:
        return False
    inputs = [factor.find("input")[0] for factor in nest.term.args]
    return all(x.dtype in stored and x.cast(computed) is factor for x, factor in zip(inputs, nest.term.args))


def byte_factors(nest: Nest) -> bool:
    return _multiplies(nest, INT32, (INT8, UINT8))


@dataclass(frozen=True)
class Product:
    """A convolution or matrix product, as `lanes` rows of `data` times each column of `weights`.

    A column lies in one piece. A row is read in place, through a table of its pieces, or else gathered first.
    """

    data: int
    weights: int
    rows: tuple[int, ...]
    batch: tuple[int, ...]
    column: int
    reductions: tuple[int, ...]
    itemsize: int  # Of the data. Floats may meet weights of one byte.
    padded: bool
    in_place: bool  # If each tile's last reduction is also a whole number of words.
    packable: bool
    depth: int  # The length of the whole reduction.

    @property
    def lanes(self) -> int:
        return LANES if self.rows else 1

    def gathers(self, run: Array | int) -> Array:
        """For tiles whose last reduction has the extent `run`."""
        return np.asarray((np.asarray(run) * self.itemsize % 4 != 0) | (not self.in_place))

    def row_bytes(self, depth: Array | int) -> Array:
        """The room for a gathered row, with a word to spare."""
        return np.asarray((np.asarray(depth) * self.itemsize + 7) // 4 * 4)

    @property
    def gathers_on_stack(self) -> bool:
        return bool(self.lanes * self.row_bytes(self.depth) <= STACK_ROW_BYTES)

    def scratch_bytes(self, extents: Sequence[Array], cores: int) -> Array:
        """Each core's gathered rows, or one piece of padding for all."""
        run, depth = extents[self.reductions[-1]], prod(extents[loop] for loop in self.reductions)
        gathered = 0 if self.gathers_on_stack else cores * self.lanes * self.row_bytes(depth)
        return np.where(self.gathers(run), gathered, run * self.itemsize * self.padded)


@lru_cache(maxsize=1024)
def product_form(nest: Nest) -> Product | None:
    found = contraction(nest)
    if (
        not found
        or not found.reductions
        or not (byte_factors(nest) or _multiplies(nest, FLOAT32, (FLOAT32, INT8, UINT8)))
    ):
        return None
    if nest.loops[found.column].extent < COLUMN_GROUP and window_form(nest):
        return None
    return _oriented(nest, found.data, found.weights) or _oriented(nest, found.weights, found.data)


def _oriented(nest: Nest, data: int, weights: int) -> Product | None:
    x, w, reductions = nest.inputs[data], nest.inputs[weights], reduction_loops(nest)
    own = [loop for loop in parallel_loops(nest) if loop in w.loops and loop not in x.loops]
    extents = [nest.loops[loop].extent for loop in reductions]
    dense = all(element_step(w, loop) == prod(extents[place + 1 :]) for place, loop in enumerate(reductions))
    # Each padded axis may have one tap loop, which goes forwards.
    taps = [[term for term in x.accesses[axis].terms if term[0] in reductions] for axis in padded_axes(nest, x)]
    tap_loops = [loop for terms in taps for loop, _ in terms]
    simple = all(len(terms) < 2 and all(factor > 0 for _, factor in terms) for terms in taps)
    if not (own and dense and is_plain(nest, w) and simple and len(set(tap_loops)) == len(tap_loops)):
        return None
    if (taps and x.fill is None) or not (x.dtype == FLOAT32 or byte_factors(nest)):
        return None
    itemsize, last = x.dtype.itemsize, reductions[-1]
    in_place = (
        element_step(x, last) == 1
        and last not in tap_loops
        and extents[-1] * itemsize % 4 == 0
        and (extents[-1] >= 4 or len(extents) == 1)
        and prod(extents[:-1]) <= MAX_SEGMENTS
    )
    rows = tuple(loop for loop in parallel_loops(nest) if loop not in w.loops)
    batch = tuple(loop for loop in parallel_loops(nest) if loop in w.loops and loop != own[-1])
    order = [access.plain_loop for access in w.accesses][-len(reductions) - 1 :]
    packable = w.buffer.is_constant and w.dtype.itemsize == itemsize and bool(rows) and order == [own[-1], *reductions]
    return Product(
        data, weights, rows, batch, own[-1], tuple(reductions), itemsize, bool(taps), in_place, packable, prod(extents)
    )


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


def map_unrolling(nest: Nest) -> int:
    """Small layers run from a cold cache, where short code is faster."""
    cycles = expression_cycles(nest.result)
    if prod(loop.extent for loop in nest.loops) < 1024 or cycles > MAX_UNROLLED_CYCLES:
        return 1
    return 4 if 2 * cycles <= MAX_UNROLLED_CYCLES else 2


@lru_cache(maxsize=1024)
def fixed_divisors(nest: Nest) -> tuple[Expr, ...]:
    """The float32 numbers and scalar inputs that a map divides by often enough to multiply by their reciprocals."""
    if nest.term is not None or prod(loop.extent for loop in nest.loops) < 64:
        return ()
    divisors = dict.fromkeys(part.args[1] for part in nest.result.find("div") if part.dtype == FLOAT32)
    return tuple(x for x in divisors if x.is_constant or (x.op == "input" and not nest.inputs[x.value].accesses))


def reduction_lanes(nest: Nest) -> int:
    assert nest.term is not None
    extents = [nest.loops[loop].extent for loop in parallel_loops(nest)]
    light = max(expression_cycles(nest.term), expression_cycles(nest.result)) <= MAX_UNROLLED_CYCLES
    return LANES if light and prod(extents) >= 32 and max(extents) >= LANES else 1


def reduction_unrolling(nest: Nest) -> int:
    assert nest.term is not None
    longest = max((nest.loops[loop].extent for loop in reduction_loops(nest)[-2:]), default=1)
    cycles = (expression_cycles(nest.term) + 1) * reduction_lanes(nest)
    plain = all(is_plain(nest, nest.inputs[leaf.value]) for leaf in nest.term.find("input"))
    return 1 if longest < 2 * LONG_RUN or cycles > MAX_UNROLLED_CYCLES or not plain else 4 if cycles <= 8 else 2


def byte_maximum(nest: Nest) -> Expr | None:
    """The input, if the layer is a maximum of bytes that lie side by side along its last parallel loop."""
    parallel, inputs = parallel_loops(nest), [] if nest.term is None else nest.term.find("input")
    if nest.reducer != "max" or len(inputs) != 1 or not parallel or nest.term not in (inputs[0], inputs[0].cast(INT32)):
        return None
    x = nest.inputs[inputs[0].value]
    fits = x.dtype in (INT8, UINT8) and is_plain(nest, x) and element_step(x, parallel[-1]) == 1
    whole = reduction_lanes(nest) == LANES and nest.loops[parallel[-1]].extent % LANES == 0
    return input_value(inputs[0].value, x.dtype) if fits and whole else None
