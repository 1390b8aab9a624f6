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
from tilec.frontend.drafts import Draft, read, read_at, views_in
from tilec.frontend.lower import affine_form
from tilec.ir import scalar_ops
from tilec.ir.arithmetic import Arithmetic
from tilec.ir.dtypes import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Array,
    DType,
    Scalar,
    compute_type,
    is_float,
    is_integer,
    is_storage_only,
    is_text,
    narrowest,
    value_range,
)
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr, const, literal_type
from tilec.ir.intervals import Interval, interval
from tilec.ir.limits import MAX_FOLDED_ELEMENTS, MAX_RANK
from tilec.ir.view import Buffer, Shape, View

_MAX_LAZY_READS = 8
_MAX_LAZY_PARTS = 120


class Tensor(Arithmetic):
    """`expr` has the compute type of `dtype`: float32 for a float16 tensor, say."""

    def __init__(self, expr: Expr, shape: Sequence[int], dtype: DType | None = None, ops: tuple[str, ...] = ()) -> None:
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise ModelError(f"the shape {tuple(shape)} is invalid; use at most {MAX_RANK} axes, none negative")
        self.dtype = dtype or expr.dtype
        self.shape: Shape = tuple(map(int, shape))
        self.expr = expr if self.size or is_text(self.dtype) else const(0, expr.dtype)
        builder = current()
        self._region = builder.regions[-1]
        self._source = replace(builder.source, op_types=ops)  # `ops` are the operators that `expr` still owes.

    @staticmethod
    def of(view: View) -> Tensor:
        return Tensor(read(view).cast(compute_type(view.buffer.dtype)), view.shape, view.buffer.dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """`axis` counted from the front, among `rank` axes."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise ModelError(f"axis {axis} does not exist in shape {self.shape}; use {-rank} to {rank - 1}")
        return int(axis) % rank

    # Values known while planning.

    @property
    def is_constant(self) -> bool:
        return all(view.buffer.is_constant and not view.steps for view in views_in(self.expr))

    @property
    def value(self) -> Array:
        """The contents, read-only. Asking a tensor that depends on inputs specialises the plan on them."""
        if not self.is_constant:
            return current().static_value(self.view)
        with np.errstate(all="ignore"):
            return np.broadcast_to(_fold(self.expr).astype(self.dtype, copy=False), self.shape)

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
        if op in scalar_ops.FLOAT_ONLY and current().exact_integers and is_integer(values[0].dtype):
            values = [value.cast(FLOAT32) for value in values]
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

    # Shape operations. A subclass that overrides `moved` follows all of them.

    def moved(self, shape: Shape, change: Callable[[View], View | None]) -> Tensor:
        """Apply `change` to every view. It answers None for one that must be copied to row-major order first."""
        if prod(shape) == 0:
            return constant(np.zeros(shape, self.dtype))
        attempts: list[Callable[[], Tensor]] = [lambda: self, self.stored, self.row_major]
        for attempt in attempts:
            tensor = attempt()
            changed = {part: change(part.value) for part in tensor.expr.find("read")}
            if all(changed.values()):
                expr = tensor.expr.substitute({part: read(view) for part, view in changed.items() if view})
                return Tensor(expr, shape, tensor.dtype, tensor._source.op_types)
        raise AssertionError("a row-major view takes any shape")

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """One extent may be -1."""
        known = prod(extent for extent in shape if extent != -1)
        target = tuple(self.size // known if extent == -1 and known else int(extent) for extent in shape)
        if prod(target) != self.size or min(target, default=0) < 0 or list(shape).count(-1) > 1:
            raise ModelError(f"shape {self.shape} cannot become {tuple(shape)}; keep its {self.size} elements")
        return self if target == self.shape else self.moved(target, lambda view: view.reshape(target))

    def transpose(self, axes: Sequence[int]) -> Tensor:
        order = [self.axis(axis) for axis in axes]
        if sorted(order) != list(range(self.rank)):
            raise ModelError(f"{list(axes)} is no permutation of the axes of {self.shape}; name each axis once")
        return self.moved(tuple(self.shape[axis] for axis in order), lambda view: view.permute(order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.transpose(order)

    def expand(self, shape: Sequence[int]) -> Tensor:
        """Broadcast to exactly `shape`."""
        target = tuple(map(int, shape))
        if broadcast_shape(self.shape, target) != target:
            raise ModelError(f"shape {self.shape} does not broadcast to {target}; make each extent equal or 1")
        return self if target == self.shape else self.moved(target, lambda view: view.expand(target))

    def unsqueeze(self, *axes: int) -> Tensor:
        """Insert axes of extent 1, numbered as in the result."""
        added = {self.axis(axis, self.rank + len(axes)) for axis in axes}
        if len(added) < len(axes):
            raise ModelError(f"axes {list(axes)} repeat an axis; name each once")
        old = iter(self.shape)
        return self.reshape([1 if axis in added else next(old) for axis in range(self.rank + len(axes))])

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        """`range(start, stop, step)` of one axis, which must lie within it. For a negative step see `flip`."""
        ranges = [range(extent) for extent in self.shape]
        ranges[self.axis(axis)] = part = range(start, stop, step)
        if step < 1 or (part and not (start >= 0 and part[-1] < self.shape[axis])):
            raise ModelError(f"{start}:{stop}:{step} lies outside axis {axis} of {self.shape}; check the sizes")
        return self.moved(tuple(map(len, ranges)), lambda view: view.slice(ranges))

    def select(self, axis: int, index: int) -> Tensor:
        """One position of an axis, without that axis."""
        axis = self.axis(axis)
        return self.slice(axis, index, index + 1).reshape(self.shape[:axis] + self.shape[axis + 1 :])

    # Storage.

    @property
    def order(self) -> Shape:
        """The storage order that suits it: that of its largest operand, a reduction's result above all."""
        views = [view for view in views_in(self.expr) if view.distinct_size == self.size]
        accumulators = current().accumulators
        ranked = sorted(views, key=lambda view: (view.buffer not in accumulators, view.buffer.is_constant))
        return ranked[0].order if ranked else tuple(range(self.rank))

    def _plain_view(self) -> View | None:
        inner = self.expr.args[0] if self.expr.op == "cast" and is_storage_only(self.dtype) else self.expr
        return inner.value if inner.op == "read" and inner.dtype == self.dtype else None

    @property
    def view(self) -> View:
        """Where it lies in memory, once stored."""
        view = self.stored()._plain_view()
        return view or _constant_view(self.value)

    def stored(self) -> Tensor:
        """Compute it now, once, instead of inside each of its users. An integer graph stores it narrowly."""
        if self._plain_view() is None and not self.is_constant:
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
            return _constant_view(self.value.transpose(order)).permute(np.argsort(order).tolist())
        narrow = builder.exact_integers and is_integer(self.dtype)
        view = builder.allocate(narrowest(*self.bounds) if narrow else self.dtype, self.shape, order)
        view.buffer.bounds = self.bounds if narrow else None
        source = self._source if self._source.op_types else replace(builder.source, op_types=("Copy",), notes=())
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
        view = self.view if self.view.distinct_size == self.size else self.row_major().view
        if fill is not None and is_integer(view.buffer.dtype):
            low, high = value_range(view.buffer.dtype)
            if not low <= fill <= high:
                raise ModelError(f"the padding value {fill} does not fit {view.buffer.dtype}; use {low} to {high}")
        return read_at(view, positions, fill).cast(dtype)


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(column) - {1} for column in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))]
    if any(len(column) > 1 for column in columns):
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        raise ModelError(f"the shapes {listed} do not broadcast; make each extent equal or 1")
    return tuple(column.pop() if column else 1 for column in columns)


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype)
    if is_text(array.dtype):
        return Tensor.of(_constant_view(array.astype(object)))
    if array.dtype.kind == "c":
        raise ModelError("complex tensors are not supported; keep real and imaginary parts on a last axis of 2")
    core = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    if core.size <= 1 and core.astype(compute_type(array.dtype)).astype(array.dtype).tobytes() == core.tobytes():
        wide = compute_type(array.dtype)
        return Tensor(const(core.astype(wide).item() if core.size else 0, wide), array.shape, array.dtype)
    return Tensor.of(_constant_view(core).expand(array.shape))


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
    ops = tuple(dict.fromkeys(sum((part._source.op_types for part in parts), ()) + current().source.op_types))
    result = Tensor(expr.cast(compute_type(expr.dtype)), shape, dtype or expr.dtype, ops)
    if result.is_constant:
        return result if result.expr.is_constant else constant(result.value)
    if len(views_in(expr)) > _MAX_LAZY_READS or sum(1 for _ in expr.walk()) > _MAX_LAZY_PARTS:
        return result.stored()
    return result


