"""Kernels for the host, which Numba compiles."""

from tilec.ir.dtypes import INT64
from tilec.ir.graph import Nest
from tilec.ir.schedule import Call
from tilec.kernels.contraction import contraction
from tilec.kernels.generic import routine_body
from tilec.kernels.host.blocking import suits
from tilec.kernels.host.depthwise import slide_of, sliding_kernel
from tilec.kernels.host.forms import Form
from tilec.kernels.host.interleaving import interleaves, interleaving_body
from tilec.kernels.host.nest import nest_body
from tilec.kernels.host.product import product_kernel
from tilec.kernels.site import Invocation, Kernel, Site


def host_kernel(call: Call, form: Form) -> Invocation[Kernel]:
    site = Site(call, INT64)
    layer = site.layer
    if not isinstance(layer, Nest):
        body = routine_body(site, 0 if layer.loops else -1)
    elif (product := contraction(layer)) and suits(site, layer, product):
        if slide := slide_of(site, layer, product):
            return sliding_kernel(site, layer, product, slide, form)
        return product_kernel(site, layer, product, form)
    elif interleaves(site, layer):
        body = interleaving_body(site, layer, form)
    else:
        body = nest_body(site, layer, form)
    return Invocation(site.kernel(body), site.arguments)
