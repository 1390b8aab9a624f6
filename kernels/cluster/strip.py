"""An expression, evaluated at successive iterations of one loop for a few lanes at a time."""

from collections.abc import Sequence
from itertools import cycle

from tilec.ir.arithmetic import fma
from tilec.ir.dtypes import BOOL, FLOAT32, INT32
from tilec.ir.expr import Expr, const
from tilec.ir.graph import identity, is_plain, results_of, total
from tilec.kernels.cluster.instruction_counts import without_idle_casts
from tilec.kernels.cluster.names import constant_roles
from tilec.kernels.cluster.writer import Index, Writer, c_call, in_register
from tilec.kernels.contraction import contraction
from tilec.kernels.generic import bind
from tilec.kernels.site import load


def with_values(expr: Expr, values: dict[Expr, Expr]) -> Expr:
    """`expr` with some leaves replaced by values that are held `in_register`, and lie in their leaf's range."""
    widened = expr.rewrite(
        lambda x: values[x.args[0]].cast(x.dtype) if x.op == "cast" and x.args[0] in values else None
    )
    return widened.substitute({leaf: value.cast(leaf.dtype) for leaf, value in values.items()})


def prepared(code: Writer, expr: Expr) -> Expr:
    result = code.site.with_parameters(without_idle_casts(expr))
    code.names.update(constant_roles(result))
    return result


def wide_term(code: Writer) -> Expr:
    assert code.nest.term is not None
    return code.nest.term.cast(in_register(code.nest.term.dtype))


def first_total(code: Writer) -> Expr:
    assert code.nest.term is not None
    return identity(code.nest.reducer, code.nest.term.dtype).cast(wide_term(code).dtype)


def accumulated(code: Writer, running: Expr, term: Expr) -> Expr:
    nest = code.nest
    assert nest.term is not None
    if nest.reducer in ("min", "max") and term.dtype == FLOAT32:
        return c_call(f"tc_f{nest.reducer}_of_number({{}}, {{}})", running, term, dtype=FLOAT32)
    value = Expr.apply(nest.reducer, running, term)
    return value if nest.reducer in ("min", "max") else value.cast(nest.term.dtype).cast(running.dtype)


def add_term(code: Writer, running: Expr, term: Expr) -> Expr:
    """Only a sum of products may skip a rounding, as on the host."""
    if code.nest.reducer == "add" and term.op == "mul":
        if term.dtype == INT32:
            return c_call("tc_mac({}, {}, {})", running, *term.args)
        if term.dtype == FLOAT32 and contraction(code.nest):
            return fma(term.args[0], term.args[1], running)
    return accumulated(code, running, term)


def placed(lane: Index, places: dict[int, Expr]) -> Index:
    """`lane`, but at other places in some loops."""
    return [places.get(loop, place) for loop, place in enumerate(lane)]


def loaded_item(code: Writer, leaf: Expr, index: Index) -> Expr:
    """A variable with an input's value at `index`."""
    site, operand = code.site, leaf.value
    value = load(site.base(operand), site.offset(operand, index), leaf.dtype)
    return code.variable(value.cast(in_register(leaf.dtype)), name=f"{code.roles[operand]}_item")


class Strip:
    """Operands that `loop` moves get a pointer each, which lanes share where they can. The rest are loaded once."""

    def __init__(
        self,
        code: Writer,
        expr: Expr,
        lanes: Sequence[Index],
        loop: int | None,
        *,
        held: dict[Expr, Expr] | None = None,
        every: int = 1,
    ) -> None:
        """`held` gives the values of inputs that are loaded already. Each step goes `every` iterations on."""
        site = code.site
        self._code, self._lanes, self._loop = code, lanes, loop
        self._expr = prepared(code, expr)
        self._pointers: dict[tuple[int, Expr], Expr] = {}
        self._fixed: dict[tuple[int, Expr], Expr] = {}
        self._held, self._every = held or {}, every
        self._inputs = [x for x in expr.find("input") if is_plain(code.nest, site.operands[x.value])]
        self._done = code.variable(0, name="steps_done")
        for leaf in self._inputs:
            if leaf in self._held:
                continue
            for lane in lanes:
                key = leaf.value, site.offset(leaf.value, lane)
                if loop in site.operands[leaf.value].loops:
                    self._open(leaf.value, lane)
                elif key not in self._fixed:
                    self._fixed[key] = loaded_item(code, leaf, lane)

    def _open(self, operand: int, lane: Index) -> Expr:
        code = self._code
        key = operand, code.site.offset(operand, lane)
        if key not in self._pointers:
            self._pointers[key] = code.pointer(code.address(operand, lane), f"{code.roles[operand]}_at")
        return self._pointers[key]

    def _step(self, operand: int) -> Expr:
        return const(0) if self._loop is None else self._code.site.loop_step(operand, self._loop) * self._every

    def next_indices(self) -> list[Index]:
        done = self._code.variable(self._done, name="step")
        self._code.set(self._done, done + self._every)
        if self._loop is None:
            return list(self._lanes)
        return [placed(lane, {self._loop: lane[self._loop] + done}) for lane in self._lanes]

    def values(self, indices: Sequence[Index] | None = None) -> list[Expr]:
        """Each lane's value at the next iteration."""
        code, site = self._code, self._code.site
        loaded = dict(self._fixed)
        for (operand, offset), pointer in self._pointers.items():
            if operand < site.output:
                dtype, name = site.operands[operand].dtype, f"{code.roles[operand]}_item"
                loaded[operand, offset] = code.take(pointer, self._step(operand), dtype, name)
        values = []
        for lane, index in zip(self._lanes, indices or self.next_indices()):
            own = {x: loaded[x.value, site.offset(x.value, lane)] for x in self._inputs if x not in self._held}
            values.append(bind(code, site, with_values(self._expr, own | self._held), index))
        return values


