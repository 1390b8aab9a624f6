"""Walks a schedule's instructions in compiled code. `cache.cached_entry` loads this text as a module of its own.

In check mode a transfer poisons its destination when it starts and copies only when it is awaited, so that a missing
wait shows in the results.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from tilec.host.opcodes import Field, Op, Register, Status

_BYTES, _WORD = ir.IntType(8).as_pointer(), ir.IntType(64)
_POISON = 0xFB
_COUNT, _COPY, _SPOIL = 1, 2, 4


@intrinsic  # type: ignore[untyped-decorator]
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        copy = builder.module.declare_intrinsic("llvm.memcpy", [_BYTES, _BYTES, _WORD])
        builder.call(copy, [*(builder.inttoptr(arg, _BYTES) for arg in args[:2]), args[2], ir.IntType(1)(0)])

    return numba.void(numba.int64, numba.int64, numba.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _bytes_at(_: Any, address: Any) -> Any:
    return numba.types.CPointer(numba.uint8)(numba.int64), lambda _c, builder, _s, args: builder.inttoptr(*args, _BYTES)


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any, core: Any, cores: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(_WORD, [_WORD] * 3).as_pointer()), args[1:])

    return numba.int64(numba.int64, numba.int64, numba.int64, numba.int64), emit


@numba.njit(error_model="numpy")  # type: ignore[untyped-decorator]
def _command(registers: Any, move: Any, near: int, far: int, row_bytes: int, rows: int, actions: int) -> int:
    stride, size = move[Field.STRIDE.value], row_bytes * rows
    if actions & _COUNT:
        if move[Field.FAR_MEMORY.value] == 3:
            registers[Register.L3_BYTES.value] += size
        else:
            registers[Register.DMA_BYTES.value] += size
            registers[Register.DMA_COMMANDS.value] += 1
            if size > registers[Register.DMA_LIMIT.value]:
                return Status.COMMAND_TOO_LONG.value
        for memory, start, length in (
            (move[Field.NEAR_MEMORY.value], near, size),
            (move[Field.FAR_MEMORY.value], far, (rows - 1) * stride + row_bytes),
        ):
            if start < registers[memory] or start + length > registers[Register.ENDS.value + memory]:
                return Status.OUTSIDE_ARENA.value
    for row in range(rows):
        target, source = near + row * row_bytes, far + row * stride
        if not move[Field.INBOUND.value]:
            target, source = source, target
        if actions & _COPY:
            _copy(target, source, row_bytes)
        else:
            for place in range(row_bytes):
                _bytes_at(target)[place] = _POISON
    return Status.DONE.value


@numba.njit(error_model="numpy")  # type: ignore[untyped-decorator]
def _move(registers: Any, move: Any, actions: int) -> int:
    row_bytes, rows, stride = move[Field.ROW_BYTES.value], move[Field.ROWS.value], move[Field.STRIDE.value]
    limit, loops, planes = move[Field.MAX_BYTES.value], move[Field.PLANE_LOOPS.value], 1
    for loop in range(loops):
        planes *= move[Field.PLANES.value + 2 * loop]
    if row_bytes == 0:
        return Status.DONE.value
    by_row = rows == 1 or row_bytes > min(limit, move[Field.MAX_ROW_BYTES.value])
    together = 1 if by_row else limit // row_bytes
    for plane in range(planes):
        near, far, rest = move[Field.NEAR.value] + plane * rows * row_bytes, move[Field.FAR.value], plane
        for loop in range(loops - 1, -1, -1):
            count = move[Field.PLANES.value + 2 * loop]
            far += rest % count * move[Field.PLANES.value + 2 * loop + 1]
            rest //= count
        for row in range(0, rows, together):
            for done in range(0, row_bytes, limit):
                piece, many = min(limit, row_bytes - done), min(together, rows - row)
                status = _command(
                    registers, move, near + row * row_bytes + done, far + row * stride + done, piece, many, actions
                )
                if status:
                    return status  # type: ignore[no-any-return]
    return Status.DONE.value


@numba.njit("int64(int64[:, ::1], int64[::1], int64[:, ::1])", cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def entry(code: Any, registers: Any, pending: Any) -> int:
    """Check mode is on if `pending` has rows, for the transfers under way."""
    registers[Register.DMA_BYTES.value : Register.DMA_LIMIT.value] = 0
    place = waiting = 0
    while place < len(code):
        op, first, second, third = code[place, 0], code[place, 1], code[place, 2], code[place, 3]
        place += 1
        if op <= Op.EQ.value:
            a, b = registers[second], registers[third]
            if op == Op.ADD.value:
                value = a + b
            elif op == Op.SUB.value:
                value = a - b
            elif op == Op.MUL.value:
                value = a * b
            elif op == Op.DIV.value:
                value = np.int64(np.uint32(a) // np.uint32(b))  # Only tile numbers are divided.
            elif op == Op.REM.value:
                value = np.int64(np.uint32(a) % np.uint32(b))
            elif op == Op.MIN.value:
                value = min(a, b)
            elif op == Op.MAX.value:
                value = max(a, b)
            elif op == Op.SHR.value:
                value = a >> b
            elif op == Op.AND.value:
                value = a & b
            else:
                value = np.int64(a < b if op == Op.LT.value else a <= b if op == Op.LE.value else a == b)
            registers[first] = value
        elif op == Op.SKIP_UNLESS.value:
            place = place if registers[second] else first
        elif op == Op.LOOP.value:
            registers[second] += 1
            place = first if registers[second] < registers[third] else place
        elif op == Op.LOAD_FLAG.value:
            registers[first] = _bytes_at(registers[second])[0]
        elif op == Op.CALL.value:
            if _call(registers[first], registers.ctypes.data + 8 * (first + 1), 0, 1):
                registers[Register.FAILED_CALL.value] = second
                return Status.INDEX_OUT_OF_RANGE.value
        elif op == Op.MOVE.value:
            if len(pending):
                if waiting == len(pending):
                    return Status.NEVER_AWAITED.value
                for field in range(Field.PLANES.value + 2 * registers[first + Field.PLANE_LOOPS.value]):
                    pending[waiting, field] = registers[first + field]
                waiting += 1
            status = _move(registers, registers[first:], _COUNT | (_SPOIL if len(pending) else _COPY))
            if status:
                return status  # type: ignore[no-any-return]
        else:
            kept = 0
            for number in range(waiting):
                if pending[number, Field.CHANNEL.value] == first:
                    _move(registers, pending[number], _COPY)
                else:
                    for field in range(pending.shape[1]):
                        pending[kept, field] = pending[number, field]
                    kept += 1
            waiting = kept
    return Status.NEVER_AWAITED.value if waiting else Status.DONE.value
