"""Predicted cycles and scratch bytes of one kernel call on the cluster. `extents` hold one array per loop.

Each function follows one kernel's loops for the busiest core. The figures in `_CYCLES` are fitted to GVSoC.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.dtypes import Array, is_float
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest, Routine
from tilec.ir.instruction_counts import divider_cycles, expression_cycles
from tilec.ir.product_form import COLUMN_GROUP, Product, product_form
from tilec.ir.statements import expressions
from tilec.ir.target import Cluster
from tilec.ir.window_form import Window, window_form
from tilec.ir.work_split import (
    LONG_RUN,
    MAX_UNROLLED_CYCLES,
    byte_maximum,
    core_loop,
    counted_loops,
    element_step,
    fixed_divisors,
    is_plain,
    map_unrolling,
    padded_axes,
    parallel_loops,
    reduction_lanes,
    reduction_loops,
    reduction_unrolling,
)

_CYCLES = {
    # One instruction of an expression, with its stalls.
    "integer": 1.03,
    "float": 1.17,
    "checked_load": 2.75,
    # Products. A step is one word of each lane and of each column in a group.
    "packed_step": 24.5,
    "block_step": 31.8,
    "vector_step": 8.89,
    "float_packed_step": 33.9,
    "float_block_step": 34.0,
    "float_vector_step": 14.1,
    "converted_step": 11.8,
    "group": 79.0,
    "float_group": 120.0,
    "vector_group": 22.4,
    "piece": 7.33,
    "float_piece": 67.0,
    "column": 4.0,
    "rolled_column": 15.7,
    "chunk": 66.0,
    "row_block": 120.0,
    "padded_block": 73.0,
    "listed_piece": 77.0,
    "gathered_piece": 24.1,
    "gathered_word": 5.16,
    "gathered_item": 1.39,
    "product_call": 130.0,
    # Sliding windows.
    "window_step": 3.13,
    "window_load": 0.86,
    "window_term": 1.66,
    "window_line": 9.57,
    "window_row": 4.15,
    "window_padded_row": 19.3,
    "window_spill": 1.85,
    "window_weight": 2.97,
    "window_channel": 21.0,
    "window_call": 74.0,
    # Other layers.
    "map_step": 3.58,
    "map_run": 18.2,
    "reduce_step": 2.38,
    "reduce_run": 13.6,
    "reduce_block": 29.2,
    "division": 86.0,
    "routine": 1.0,
    # Fetching code that the instruction cache does not hold.
    "cold_product": 240.0,
    "cold_window": 310.0,
    "cold_reduce": 52.0,
    "cold_map": 29.8,
    "cold_argument": 3.91,
    "cold_instruction": 4.51,
}
_CHUNK_GROUPS = 8


def scratch_bytes(layer: Layer, extents: Sequence[Array], cluster: Cluster) -> Array | int:
    """The L1 that the fastest kernel wants beside its tiles. Without it, a slower kernel runs."""
    product = product_form(layer) if isinstance(layer, Nest) else None
    return product.scratch_bytes(extents, cluster.cores) if product else 0


def call_cycles(layer: Layer, extents: Sequence[Array], cluster: Cluster, has_scratch: Array) -> Array:
    """`has_scratch` says, for each candidate, whether the call gets its `scratch_bytes`."""
    if isinstance(layer, Routine):
        cycles = _routine(layer, extents, cluster.cores)
    else:
        divisions = _count(extents, parallel_loops(layer)) * divider_cycles(layer.result, fixed_divisors(layer))
        if layer.term is not None:
            divisions = divisions + prod(extents) * divider_cycles(layer.term)
        cycles = np.maximum(_nest(layer, extents, cluster.cores, has_scratch), divisions)
    return np.asarray(np.full(has_scratch.shape, cluster.call_cycles) + cycles)


def _nest(nest: Nest, extents: Sequence[Array], cores: int, has_scratch: Array) -> Array:
    if nest.term is None:
        return _map(nest, extents, cores)
    if product := product_form(nest):
        tuned = has_scratch | (product.scratch_bytes(extents, cores) == 0)
        cycles = _product(nest, product, extents, cores)
    elif window := window_form(nest):
        tuned, cycles = ~_splits(nest, extents), _window(nest, window, extents, cores)
    else:
        return _reduction(nest, extents, cores)
    return cycles if tuned.all() else np.where(tuned, cycles, _reduction(nest, extents, cores))


def cold_cycles(layer: Layer) -> float:
    """What a stage spends on fetching the layer's kernel, however many tiles it has."""
    if isinstance(layer, Routine):
        return _CYCLES["cold_reduce"]
    instructions = expression_cycles(layer.result)
    if layer.term is None:
        kind, copies = "cold_map", map_unrolling(layer) + (map_unrolling(layer) > 1)
    elif product := product_form(layer):
        kind, copies = "cold_product", product.lanes if instructions <= MAX_UNROLLED_CYCLES else 1
    elif window := window_form(layer):
        kind, copies = "cold_window", window.lines
    else:
        kind, copies, instructions = "cold_reduce", reduction_lanes(layer), instructions + expression_cycles(layer.term)
    arguments = sum(1 + len(operand.loops) for operand in layer.inputs + layer.outputs)
    return (
        _CYCLES[kind]
        + arguments * _CYCLES["cold_argument"]
        + _CYCLES["cold_instruction"] * copies * min(instructions, 200)
    )


