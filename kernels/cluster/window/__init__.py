"""Depthwise convolutions and pools: a window slides along each line, loading only its new column."""

from collections.abc import Iterator

from tilec.ir.dtypes import Array
from tilec.ir.engine import Extents, TileRule
from tilec.ir.graph import Nest
from tilec.ir.schedule import Call
from tilec.ir.target import Target
from tilec.kernels.cluster.costs import splits_reduction
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.window.code import write_window
from tilec.kernels.cluster.window.cost import window_cycles
from tilec.kernels.cluster.window.form import Window
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation


class SlidingWindow(NestMethod):
    name = "window"

    def __init__(self, plain: Nest, target: Target, form: Window) -> None:
        super().__init__(plain, target)
        self._form = form

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        yield TileRule(~splits_reduction(self.nest, extents), "its tiles split the window")

    def loop_cycles(self, extents: Extents) -> Array:
        return window_cycles(self.nest, self._form, extents, self.cluster.cores, self.fitted)

    def start_cycles(self) -> float:
        return self.cold_cycles(self._form.lines, expression_cycles(self.nest.result))

    def code(self, call: Call) -> Invocation[CFunction]:
        code = self.writer(call)
        write_window(code, self._form)
        return code.invocation(self.name)
