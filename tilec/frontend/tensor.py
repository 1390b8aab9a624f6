"""The value that operators compute with.

A Tensor is a scalar expression over views. Elementwise operations grow the expression and shape operations change
the views; neither costs anything until `stored` makes a layer of it. Constants fold at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.drafts import Draft, bounds_of, is_known, read, read_at, views_in
from tilec.frontend.folding import check_foldable, constant_view, fold
from tilec.frontend.lower import affine_form
from tilec.frontend.shapes import Shaped, broadcast_shape
from tilec.ir import scalar_ops
from tilec.ir.arithmetic import Arithmetic
from tilec.ir.dtypes import (
    BOOL,
    Array,
    DType,
    Scalar,
    compute_type,
    is_float,
    is_integer,
    is_storage_only,
    is_text,
    value_range,
)
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr, const, literal_type
from tilec.ir.intervals import Interval
from tilec.ir.limits import MAX_RANK
from tilec.ir.view import Shape, View

_MAX_LAZY_READS = 8
_MAX_LAZY_PARTS = 120


class Tensor(Arithmetic, Shaped["Tensor"]):
    """`expr` has the compute type of `dtype`: float32 for a float16 tensor, say."""

    def __init__(self, expr: Expr, shape: Sequence[int], dtype: DType | None = None, ops: tuple[str, ...] = ()) -> None:
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise ModelError(f"the shape {tuple(shape)} is invalid; use at most {MAX_RANK} axes, none negative")
        self.dtype = dtype or expr.dtype
        self.shape: Shape = tuple(map(int, shape))
        self.expr = expr if self.size or is_text(self.dtype) else const(0, expr.dtype)
        builder = current()
        self._region = builder.regions[-1]
        self._source = replace(builder.source, op_types=ops)

    @staticmethod
    def of(view: View) -> Tensor:
        return Tensor(read(view).cast(compute_type(view.buffer.dtype)), view.shape, view.buffer.dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"

    @property
    def owed_ops(self) -> tuple[str, ...]:
        """The operators whose work is still in `expr`. They name the layer that stores it."""
        return self._source.op_types

    # Values known while planning.

    @property
    def is_constant(self) -> bool:
        return is_known(self.expr)

    @property
    def value(self) -> Array:
        """The contents, read-only. Asking a tensor that depends on inputs specialises the plan on them."""
        if not self.is_constant:
            return current().static_value(self.view)
        with np.errstate(all="ignore"):
            return np.broadcast_to(fold(self.expr).astype(self.dtype, copy=False), self.shape)

    def ints(self) -> list[int]:
        check_foldable(self.shape)
        return [int(item) for item in self.value.ravel()]

    def item(self) -> Any:
        if self.size != 1:
            raise ModelError(f"a single value is needed, but the tensor has the shape {self.shape}; pass a scalar")
        return self.value.item()

    @property
    def bounds(self) -> Interval:
        """The least and greatest value that an integer tensor can hold."""
        return bounds_of(self.expr)

    # Elementwise operations.

    @classmethod
    def apply(cls, op: str, *operands: Any) -> Tensor:
        condition = [as_tensor(operands[0])] if op == "where" else []
        values = common(*operands[len(condition) :])
        if op in scalar_ops.FLOAT_ONLY:
            values = [value.cast(current().types.real_type(value.dtype)) for value in values]
        dtype = BOOL if op in scalar_ops.COMPARISONS else values[0].dtype
        return elementwise(lambda *exprs: Expr.apply(op, *exprs), *condition, *values, dtype=dtype)

    def cast(self, dtype: DType) -> Tensor:
        """Convert, rounding or wrapping into `dtype`."""
        if dtype == self.dtype:
            return self
        wide = compute_type(dtype)
        return elementwise(lambda x: x.cast(wide).cast(dtype).cast(wide), self, dtype=dtype)

    def retyped(self, dtype: DType) -> Tensor:
        """As `cast`, but a narrow float rounds only when it is stored."""
        if not is_float(dtype):
            return self.cast(dtype)
        return elementwise(lambda x: x.cast(compute_type(dtype)), self, dtype=dtype)

    # What the shape operations are made of.

    def moved(self, shape: Shape, change: Callable[[View], View | None]) -> Tensor:
        if prod(shape) == 0:
            return constant(np.zeros(shape, self.dtype))
        attempts: list[Callable[[], Tensor]] = [lambda: self, self.stored, self.row_major]
        for attempt in attempts:
            tensor = attempt()
            changed = {part: change(part.value) for part in tensor.expr.find("read")}
            if all(changed.values()):
                expr = tensor.expr.substitute({part: read(view) for part, view in changed.items() if view})
                return Tensor(expr, shape, tensor.dtype, tensor.owed_ops)
        raise AssertionError("a row-major view takes any shape")

    # Storage.

    @property
    def order(self) -> Shape:
        """The storage order that suits it: that of its largest operand, a reduction's result above all."""
        views = [view for view in views_in(self.expr) if view.distinct_size == self.size]
        accumulators = current().accumulators
        ranked = sorted(views, key=lambda view: (view.buffer not in accumulators, view.buffer.is_constant))
        return ranked[0].order if ranked else tuple(range(self.rank))

    def plain_view(self) -> View | None:
        inner = self.expr.args[0] if self.expr.op == "cast" and is_storage_only(self.dtype) else self.expr
        return inner.value if inner.op == "read" and inner.dtype == self.dtype else None

    @property
    def view(self) -> View:
        """Where it lies in memory, once stored."""
        view = self.stored().plain_view()
        return view or constant_view(self.value)

    @property
    def unbroadcast_view(self) -> View:
        """As `view`, with a place of its own for each element, as a computed position needs."""
        return self.view if self.view.distinct_size == self.size else self.row_major().view

    def stored(self) -> Tensor:
        """Compute it now, once, instead of inside each of its users. That may narrow its type."""
        if self.plain_view() is None and not self.is_constant:
            self._become(self._copied(self.order))
        return self

    def shared(self) -> Tensor:
        """Called when it has several users."""
        return self.stored()

    def laid_out(self, order: Sequence[int]) -> Tensor:
        """Stored with its axes in `order`, outermost first, and no gaps within the innermost."""
        view = self.view.permute(order)
        strides = [stride for extent, stride in zip(view.shape, view.strides) if extent > 1]
        if strides == sorted(strides, reverse=True) and strides[-1:] in ([], [1]):
            return Tensor.of(self.view)
        return Tensor.of(self._copied(order))

    def row_major(self) -> Tensor:
        if self.view.is_row_major:
            return Tensor.of(self.view)
        copy = self._copied(range(self.rank))
        current().copied_from[copy.buffer] = self.view
        return Tensor.of(copy)

    def write(self, target: View) -> None:
        """Copy it into `target`, which has its shape. `fuse` removes the copy where it can."""
        if self.size:
            current().add(Draft(current().source, target, self.stored().expr))

    def _copied(self, order: Sequence[int]) -> View:
        builder = current()
        if self.is_constant:
            return constant_view(self.value.transpose(order)).permute(np.argsort(order).tolist())
        dtype, bounds = builder.types.storage(self)
        view = builder.allocate(dtype, self.shape, order, bounds)
        source = self._source if self.owed_ops else replace(builder.source, op_types=("Copy",), notes=())
        view.buffer.name = source.output_name
        builder.add(Draft(source, view, self.expr), self._region)
        return view

    def _become(self, view: View) -> None:
        self.dtype = view.buffer.dtype
        self.expr = read(view).cast(compute_type(self.dtype))
        self._source = replace(self._source, op_types=())

    def at(self, *index: Expr | int, fill: Scalar | None = None) -> Expr:
        """One element, inside `compute`. Out of range it is `fill` or, without one, an index error at run time."""
        positions = [as_expr(position) for position in index]
        assert len(positions) == self.rank
        if fill is None and all(affine_form(position) is not None for position in positions):
            return self.expr.rewrite(lambda part: read_at(part.value, positions) if part.op == "read" else None)
        if self.size == 0:
            if fill is None:
                raise ModelError(f"an index points into the empty shape {self.shape}; give the tensor elements")
            return const(fill, self.expr.dtype)
        dtype = self.expr.dtype
        view = self.unbroadcast_view
        if fill is not None and is_integer(view.buffer.dtype):
            low, high = value_range(view.buffer.dtype)
            if not low <= fill <= high:
                raise ModelError(f"the padding value {fill} does not fit {view.buffer.dtype}; use {low} to {high}")
        return read_at(view, positions, fill).cast(dtype)


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype)
    if is_text(array.dtype):
        return Tensor.of(constant_view(array.astype(object)))
    if array.dtype.kind == "c":
        raise ModelError("complex tensors are not supported; keep real and imaginary parts on a last axis of 2")
    core = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]  # Without its broadcasts.
    wide = compute_type(array.dtype)
    if core.size <= 1 and core.astype(wide).astype(array.dtype).tobytes() == core.tobytes():
        return Tensor(const(core.astype(wide).item() if core.size else 0, wide), array.shape, array.dtype)
    return Tensor.of(constant_view(core).expand(array.shape))


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value, dtype)