def least_cycles(layer: Layer, cluster: Cluster) -> float:
    """No kernel does better: every core at its peak, on nothing but the arithmetic."""
    rate = 1.0
    if isinstance(layer, Nest) and layer.term is not None:
        rate = cluster.float_macs_per_cycle if is_float(layer.term.dtype) else cluster.int8_macs_per_cycle
    elif layer.outputs[0].dtype.itemsize < 4:
        rate = 4 / layer.outputs[0].dtype.itemsize
    return prod(loop.extent for loop in layer.loops) / (rate * cluster.cores)


def _count(extents: Sequence[Array], loops: Sequence[int]) -> Array:
    return np.asarray(prod(extents[loop] for loop in loops))


def _splits(nest: Nest, extents: Sequence[Array]) -> Array:
    loops = reduction_loops(nest)
    return np.asarray(_count(extents, loops) < prod(nest.loops[loop].extent for loop in loops))


def _share(outer: Array, inner: Array, cores: int) -> tuple[Array, Array]:
    """How many of `outer * inner` blocks the busiest core gets, and in how many runs of the inner loop."""
    share = -(-outer * inner // cores)
    aligned = (share % inner == 0) | (inner % share == 0)
    return share, np.minimum(-(-share // inner) + ~aligned * (1 - np.minimum(share % inner == 1, 1)), outer)


@lru_cache(maxsize=4096)
def _counts(nest: Nest, expr: Expr, loops: tuple[int, ...]) -> tuple[int, int, bool]:
    """The instructions of `expr` without the loads that `loops` do not move, its checked loads, and if it is float."""
    operands = [nest.inputs[leaf.value] for leaf in expr.find("input")]
    checked = sum(not is_plain(nest, operand) for operand in operands)
    fixed = sum(is_plain(nest, operand) and operand.loops.isdisjoint(loops) for operand in operands)
    saved = (divider_cycles(expr) - divider_cycles(expr, fixed_divisors(nest))) // 2
    return expression_cycles(expr) - fixed - saved, checked, any(is_float(part.dtype) for part in expr.walk())


def _value(nest: Nest, expr: Expr, loops: Sequence[int]) -> float:
    """The cycles for `expr` and one more instruction, which stores or accumulates it."""
    instructions, checked, floats = _counts(nest, expr, tuple(loops))
    return (instructions + 1) * _CYCLES["float" if floats else "integer"] + checked * _CYCLES["checked_load"]


@lru_cache(maxsize=4096)
def _merges(nest: Nest, loop: int) -> bool:
    """Whether `loop` continues the next one, where a tile holds all of that."""
    extent, operands = nest.loops[loop + 1].extent, nest.inputs + nest.outputs
    follows = all(element_step(x, loop) == element_step(x, loop + 1) * extent for x in operands)
    return follows and not {loop, loop + 1} & counted_loops(nest)


def _run_lengths(nest: Nest, extents: Sequence[Array], loops: Sequence[int]) -> list[Array]:
    """The count of each of `loops`, innermost first, if those around it are merged in where they can be."""
    lengths: list[Array] = []
    for loop in loops:
        merges = bool(lengths) and _merges(nest, loop - 1)
        around = np.where(extents[loop] == nest.loops[loop].extent, lengths[0], 1) if merges else 1
        lengths.insert(0, extents[loop] * around)
    return lengths or [np.asarray(1)]


def _inner_run(nest: Nest, extents: Sequence[Array]) -> Array:
    inner, *others = _run_lengths(nest, extents, parallel_loops(nest))
    for other in others:
        inner = np.where(np.minimum(other, LONG_RUN) > inner, other, inner)
    return inner


def _map(nest: Nest, extents: Sequence[Array], cores: int) -> Array:
    loops, inner = parallel_loops(nest), _inner_run(nest, extents)
    outer = _count(extents, loops) // inner
    share, runs = _share(outer, inner, cores)
    each = _value(nest, nest.result, loops[-1:]) + _CYCLES["map_step"] / map_unrolling(nest)
    return np.asarray(share * each + runs * _CYCLES["map_run"] + (outer > 1) * _CYCLES["division"])


def _reduction(nest: Nest, extents: Sequence[Array], cores: int) -> Array:
    assert nest.term is not None
    parallel, reductions = parallel_loops(nest), reduction_loops(nest)
    lanes, inner = reduction_lanes(nest), _inner_run(nest, extents)
    outer = _count(extents, parallel) // inner
    blocks, _ = _share(outer, -(-inner // lanes), cores)
    terms, run = _count(extents, reductions), _run_lengths(nest, extents, reductions)[0]
    unrolling = reduction_unrolling(nest)
    fused = nest.term.op == "mul" and nest.reducer == "add"
    term = _value(nest, nest.term, reductions[-1:]) - fused + is_float(nest.term.dtype) / unrolling
    step = (lanes if byte_maximum(nest) is None else 1) * term + _CYCLES["reduce_step"] / unrolling
    block = terms * step + terms / run * lanes * _CYCLES["reduce_run"]
    block = block + lanes * _value(nest, nest.result, parallel) + _CYCLES["reduce_block"]
    return np.asarray(blocks * block + (outer > 1) * _CYCLES["division"])


def _window(nest: Nest, form: Window, extents: Sequence[Array], cores: int) -> Array:
    assert nest.term is not None
    along, across = form.along, form.across
    moving = [axis.loop for axis in (along, across) if axis]
    channels = _count(extents, [loop for loop in parallel_loops(nest) if loop not in moving])
    lines, runs = _share(channels, -(-extents[across.loop] // form.lines) if across else np.asarray(1), cores)
    rows, loaded, weights = form.rows, form.rows + form.lines - 1, len(nest.term.find("input")) - 1
    column = loaded * (_CYCLES["window_load"] + form.packed * form.row_registers)
    terms = rows * form.row_registers
    output = terms * _CYCLES["window_term"] + _value(nest, nest.result, moving)
    step = along.stride * column + form.lines * output + _CYCLES["window_step"]
    registers = 2 * loaded + terms * (weights + form.packed) - 16 * is_float(nest.term.dtype)
    step += max(registers - 14, 0) * _CYCLES["window_spill"]
    opening = (along.taps - along.stride) * (column + (not form.packed) * terms / 2) + _CYCLES["window_line"]
    opening += loaded * _CYCLES["window_padded_row" if padded_axes(nest, nest.inputs[form.data]) else "window_row"]
    line = extents[along.loop] * step + np.minimum(extents[along.loop], along.dilation) * opening
    channel = _CYCLES["window_channel"] + rows * along.taps * weights * _CYCLES["window_weight"]
    return np.asarray(lines * line + runs * channel + _CYCLES["window_call"])


def _product(nest: Nest, form: Product, extents: Sequence[Array], cores: int) -> Array:
    lanes, run, depth = form.lanes, extents[form.reductions[-1]], _count(extents, form.reductions)
    blocks = _count(extents, form.batch) * -(-_count(extents, form.rows) // lanes)
    per_block = -(-extents[form.column] // COLUMN_GROUP)
    groups, runs = _share(blocks, per_block, cores)
    words, gathers = -(-depth * form.itemsize // 4), form.gathers(run)
    kind, packed = "" if form.itemsize == 1 else "float_", form.packable & (depth * form.itemsize % 4 == 0)
    step = np.where(packed, _CYCLES[f"{kind}packed_step"], _CYCLES[f"{kind}{'block' if lanes > 1 else 'vector'}_step"])
    step = step + (nest.inputs[form.weights].dtype.itemsize < form.itemsize) * _CYCLES["converted_step"]
    edges, joined = _edge_share(nest, form), _joined_run(nest, form, extents)
    pieces = edges * depth / run + (1 - edges) * depth / joined
    if element_step(nest.inputs[form.data], form.reductions[-1]) == 1:
        copying = (1 - edges) * words * _CYCLES["gathered_word"] + edges * (
            depth * _CYCLES["gathered_item"] + 2 * words
        )
    else:
        copying = depth * _CYCLES["gathered_item"]
    gathering = lanes * (copying + (depth / joined + 1 + 2 * edges) * _CYCLES["gathered_piece"])
    listing = pieces * _CYCLES["listed_piece"] * lanes / 4
    per_lane = _value(nest, nest.result, form.rows) + 1 + 3 * _splits(nest, extents)
    rolled = expression_cycles(nest.result) > MAX_UNROLLED_CYCLES
    column = lanes * (per_lane + rolled * _CYCLES["rolled_column"]) + _CYCLES["column"]
    group = words * step + np.where(gathers, 1, pieces) * _CYCLES[f"{kind}piece"]
    group = group + _CYCLES[f"{kind}group" if lanes > 1 else "vector_group"]
    group = group + column * extents[form.column] / per_block
    chunks = np.maximum(runs, groups / _CHUNK_GROUPS)
    each_run = np.where(gathers, gathering, listing) + _CYCLES["row_block"] * (lanes > 1)
    each_run = each_run + form.padded * _CYCLES["padded_block"]
    return np.asarray(groups * group + chunks * _CYCLES["chunk"] + runs * each_run + _CYCLES["product_call"])


def _joined_run(nest: Nest, form: Product, extents: Sequence[Array]) -> Array:
    """The items in one piece of a row that touches no padding."""
    x, last = nest.inputs[form.data], form.reductions[-1]
    if len(form.reductions) > 1 and element_step(x, last - 1) == nest.loops[last].extent * element_step(x, last):
        return np.asarray(extents[last] * extents[last - 1])
    return extents[last]


@lru_cache(maxsize=1024)
def _edge_share(nest: Nest, form: Product) -> float:
    """The part of the layer's rows, or blocks of rows, that touch padding."""
    x, inside = nest.inputs[form.data], 1.0
    for axis in padded_axes(nest, x):
        span = x.accesses[axis].reads([range(loop.extent) for loop in nest.loops])
        margins = max(-span.start, 0), max(span.stop - x.view.shape[axis], 0)
        for loop, stride in x.accesses[axis].terms:
            if loop in form.rows:
                block = form.lanes if form.in_place and loop == form.rows[-1] else 1
                extent, ends = nest.loops[loop].extent, [-(-margin // abs(stride)) for margin in margins]
                rows = sum(ends) + block - 1 if extent % block else sum(-(-end // block) * block for end in ends)
                inside *= max(1 - rows / extent, 0)
    return 1 - inside


def _routine(layer: Routine, extents: Sequence[Array], cores: int) -> Array:
    split = core_loop(layer, extents, cores)
    items = prod(np.where(split == loop, -(-extent // cores), extent) for loop, extent in enumerate(extents))
    length = max(operand.view.size for operand in layer.inputs + layer.outputs) / prod(x.extent for x in layer.loops)
    return np.asarray(items * length * sum(map(expression_cycles, expressions(layer.body))) * _CYCLES["routine"])
