"""How one call of a sum of products is cut into chunks that fit the stack, and panels that fit the registers.

All of this reaches the kernel as arguments, or picks among a few shared helpers, so new tile sizes need no new kernel.
The order in which floats are added follows from the group and the chunks of the reduction. Those depend on the tile's
extents, and never on where it lies.
"""

from dataclasses import dataclass, field, replace
from math import gcd, prod

import numpy as np

from tilec.ir.dtypes import INT8, INT16, INT32, UINT8, Array
from tilec.ir.expr import Expr
from tilec.ir.graph import Nest, input_value, total
from tilec.ir.schedule import Call, Span
from tilec.kernels.contraction import Contraction
from tilec.kernels.host.forms import Form
from tilec.kernels.host.lanes import has_vector_form, is_dense, loop_to_share, with_numbers_as_parameters
from tilec.kernels.host.multiply import Multiply, stored_type
from tilec.kernels.host.staging import AXES, Staging
from tilec.kernels.site import Site

MAX_ROWS, MAX_TAPS = 288, 256
DATA_BYTES, WEIGHT_BYTES = 32 * 1024, 32 * 1024
# A result is computed in registers where that repays a helper of its own: a short one, in a large layer.
MAX_FUSED_PARTS, MIN_FUSED_OUTPUTS = 20, 2048
_OFFSET = 128  # Makes an int8 a uint8.
_FEW_ROWS, _SHORT_RUN, _PANEL_CYCLES, _LATENCY = 24, 64, 40, 4


@dataclass(frozen=True)
class Together(Call):
    """A call for several samples, which its first loop counts. It adds in the same order as the call for one."""

    alone: Call = field(kw_only=True)


def factor_of(nest: Nest, operand: int) -> Expr:
    """The casts that lead from an operand to the product."""
    assert nest.term is not None
    factor = next(x for x in nest.term.args if x.find("input")[0].value == operand)
    return factor.rewrite(lambda part: input_value(0, part.dtype) if part.op == "input" else None)


def are_narrow(*factors: Expr) -> bool:
    """Whether they are integers that two int16 products can be made of at once."""
    narrow = [input_value(0, dtype).cast(INT32) for dtype in (INT8, UINT8, INT16)]
    return all(factor in narrow for factor in factors)


def _granule(span: Span) -> int:
    """A number that divides the extent of every tile."""
    ends = (span.first, span.last + 1, span.floor, span.ceiling, *(factor for _, factor in span.terms))
    return gcd(*ends) if span.divisor == 1 else 1


