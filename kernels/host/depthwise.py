"""The kernel for depthwise convolutions with small windows. It slides along each line, with the weights in registers.

Each position of the data is loaded once, and added to every total whose window holds it:

    position 0   a += x * w0
    position 1   a += x * w1,  b += x * w0
    position 2   a += x * w2,  b += x * w1,  c += x * w0;  a is done, and b and c take the places of a and b
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product as combinations
from math import prod

from tilec.ir.arithmetic import where
from tilec.ir.dtypes import BOOL, INT64, UINT64, Array
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Nest, total
from tilec.ir.statements import Code
from tilec.kernels.contraction import Contraction
from tilec.kernels.generic import fill_value
from tilec.kernels.host.blocking import are_narrow, factor_of, packs
from tilec.kernels.host.forms import Form
from tilec.kernels.host.lanes import (
    Lanes,
    has_vector_form,
    is_dense,
    loop_to_share,
    nested_loops,
    own_ranges,
    with_numbers_as_parameters,
)
from tilec.kernels.host.multiply import converted
from tilec.kernels.host.vectors import add_pair_products, address, multiply_add, stack_array, vector_at
from tilec.kernels.site import Invocation, Kernel, Site

_MAX_TAPS, _MAX_TAPS_ALONG, _LONG_LINE = 25, 5, 8
_ZERO = const(0, INT64)


@dataclass(frozen=True)
class Slide:
    """On the data's `axis`, the position is `stride * line + tap`, of those two loops."""

    axis: int
    line: int
    stride: int
    tap: int


def slide_of(site: Site, nest: Nest, product: Contraction) -> Slide | None:
    """Along the innermost axis that allows it, unless its lines are short and another's are longer."""
    extents = {loop: nest.loops[loop].extent for loop in product.reductions}
    if not (product.depthwise and packs(site, product)) or product.batch or prod(extents.values()) > _MAX_TAPS:
        return None
    if site.call.partial or not (has_vector_form(site, nest.result) and is_dense(site, site.output, product.column)):
        return None
    accesses, slides = site.operands[product.data].accesses, []
    for axis, access in enumerate(accesses):
        match sorted(access.terms):
            case [(line, stride), (tap, 1)] if line in product.rows and 0 < stride <= extents.get(tap, 0):
                is_alone = not any(x.coefficient(line) or x.coefficient(tap) for x in accesses if x is not access)
                slides += [Slide(axis, line, stride, tap)] if is_alone and extents[tap] <= _MAX_TAPS_ALONG else []
    return max(reversed(slides), key=lambda x: min(site.call.ranges[x.line].max_extent, _LONG_LINE), default=None)


def sliding_kernel(site: Site, nest: Nest, product: Contraction, slide: Slide, form: Form) -> Invocation[Kernel]:
    loops = [access.plain_loop for access in site.operands[product.weights].accesses]

    def pack(tile: Array) -> Array:
        return tile.transpose([loops.index(loop) for loop in (*product.reductions, product.column)])

    code = _SlidingKernel(site, nest, product, slide, form).code
    return Invocation(site.kernel(code.block), site.arguments, {product.weights: pack})


