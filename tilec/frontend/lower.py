"""Turns drafts into Nests: loops in storage order, an access per operand axis, constants repacked for their use."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tilec.frontend.drafts import Draft, DraftNode, DraftRepeat, is_known, read_at
from tilec.ir.dtypes import Array, Scalar, is_integer
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Access, Loop, Nest, Node, Operand, Repeat, input_value, loop_index, total
from tilec.ir.view import View

_SLOPE_SCALE = 1024  # A table's slope is a multiple of 1/1024.
_MAX_SCALED_POSITION = 2**30  # Times `_SLOPE_SCALE`, a position must stay well within int32.
_MAX_TABLE_ELEMENTS = 1 << 22


def lower(drafts: Sequence[DraftNode], packed: dict[View, View] | None = None) -> tuple[Node, ...]:
    packed = {} if packed is None else packed
    nodes: list[Node] = []
    for draft in drafts:
        if isinstance(draft, DraftRepeat):
            nodes.append(Repeat(draft.counter, draft.condition, lower(draft.body, packed), draft.position))
        else:
            nodes.append(_NestMaker(draft, packed).nest() if isinstance(draft, Draft) else draft)
    return tuple(nodes)


def affine_form(expr: Expr) -> dict[int | None, int] | None:
    """The coefficient of each loop, and the constant under `None`; or None if `expr` is not affine."""
    if expr.op in ("const", "index"):
        return {None: int(expr.value)} if expr.is_constant else {expr.value: 1}
    if expr.op not in ("add", "sub", "neg", "mul") or not is_integer(expr.dtype):
        return None
    forms = [form for arg in expr.args if (form := affine_form(arg)) is not None]
    if len(forms) < len(expr.args) or (expr.op == "mul" and not expr.args[1].is_constant):
        return None
    factors = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}.get(expr.op) or (expr.args[1].value,)
    form = {}
    for factor, part in zip(factors, forms):
        for key, value in part.items():
            form[key] = form.get(key, 0) + factor * value
    return form


class _NestMaker:
    def __init__(self, draft: Draft, packed: dict[View, View]) -> None:
        self._draft, self._packed = draft, packed
        rank, extents = len(draft.output.shape), draft.output.shape + draft.over
        names = draft.names or default_names(rank, len(draft.over))
        axes = [axis for axis in (*draft.output.order, *range(rank, len(extents))) if extents[axis] > 1]
        self._loops = tuple(Loop(names[axis], extents[axis], axis >= rank) for axis in axes)
        indices = {axis: loop_index(loop) for loop, axis in enumerate(axes)}
        self._index = [indices.get(axis, const(0)) for axis in range(len(extents))]
        self._inputs: dict[Operand, int] = {}
        self._bound: dict[Expr, Expr] = {}

    def nest(self) -> Nest:
        draft = self._draft
        result = self._renumbered(draft.result).cast(draft.output.buffer.dtype)
        term = None if draft.term is None else self._renumbered(draft.term)
        if term is not None and not any(loop.reduces for loop in self._loops):
            result, term = result.substitute({total(term.dtype): term}), None
        term = None if term is None else self._bind(term, in_term=True)
        result = self._bind(result)
        output = self._operand(draft.output, self._index[: len(draft.output.shape)], None)
        return Nest(draft.source, self._loops, tuple(self._inputs), (output,), result, term, draft.reducer)

    def _renumbered(self, expr: Expr) -> Expr:
        def rule(part: Expr) -> Expr | None:
            if part.op == "read":
                return read_at(part.value, self._index[: len(part.value.shape)])
            return self._index[part.value] if part.op == "index" else None

        return expr.rewrite(rule)

    def _bind(self, expr: Expr, in_term: bool = False) -> Expr:
        """Replace each read by a numbered input. Goes top down, as a table may turn out to need no operand."""
        if expr not in self._bound:
            if expr.op != "at":
                self._bound[expr] = expr.with_args(tuple(self._bind(arg, in_term) for arg in expr.args))
            else:
                operand = self._operand(expr.value[0], expr.args, expr.value[1])
                if operand.buffer.is_constant and not operand.view.steps:
                    operand = self._repacked(self._without_blocks(operand), private=in_term)
                self._bound[expr] = input_value(self._inputs.setdefault(operand, len(self._inputs)), expr.dtype)
        return self._bound[expr]

    def _operand(self, view: View, index: Sequence[Expr], fill: Scalar | None) -> Operand:
        everything = [range(loop.extent) for loop in self._loops]
        axes, offset, padded = [], view.offset, False
        for axis in view.order:
            extent, stride = view.shape[axis], view.strides[axis]
            access = self._access(index[axis], extent)
            span = access.reads(everything)
            inside = access.is_affine and span.start >= 0 and span.stop <= extent
            padded |= not inside
            if inside and (len(span) == 1 or stride == 0):
                offset += span.start * stride
            elif inside:  # Keep only what is read, so that equal uses get equal operands.
                offset += span.start * stride
                shifted = access.first - span.start
                axes.append((len(span), stride, replace(access, first=shifted, last=shifted)))
            else:
                axes.append((extent, stride, access))
        shape, strides, accesses = zip(*axes) if axes else ((), (), ())
        return Operand(View(view.buffer, shape, strides, offset, view.steps), accesses, fill if padded else None)

    def _access(self, position: Expr, extent: int) -> Access:
        form = affine_form(position)
        if form is not None:
            terms = tuple(sorted((loop, factor) for loop, factor in form.items() if loop is not None and factor))
            return Access(terms, form.get(None, 0), form.get(None, 0))
        table = self._table(position)
        if table is None or extent * _SLOPE_SCALE >= _MAX_SCALED_POSITION:
            return Access.whole(extent, self._bind(position))
        # The tightest band around a straight line through the table's two ends.
        residue, slopes = table * _SLOPE_SCALE, []
        for loop, count in enumerate(table.shape):
            rise = table.take(-1, loop).mean() - table.take(0, loop).mean()
            if slope := round(rise * _SLOPE_SCALE / max(count - 1, 1)):
                slopes.append((loop, slope))
                residue = residue - slope * self._grid()[loop]
        first, last = int(residue.min()), int(residue.max())
        if first == last and all(slope % _SLOPE_SCALE == 0 for _, slope in slopes):
            start = first // _SLOPE_SCALE
            return Access(tuple((loop, slope // _SLOPE_SCALE) for loop, slope in slopes), start, start)
        if last - first >= (extent - 1) * _SLOPE_SCALE:
            return Access.whole(extent, self._bind(position))
        return Access(tuple(slopes), first, last, _SLOPE_SCALE, self._bind(position))

    def _grid(self) -> tuple[Array, ...]:
        return np.ix_(*(np.arange(loop.extent) for loop in self._loops))

    def _table(self, position: Expr) -> Array | None:
        """Every value of `position`, with one axis per loop, if they are known now."""
        used = {part.value for part in position.find("index")}
        if prod(self._loops[loop].extent for loop in used) > _MAX_TABLE_ELEMENTS or not is_known(position):
            return None

        def leaf(part: Expr, index: list[Array]) -> Any:
            if part.op == "index":
                return self._grid()[part.value]
            view = part.value[0]
            if any(((place < 0) | (place >= extent)).any() for place, extent in zip(index, view.shape)):
                raise IndexError
            return view.array(view.buffer.data)[tuple(index)]

        try:
            table = position.evaluate(leaf).astype(np.int64)
        except IndexError:
            return None
        if np.abs(table).max() * _SLOPE_SCALE >= _MAX_SCALED_POSITION:
            return None
        return table.reshape((1,) * (len(self._loops) - table.ndim) + table.shape)

    def _without_blocks(self, operand: Operand) -> Operand:
        """An axis that is read at `block * size + step` becomes two, which can then be stored apart."""
        axes = []
        for extent, stride, access in zip(operand.view.shape, operand.view.strides, operand.accesses):
            match access:
                case Access(((block, size), (step, 1)), 0, 0, 1, None) if (
                    self._loops[step].extent == size and self._loops[block].extent * size == extent
                ):
                    axes += [(extent // size, stride * size, Access.along(block)), (size, stride, Access.along(step))]
                case _:
                    axes.append((extent, stride, access))
        shape, strides, accesses = zip(*axes) if axes else ((), (), ())
        return replace(operand, view=replace(operand.view, shape=shape, strides=strides), accesses=accesses)

    def _repacked(self, operand: Operand, private: bool) -> Operand:
        """A dense copy with its axes in loop order. A back end may shuffle a private one within each tile."""
        accesses = operand.accesses
        order = sorted(range(len(accesses)), key=lambda axis: accesses[axis].terms[:1])
        view = operand.view.permute(order)
        if not private and view not in self._packed:
            self._packed[view] = _dense_copy(view)
        copy = _dense_copy(view) if private else self._packed[view]
        return Operand(copy, tuple(accesses[axis] for axis in order), operand.fill)


def _dense_copy(view: View) -> View:
    buffer = view.buffer
    assert buffer.data is not None
    data = view.array(buffer.data).flatten()
    return View.dense(replace(buffer, size=data.size, data=data), view.shape)


def default_names(rank: int, reductions: int) -> tuple[str, ...]:
    parallel = tuple("nchw") if rank == 4 else tuple(f"d{axis}" for axis in range(rank))
    return parallel + (("k",) if reductions == 1 else tuple(f"k{axis}" for axis in range(reductions)))
