"""The cycles of the product kernel. A step is one word of each lane and of each column in a group."""

from functools import lru_cache

import numpy as np

from tilec.ir.dtypes import HALVES, Array, is_float
from tilec.ir.engine import Extents
from tilec.ir.graph import Nest, padded_axes
from tilec.kernels.cluster.costs import Fitted, busiest_share, iterations, splits_reduction, value_cycles
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.product.form import CHUNK_COLUMNS, COLUMN_GROUP, PART_WORDS, Product
from tilec.kernels.cluster.work_split import LANES, MAX_UNROLLED_CYCLES, element_step


def product_cycles(nest: Nest, form: Product, extents: Extents, cores: int, fitted: Fitted) -> Array:
    cycles = fitted["product"]
    lanes, run, depth = form.lanes, extents[form.reductions[-1]], iterations(extents, form.reductions)
    blocks = iterations(extents, form.batch) * -(-iterations(extents, form.rows) // lanes)
    per_block = -(-extents[form.column] // COLUMN_GROUP)
    groups, runs = busiest_share(blocks, per_block, cores)
    words, gathers = -(-depth * form.itemsize // 4), form.gathers(run)
    kind = "float_" * is_float(nest.inputs[form.data].dtype)
    shapes = form.shape(packed=lanes != 2), form.shape(packed=False)  # A pair gains nothing by packing.
    step = np.where(form.packs(extents), *(cycles[f"{kind}{shape}_step"] for shape in shapes))
    step = step + (nest.inputs[form.weights].dtype.itemsize < form.itemsize) * cycles["converted_step"]
    edges, joined = _edge_share(nest, form), _joined_run(nest, form, extents)
    pieces = edges * depth / run + (1 - edges) * depth / joined
    if element_step(nest.inputs[form.data], form.reductions[-1]) == 1:
        copying = (1 - edges) * words * cycles["gathered_word"] + edges * (depth * cycles["gathered_item"] + 2 * words)
    else:
        copying = depth * cycles["gathered_item"]
    gathering = lanes * (copying + (depth / joined + 1 + 2 * edges) * cycles["gathered_piece"])
    listing = pieces * cycles["listed_piece"] * lanes / 4
    split = splits_reduction(nest, extents)
    per_lane = value_cycles(nest, nest.result, form.rows, fitted) + 1 + 3 * split
    rolled = expression_cycles(nest.result) > MAX_UNROLLED_CYCLES
    column = lanes * (per_lane + rolled * cycles["rolled_column"]) + cycles["column"] + split * cycles["split_column"]
    column = column + (nest.inputs[form.data].dtype in HALVES) * depth % 2 * lanes * cycles["last_item"]
    group = words * step + np.where(gathers, 1, pieces) * cycles[f"{kind}piece"]
    opening = cycles[f"{kind}group" if lanes == LANES else "vector_group"]
    parts = _parts(words, np.where(gathers, 1, pieces)) if form.in_parts else 1
    group = group + parts * (opening + form.in_parts * COLUMN_GROUP * lanes * cycles["part_total"])
    group = group + column * extents[form.column] / per_block
    chunks = np.maximum(runs, groups * COLUMN_GROUP * (1 + form.in_parts) / CHUNK_COLUMNS)
    chunk = cycles["chunk"] + form.in_parts * parts * cycles["part"]
    each_run = np.where(gathers, gathering, listing) + cycles["row_block"] * (lanes > 1)
    each_run = each_run + form.padded * cycles["padded_block"]
    return np.asarray(groups * group + chunks * chunk + runs * each_run + cycles["call"])


def _parts(words: Array, pieces: Array) -> Array:
    """In how many a sum is taken: a long piece is cut, and short ones go together."""
    length = words / pieces
    together = np.maximum(PART_WORDS // length, 1)
    return np.asarray(np.where(together > 1, np.ceil(pieces / together), pieces * np.ceil(length / PART_WORDS)))


def _joined_run(nest: Nest, form: Product, extents: Extents) -> Array:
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
