"""What the schedule machine needs beyond Numba's Python: raw memory, atomic words and calls by address."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_INT = numba.int64


def _pointer(builder: Any, address: Any, kind: Any = _WORD) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _typed(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda _context, builder, _signature, args: emit(builder, *args)


def _words_at(_: Any, address: Any) -> Any:
    return _typed(numba.types.CPointer(_INT)(_INT), _pointer)


def _halves_at(_: Any, address: Any) -> Any:
    kind = ir.IntType(32)
    return _typed(numba.types.CPointer(numba.int32)(_INT), lambda builder, address: _pointer(builder, address, kind))


def _bytes_at(_: Any, address: Any) -> Any:
    return _typed(numba.types.CPointer(numba.uint8)(_INT), lambda builder, address: _pointer(builder, address, _BYTE))


def _copy_fixed(_: Any, target: Any, source: Any, size: Any) -> Any:
    """`size` is a literal, so this is a vector load and a store."""

    def emit(builder: Any, target: Any, source: Any, _size: Any) -> None:
        kind = ir.VectorType(_BYTE, size.literal_value)
        builder.store(builder.load(_pointer(builder, source, kind), align=1), _pointer(builder, target, kind), align=1)

    return _typed(numba.void(_INT, _INT, size), emit)


def _call(_: Any, address: Any, arguments: Any, core: Any, cores: Any) -> Any:
    def emit(builder: Any, address: Any, *args: Any) -> Any:
        return builder.call(_pointer(builder, address, ir.FunctionType(_WORD, [_WORD] * 3)), args)

    return _typed(_INT(_INT, _INT, _INT, _INT), emit)


def _atomic_read(_: Any, address: Any) -> Any:
    return _typed(_INT(_INT), lambda builder, address: builder.load_atomic(_pointer(builder, address), "acquire", 8))


def _atomic(op: str) -> Any:
    """Gives the word's old value."""

    def typed(_: Any, address: Any, value: Any) -> Any:
        return _typed(
            _INT(_INT, _INT), lambda builder, at, x: builder.atomic_rmw(op, _pointer(builder, at), x, "acq_rel")
        )

    return intrinsic(typed)


words_at, halves_at, bytes_at = map(intrinsic, (_words_at, _halves_at, _bytes_at))
call, atomic_read = intrinsic(_call), intrinsic(_atomic_read)
copy_fixed = intrinsic(prefer_literal=True)(_copy_fixed)
atomic_add, atomic_write = _atomic("add"), _atomic("xchg")