def common(*values: Any) -> list[Tensor]:
    """`values` as tensors of one type. Plain numbers and arrays take the type of the tensors.

    In an integer graph, integers and whole-valued constants meet as int32, and real numbers make all of them floats.
    """
    given = [value for value in values if isinstance(value, Tensor)]
    if current().exact_integers and any(is_integer(tensor.dtype) for tensor in given):
        tensors = [as_tensor(value) for value in values]
        real = [tensor.dtype for tensor in tensors if is_float(tensor.dtype) and not is_whole(tensor)]
        if real:
            dtype = next((tensor.dtype for tensor in given if is_float(tensor.dtype)), FLOAT32)
        else:
            needs_64 = any(narrowest(*as_integer(tensor).bounds) == INT64 for tensor in tensors)
            dtype = INT64 if needs_64 or any(tensor.dtype == INT64 for tensor in given) else INT32
        return [tensor.cast(dtype) for tensor in tensors]
    dtype = given[0].dtype if given else getattr(values[0], "dtype", None) or literal_type(*values)
    if any(tensor.dtype != dtype for tensor in given):
        raise ModelError(f"operands have the types {' and '.join(str(t.dtype) for t in given)}; cast them to one")
    wide = compute_type(dtype)
    return [
        value
        if isinstance(value, Tensor)
        else (constant(value, dtype) if np.ndim(value) or is_text(dtype) else Tensor(const(value, wide), (), dtype))
        for value in values
    ]


