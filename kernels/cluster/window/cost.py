"""The cycles of the sliding-window kernel."""

import numpy as np

from tilec.ir.dtypes import Array, is_float, is_storage_only
from tilec.ir.engine import Extents
from tilec.ir.graph import Nest, padded_axes, parallel_loops
from tilec.kernels.cluster.costs import busiest_share, fitted_cycles, iterations, value_cycles
from tilec.kernels.cluster.window.form import Window

_CYCLES = fitted_cycles("window")


def window_cycles(nest: Nest, form: Window, extents: Extents, cores: int) -> Array:
    assert nest.term is not None
    along, across = form.along, form.across
    moving = [axis.loop for axis in (along, across) if axis]
    channels = iterations(extents, [loop for loop in parallel_loops(nest) if loop not in moving])
    lines, runs = busiest_share(channels, -(-extents[across.loop] // form.lines) if across else np.asarray(1), cores)
    rows, loaded, weights = form.rows, form.rows + form.lines - 1, len(nest.term.find("input")) - 1
    column = loaded * (_CYCLES["load"] + form.packed * form.row_registers)
    terms = rows * form.row_registers
    output = terms * _term_cycles(nest, form) + value_cycles(nest, nest.result, moving)
    step = along.stride * column + form.lines * output + _CYCLES["step"]
    registers = 2 * loaded + terms * (weights + form.packed) - 16 * is_float(nest.term.dtype)
    step += max(registers - 14, 0) * _CYCLES["spill"]
    opening = (along.taps - along.stride) * (column + (not form.packed) * terms / 2) + _CYCLES["line"]
    opening += loaded * _CYCLES["padded_row" if padded_axes(nest, nest.inputs[form.data]) else "row"]
    line = extents[along.loop] * step + np.minimum(extents[along.loop], along.dilation) * opening
    channel = _CYCLES["channel"] + rows * along.taps * weights * _CYCLES["weight"]
    return np.asarray(lines * line + runs * channel + _CYCLES["call"])


def _term_cycles(nest: Nest, form: Window) -> float:
    assert nest.term is not None
    if form.packed:
        return _CYCLES["packed_term"]
    if is_storage_only(nest.inputs[form.data].dtype):
        return _CYCLES["decoded_term"]
    return _CYCLES["float_term" if is_float(nest.term.dtype) else "integer_term"]