class Results(Strip):
    """The layer's result. All lanes are computed before any is stored, the first last, so a spare lane may repeat
    an earlier one's place even where the output overwrites an input."""

    def __init__(
        self,
        code: Writer,
        lanes: Sequence[Index],
        loop: int | None,
        *,
        result: Expr | None = None,
        held: dict[Expr, Expr] | None = None,
        every: int = 1,
    ) -> None:
        super().__init__(code, code.nest.result if result is None else result, lanes, loop, held=held, every=every)
        operands = range(code.site.output, len(code.site.operands))
        self._places = [[self._open(operand, lane) for operand in operands] for lane in lanes]
        self.outputs = [places[0] for places in self._places]
        # Lanes that are known to be one place have one pointer, which must move only once.
        self._stored = [lane for lane, at in enumerate(self.outputs) if at not in self.outputs[:lane]][::-1]

    def write(self, totals: Sequence[Expr] = (), times: int = 1, indices: Sequence[Index] | None = None) -> None:
        """Store the next `times` iterations."""
        code, term, site = self._code, self._code.nest.term, self._code.site
        rounds = [self.values(indices) for _ in range(times)]
        if term is not None:
            rounds = [[with_values(x, {total(term.dtype): sum_}) for x, sum_ in zip(rounds[0], totals)]]
        flat = _products_first(code, [values[lane] for values in rounds for lane in self._stored])
        stored = [_stored_values(code, results_of(value)) for value in flat]
        for lane, values in zip(cycle(self._stored), stored):
            for operand, (at, value) in enumerate(zip(self._places[lane], values), site.output):
                code.put(at, self._step(operand), value, site.operands[operand].dtype)


def _stored_values(code: Writer, results: Sequence[Expr]) -> list[Expr]:
    """A variable for each result. One that is a part of another is computed once."""
    known: dict[Expr, Expr] = {}
    for result in sorted(dict.fromkeys(results), key=lambda x: sum(1 for _ in x.walk())):
        held = {part: x for part, x in known.items() if part.dtype == x.dtype}
        known[result] = code.variable(_for_store(result.substitute(held)), name="result")
    return [known[result] for result in results]


def _products_first(code: Writer, values: list[Expr]) -> list[Expr]:
    """Multiply for all of `values` in turn, since a product is not ready for the very next instruction."""
    while len(values) > 1:
        products = {}
        for value in values:
            first = next((part for part in value.find("mul") if part.dtype == INT32), None)
            if first is not None:
                products[first] = code.variable(c_call("tc_multiply({}, {})", *first.args), name="product")
        if not products:
            break
        values = [value.substitute(products) for value in values]
    return values


def _for_store(value: Expr) -> Expr:
    """The store itself drops the high bits."""
    if in_register(value.dtype) != INT32:
        return value
    return value.args[0] if value.op == "cast" and value.args[0].dtype == INT32 else value.cast(INT32)


class PartialTotals:
    """The totals that a split reduction keeps between calls, in the order of the loops in `counts`."""

    def __init__(self, code: Writer, counts: dict[int, Expr]) -> None:
        site = code.site
        self._code, self._counts = code, counts
        self._base = site.parameter("partial_totals", site.area(site.call.partial))
        self.resumes = ~site.parameter("starts_reduction", site.starts_reduction(), BOOL)
        self._ends = site.parameter("ends_reduction", site.ends_reduction(), BOOL)

    def at(self, index: Index) -> Expr:
        term, flat = self._code.nest.term, const(0)
        assert term is not None
        for loop, count in self._counts.items():
            flat = flat * count + index[loop]
        return load(self._base, flat * term.dtype.itemsize, term.dtype)

    def finish(self, results: Results, totals: Sequence[Expr], indices: Sequence[Index]) -> None:
        with self._code.when(self._ends):
            results.write(totals, indices=indices)
        with self._code.otherwise():
            for index, value in zip(indices, totals):
                self._code.set(self.at(index), value)
