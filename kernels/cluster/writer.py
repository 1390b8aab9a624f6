"""Statements with what C for the cluster needs besides: pointers, arrays on the stack, and calls into tc_xpulp.h."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

from tilec.ir.arithmetic import equal, minimum
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, DType
from tilec.ir.expr import Expr, as_expr, const
from tilec.ir.graph import Nest
from tilec.ir.statements import Assign, Code
from tilec.ir.transfers import over_tiles
from tilec.kernels.c_text import NOTHING, c_type, type_suffix
from tilec.kernels.cluster.function import Locals, c_function
from tilec.kernels.cluster.names import operand_roles
from tilec.kernels.cluster.work_split import LONG_RUN, counted_loops
from tilec.kernels.engines import CFunction
from tilec.kernels.site import POINTER, Invocation, Packer, Site, load

Index = list[Expr]  # One place per loop, counted from the call's first iteration.


def c_call(text: str, *operands: Expr | int, dtype: DType = INT32) -> Expr:
    """C `text`, with an operand for each `{}`."""
    return Expr("c", dtype, tuple(map(as_expr, operands)), text)


def moved(pointer: Expr, offset: Expr | int) -> Expr:
    return pointer if as_expr(offset).equals(0) else c_call("({} + {})", pointer, offset, dtype=POINTER)


def is_below(place: Expr, extent: Expr) -> Expr:
    """`0 <= place < extent`, in one comparison."""
    return c_call("((uint32_t)({}) < (uint32_t)({}))", place, extent, dtype=BOOL)


def in_register(dtype: DType) -> DType:
    """Small integers are held extended, as the loads leave them."""
    return INT32 if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


class Writer(Code):
    def __init__(self, site: Site) -> None:
        super().__init__()
        assert isinstance(site.layer, Nest)
        self.site, self.nest = site, site.layer
        self._locals = Locals(names=self.names, is_one_loop=self.nest.term is None)
        self.name_operands()
        digits = [digit for span in site.call.ranges for digit, _ in span.terms]
        self._tiles = np.arange(max((digit.period * digit.count for digit in digits), default=1))

    def invocation(self, kind: str, packers: dict[int, Packer] | None = None) -> Invocation[CFunction]:
        function = c_function(kind, self.site.kernel(self.block), self._locals)
        return Invocation(function, self.site.arguments, packers or {})

    def name_operands(self, data: int | None = None) -> None:
        """`data` is the input that the term's other inputs weigh."""
        self.roles = operand_roles(self.nest, data)
        self._locals.operands = {self.site.operand_name(number): role for number, role in enumerate(self.roles)}

    # What holds for the call's tiles.

    def always(self, condition: Expr) -> bool:
        return bool(over_tiles(condition, self._tiles).all())

    def most(self, value: Expr) -> int:
        return int(over_tiles(value, self._tiles).max())

    def follows(self, operand: int, loop: int, inner: int, count: Expr) -> bool:
        """Whether a step of `loop` continues `count` steps of `inner`."""
        site = self.site
        continues = equal(site.step(operand, loop), site.step(operand, inner) * count)
        return self.always(continues | (site.count(loop) < 2))

    def merged_counts(self, loops: Sequence[int]) -> dict[int, Expr]:
        """The loops that remain when each is merged into the next where every operand allows, with their counts."""
        site, counted = self.site, counted_loops(self.nest)
        counts: dict[int, Expr] = {}
        for loop in reversed(loops):
            inner = min(counts, default=None)
            if site.count(loop).equals(1):
                continue
            if (
                inner is not None
                and not {loop, inner} & counted
                and all(self.follows(operand, loop, inner, counts[inner]) for operand in range(len(site.operands)))
            ):
                counts[inner] = counts[inner] * site.count(loop)
            else:
                counts[loop] = site.count(loop)
        return dict(sorted(counts.items()))

    def count_parameters(self, counts: dict[int, Expr]) -> dict[int, Expr]:
        return {loop: self.site.parameter(f"count{loop}", count) for loop, count in counts.items()}

    def inner_loop(self, counts: dict[int, Expr]) -> int | None:
        """The last loop, unless it is short and another is longer."""
        lengths = {loop: min(self.most(count), LONG_RUN) for loop, count in counts.items()}
        return max(reversed(lengths), key=lengths.__getitem__, default=None)

    def around(self, counts: dict[int, Expr], inner: int | None) -> tuple[dict[int, Expr], Expr]:
        """As parameters: the counts of the loops around `inner`, and its own."""
        outer = self.count_parameters(counts)
        return outer, const(1) if inner is None else outer.pop(inner)

    def index(self, *places: dict[int, Expr]) -> Index:
        known = {loop: place for some in places for loop, place in some.items()}
        return [known.get(loop, const(0)) for loop in range(len(self.nest.loops))]

    # Statements.

    def do(self, text: str, *operands: Expr | int) -> None:
        self.add(Assign(NOTHING, c_call(text, *operands)))

    def pointer(self, start: Expr, name: str) -> Expr:
        pointer = self.variable(start, name=name)
        self._locals.pointers.append(pointer)
        return pointer

    def array(self, name: str, item: str, length: int) -> Expr:
        """Gives its address."""
        self._locals.arrays[name] = f"{item} {name}[{length}];"
        return c_call(f"(uint8_t *){name}", dtype=POINTER)

    def address(self, operand: int, index: Index) -> Expr:
        return moved(self.site.base(operand), self.site.offset(operand, index))

    def take(self, pointer: Expr, step: Expr | int, dtype: DType, name: str) -> Expr:
        """Load, then move the pointer on."""
        if (held := in_register(dtype)) in (INT32, FLOAT32):
            taken = c_call(f"tc_take_{type_suffix(dtype)}(&{{}}, {{}})", pointer, step, dtype=held)
            return self.variable(taken, name=name)
        value = self.variable(load(pointer, const(0), dtype), name=name)
        self.set(pointer, moved(pointer, step))
        return value

    def put(self, pointer: Expr, step: Expr | int, value: Expr, dtype: DType) -> None:
        if in_register(dtype) in (INT32, FLOAT32):
            self.do(f"tc_put_{type_suffix(dtype)}(&{{}}, {{}}, {{}})", pointer, step, value)
        else:
            self.set(load(pointer, const(0), dtype), value)
            self.set(pointer, moved(pointer, step))

    def typed(self, pointer: Expr, dtype: DType) -> Expr:
        return c_call(f"({c_type(dtype)} *){{}}", pointer, dtype=POINTER)

    @contextmanager
    def until(self, place: Expr, end: Expr) -> Iterator[None]:
        """Repeat until the body has moved the variable `place` to `end`, so that the loop needs no counter."""
        name = f"{self.names[place].removesuffix('_at')}_stop"
        stop = self.pointer(end, name) if place.dtype == POINTER else self.variable(end, name=name)
        with self.repeat_while(c_call("({} != {})", place, stop, dtype=BOOL)):
            yield

    def digits(self, number: Expr, counts: Sequence[Expr], names: Sequence[str]) -> list[Expr]:
        """Variables for the place that `number` has in each of some nested loops."""
        places = [self.variable(number)]
        for count in reversed(counts[1:]):
            rest = self.variable(c_call("({} / {})", places[0], count))
            self.set(places[0], places[0] - rest * count)
            places.insert(0, rest)
        self.names.update(zip(places, names))
        return places if counts else []

    def count_on(self, places: Sequence[Expr], counts: Sequence[Expr]) -> None:
        if places:
            self.set(places[-1], places[-1] + 1)
        if len(places) > 1:
            with self.when(equal(places[-1], counts[-1])):
                self.set(places[-1], 0)
                self.count_on(places[:-1], counts[:-1])

    @contextmanager
    def each(self, counts: Mapping[int, Expr]) -> Iterator[dict[int, Expr]]:
        """Nested loops over some of the layer's. Gives the place in each."""
        with self.loops(list(counts.values()), index_names(counts)) as places:
            yield dict(zip(counts, places))

    @contextmanager
    def core_runs(self, outer: Mapping[str, Expr], inner: Expr, unit: str) -> Iterator[tuple[list[Expr], Expr, Expr]]:
        """Walk this core's stretch of nested loops. Gives the outer places, and the start and length of each run.

        `outer` has the counts by their places' names, and `unit` is what `inner` counts.
        """
        counts = list(outer.values())
        everything = self.variable(prod(counts, start=inner), name=f"all_{unit}s")
        rounded_up = c_call("(int32_t)((uint32_t)({} + TC_CORES - 1) / TC_CORES)", everything)
        share = self.variable(rounded_up, name=f"{unit}s_per_core")
        start = self.variable(share * self.site.core, name=f"own_first_{unit}")
        left = self.variable(minimum(everything - start, share), name=f"{unit}s_left")
        with self.when(left > 0):
            if not outer:
                yield [], start, left
                return
            *places, first = self.digits(start, [*counts, inner], [*outer, f"first_{unit}"])
            with self.repeat_while(left > 0):
                length = self.variable(minimum(inner - first, left), name=f"run_{unit}s")
                self.set(left, left - length)
                yield places, first, length
                self.set(first, 0)
                self.count_on(places, counts)


def index_names(loops: Iterable[int]) -> list[str]:
    return [f"loop{loop}_index" for loop in loops]


def by_index_name(counts: Mapping[int, Expr]) -> dict[str, Expr]:
    return dict(zip(index_names(counts), counts.values()))


def signs(code: Writer, *operands: int) -> str:
    return "".join("s" if code.site.operands[number].dtype.kind == "i" else "u" for number in operands)