class Blocking:
    """`sizes` are the chunks' extents per loop. `run` are the innermost reductions, as far as they are contiguous."""

    def __init__(self, site: Site, nest: Nest, product: Contraction, form: Form, like: "Blocking | None") -> None:
        """`like` is the blocking for one of the samples that run together."""
        self._site, self._nest, self._product, self._form, self._like = site, nest, product, form, like
        self._data, self.extents = site.operands[product.data], [span.max_extent for span in site.call.ranges]
        factor, weight = factor_of(nest, product.data), factor_of(nest, product.weights)
        self.dtype, self.is_packed = factor.dtype, packs(site, product)
        self._per_lane = self._products_per_lane(factor, weight)
        self.is_offset = self._per_lane == 4 and self._data.dtype == INT8
        if self._per_lane == 4:
            factor = (factor.args[0] ^ -_OFFSET).bitcast(UINT8) if self.is_offset else factor.args[0]
        elif self._per_lane == 2 and not product.depthwise:
            factor = factor.args[0].cast(INT16)
        self.itemsize, self._converts = factor.dtype.itemsize, factor.op != "input"
        self.is_staged = self._converts or bool(site.padded_axes(product.data))
        self.weights_in_place = self._per_lane == 1 and columns_are_dense(site, product) and not self.is_packed
        self.stages_groups = len(product.reductions) == 1 and is_dense(site, product.weights, product.reductions[0])
        self._weight = weight
        self.sizes = [1 if loop in product.batch else max(extent, 1) for loop, extent in enumerate(self.extents)]
        if like:
            self.sizes[product.column + 1 :] = like.sizes[product.column :]
        self.run: list[int] = []
        if product.depthwise:
            self.multiply = min(self._shapes(), key=self._cycles)
            self.sizes[product.column] = self.multiply.columns
        self._fit()
        if not product.depthwise:
            self._find_run()
            self.multiply = min(self._shapes(), key=self._cycles)
            self.sizes[product.column] = self.multiply.columns
        self._fuse_result()
        dense = bool(self._data.accesses) and site.stride(product.data, -1).equals(self._data.dtype.itemsize)
        self.staging = Staging(factor, form.lanes(factor.dtype) if dense else 1)
        if product.depthwise and not self._is_one_line(product.data, len(self._data.accesses) - 2):
            self.staging = Staging(factor, self.multiply.columns, one_vector=True)
        self.split = loop_to_share(self.extents[: product.column + 1], self.multiply.columns)

    def _products_per_lane(self, factor: Expr, weight: Expr) -> int:
        site, product, last = self._site, self._product, self._product.reductions[-1]
        if not are_narrow(factor, weight):
            return 1
        in_fours = is_dense(site, product.data, last) and _granule(site.call.ranges[last]) % 4 == 0
        suitable = stored_type(weight) == INT8 and stored_type(factor) != INT16 and self.is_packed and not product.batch
        return 4 if self._form.has_vnni and in_fours and suitable and not product.depthwise else 2

    def offset_sums(self) -> Array:
        """Signed data are made unsigned for VNNI. This is what that adds to each column's total."""
        weights = self._site.operands[self._product.weights]
        assert weights.buffer.data is not None
        axes = tuple(n for n, access in enumerate(weights.accesses) if access.plain_loop != self._product.column)
        return np.asarray(weights.view.array(weights.buffer.data).sum(axes, INT32) * _OFFSET, INT32)

    @property
    def result(self) -> Expr:
        """With `offset_sums` as one more input."""
        result, running = with_numbers_as_parameters(self._site, self._nest.result), total(self.dtype)
        offsets = input_value(len(self._site.operands), INT32)
        return result.substitute({running: running - offsets}) if self.is_offset else result

    def _is_one_line(self, operand: int, axis: int) -> bool:
        """Whether a panel is all of an operand's last axis, so that `axis` continues it."""
        size = self.multiply.columns * self._site.operands[operand].dtype.itemsize
        return axis >= 0 and self._site.stride(operand, axis).equals(size)

    def skipped_axis(self) -> int | None:
        """The padded axis of the outermost reduction, as a 2-D conv has, if products with its padding are zeros."""
        product, values = self._product, self._site.operands[self._product.weights].buffer.data
        if self._per_lane > 1 or self._data.fill != 0 or values is None or len(product.reductions) < 2:
            return None
        for axis in self._site.padded_axes(product.data):
            (row, stride), *taps = sorted(self._data.accesses[axis].terms) or [(-1, 0)]
            if row in product.rows and stride > 0 and taps == [(product.reductions[0], 1)]:
                return axis if np.isfinite(values).all() else None
        return None

    # The staged copy of the data.

    def scale(self, axis: int) -> int:
        """Only every so many positions of an axis are read, and staged."""
        terms = self._data.accesses[axis].terms
        skips = len(terms) == 1 and axis < len(self._data.accesses) - 1
        return abs(terms[0][1]) if skips and axis not in self._site.padded_axes(self._product.data) else 1

    def box(self) -> list[int]:
        return [
            1 + sum(abs(factor) * (self.sizes[loop] - 1) for loop, factor in access.terms) // self.scale(axis)
            for axis, access in enumerate(self._data.accesses)
        ]

    def pitch(self, axis: int) -> int:
        return prod(self.box()[axis + 1 :])

    def staged_step(self, loop: int) -> int:
        accesses = enumerate(self._data.accesses)
        return self.itemsize * sum(x.coefficient(loop) // self.scale(axis) * self.pitch(axis) for axis, x in accesses)

    @property
    def always_stages(self) -> bool:
        """If not, a chunk that touches no padding is read where it lies."""
        steps = (self._site.step(self._product.data, loop).equals(self.staged_step(loop)) for loop in self.run)
        return self._converts or not all(steps)

    # Chunks.

    @property
    def chunks_reduction(self) -> bool:
        return any(self.sizes[loop] < self.extents[loop] for loop in self._product.reductions)

    def _size(self, loops: tuple[int, ...] | list[int]) -> int:
        return prod(self.sizes[loop] for loop in loops)

    def _halve(self, loops: tuple[int, ...]) -> None:
        loop = next(loop for loop in loops if self.sizes[loop] > 1)
        if loop in self._product.reductions:  # To a power of two, which keeps groups whole.
            self.sizes[loop] = 1 << ((self.sizes[loop] - 1).bit_length() - 1)
        else:
            self.sizes[loop] = -(-self.sizes[loop] // 2)

    def _fit(self) -> None:
        rows, reductions = self._product.rows, self._product.reductions
        for access in self._data.accesses[:-AXES] if self.is_staged else ():
            for loop, _ in access.terms:
                self.sizes[loop] = 1
        room = MAX_ROWS
        for loop in reversed(rows):
            pieces = -(-self.sizes[loop] // room)
            self.sizes[loop] = -(-self.sizes[loop] // pieces)
            room //= self.sizes[loop]
        staged_weights = not (self.is_packed or self.weights_in_place)
        while staged_weights and self._size(reductions) * 2 * self._form.vector_bytes > WEIGHT_BYTES:
            self._halve(reductions)
        while self.is_staged and prod(self.box()) * self.itemsize > DATA_BYTES:
            many = self._like or self._size(rows) > _FEW_ROWS or self._size(reductions) <= _SHORT_RUN
            self._halve(rows + reductions if many else reductions)
        while self._size(reductions[:-1] if self._continues(reductions[-1], 1) else reductions) > MAX_TAPS:
            self._halve(reductions)
        for inner, loop in enumerate(reductions):  # A chunk's weights must be contiguous.
            for outer in reductions[:inner] if self.sizes[loop] < self.extents[loop] else ():
                self.sizes[outer] = 1

    def _continues(self, loop: int, length: int) -> bool:
        """Whether `loop` steps over just `length` elements of the data."""
        if self._product.depthwise:
            return False
        if self.is_staged:
            return self.staged_step(loop) == length * self.itemsize
        if length == 1:  # A copy may be contiguous on other axes too, where the tile at home is not.
            return is_dense(self._site, self._product.data, loop)
        return self._site.step(self._product.data, loop).equals(length * self.itemsize)

    def _find_run(self) -> None:
        for loop in reversed(self._product.reductions):
            chunked = self.sizes[loop] < self.extents[loop]
            if not self._continues(loop, self._size(self.run)) or (chunked and (self.run or self.sizes[loop] == 1)):
                return
            self.run.insert(0, loop)
            if chunked or self._site.call.ranges[loop].terms:
                return

    # Panels.

    def _groups(self) -> list[int]:
        least = 1 if self._product.depthwise else self._per_lane
        if self._like and self._per_lane == 1:
            return [self._like.multiply.group]
        if not self.run or self.weights_in_place:
            return [least]
        first, *rest = self.run if self.is_staged else self.run[-1:]
        granule = gcd(_granule(self._site.call.ranges[first]), self.sizes[first]) * self._size(rest)
        larger = (least << n for n in range(1, self._form.lanes(self.dtype).bit_length()))
        return [least, *(group for group in larger if granule % group == 0 or (group == 2 and self.is_staged))]

    def _shapes(self) -> list[Multiply]:
        lanes, groups, depthwise = self._form.lanes(self.dtype), self._groups(), self._product.depthwise
        may_be_wide = self.is_packed or self.weights_in_place
        shapes: list[tuple[int, tuple[int, ...], int]]
        if depthwise:
            shapes = [(2 * lanes, (6, 2), 1)]
            shapes += [(lanes >> n, (8, 2), 1) for n in range(lanes.bit_length() - self._per_lane)]
        elif self._size(self._product.rows) <= 2:
            shapes = [(vectors * lanes, (1,), x) for vectors in (1, 2, 4)[: 2 + may_be_wide] for x in groups]
        else:
            shapes = [*((lanes, (8, 4), x) for x in groups[:2]), *((2 * lanes, (6, 4), x) for x in groups)]
            if may_be_wide and self._form.registers == 32:  # Taller where each weight must first be converted.
                heights = (6, 4, 2) if self._per_lane < 4 and self._weight.op != "input" else (4, 2)
                shapes += [(4 * lanes, heights, x) for x in groups]
        return [Multiply(self._weight, self._per_lane, depthwise, *shape) for shape in shapes]

    def _cycles(self, shape: Multiply) -> float:
        """Of one row, roughly. Few vectors per row are bound by their loads, and each panel has a cost to finish."""
        run, rows = self._size(self.run), self._size(self._product.rows)
        steps = self._size(self._product.reductions) // run * -(-run // shape.group)
        vectors, folds = shape.lanes / self._form.lanes(self.dtype), shape.lanes // shape.columns
        per_step = max(vectors, _LATENCY) if shape.heights == (1,) else max(vectors / 2, 0.2 * vectors + 0.8)
        finish = _PANEL_CYCLES / rows + 1 + sum(1.5 * max(vectors / 2**n, 1) for n in range(1, folds.bit_length()))
        finish += max(vectors / folds, 1) * (1 if self._per_lane == 1 else 3)
        if not (self.is_packed or self.weights_in_place):
            per_step += shape.columns * (1 if self.stages_groups else shape.group) / rows
        columns = self.extents[self._product.column]
        return -(-columns // shape.columns) * (steps * per_step + finish) + bool(columns % shape.columns)

    def _fuse_result(self) -> None:
        site, nest, column, rows = self._site, self._nest, self._product.column, self._product.rows
        reads = [part.value for part in nest.result.find("input")]
        by_row = frozenset(n for n in reads if not site.operands[n].loops.isdisjoint(rows))
        is_ragged = _granule(site.call.ranges[column]) % self.multiply.columns != 0
        if (
            site.call.partial is None
            and not self.chunks_reduction
            and (self._form.has_masks or not is_ragged)
            and nest.outputs[0].view.size >= MIN_FUSED_OUTPUTS
            and len(list(nest.result.walk())) <= MAX_FUSED_PARTS
            and has_vector_form(site, nest.result)
            and not any(part.op in ("index", "exp", "tanh", "erf") for part in nest.result.walk())
            and all(is_dense(site, number, column) for number in (*reads, site.output))
            and all(site.operands[n].is_affine and not site.padded_axes(n) for n in reads)
            and all(site.step(n, row) is site.step(site.output, row) for n in by_row for row in rows)
        ):
            self.multiply = replace(self.multiply, result=self.result, laid_as_out=by_row, is_ragged=is_ragged)

    def pack(self, tile: Array) -> Array:
        """A tile of the weights as [batch][panel], each panel as `Multiply` reads it. The last may be narrower."""
        product, columns, group = self._product, self.multiply.columns, self.multiply.group
        loops = [access.plain_loop for access in self._site.operands[product.weights].accesses]
        order = (*product.batch, product.column, *product.reductions)
        run = prod(tile.shape[loops.index(loop)] for loop in self.run)
        items, whole = prod(tile.shape[loops.index(loop)] for loop in product.batch), run - run % group
        weights = tile.transpose([loops.index(loop) for loop in order])
        weights = weights.reshape(items, tile.shape[loops.index(product.column)], -1, run)
        panels = []
        for first in range(0, weights.shape[1], columns):
            panel = weights[:, first : first + columns]
            grouped = panel[..., :whole].reshape(*panel.shape[:3], whole // group, group).transpose(0, 2, 3, 1, 4)
            pieces = [x.reshape(items, panel.shape[2], -1) for x in (grouped, panel[..., whole:].transpose(0, 2, 1, 3))]
            panels.append(np.concatenate(pieces, axis=2).reshape(items, -1))
        return np.concatenate(panels, axis=1)


def packs(site: Site, product: Contraction) -> bool:
    loops = [access.plain_loop for access in site.operands[product.weights].accesses]
    wanted = [*product.batch, product.column, *product.reductions]
    return site.can_pack(product.weights) and len(loops) == len(wanted) and set(loops) == set(wanted)


def columns_are_dense(site: Site, product: Contraction) -> bool:
    return len(product.reductions) == 1 and is_dense(site, product.weights, product.column)


def suits(site: Site, nest: Nest, product: Contraction) -> bool:
    """Whether the tuned kernel can run this product, and has enough rows to repay copying weights that need it."""
    data, dtype = site.operands[product.data], factor_of(nest, product.data).dtype
    if not product.reductions or dtype.itemsize < 4 or site.padded_axes(product.weights):
        return False
    if site.operands[product.weights].dtype.itemsize > dtype.itemsize:
        return False
    padded = site.padded_axes(product.data)
    if padded and data.fill is None:
        return False
    if product.depthwise and not (
        is_dense(site, product.data, product.column)
        and data.accesses[-1].terms == ((product.column, 1),)
        and len(data.accesses) - 1 not in padded
    ):
        return False
    return packs(site, product) or prod(nest.loops[loop].extent for loop in product.rows) >= 4
