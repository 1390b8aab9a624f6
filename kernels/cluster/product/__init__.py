"""Convolutions and matrix products: four rows at a time, times the columns in groups of four."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from tilec.ir.dtypes import Array, is_float
from tilec.ir.engine import Extents, TileRule
from tilec.ir.errors import ScheduleError
from tilec.ir.graph import Nest
from tilec.ir.schedule import Call
from tilec.ir.target import Target
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.product.code import ProductKernel
from tilec.kernels.cluster.product.cost import product_cycles
from tilec.kernels.cluster.product.form import Product, is_arranged
from tilec.kernels.cluster.work_split import MAX_UNROLLED_CYCLES
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation


class BlockedProduct(NestMethod):
    name = "product"
    headers = (*NestMethod.headers, *map(Path(__file__).with_name, ("tc_products.h", "tc_parts.h")))

    def __init__(self, plain: Nest, target: Target, form: Product) -> None:
        super().__init__(plain, target)
        self._form = form

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        """A constant's tile is a packed copy. Any other may be read where it lies, among the rest of its tensor."""
        weights, loops = self.nest.inputs[self._form.weights], self._form.reductions
        if is_arranged(weights) and {access.plain_loop for access in weights.accesses} >= set(loops):
            return
        for outer, inner in combinations(loops, 2):
            in_one_piece = (extents[outer] == 1) | (extents[inner] == self.nest.loops[inner].extent)
            yield TileRule(in_one_piece, "its tiles cut each column of weights into several pieces")

    def arranged(self, weights: Array, extents: Extents) -> Array:
        return self._form.interleave(weights) if self._form.packs(extents).all() else weights

    def peak_rate(self) -> float:
        """The target's figures are for bytes and for float32."""
        return super().peak_rate() * (1 if self._form.itemsize != 2 else 2 if self._is_float else 0.5)

    @property
    def _is_float(self) -> bool:
        return is_float(self.nest.inputs[self._form.data].dtype)

    def scratch_bytes(self, extents: Extents) -> Array:
        return self._form.scratch_bytes(extents, self.cluster.cores)

    def loop_cycles(self, extents: Extents) -> Array:
        return product_cycles(self.nest, self._form, extents, self.cluster.cores, self.fitted)

    def start_cycles(self) -> float:
        instructions = expression_cycles(self.nest.result)
        copies = self._form.lanes if instructions <= MAX_UNROLLED_CYCLES else 1
        return self.cold_cycles(copies, instructions) + self._form.padded * self.fitted[self.name]["padded_cold"]

    def code(self, call: Call) -> Invocation[CFunction]:
        code = self.writer(call)
        kernel = ProductKernel(code, self._form)
        if not kernel.fits_tiles():
            raise ScheduleError(f"the tiles or the scratch of {call.name} do not suit the product kernel")
        kernel.write()
        return code.invocation(self.name, kernel.packers)
