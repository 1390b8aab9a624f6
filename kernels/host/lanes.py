"""A Nest's expressions for several consecutive iterations of one loop at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tilec.ir.arithmetic import equal, minimum, where
from tilec.ir.dtypes import BOOL, INT32, INT64, compute_type, is_float
from tilec.ir.expr import Expr, const
from tilec.ir.graph import results_of
from tilec.ir.scalar_ops import LIBM
from tilec.ir.statements import Code
from tilec.kernels.generic import absolute_index, core_share, fill_value
from tilec.kernels.host.forms import Form
from tilec.kernels.host.vectors import address, all_lanes, gather, lane_numbers, vector_at
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Site

_BYTE_LIMITS = {"max": (-128, 0), "min": (127, 255)}


@dataclass(frozen=True)
class Lanes:
    """`count` iterations of `loop` from `index`, of which only the first `active` exist."""

    code: Code
    site: Site
    index: Sequence[Expr]
    loop: int
    count: int
    active: Expr

    @property
    def in_use(self) -> Expr:
        if self.count == 1:
            return const(True, BOOL)
        return lane_numbers(self.count) < minimum(self.active, self.count).cast(INT32)

    def bind(self, expr: Expr) -> Expr:
        """`expr` with its inputs as loads. Checks and padded loads are added to `code`."""
        loaded: dict[Expr, Expr] = {}

        def rule(part: Expr) -> Expr | None:
            if part.op == "index":
                return absolute_index(self.site, self.index, part.value) + self._ahead(part.value)
            if part.op == "input" and part not in loaded:
                accesses = self.site.operands[part.value].accesses
                positions = [
                    access.position.rewrite(rule) if access.position is not None else None for access in accesses
                ]
                loaded[part] = self._element(part.value, positions)
            return loaded.get(part)

        return expr.rewrite(rule)

    def write(self, result: Expr) -> None:
        site, values = self.site, results_of(self.bind(result))
        values = values if len(values) == 1 else tuple(map(self.code.let, values))
        for operand, value in enumerate(values, site.output):
            place = site.base(operand), site.offset(operand, self.index)
            self.code.set(vector_at(*place, value.dtype, self.count, self.active), value)

    def _ahead(self, loop: int) -> Expr:
        return lane_numbers(self.count if loop == self.loop else 1)

    def _element(self, number: int, positions: Sequence[Expr | None]) -> Expr:
        code, site = self.code, self.site
        operand, name = site.operands[number], site.operand_name(number)
        offset, inside, padded = site.offset(number, self.index), const(True, BOOL), site.padded_axes(number)
        spread = const(0)  # Of each lane from `offset`.
        for axis, (access, position) in enumerate(zip(operand.accesses, positions)):
            if position is not None:
                position, stride = code.let(position), site.parameter(f"{name}_stride{axis}", site.stride(number, axis))
                if position.lanes > 1:
                    spread = spread + position.cast(INT32) * stride.cast(INT32)
                else:
                    offset = offset + position.cast(INT64) * stride
            elif axis in padded:
                first = site.parameter(f"{name}_first{axis}", site.first_position(number, axis))
                position = sum((self.index[loop] * factor for loop, factor in access.terms), first).cast(INT32)
                position = position + self._ahead(self.loop) * access.coefficient(self.loop)
            else:
                continue
            wide = position.cast(INT32 if position.dtype.itemsize < 4 or position.dtype == INT32 else INT64)
            extent = site.parameter(f"{name}_extent{axis}", operand.view.shape[axis]).cast(wide.dtype)
            inside = inside & (wide >= 0) & (wide < extent)
        step = site.loop_step(number, self.loop) if self.count > 1 else const(0, INT64)
        if spread.lanes == 1 and (step.equals(0) or step.equals(operand.dtype.itemsize)) and inside.lanes == 1:
            value = vector_at(site.base(number), offset, operand.dtype, 1 if step.equals(0) else self.count)
        else:
            spread = spread + lane_numbers(self.count) * step.cast(INT32)
            value = gather(address(site.base(number), offset), spread, inside & self.in_use, operand.dtype)
        if operand.fill is None or inside.is_constant:
            code.require(all_lanes(inside | ~self.in_use) if inside.lanes > 1 else inside)
            return value
        if inside.lanes > 1:
            return where(inside, value, fill_value(site, number))
        held = code.variable(fill_value(site, number), lanes=value.lanes)
        with code.when(inside):
            code.set(held, value)
        return held


def parts_of(site: Site, expr: Expr) -> list[Expr]:
    """The distinct parts of `expr`, and of the positions that it reads its inputs at."""
    parts = list(expr.walk())
    for read in expr.find("input"):
        for access in site.operands[read.value].accesses:
            parts += [] if access.position is None else parts_of(site, access.position)
    return list(dict.fromkeys(parts))


def has_vector_form(site: Site, expr: Expr) -> bool:
    """Calls of the C library have none."""
    roots = [part for part in parts_of(site, expr) if part.op in LIBM or part.op == "rem"]
    alone = (part.with_args(tuple(Expr("var", x.dtype, value=n) for n, x in enumerate(part.args))) for part in roots)
    return not any(is_float(part.dtype) and legalise(part).op == part.op for part in alone)


def is_dense(site: Site, operand: int, loop: int) -> bool:
    accesses, itemsize = site.operands[operand].accesses, site.operands[operand].dtype.itemsize
    outer = any(access.coefficient(loop) for access in accesses[:-1])
    return not outer and site.step(operand, loop).equals(itemsize)


def widest_lanes(parts: Sequence[Expr], form: Form) -> int:
    return form.lanes(max((compute_type(part.dtype) for part in parts), key=lambda dtype: dtype.itemsize))


@contextmanager
def nested_loops(
    code: Code, ranges: Mapping[int, tuple[Expr, Expr]], in_lanes: int, lanes: int
) -> Iterator[list[Expr]]:
    """In the order of `ranges`. The index is in the order of the loops' numbers."""
    index = {}
    with ExitStack() as stack:
        for loop, (start, stop) in ranges.items():
            index[loop] = stack.enter_context(code.loop(stop, start=start, step=lanes if loop == in_lanes else 1))
        yield [index[loop] for loop in sorted(ranges)]