def is_whole(tensor: Tensor) -> bool:
    """Whether it is an integer tensor, or a constant that holds only whole numbers."""
    if not is_float(tensor.dtype):
        return True
    return tensor.is_constant and bool(((value := tensor.value) == np.rint(value)).all() and (abs(value) < 2**62).all())


def as_integer(tensor: Tensor) -> Tensor:
    """An integer tensor as it is, or a whole-valued float constant in the narrowest type that holds it."""
    if not is_float(tensor.dtype):
        return tensor
    if not is_whole(tensor):
        raise ModelError("an operand holds real numbers where integers are needed; quantise it, or set --input-type")
    return tensor.cast(narrowest(int(tensor.value.min(initial=0)), int(tensor.value.max(initial=0))))


def bounds_of(expr: Expr) -> Interval:
    def leaf(part: Expr) -> Interval | None:
        if part.op not in ("read", "at"):
            return None
        view, fill = (part.value, None) if part.op == "read" else part.value
        data = view.buffer.data
        known = view.buffer.bounds if data is None else (int(data.min()), int(data.max()))
        return known if known is None or fill is None else (min(known[0], int(fill)), max(known[1], int(fill)))

    return interval(expr, leaf)


def check_foldable(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_FOLDED_ELEMENTS:
        raise ModelError(
            f"a constant of shape {tuple(shape)} is past the folding limit of {MAX_FOLDED_ELEMENTS:,} elements; "
            "use smaller dimensions"
        )


def _constant_view(array: Array) -> View:
    check_foldable(array.shape)
    return View.dense(Buffer(array.dtype, array.size, current().source.output_name, array.ravel()), array.shape)


def _fold(expr: Expr) -> Array:
    """The value of a constant expression, with extent 1 on the axes that it is broadcast along."""
    cores = {}
    for part in expr.find("read"):
        view = part.value
        core = view.slice(
            [range(extent if stride else min(extent, 1)) for extent, stride in zip(view.shape, view.strides)]
        )
        cores[part] = core.array(view.buffer.data)
    check_foldable(broadcast_shape((), *(core.shape for core in cores.values())))
    return expr.evaluate(lambda part, _: cores[part])
