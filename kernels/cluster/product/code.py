"""The code of the product kernel.

tc_products.h leaves the totals of up to `CHUNK_COLUMNS` columns on the stack, and a second loop turns them into
results. That keeps both loops small enough for the instruction cache, and all layers share the first.
"""

from collections.abc import Sequence

from tilec.ir.arithmetic import equal, minimum, remainder
from tilec.ir.expr import Expr, const
from tilec.kernels.c_text import c_type
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.product.form import CHUNK_COLUMNS, COLUMN_GROUP, Product
from tilec.kernels.cluster.product.rows import RowBlock, Rows
from tilec.kernels.cluster.strip import PartialTotals, Results, placed, wide_term
from tilec.kernels.cluster.work_split import MAX_UNROLLED_CYCLES
from tilec.kernels.cluster.writer import Index, Writer, by_index_name, moved
from tilec.kernels.site import Packer

_SHORT_TABLE_BYTES, _COLUMNS_BESIDE_A_LONG_TABLE = 192, 16


class ProductKernel:
    def __init__(self, code: Writer, form: Product) -> None:
        site = code.site
        self._code, self._form = code, form
        code.name_operands(form.data)
        self._rows = Rows(code, form)
        self._is_constant = site.operands[form.weights].buffer.is_constant
        can_pack = site.can_pack(form.weights) or not self._is_constant
        self._packed = bool(form.packs(site.largest_extents).all()) and can_pack
        self._dtype, self._weight_type = wide_term(code).dtype, site.operands[form.weights].dtype
        has_short_table = self._rows.stack_bytes <= _SHORT_TABLE_BYTES
        self._chunk = CHUNK_COLUMNS if has_short_table else _COLUMNS_BESIDE_A_LONG_TABLE
        if form.in_parts:  # The totals of a part take as much of the stack again.
            self._chunk //= 2

    def fits_tiles(self) -> bool:
        """Whether the tiles, too, keep each column in one piece, and the scratch is there."""
        site, size = self._code.site, const(self._weight_type.itemsize)
        for loop in reversed(self._form.reductions):
            continues = equal(site.step(self._form.weights, loop), size)
            if not self._code.always(continues | (site.count(loop) < 2)):
                return False
            size = size * site.count(loop)
        return self._rows.has_room

    @property
    def packers(self) -> dict[int, Packer]:
        return {self._form.weights: self._form.interleave} if self._packed and self._is_constant else {}

    def write(self) -> None:
        code, form, site = self._code, self._form, self._code.site
        batch = code.count_parameters(code.merged_counts(form.batch))
        rows = code.count_parameters(code.merged_counts(form.rows))
        columns = site.parameter("columns", site.count(form.column))
        partial = PartialTotals(code, batch | rows | {form.column: columns}) if site.call.partial else None
        totals = code.array("totals", c_type(self._dtype), self._chunk * form.lanes)
        block = RowBlock(code, rows, form.lanes)
        blocks = {"row_block": (block.rows + (form.lanes - 1)) // form.lanes} if rows else {}
        self._rows.start()
        with code.core_runs(by_index_name(batch) | blocks, (columns + 3) >> 2, "group") as (places, first, groups):
            block.move_to(dict(zip(batch, places)), places[-1] * form.lanes if rows else const(0))
            pieces = self._rows.list_pieces(block)
            stop = code.variable(minimum((first + groups) * COLUMN_GROUP, columns), name="column_stop")
            with code.loop(stop, start=first * COLUMN_GROUP, step=self._chunk, name="column") as column:
                count = code.variable(minimum(stop - column, self._chunk), name="chunk_columns")
                self._multiply(pieces, block.lanes[0], column, count, totals)
                if expression_cycles(code.nest.result) <= MAX_UNROLLED_CYCLES or form.lanes == 1:
                    self._finish(block.lanes, column, count, totals, partial)
                else:
                    with block.each_lane() as (lane, index):
                        self._finish([index], column, count, moved(totals, lane * self._dtype.itemsize), partial)

    def _multiply(self, pieces: Sequence[Expr], lane: Index, column: Expr, count: Expr, totals: Expr) -> None:
        code, form, site = self._code, self._form, self._code.site
        step = site.parameter("weights_column_step", site.step(form.weights, form.column))
        weights = code.address(form.weights, placed(lane, {form.column: const(0)}))

        def call(packed: bool, done: Expr, some: Expr) -> None:
            start, sums = (
                moved(weights, (column + done) * step),
                moved(totals, done * (self._dtype.itemsize * form.lanes)),
            )
            arguments = *pieces, start, step, some, code.typed(sums, self._dtype)
            code.do(f"tc_{form.shape(packed)}_{form.kind}(table, {', '.join(['{}'] * len(arguments))})", *arguments)

        if not self._packed:
            call(False, const(0), count)
        elif code.always(equal(remainder(site.count(form.column), COLUMN_GROUP), 0)):
            call(True, const(0), count)
        else:
            whole = count & -COLUMN_GROUP
            with code.when(whole > 0):
                call(True, const(0), whole)
            with code.when(whole < count):
                call(False, whole, count - whole)

    def _finish(
        self, lanes: Sequence[Index], column: Expr, count: Expr, totals: Expr, partial: PartialTotals | None
    ) -> None:
        code, loop, width = self._code, self._form.column, self._dtype.itemsize * self._form.lanes
        results = Results(code, [placed(lane, {loop: column}) for lane in lanes], loop)
        at = code.pointer(totals, "totals_at")
        with code.until(at, moved(at, count * width)):
            sums = [code.take(at, width // len(lanes), self._dtype, "total") for _ in lanes]
            if partial is None:
                results.write(sums)
                return
            indices = results.next_indices()
            with code.when(partial.resumes):
                for value, index in zip(sums, indices):
                    code.set(value, partial.at(index) + value)
            partial.finish(results, sums, indices)