def own_ranges(code: Code, site: Site, counts: Sequence[Expr], unit: Expr, split: int) -> list[tuple[Expr, Expr]]:
    """The start and stop of each parallel loop for this core. The cores share `split`; the last, in whole `unit`s."""
    ranges = [(code.variable(0, INT64), code.variable(count)) for count in counts]
    chosen = site.parameter("split", split)
    with code.when(site.cores > 1):
        size = code.variable(where(equal(chosen, len(counts) - 1), unit, 1))
        count = code.variable(sum((where(equal(chosen, n), x, 0) for n, x in enumerate(counts)), const(0, INT64)))
        first, share = core_share(code, site, (count + size - 1) / size)
        for loop, (start, stop) in enumerate(ranges):
            code.set(start, where(equal(chosen, loop), first * size, start))
            code.set(stop, where(equal(chosen, loop), minimum((first + share) * size, stop), stop))
    return ranges


def loop_to_share(extents: Sequence[int], unit: int) -> int:
    """The outermost parallel loop with many pieces, else the one with most."""
    pieces = [*extents[:-1], -(-extents[-1] // unit)]
    return max(range(len(pieces)), key=lambda loop: min(pieces[loop], 8))


def starts_and_ends(site: Site) -> tuple[Expr, Expr]:
    """Whether this call starts its reduction, and whether it ends it."""
    if site.call.partial is None:
        return const(True, BOOL), const(True, BOOL)
    return site.parameter("starts", site.starts_reduction(), BOOL), site.parameter("ends", site.ends_reduction(), BOOL)


def saved_totals(site: Site, index: Sequence[Expr], counts: Sequence[Expr], itemsize: int) -> tuple[Expr, Expr]:
    """The pointer and offset of a split reduction's running total."""
    flat = const(0, INT64)
    for place, count in zip(index, counts):
        flat = flat * count + place
    return site.parameter("partial", site.area(site.call.partial)), flat * itemsize


def with_numbers_as_parameters(site: Site, expr: Expr) -> Expr:
    """As `Site.with_parameters`, and the bounds of integer clamps too: they follow each layer's zero point."""
    bounds: dict[Expr, Expr] = {}

    def rule(part: Expr) -> Expr | None:
        if part.op not in ("min", "max") or part.dtype != INT32 or not part.args[1].is_constant:
            return None
        if part.args[1].value in _BYTE_LIMITS[part.op]:  # These become saturating packs.
            return None
        bounds[part] = site.parameter(f"bound{len(bounds)}", part.args[1], INT32)
        return part.with_args((part.args[0], bounds[part]))

    return site.with_parameters(expr).rewrite(rule)
