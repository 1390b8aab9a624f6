"""The kernel for conv, depthwise conv and matmul. It walks a tile in chunks, and has shared helpers do the work:

for each chunk of rows, panel of columns, and chunk of the reduction
    stage the data, if it is padded or of another type, and the weights, if they could not be packed
    multiply
compute the results from the totals, unless `Multiply` has done so in registers
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from math import prod

from tilec.ir.arithmetic import clamp, equal, minimum, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Nest, total
from tilec.ir.statements import Code
from tilec.kernels.contraction import Contraction, contraction
from tilec.kernels.generic import fill_value
from tilec.kernels.host.blocking import DATA_BYTES, MAX_ROWS, MAX_TAPS, WEIGHT_BYTES, Blocking, Together
from tilec.kernels.host.forms import Form
from tilec.kernels.host.lanes import (
    Lanes,
    has_vector_form,
    is_dense,
    own_ranges,
    saved_totals,
    starts_and_ends,
    with_numbers_as_parameters,
)
from tilec.kernels.host.multiply import OFFSET
from tilec.kernels.host.staging import AXES
from tilec.kernels.host.vectors import (
    address,
    call,
    helper_address,
    lane_numbers,
    stack_array,
    table_address,
    vector_at,
)
from tilec.kernels.site import Invocation, Kernel, Site, load

_ZERO, _ONE = const(0, INT64), const(1, INT64)
_ROW_TABLE, _OUT_TABLE = (stack_array(name, MAX_ROWS * OFFSET.itemsize) for name in ("rows", "outputs"))
_TAP_TABLE = stack_array("taps", MAX_TAPS * OFFSET.itemsize)
_STAGED_DATA, _STAGED_WEIGHTS = stack_array("data", DATA_BYTES), stack_array("weights", WEIGHT_BYTES)


def product_kernel(site: Site, nest: Nest, product: Contraction, form: Form) -> Invocation[Kernel]:
    blocking = _blocking(site, form)
    code = _ProductKernel(site, nest, product, form, blocking).code
    return Invocation(
        site.kernel(code.block), site.arguments, {product.weights: blocking.pack} if blocking.is_packed else {}
    )


def _blocking(site: Site, form: Form) -> Blocking:
    call, nest, product = site.call, site.layer, contraction(site.layer)
    assert isinstance(nest, Nest) and product is not None
    like = _blocking(Site(call.alone, INT64), form) if isinstance(call, Together) else None
    return Blocking(site, nest, product, form, like)


class _ProductKernel:
    def __init__(self, site: Site, nest: Nest, product: Contraction, form: Form, blocking: Blocking) -> None:
        self._site, self._nest, self._product, self._form, self._blocking = site, nest, product, form, blocking
        self.code = code = Code()
        loops, column, fused = range(len(nest.loops)), product.column, blocking.multiply.result is not None
        self._counts = [site.parameter(f"count{loop}", site.count(loop)) for loop in loops]
        self._sizes = [site.parameter(f"size{loop}", blocking.sizes[loop]) for loop in loops]
        self._index, self._lengths = [_ZERO] * len(loops), [_ONE] * len(loops)  # Of the current chunk.
        self._totals = stack_array("totals", MAX_ROWS * 4 * form.vector_bytes)
        self._ranges = own_ranges(code, site, self._counts[: column + 1], self._sizes[column], blocking.split)
        self._ranges += [(_ZERO, self._counts[loop]) for loop in product.reductions]
        self._data, self._in_place = code.variable(_ZERO), code.variable(True)
        self._zeros = [code.variable(_ZERO) for _ in range(3)]  # As `Multiply` takes them.
        with self._chunks(range(column)), self._chunks([column]):
            fresh = equal(self._index[column], self._ranges[column][0])
            if fused:
                self._multiply(fresh, _ZERO, whole_reduction=True)
                return
            starts, ends = starts_and_ends(site)
            adds = code.variable((~starts).cast(INT64))
            with code.when(adds > 0), self._each_total() as (point, running):
                code.set(running, self._saved(point))
            with self._chunks(product.reductions):
                self._multiply(fresh | site.parameter("chunked", const(blocking.chunks_reduction, BOOL), BOOL), adds)
                code.set(adds, 1)
            result = with_numbers_as_parameters(site, nest.result)
            with code.when(ends), self._each_total() as (point, running):
                if blocking.is_offset:
                    running = running - vector_at(self._offset_sums(point.index[column]), 0, INT32, point.count)
                point.write(result.substitute({total(blocking.dtype): running}))
            with code.otherwise(), self._each_total() as (point, running):
                code.set(self._saved(point), running)

    @contextmanager
    def _chunks(self, loops: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                (start, stop), size = self._ranges[loop], _ONE if loop in self._product.batch else self._sizes[loop]
                self._index[loop] = stack.enter_context(self.code.loop(stop, start=start, step=size))
                self._lengths[loop] = self.code.variable(minimum(stop - self._index[loop], size))
            yield

    @contextmanager
    def _each_total(self) -> Iterator[tuple[Lanes, Expr]]:
        """The current panel's totals, a vector at a time."""
        code, site, dtype, column = self.code, self._site, self._blocking.dtype, self._product.column
        vectors = has_vector_form(site, self._nest.result) and is_dense(site, site.output, column)
        lanes, rows = self._form.lanes(dtype) if vectors else 1, self._product.rows
        with code.loop(self._lengths[column], step=lanes) as first:
            place = code.variable(first * dtype.itemsize)
            with code.loops([self._lengths[loop] for loop in rows]) as inner:
                ahead = dict(zip(rows, inner)) | {column: first}
                index = [self._index[loop] + ahead.get(loop, 0) for loop in range(column + 1)]
                active = self._lengths[column] - first
                yield (
                    Lanes(code, site, index, column, lanes, active),
                    vector_at(self._totals, place, dtype, lanes, active),
                )
                code.set(place, place + self._sizes[column] * dtype.itemsize)

    def _saved(self, point: Lanes) -> Expr:
        dtype = self._blocking.dtype
        return vector_at(
            *saved_totals(self._site, point.index, self._counts, dtype.itemsize), dtype, point.count, point.active
        )

    def _multiply(self, fresh: Expr, adds: Expr, whole_reduction: bool = False) -> None:
        """The tables and the staged data are kept from the last panel, unless `fresh`."""
        code, site, product, blocking = self.code, self._site, self._product, self._blocking
        for loop in product.reductions if whole_reduction else ():
            self._lengths[loop] = self._counts[loop]
        in_run = {
            loop: site.parameter(f"in_run{loop}", const(loop in blocking.run, BOOL), BOOL)
            for loop in product.reductions
        }
        taps = {loop: where(in_run[loop], _ONE, self._lengths[loop]) for loop in in_run}
        run = code.variable(prod((where(in_run[loop], self._lengths[loop], _ONE) for loop in in_run), start=_ONE))
        rows = {loop: self._lengths[loop] for loop in product.rows}
        steps = {loop: site.loop_step(product.data, loop) for loop in (*rows, *taps)}
        with code.when(fresh | product.depthwise):
            code.set(self._data, self._element(product.data))
            if blocking.is_staged:
                self._stage_data(rows, taps)
                staged = {loop: site.parameter(f"staged_step{loop}", blocking.staged_step(loop)) for loop in steps}
                steps = {loop: where(self._in_place, steps[loop], staged[loop]) for loop in steps}
        with code.when(fresh):
            self._fill_table(_ROW_TABLE, rows, steps)
            self._fill_table(_TAP_TABLE, taps, steps)
            if whole_reduction:
                self._fill_table(_OUT_TABLE, rows, {n: site.loop_step(site.output, n) for n in rows})
        out = self._element(site.output) if whole_reduction else address(self._totals)
        arguments = [self._data, address(_ROW_TABLE), prod(rows.values(), start=_ONE)]
        arguments += [address(_TAP_TABLE), prod(taps.values(), start=_ONE), run * blocking.itemsize, *self._zeros]
        arguments += [*self._weights(run), out, address(_OUT_TABLE), adds, self._lengths[product.column]]
        arguments += [
            self._element(x.value) if x.value < site.output else self._offset_sums(self._index[product.column])
            for x in blocking.multiply.result_inputs
        ]
        function = site.parameter("multiply", helper_address(blocking.multiply))
        call(code, function, arguments + blocking.multiply.result_variables)

    def _element(self, operand: int) -> Expr:
        return address(self._site.base(operand), self._site.offset(operand, self._index))

    def _offset_sums(self, column: Expr) -> Expr:
        site = self._site
        table = site.parameter("offset_sums", table_address(self._blocking.offset_sums().tobytes()))
        return table + (site.parameter("first_column", site.start(self._product.column)) + column) * INT32.itemsize

    def _fill_table(self, table: Expr, lengths: Mapping[int, Expr], steps: Mapping[int, Expr]) -> None:
        """With the offset of every iteration of these loops."""
        code, lanes = self.code, self._form.lanes(FLOAT32)
        if not lengths:
            return code.set(load(table, _ZERO, OFFSET), 0)
        *outer, last = lengths
        place = code.variable(_ZERO)
        with code.loops([lengths[loop] for loop in outer]) as index:
            with code.loop(lengths[last], step=lanes) as first:
                start = sum((at * steps[loop] for at, loop in zip(index, outer)), first * steps[last])
                offsets = lane_numbers(lanes) * steps[last].cast(OFFSET) + start.cast(OFFSET)
                code.set(vector_at(table, (place + first) * OFFSET.itemsize, OFFSET, lanes), offsets)
            return code.set(place, place + lengths[last])

    def _stage_data(self, rows: Mapping[int, Expr], taps: Mapping[int, Expr]) -> None:
        code, site, blocking, number = self.code, self._site, self._blocking, self._product.data
        operand, padded = site.operands[number], site.padded_axes(number)
        axes: list[list[Expr]] = [[_ZERO, _ONE, _ZERO, _ZERO] for _ in range(AXES)]
        inside = ~site.parameter("always", const(blocking.always_stages, BOOL), BOOL)
        behind, staged_behind, skipped = _ZERO, _ZERO, blocking.skipped_axis()
        for axis, access in enumerate(operand.accesses):
            terms = [
                (loop, site.parameter(f"factor{axis}_{loop}", abs(x) // blocking.scale(axis)), x < 0)
                for loop, x in access.terms
            ]
            length = sum((factor * (self._lengths[loop] - 1) for loop, factor, _ in terms), _ONE)
            back = sum((factor * (self._lengths[loop] - 1) for loop, factor, falls in terms if falls), _ZERO)
            stride = site.parameter(f"stride{axis}", site.stride(number, axis) * blocking.scale(axis))
            pitch = site.parameter(f"pitch{axis}", blocking.pitch(axis))
            behind, staged_behind, low, high = behind + back * stride, staged_behind + back * pitch, _ZERO, length
            if axis in padded:
                first = site.parameter(f"first{axis}", site.first_position(number, axis)) - back
                first = sum(
                    ((-factor if falls else factor) * self._index[loop] for loop, factor, falls in terms), first
                )
                extent = site.parameter(f"extent{axis}", operand.view.shape[axis])
                low, high = (code.variable(clamp(end - first, 0, length)) for end in (_ZERO, extent))
                inside = inside & equal(high - low, length)
            if axis == skipped:
                self._find_zeros(min(access.terms)[0], rows, taps, [low, length - high])
            axes.append([low, high, stride, pitch])
        for low, high, _, _ in axes[AXES:-AXES]:  # A chunk has one position on these.
            axes[-AXES][1] = where(low < high, axes[-AXES][1], _ZERO)
        code.set(self._in_place, inside)
        with code.when(~self._in_place):
            fill = fill_value(site, number) if padded else const(0, INT64)
            arguments = [self._data - behind, address(_STAGED_DATA), site.parameter("staged", prod(blocking.box()))]
            function = site.parameter("stage", helper_address(blocking.staging))
            call(code, function, [*arguments, *(x for axis in axes[-AXES:] for x in axis), fill])
            code.set(self._data, address(_STAGED_DATA, staged_behind * blocking.itemsize))

    def _find_zeros(self, loop: int, rows: Mapping[int, Expr], taps: Mapping[int, Expr], padding: list[Expr]) -> None:
        """`loop` goes from line to line of the image, which has `padding` lines above and below this chunk."""
        tap, *inner = self._product.reductions
        outermost = equal(prod((rows[other] for other in rows if other < loop), start=_ONE), 1)
        applies = outermost & self._site.parameter("skips", const(tap not in self._blocking.run, BOOL), BOOL)
        line = prod((rows[other] for other in rows if other > loop), start=_ONE)
        self.code.set(self._zeros[0], where(applies, line, _ZERO))
        for variable, lines in zip(self._zeros[1:], padding):
            self.code.set(variable, minimum(lines, taps[tap]) * prod((taps[other] for other in inner), start=_ONE))

    def _weights(self, run: Expr) -> tuple[Expr, Expr]:
        """Where the current panel's start, and the bytes that each group takes."""
        site, product, blocking = self._site, self._product, self._blocking
        if blocking.weights_in_place:
            return self._element(product.weights), site.loop_step(product.weights, product.reductions[0])
        itemsize, width = site.operands[product.weights].dtype.itemsize, self._lengths[product.column]
        group = site.parameter("group", blocking.multiply.group)
        if not blocking.is_packed:
            self._stage_weights(run, group)
            return address(_STAGED_WEIGHTS), width * group * itemsize
        depth = prod((self._counts[loop] for loop in product.reductions), start=_ONE)
        before = self._flat((*product.batch, product.column)) * depth + self._flat(product.reductions) * width
        return address(site.base(product.weights), before * itemsize), width * group * itemsize

    def _flat(self, loops: Sequence[int]) -> Expr:
        flat = _ZERO
        for loop in loops:
            flat = flat * self._counts[loop] + self._index[loop]
        return flat

    def _stage_weights(self, run: Expr, group: Expr) -> None:
        code, site, product = self.code, self._site, self._product
        dtype, width = site.operands[product.weights].dtype, self._lengths[product.column]
        if self._blocking.stages_groups:
            return self._stage_weight_groups(minimum(group, run))
        source, done, in_run = code.variable(self._element(product.weights)), code.variable(_ZERO), code.variable(_ZERO)
        with code.loops([self._lengths[loop] for loop in product.reductions]) as inner:
            offset = site.offset(product.weights, [_ZERO] * (product.column + 1) + inner)
            in_group = in_run & (group - 1)
            spacing = minimum(run - in_run + in_group, group)
            with code.loop(width) as column:
                place = (done - in_group) * width + in_group + column * spacing
                value = load(source, offset + column * site.loop_step(product.weights, product.column), dtype)
                code.set(load(_STAGED_WEIGHTS, place * dtype.itemsize, dtype), value)
            code.set(done, done + 1)
            return code.set(in_run, where(in_run + 1 < run, in_run + 1, _ZERO))

    def _stage_weight_groups(self, group: Expr) -> None:
        """Each group is contiguous, and is copied as one vector whose excess the next overwrites."""
        code, site, product = self.code, self._site, self._product
        dtype, depth = site.operands[product.weights].dtype, self._lengths[product.reductions[0]]
        source, place = code.variable(self._element(product.weights)), code.variable(_ZERO)
        lanes = self._form.vector_bytes // max(dtype.itemsize, 2)
        with code.loop(depth, step=group) as first, code.loop(self._lengths[product.column]) as column:
            offset = first * dtype.itemsize + column * site.loop_step(product.weights, product.column)
            code.set(vector_at(_STAGED_WEIGHTS, place, dtype, lanes), vector_at(source, offset, dtype, lanes))
            code.set(place, place + minimum(depth - first, group) * dtype.itemsize)
