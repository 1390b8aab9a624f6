"""Kernels for the cluster cores, as C."""

from tilec.ir.dtypes import INT32
from tilec.ir.graph import Nest
from tilec.ir.product_form import product_form
from tilec.ir.schedule import Call
from tilec.ir.target import Cluster
from tilec.ir.window_form import window_form
from tilec.ir.work_split import core_loop, is_plain
from tilec.kernels.chip.function import CFunction, c_function
from tilec.kernels.chip.loops import write_map, write_reduction
from tilec.kernels.chip.product import ProductKernel
from tilec.kernels.chip.window import write_window
from tilec.kernels.chip.writer import Writer
from tilec.kernels.generic import generic_body
from tilec.kernels.site import Invocation, Site


def chip_kernel(call: Call, cluster: Cluster) -> Invocation[CFunction]:
    site, layer = Site(call, INT32), call.layer
    if not isinstance(layer, Nest) or not all(x.extent for x in layer.loops) or not is_plain(layer, layer.outputs[0]):
        split = int(core_loop(layer, [span.max_extent for span in call.ranges], cluster.cores))
        return Invocation(c_function("routine", site.kernel(generic_body(site, split))), site.arguments)
    code = Writer(site)
    if layer.term is None:
        write_map(code)
        return code.invocation("map")
    if (product := product_form(layer)) and (kernel := ProductKernel(code, product)).applies():
        kernel.write()
        return code.invocation("product", kernel.packers)
    if (window := window_form(layer)) and not product and call.partial is None:
        write_window(code, window)
        return code.invocation("window")
    write_reduction(code)
    return code.invocation("reduce")
