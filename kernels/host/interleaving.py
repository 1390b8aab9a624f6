"""The kernel that makes pixels of a few channels from planes. Its vectors run along the line, not the channels."""

from tilec.ir.dtypes import INT64
from tilec.ir.expr import const
from tilec.ir.graph import Nest
from tilec.ir.statements import Block, Code
from tilec.kernels.host.forms import Form
from tilec.kernels.host.lanes import (
    Lanes,
    has_vector_form,
    is_dense,
    loop_to_share,
    nested_loops,
    own_ranges,
    parts_of,
    widest_lanes,
    with_numbers_as_parameters,
)
from tilec.kernels.host.vectors import interleave, shuffle, vector_at
from tilec.kernels.site import Site

_MAX_CHANNELS, _MAX_LANES = 4, 16


def interleaves(site: Site, nest: Nest) -> bool:
    if nest.term is not None or len(nest.loops) < 2 or len(nest.outputs) > 1:
        return False
    along, last = range(len(nest.loops))[-2:]
    channels, output = nest.loops[last].extent, nest.outputs[0]
    planes = [n for n, operand in enumerate(nest.inputs) if along in operand.loops]
    return (
        channels <= _MAX_CHANNELS
        and site.count(last).equals(channels)
        and is_dense(site, site.output, last)
        and site.step(site.output, along).equals(channels * output.dtype.itemsize)
        and bool(planes)
        and all(is_dense(site, n, along) and nest.inputs[n].is_affine for n in planes)
        and has_vector_form(site, nest.result)
    )


def interleaving_body(site: Site, nest: Nest, form: Form) -> Block:
    code, along, channels = Code(), len(nest.loops) - 2, nest.loops[-1].extent
    lanes = min(widest_lanes(parts_of(site, nest.result), form), _MAX_LANES)
    counts = [site.parameter(f"count{loop}", site.count(loop)) for loop in range(along + 1)]
    split = loop_to_share([span.max_extent for span in site.call.ranges[:-1]], lanes)
    ranges = own_ranges(code, site, counts, const(lanes, INT64), split)
    result = with_numbers_as_parameters(site, nest.result)
    with nested_loops(code, dict(enumerate(ranges)), along, lanes) as index:
        active = ranges[along][1] - index[along]
        points = [Lanes(code, site, [*index, const(n, INT64)], along, lanes, active) for n in range(channels)]
        pixels = code.variable(interleave([code.variable(point.bind(result), lanes=lanes) for point in points]))
        for first in range(0, pixels.lanes, lanes):
            offset, left = site.offset(site.output, index) + first * pixels.dtype.itemsize, active * channels - first
            with code.when(left > 0):
                target = vector_at(site.base(site.output), offset, pixels.dtype, lanes, left)
                code.set(target, shuffle(pixels, range(first, first + lanes)))
    return code.block
