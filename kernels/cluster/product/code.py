"""The code of the product kernel.

tc_products.h leaves the totals of up to `CHUNK_COLUMNS` columns on the stack, and a second loop turns them into
results. That keeps both loops small enough for the instruction cache, and all layers share the first.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.ir.arithmetic import equal, minimum, remainder
from tilec.ir.dtypes import Array
from tilec.ir.expr import Expr, const
from tilec.kernels.c_text import c_type, type_suffix
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.product.form import CHUNK_COLUMNS, COLUMN_GROUP, Product
from tilec.kernels.cluster.product.rows import RowBlock, Rows
from tilec.kernels.cluster.strip import PartialTotals, Results, placed, wide_term
from tilec.kernels.cluster.work_split import MAX_UNROLLED_CYCLES
from tilec.kernels.cluster.writer import Index, Writer, by_index_name, moved, signs
from tilec.kernels.site import Packer

_SHORT_TABLE_BYTES, _COLUMNS_BESIDE_A_LONG_TABLE = 192, 16


def interleave(tile: Array, reductions: int) -> Array:
    """Within each whole group of columns, the columns' words alternate."""
    columns = tile.reshape(-1, tile.shape[-reductions - 1], prod(tile.shape[-reductions:])).copy()
    whole, per_word = columns.shape[1] // COLUMN_GROUP * COLUMN_GROUP, 4 // tile.itemsize
    groups = columns[:, :whole].reshape(len(columns), -1, COLUMN_GROUP, columns.shape[2] // per_word, per_word)
    columns[:, :whole] = np.swapaxes(groups, 2, 3).reshape(len(columns), whole, columns.shape[2])
    return columns


class ProductKernel:
    def __init__(self, code: Writer, form: Product) -> None:
        site = code.site
        self._code, self._form = code, form
        code.name_operands(form.data)
        self._rows = Rows(code, form)
        self._packed = bool(form.packs(site.largest_extents).all()) and site.can_pack(form.weights)
        self._dtype, self._weight_type = wide_term(code).dtype, site.operands[form.weights].dtype
        has_short_table = self._rows.stack_bytes <= _SHORT_TABLE_BYTES
        self._chunk = CHUNK_COLUMNS if has_short_table else _COLUMNS_BESIDE_A_LONG_TABLE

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
        reductions = len(self._form.reductions)
        return {self._form.weights: lambda tile: interleave(tile, reductions)} if self._packed else {}

    def write(self) -> None:
        code, form, site = self._code, self._form, self._code.site
        batch = code.count_parameters(code.merged_counts(form.batch))
        rows = code.count_parameters(code.merged_counts(form.rows))
        columns = site.parameter("columns", site.count(form.column))
        partial = PartialTotals(code, batch | rows | {form.column: columns}) if site.call.partial else None
        totals = code.array("totals", c_type(self._dtype), self._chunk * form.lanes)
        block = RowBlock(code, rows, form.lanes)
        blocks = {"row_block": (block.rows + 3) >> 2} if rows else {}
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
                        self._finish([index], column, count, moved(totals, lane * 4), partial)

    def _multiply(self, pieces: Sequence[Expr], lane: Index, column: Expr, count: Expr, totals: Expr) -> None:
        code, form, site = self._code, self._form, self._code.site
        step = site.parameter("weights_column_step", site.step(form.weights, form.column))
        kind = signs(code, form.data, form.weights) if form.itemsize == 1 else type_suffix(self._weight_type)
        weights = code.address(form.weights, placed(lane, {form.column: const(0)}))

        def call(shape: str, done: Expr, some: Expr) -> None:
            start, sums = moved(weights, (column + done) * step), moved(totals, done * (4 * form.lanes))
            arguments = *pieces, start, step, some, code.typed(sums, self._dtype)
            code.do(f"tc_{shape}_{kind}(table, {', '.join(['{}'] * len(arguments))})", *arguments)

        if not self._packed:
            call("block" if form.lanes > 1 else "vector", const(0), count)
        elif code.always(equal(remainder(site.count(form.column), COLUMN_GROUP), 0)):
            call("packed", const(0), count)
        else:
            whole = count & -COLUMN_GROUP
            with code.when(whole > 0):
                call("packed", const(0), whole)
            with code.when(whole < count):
                call("block", whole, count - whole)

    def _finish(
        self, lanes: Sequence[Index], column: Expr, count: Expr, totals: Expr, partial: PartialTotals | None
    ) -> None:
        code, loop, width = self._code, self._form.column, 4 * self._form.lanes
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
