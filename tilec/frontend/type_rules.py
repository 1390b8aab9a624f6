"""Which type a value takes, and how it is stored. `current().types` answers for the model being read.

Under `TypeRules`, ONNX's own, a tensor has the type that its file gives it. The PULP dialect's files declare float32
and hold whole numbers. In such an *integer graph*, `ExactIntegers` widens arithmetic and narrows storage:

    a, b: int8      a + b is computed as int32, and stored as int16, as it lies within -256 to 254
                    a * 0.5 and exp(a) are float32
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from tilec.frontend.drafts import bounds_of
from tilec.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    Array,
    DType,
    is_float,
    is_integer,
    narrowest,
    value_range,
)
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer
from tilec.ir.intervals import Interval
from tilec.ir.ports import convert


class Typed(Protocol):
    """What the rules see of a Tensor, which itself depends on them."""

    dtype: DType

    @property
    def is_constant(self) -> bool: ...

    @property
    def value(self) -> Array: ...

    @property
    def bounds(self) -> Interval: ...

    def cast(self, dtype: DType) -> "Typed": ...


T = TypeVar("T", bound=Typed)


class Storage(NamedTuple):
    dtype: DType
    bounds: Interval | None = None


class TypeRules:
    def input_type(self, name: str, declared: DType, sample: Any) -> DType:
        """Of a model input for which the user names none."""
        return declared

    def stands_for_float(self, dtype: DType) -> bool:
        """Whether an integer tensor may be one that the file declares as a float."""
        return False

    def is_real(self, dtype: DType) -> bool:
        """Whether a constant holds real numbers for certain, so that a factor may be folded into it."""
        return is_float(dtype)

    def real_type(self, dtype: DType) -> DType:
        """For an operation whose result is no whole number."""
        return dtype

    def sum_type(self, dtype: DType) -> DType:
        """For a sum or a product along an axis."""
        return dtype

    def promoted(self, given: Sequence[T], operands: Iterable[T]) -> list[T] | None:
        """`operands` in the type where they meet, or None if theirs must agree. Only `given` came as tensors."""
        return None

    def factors(self, a: T, b: T) -> tuple[T, T]:
        """The operands of a sum of products."""
        return a, b

    def type_with(self, dtype: DType, value: Typed) -> DType | None:
        """The wider type that a tensor needs to hold one more value, if it may and must widen."""
        return None

    def storage(self, x: Typed) -> Storage:
        return Storage(x.dtype)

    def nest_storage(self, dtype: DType, term: Expr, reducer: Reducer, terms: int) -> Storage:
        """Of `terms` values of `term`, reduced in `dtype`."""
        return Storage(dtype)

    def joint_storage(self, parts: Sequence[T]) -> tuple[list[T], Storage]:
        """The parts of a concatenation, and the buffer that holds them all."""
        if any(part.dtype != parts[0].dtype for part in parts):
            raise ModelError(f"the parts have the types {[str(part.dtype) for part in parts]}; cast them to one")
        return list(parts), Storage(parts[0].dtype)

    def unnarrowed(self, dtype: DType) -> DType:
        """A type for all the results of one layer, given the type that some of them are stored in."""
        return dtype


class ExactIntegers(TypeRules):
    def input_type(self, name: str, declared: DType, sample: Any) -> DType:
        if not is_float(declared):
            return declared
        if sample is None:
            return INT8
        values = convert(name, sample, FLOAT64)
        return _narrowest_for(values) if (np.isfinite(values) & (values == np.rint(values))).all() else declared

    def stands_for_float(self, dtype: DType) -> bool:
        return is_integer(dtype)

    def is_real(self, dtype: DType) -> bool:
        return False

    def real_type(self, dtype: DType) -> DType:
        return FLOAT32 if is_integer(dtype) else dtype

    def sum_type(self, dtype: DType) -> DType:
        return INT32 if is_integer(dtype) and dtype.itemsize < 4 else dtype

    def promoted(self, given: Sequence[T], operands: Iterable[T]) -> list[T] | None:
        """Integers and whole-valued constants meet as int32, and a real number makes all of them floats."""
        if not any(is_integer(x.dtype) for x in given):
            return None
        tensors = list(operands)
        if not all(map(is_whole, tensors)):
            dtype = next((x.dtype for x in given if is_float(x.dtype)), FLOAT32)
        else:
            needs_64_bits = any(narrowest(*as_integer(x).bounds) == INT64 for x in tensors)
            dtype = INT64 if needs_64_bits or any(x.dtype == INT64 for x in given) else INT32
        return [cast(T, x.cast(dtype)) for x in tensors]

    def factors(self, a: T, b: T) -> tuple[T, T]:
        def narrowed(x: T) -> T:
            return as_integer(x) if x.is_constant and (x.value == np.rint(x.value)).all() else x

        return (a, b) if is_float(a.dtype) and is_float(b.dtype) else (narrowed(a), narrowed(b))

    def type_with(self, dtype: DType, value: Typed) -> DType | None:
        if not is_integer(dtype):
            return None
        if not is_whole(value):
            return FLOAT32
        least, greatest = value_range(dtype)
        low, high = as_integer(value).bounds
        return None if least <= low and high <= greatest else INT32

    def storage(self, x: Typed) -> Storage:
        return _within(*x.bounds) if is_integer(x.dtype) else Storage(x.dtype)

    def nest_storage(self, dtype: DType, term: Expr, reducer: Reducer, terms: int) -> Storage:
        if not is_integer(dtype) or reducer == "mul":
            return Storage(dtype)
        low, high = (end * (terms if reducer == "add" else 1) for end in bounds_of(term))
        least, greatest = value_range(dtype)
        return _within(low, high) if least <= low and high <= greatest else Storage(dtype)  # Past that it wraps.

    def joint_storage(self, parts: Sequence[T]) -> tuple[list[T], Storage]:
        if not any(is_integer(part.dtype) and not part.is_constant for part in parts):
            return super().joint_storage(parts)
        if not all(map(is_whole, parts)):
            real = next(part.dtype for part in parts if is_float(part.dtype))
            return [cast(T, part.cast(real)) for part in parts], Storage(real)
        integers = [as_integer(part) for part in parts]
        lows, highs = zip(*(part.bounds for part in integers))
        return integers, _within(min(lows), max(highs))

    def unnarrowed(self, dtype: DType) -> DType:
        return INT32 if is_integer(dtype) else dtype


def is_whole(x: Typed) -> bool:
    """Whether it is an integer tensor, or a constant that holds only whole numbers."""
    if not is_float(x.dtype):
        return True
    if not x.is_constant:
        return False
    value = x.value
    return bool((value == np.rint(value)).all()) and float(abs(value).max(initial=0)) < 2**62


def as_integer(x: T) -> T:
    """An integer tensor as it is, or a whole-valued float constant in the narrowest type that holds it."""
    if not is_float(x.dtype):
        return x
    if not is_whole(x):
        raise ModelError("an operand holds real numbers where integers are needed; quantise it, or set --input-type")
    return cast(T, x.cast(_narrowest_for(x.value)))


def _narrowest_for(values: Array) -> DType:
    return narrowest(int(values.min(initial=0)), int(values.max(initial=0)))


def _within(low: int, high: int) -> Storage:
    return Storage(narrowest(low, high), (low, high))
