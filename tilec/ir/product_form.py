"""Which layers the cluster's product kernel serves, and how it reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.contraction import contraction
from tilec.ir.dtypes import FLOAT32, INT8, UINT8, Array
from tilec.ir.graph import Nest
from tilec.ir.window_form import window_form
from tilec.ir.work_split import (
    LANES,
    byte_factors,
    element_step,
    is_plain,
    multiplies,
    padded_axes,
    parallel_loops,
    reduction_loops,
)

COLUMN_GROUP = 4
MAX_SEGMENTS = 25  # The most pieces of a row that a product lists on its stack.
STACK_ROW_BYTES = 256  # Gathered rows up to this size, for all lanes together, need no scratch.


@dataclass(frozen=True)
class Product:
    """A convolution or matrix product, as `lanes` rows of `data` times each column of `weights`.

    A column lies in one piece. A row is read in place, through a table of its pieces, or else gathered first.
    """

    data: int
    weights: int
    rows: tuple[int, ...]
    batch: tuple[int, ...]
    column: int
    reductions: tuple[int, ...]
    itemsize: int  # Of the data. Floats may meet weights of one byte.
    padded: bool
    in_place: bool  # If each tile's last reduction is also a whole number of words.
    packable: bool
    depth: int  # The length of the whole reduction.

    @property
    def lanes(self) -> int:
        return LANES if self.rows else 1

    def gathers(self, run: Array | int) -> Array:
        """For tiles whose last reduction has the extent `run`."""
        return np.asarray((np.asarray(run) * self.itemsize % 4 != 0) | (not self.in_place))

    def row_bytes(self, depth: Array | int) -> Array:
        """The room for a gathered row, with a word to spare."""
        return np.asarray((np.asarray(depth) * self.itemsize + 7) // 4 * 4)

    @property
    def gathers_on_stack(self) -> bool:
        return bool(self.lanes * self.row_bytes(self.depth) <= STACK_ROW_BYTES)

    def scratch_bytes(self, extents: Sequence[Array], cores: int) -> Array:
        """Each core's gathered rows, or one piece of padding for all."""
        run, depth = extents[self.reductions[-1]], prod(extents[loop] for loop in self.reductions)
        gathered = 0 if self.gathers_on_stack else cores * self.lanes * self.row_bytes(depth)
        return np.where(self.gathers(run), gathered, run * self.itemsize * self.padded)


@lru_cache(maxsize=1024)
def product_form(nest: Nest) -> Product | None:
    found = contraction(nest)
    if (
        not found
        or not found.reductions
        or not (byte_factors(nest) or multiplies(nest, FLOAT32, (FLOAT32, INT8, UINT8)))
    ):
        return None
    if nest.loops[found.column].extent < COLUMN_GROUP and window_form(nest):
        return None
    return _oriented(nest, found.data, found.weights) or _oriented(nest, found.weights, found.data)


def _oriented(nest: Nest, data: int, weights: int) -> Product | None:
    x, w, reductions = nest.inputs[data], nest.inputs[weights], reduction_loops(nest)
    own = [loop for loop in parallel_loops(nest) if loop in w.loops and loop not in x.loops]
    extents = [nest.loops[loop].extent for loop in reductions]
    dense = all(element_step(w, loop) == prod(extents[place + 1 :]) for place, loop in enumerate(reductions))
    # Each padded axis may have one tap loop, which goes forwards.
    taps = [[term for term in x.accesses[axis].terms if term[0] in reductions] for axis in padded_axes(nest, x)]
    tap_loops = [loop for terms in taps for loop, _ in terms]
    simple = all(len(terms) < 2 and all(factor > 0 for _, factor in terms) for terms in taps)
    if not (own and dense and is_plain(nest, w) and simple and len(set(tap_loops)) == len(tap_loops)):
        return None
    if (taps and x.fill is None) or not (x.dtype == FLOAT32 or byte_factors(nest)):
        return None
    itemsize, last = x.dtype.itemsize, reductions[-1]
    in_place = (
        element_step(x, last) == 1
        and last not in tap_loops
        and extents[-1] * itemsize % 4 == 0
        and (extents[-1] >= 4 or len(extents) == 1)
        and prod(extents[:-1]) <= MAX_SEGMENTS
    )
    rows = tuple(loop for loop in parallel_loops(nest) if loop not in w.loops)
    batch = tuple(loop for loop in parallel_loops(nest) if loop in w.loops and loop != own[-1])
    order = [access.plain_loop for access in w.accesses][-len(reductions) - 1 :]
    packable = w.buffer.is_constant and w.dtype.itemsize == itemsize and bool(rows) and order == [own[-1], *reductions]
    return Product(
        data, weights, rows, batch, own[-1], tuple(reductions), itemsize, bool(taps), in_place, packable, prod(extents)
    )
