"""Which layers the cluster's product kernel serves, and how it reads them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tilec.ir.dtypes import FLOAT32, HALVES, INT8, INT16, INT32, INT64, UINT8, UINT16, Array
from tilec.ir.engine import Extents
from tilec.ir.graph import Nest, Operand, is_plain, padded_axes, parallel_loops, reduction_loops
from tilec.ir.view import Buffer
from tilec.kernels.c_text import type_suffix
from tilec.kernels.cluster.function import half_suffix
from tilec.kernels.cluster.work_split import LANES, byte_factors, element_step, multiplies
from tilec.kernels.contraction import contraction

COLUMN_GROUP = 4
CHUNK_COLUMNS = 32  # Whose totals are kept on the stack at once.
MAX_SEGMENTS = 25  # The most pieces of a row that a product lists on its stack.
STACK_ROW_BYTES = 256  # Gathered rows up to this size, for all lanes together, need no scratch.
PART_WORDS = 32  # As in tc_parts.h.


class Unpacked(Buffer):
    """Weights that are written to L1 for one layer alone, in whatever order its kernel likes."""


def is_arranged(weights: Operand) -> bool:
    """Whether each tile of them is made for the layer."""
    return weights.buffer.is_constant or isinstance(weights.buffer, Unpacked)


@dataclass(frozen=True)
class Product:
    """A convolution or matrix product, as `lanes` rows of `data` times each column of `weights`.

    A column lies in one piece. A row is read in place, through a table of its pieces, or else gathered first.
    """

    data: int
    weights: int
    rows: tuple[int, ...]
    lanes: int
    batch: tuple[int, ...]
    column: int
    reductions: tuple[int, ...]
    kind: str  # The end of its functions' names in C.
    itemsize: int  # Of the data. Floats may meet weights of one byte.
    in_parts: bool  # Whether short sums are added up in a wider type.
    padded: bool
    in_place: bool  # If each tile's last reduction is also a whole number of words.
    packable: bool
    depths: tuple[int, ...]  # The whole extent of each reduction.

    def shape(self, packed: bool) -> str:
        """The start of its function's name in C."""
        if self.lanes == LANES:
            return "packed" if packed else "block"
        return "packed_" * packed + ("pair" if self.rows else "vector")

    def gathers(self, run: Array | int) -> Array:
        """For tiles whose last reduction has the extent `run`."""
        return np.asarray((np.asarray(run) * self.itemsize % 4 != 0) | (not self.in_place))

    def packs(self, extents: Extents) -> Array:
        """Whether the weights are interleaved. Each tile's columns must be whole words, a short last one's too."""
        sizes = [extents[loop] for loop in self.reductions]
        divisors = [np.gcd(size, depth) for size, depth in zip(sizes, self.depths)]
        return np.asarray(self.packable & (prod(divisors) * self.itemsize % 4 == 0))

    def interleave(self, tile: Array) -> Array:
        """Within each whole group of columns, their weights for each word of data alternate."""
        summed, per_word = len(self.reductions), 4 // self.itemsize
        columns = tile.reshape(-1, tile.shape[-summed - 1], prod(tile.shape[-summed:])).copy()
        whole = columns.shape[1] // COLUMN_GROUP * COLUMN_GROUP
        groups = columns[:, :whole].reshape(len(columns), -1, COLUMN_GROUP, columns.shape[2] // per_word, per_word)
        columns[:, :whole] = np.swapaxes(groups, 2, 3).reshape(len(columns), whole, columns.shape[2])
        return columns

    def row_bytes(self, depth: Array | int) -> Array:
        """The room for a gathered row, with a word to spare."""
        return np.asarray((np.asarray(depth) * self.itemsize + 7) // 4 * 4)

    @property
    def gathers_on_stack(self) -> bool:
        return bool(self.lanes * self.row_bytes(prod(self.depths)) <= STACK_ROW_BYTES)

    def scratch_bytes(self, extents: Extents, cores: int) -> Array:
        """Each core's gathered rows, or one piece of padding for all."""
        run, depth = extents[self.reductions[-1]], prod(extents[loop] for loop in self.reductions)
        gathered = 0 if self.gathers_on_stack else cores * self.lanes * self.row_bytes(depth)
        return np.where(self.gathers(run), gathered, run * self.itemsize * self.padded)


def product_form(nest: Nest) -> Product | str:
    """Of a sum of products; or why the kernel cannot take it."""
    assert nest.term is not None
    found = contraction(nest)
    if not found:
        return "it is not several sums of one tensor times another, both read as they lie"
    first, second = nest.inputs[found.data], nest.inputs[found.weights]
    if not (_kind(nest, first, second) or _kind(nest, second, first)):
        return f"it sums {first.dtype} by {second.dtype} in {nest.term.dtype}, for which the cores have no instruction"
    forward = _oriented(nest, found.data, found.weights)
    backward = forward if isinstance(forward, Product) else _oriented(nest, found.weights, found.data)
    return backward if isinstance(backward, Product) else forward


def _kind(nest: Nest, x: Operand, w: Operand) -> str | None:
    """Of data `x` and weights `w`."""
    if byte_factors(nest):
        return _sign(x) + _sign(w)
    if x.dtype == FLOAT32 and multiplies(nest, FLOAT32, (FLOAT32, INT8, UINT8)):
        return type_suffix(w.dtype)
    if x.dtype == w.dtype and multiplies(nest, FLOAT32, HALVES):
        return half_suffix(x.dtype)
    if w.dtype == INT16 and multiplies(nest, INT32, (INT16, UINT16)):
        return f"{_sign(x)}16"
    if w.dtype == INT16 and isinstance(w.buffer, Unpacked) and multiplies(nest, INT64, (INT16, UINT16)):
        return f"{_sign(x)}16_long"  # They were bytes, so a part's sum fits int32.
    return None


def _sign(operand: Operand) -> str:
    return "s" if operand.dtype.kind == "i" else "u"


def _oriented(nest: Nest, data: int, weights: int) -> Product | str:
    x, w, reductions = nest.inputs[data], nest.inputs[weights], reduction_loops(nest)
    own = [loop for loop in parallel_loops(nest) if loop in w.loops and loop not in x.loops]
    extents = [nest.loops[loop].extent for loop in reductions]
    taps = [[term for term in x.accesses[axis].terms if term[0] in reductions] for axis in padded_axes(nest, x)]
    tap_loops = [loop for terms in taps for loop, _ in terms]
    if not own:
        return "no two columns of weights share their data"
    if any(element_step(w, loop) != prod(extents[place + 1 :]) for place, loop in enumerate(reductions)):
        return "a column of its weights does not lie in one piece"
    if not is_plain(nest, w):
        return "its weights have padding"
    one_each = all(len(terms) < 2 for terms in taps) and len(set(tap_loops)) == len(tap_loops)
    if not one_each or any(factor < 0 for terms in taps for _, factor in terms) or (taps and x.fill is None):
        return "its padding is not that of a window that moves forwards"
    if (kind := _kind(nest, x, w)) is None:
        return f"its data are {x.dtype}, but its weights {w.dtype}"
    itemsize, last = x.dtype.itemsize, reductions[-1]
    in_place = (
        element_step(x, last) == 1
        and last not in tap_loops
        and extents[-1] * itemsize % 4 == 0
        and (extents[-1] >= 4 or len(extents) == 1)
        and prod(extents[:-1]) <= MAX_SEGMENTS
    )
    rows = tuple(loop for loop in parallel_loops(nest) if loop not in w.loops)
    row_count = prod(nest.loops[loop].extent for loop in rows)
    order = [access.plain_loop for access in w.accesses][-len(reductions) - 1 :]
    return Product(
        data=data,
        weights=weights,
        rows=rows,
        lanes=LANES if row_count > 2 else row_count,
        batch=tuple(loop for loop in parallel_loops(nest) if loop not in (*rows, own[-1])),
        column=own[-1],
        reductions=tuple(reductions),
        kind=kind,
        itemsize=itemsize,
        in_parts=x.dtype in HALVES or kind.endswith("_long"),
        padded=bool(taps),
        in_place=in_place,
        packable=is_arranged(w) and order == [own[-1], *reductions],
        depths=tuple(extents),
    )