class _SlidingKernel:
    def __init__(self, site: Site, nest: Nest, product: Contraction, slide: Slide, form: Form) -> None:
        self._site, self._nest, self._product, self._slide, self.code = site, nest, product, slide, Code()
        self._data, self._weight = factor_of(nest, product.data), factor_of(nest, product.weights)
        self._in_pairs = are_narrow(self._data, self._weight)
        code, column, stored = self.code, product.column, site.operands[product.data].dtype
        extents = [span.max_extent for span in site.call.ranges[: column + 1]]
        wanted = max(1 << (extents[column] - 1).bit_length(), 4 if self._in_pairs else 2)
        self._lanes = min(wanted, form.lanes(self._data.dtype))
        fill = fill_value(site, product.data) if site.padded_axes(product.data) else const(0, stored)
        self._fill, self._padding = converted(self._data, fill), stack_array("padding", form.vector_bytes)
        code.set(vector_at(self._padding, 0, stored, self._lanes), fill)
        counts = [site.parameter(f"count{loop}", site.count(loop)) for loop in range(column + 1)]
        self._ranges = own_ranges(code, site, counts, const(self._lanes, INT64), loop_to_share(extents, self._lanes))
        lines = {loop: self._ranges[loop] for loop in range(column) if loop != slide.line}
        (start, stop), columns = self._ranges[slide.line], self._ranges[column]
        with code.when(start < stop), code.loop(columns[1], start=columns[0], step=self._lanes) as first:
            self._weights = self._load_weights(first, counts[column])
            with nested_loops(code, lines, column, self._lanes) as index:
                self._line([*index[: slide.line], start, *index[slide.line :], first])

    def _load_weights(self, first: Expr, columns: Expr) -> dict[tuple[int, ...], Expr]:
        """By their place in the window."""
        site, product, weights = self._site, self._product, {}
        stored = site.operands[product.weights].dtype
        for number, place in enumerate(combinations(*(range(self._nest.loops[n].extent) for n in product.reductions))):
            offset = (number * columns + first) * stored.itemsize
            weight = converted(self._weight, vector_at(site.base(product.weights), offset, stored, self._lanes))
            weights[place] = self.code.variable(weight & 0xFFFF if self._in_pairs else weight)
        return weights

    def _position(self, axis: int, index: Sequence[Expr]) -> Expr:
        site, data = self._site, self._product.data
        first = site.parameter(f"first{axis}", site.first_position(data, axis))
        return sum((index[loop] * factor for loop, factor in site.operands[data].accesses[axis].terms), first)

    def _is_inside(self, axis: int, position: Expr) -> Expr:
        site, data = self._site, self._product.data
        if axis not in site.padded_axes(data):
            return const(True, BOOL)
        extent = site.parameter(f"extent{axis}", site.operands[data].view.shape[axis])
        return position.bitcast(UINT64) < extent.bitcast(UINT64)

    def _line(self, index: list[Expr]) -> None:
        code, site, slide, data = self.code, self._site, self._slide, self._product.data
        along, taps = self._product.reductions.index(slide.tap), self._nest.loops[slide.tap].extent
        streams = {place: self._stream(index, place) for place in self._weights if place[along] == 0}
        position = code.variable(self._position(slide.axis, index + [_ZERO] * len(self._product.reductions)))
        totals = [code.variable(0, self._data.dtype, self._lanes) for _ in range(0, taps, slide.stride)]
        add, stored = add_pair_products if self._in_pairs else multiply_add, site.operands[data].dtype

        def take(tap: int) -> None:
            """The next position, which is that tap of the oldest total."""
            values = [code.variable(self._fill, lanes=self._lanes) for _ in streams]
            with code.when(self._is_inside(slide.axis, position)):
                for value, (pointer, _) in zip(values, streams.values()):
                    code.set(value, converted(self._data, vector_at(pointer, 0, stored, self._lanes)))
            for value, (place, (pointer, step)) in zip(values, streams.items()):
                for running, own in zip(totals, range(tap, -1, -slide.stride)):
                    code.set(running, add(running, value, self._weights[(*place[:along], own, *place[along + 1 :])]))
                code.set(pointer, pointer + step)
            code.set(position, position + 1)

        for tap in range(taps - slide.stride):
            take(tap)
        with code.loop(self._ranges[slide.line][1], start=index[slide.line]) as place:
            for tap in range(taps - slide.stride, taps):
                take(tap)
            self._write([*index[: slide.line], place, *index[slide.line + 1 :]], totals[0])
            for running, younger in zip(totals, [*totals[1:], 0]):
                code.set(running, younger)

    def _stream(self, index: list[Expr], place: tuple[int, ...]) -> tuple[Expr, Expr]:
        """A pointer to one line of the window, and its step. A line of padding stays at the same few bytes."""
        site, data, whole = self._site, self._product.data, index + [const(n, INT64) for n in place]
        inside = const(True, BOOL)
        for axis in site.padded_axes(data):
            if axis != self._slide.axis:
                inside = inside & self._is_inside(axis, self._position(axis, whole))
        start, step = address(site.base(data), site.offset(data, whole)), site.loop_step(data, self._slide.tap)
        return self.code.variable(where(inside, start, address(self._padding))), self.code.let(where(inside, step, 0))

    def _write(self, index: list[Expr], running: Expr) -> None:
        column, result = self._product.column, with_numbers_as_parameters(self._site, self._nest.result)
        point = Lanes(self.code, self._site, index, column, self._lanes, self._ranges[column][1] - index[column])
        point.write(result.substitute({total(running.dtype): running}))