def full(shape: Sequence[int], value: Scalar, dtype: DType) -> Tensor:
    return Tensor(const(value, compute_type(dtype)), shape, dtype)


def elementwise(function: Callable[..., Expr], *tensors: Tensor, dtype: DType | None = None) -> Tensor:
    """Broadcast `tensors` and combine their elements, which `function` gets as scalar expressions."""
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    before = [tensor.expr.dtype for tensor in tensors]  # Storing may narrow a tensor.
    # What is broadcast is computed once beforehand, and not again for each of its copies.
    ready = [tensor.stored() if 0 < tensor.size < prod(shape) else tensor for tensor in tensors]
    parts = [tensor.expand(shape) for tensor in ready]
    expr = function(*(part.expr.cast(kind) for part, kind in zip(parts, before)))
    owed = [name for part in parts for name in part.owed_ops]
    ops = tuple(dict.fromkeys((*owed, *current().source.op_types)))
    result = Tensor(expr.cast(compute_type(expr.dtype)), shape, dtype or expr.dtype, ops)
    if result.is_constant:
        return result if result.expr.is_constant else constant(result.value)
    if len(views_in(expr)) > _MAX_LAZY_READS or sum(1 for _ in expr.walk()) > _MAX_LAZY_PARTS:
        return result.stored()
    return result


def common(*values: Any) -> list[Tensor]:
    """`values` as tensors of one type. Plain numbers and arrays take the type of the tensors."""
    given = [value for value in values if isinstance(value, Tensor)]
    if promoted := current().types.promoted(given, map(as_tensor, values)):
        return promoted
    dtype = given[0].dtype if given else getattr(values[0], "dtype", None) or literal_type(*values)
    if any(tensor.dtype != dtype for tensor in given):
        raise ModelError(f"operands have the types {' and '.join(str(t.dtype) for t in given)}; cast them to one")
    return [value if isinstance(value, Tensor) else _literal(value, dtype) for value in values]


def _literal(value: Any, dtype: DType) -> Tensor:
    """A single number keeps the precision of the compute type."""
    return constant(value, dtype) if np.ndim(value) or is_text(dtype) else full((), value, dtype)
