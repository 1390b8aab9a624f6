"""Kernels for the cluster cores, as C."""

from tilec.ir.dtypes import INT32
from tilec.ir.graph import Nest
from tilec.ir.schedule import Call
from tilec.ir.target import Cluster
from tilec.ir.work_split import core_loop
from tilec.kernels.chip.function import CFunction, c_function
from tilec.kernels.generic import generic_body
from tilec.kernels.site import Invocation, Site


def chip_kernel(call: Call, cluster: Cluster) -> Invocation[CFunction]:
    site = Site(call, INT32)
    body = generic_body(site, int(core_loop(call.layer, [span.max_extent for span in call.ranges], cluster.cores)))
    kind = "routine" if not isinstance(call.layer, Nest) else "map" if call.layer.term is None else "reduce"
    return Invocation(c_function(kind, site.kernel(body)), site.arguments)
