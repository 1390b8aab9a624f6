"""Kernels for the host, which Numba compiles."""

from tilec.ir.dtypes import INT64
from tilec.ir.schedule import Call
from tilec.kernels.generic import generic_body
from tilec.kernels.site import Invocation, Kernel, Site


def host_kernel(call: Call) -> Invocation[Kernel]:
    site = Site(call, INT64)
    has_parallel_loop = any(not loop.reduces for loop in call.layer.loops)
    body = generic_body(site, 0 if has_parallel_loop else -1, always_partial=True)
    return Invocation(site.kernel(body), site.arguments)
