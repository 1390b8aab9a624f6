"""The cycles of the sliding-window kernel."""

import numpy as np

from tilec.ir.dtypes import Array, is_float, is_storage_only
from tilec.ir.engine import Extents
from tilec.ir.graph import Nest, padded_axes, parallel_loops
from tilec.kernels.cluster.costs import Constants, Fitted, busiest_share, iterations, value_cycles
from tilec.kernels.cluster.window.form import Window


def window_cycles(nest: Nest, form: Window, extents: Extents, cores: int, fitted: Fitted) -> Array:
    cycles = fitted["window"]
    assert nest.term is not None
    along, across = form.along, form.across
    moving = [axis.loop for axis in (along, across) if axis]
    channels = iterations(extents, [loop for loop in parallel_loops(nest) if loop not in moving])
    lines, runs = busiest_share(channels, -(-extents[across.loop] // form.lines) if across else np.asarray(1), cores)
    rows, loaded, weights = form.rows, form.rows + form.lines - 1, len(nest.term.find("input")) - 1
    decoding = is_storage_only(nest.inputs[form.data].dtype) * cycles["decoding"]
    column = loaded * (cycles["load"] + decoding + form.packed * form.row_registers)
    terms = rows * form.row_registers
    output = terms * _term_cycles(nest, form, cycles) + value_cycles(nest, nest.result, moving, fitted)
    step = along.stride * column + form.lines * output + cycles["step"]
    registers = 2 * loaded + terms * (weights + form.packed) - 16 * is_float(nest.term.dtype)
    step += max(registers - 14, 0) * cycles["spill"]
    opening = (along.taps - along.stride) * (column + (not form.packed) * terms / 2) + cycles["line"]
    opening += loaded * cycles["padded_row" if padded_axes(nest, nest.inputs[form.data]) else "row"]
    line = extents[along.loop] * step + np.minimum(extents[along.loop], along.dilation) * opening
    channel = cycles["channel"] + rows * along.taps * weights * (cycles["weight"] + decoding)
    return np.asarray(lines * line + runs * channel + cycles["call"])


def _term_cycles(nest: Nest, form: Window, cycles: Constants) -> float:
    assert nest.term is not None
    if form.packed:
        return cycles["packed_term"]
    return cycles["float_term" if is_float(nest.term.dtype) else "integer_term"]
