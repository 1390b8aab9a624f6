"""Walks a schedule's instructions in compiled code. `cache.cached_entry` loads this text as a module of its own.

In check mode a transfer poisons its destination when it starts and copies only when it is awaited, so that a missing
wait shows in the results.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from tilec.host.intrinsics import atomic_add, atomic_read, atomic_write, bytes_at, call, copy_fixed, halves_at, words_at
from tilec.host.opcodes import (
    MAX_PENDING,
    MIN_SHARED_WORK,
    RECORD_WORDS,
    WORK_PER_PAUSE,
    WORK_PER_STEP,
    Batch,
    Board,
    Field,
    Op,
    Register,
    Status,
    Task,
)
from tilec.ir.memories import Memory

IS_CACHED: bool = globals().get("IS_CACHED", False)  # Set by `cached_entry`.

_Function = TypeVar("_Function", bound=Callable[..., Any])
_POISON = 0xFB


def _compiled(function: _Function) -> _Function:
    """Every argument and the result are one word. Left to infer that, Numba compiles again for each constant."""
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    options = {"cache": IS_CACHED, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(signature, **options)(function))


@_compiled
def _copy(target: int, source: int, size: int, rows: int, target_stride: int, source_stride: int) -> int:
    """Rows are mostly short, so each is a few vectors, of which the last overlaps the one before."""
    for row in range(rows):
        to, of = target + row * target_stride, source + row * source_stride
        if size > 64:
            done = 64 - (to & 31)
            copy_fixed(to, of, 64)
            while done < size - 64:
                copy_fixed(to + done, of + done, 64)
                done += 64
            copy_fixed(to + size - 64, of + size - 64, 64)
        elif size == 32:
            copy_fixed(to, of, 32)
        elif size > 32:
            copy_fixed(to, of, 32)
            copy_fixed(to + size - 32, of + size - 32, 32)
        elif size == 16:
            copy_fixed(to, of, 16)
        elif size > 16:
            copy_fixed(to, of, 16)
            copy_fixed(to + size - 16, of + size - 16, 16)
        elif size >= 8:
            copy_fixed(to, of, 8)
            copy_fixed(to + size - 8, of + size - 8, 8)
        elif size >= 4:
            copy_fixed(to, of, 4)
            copy_fixed(to + size - 4, of + size - 4, 4)
        elif size > 0:
            copy_fixed(to, of, 1)
            copy_fixed(to + (size >> 1), of + (size >> 1), 1)
            copy_fixed(to + size - 1, of + size - 1, 1)
    return 0


@_compiled
def _count(state: int, record: int) -> int:
    """Adds a move to the counters, once it is known to be legal."""
    registers, move = words_at(state), words_at(record)
    row_bytes, rows, limit = move[Field.ROW_BYTES.value], move[Field.ROWS.value], move[Field.MAX_BYTES.value]
    reach = (rows - 1) * move[Field.STRIDE.value]
    low, high = move[Field.FAR.value] + min(reach, 0), move[Field.FAR.value] + row_bytes + max(reach, 0)
    planes = 1
    for loop in range(move[Field.PLANE_LOOPS.value]):
        count, stride = move[Field.PLANES.value + 2 * loop], move[Field.PLANES.value + 2 * loop + 1]
        planes *= count
        low += min((count - 1) * stride, 0)
        high += max((count - 1) * stride, 0)
    size, near = planes * rows * row_bytes, move[Field.NEAR.value]
    if size == 0:
        return Status.DONE.value
    near_memory, far_memory, ends = move[Field.NEAR_MEMORY.value], move[Field.FAR_MEMORY.value], Register.ENDS.value
    if near < registers[near_memory] or near + size > registers[ends + near_memory]:
        return Status.OUTSIDE_ARENA.value
    if low < registers[far_memory] or high > registers[ends + far_memory]:
        return Status.OUTSIDE_ARENA.value
    if far_memory == Memory.L3.value:
        registers[Register.L3_BYTES.value] += size
        return Status.DONE.value
    commands, longest = 1, rows * row_bytes
    too_far_apart = move[Field.STRIDE.value] > move[Field.MAX_STRIDE_BYTES.value]
    if row_bytes > limit or (rows > 1 and (too_far_apart or row_bytes > move[Field.MAX_ROW_BYTES.value])):
        commands, longest = rows * ((row_bytes + limit - 1) // limit), min(row_bytes, limit)
    elif longest > limit:
        together = limit // row_bytes
        commands, longest = (rows + together - 1) // together, together * row_bytes
    registers[Register.DMA_BYTES.value] += size
    registers[Register.DMA_COMMANDS.value] += planes * commands
    return Status.COMMAND_TOO_LONG.value if longest > registers[Register.DMA_LIMIT.value] else Status.DONE.value


@_compiled
def _move(record: int, poisons: int) -> int:
    move = words_at(record)
    size, rows, stride = move[Field.ROW_BYTES.value], move[Field.ROWS.value], move[Field.STRIDE.value]
    loops, planes = move[Field.PLANE_LOOPS.value], 1
    for loop in range(loops):
        planes *= move[Field.PLANES.value + 2 * loop]
    for plane in range(planes):
        near, far, rest = move[Field.NEAR.value] + plane * rows * size, move[Field.FAR.value], plane
        for loop in range(loops - 1, -1, -1):
            count = move[Field.PLANES.value + 2 * loop]
            rest, place = divmod(rest, count) if loop else (0, rest)
            far += place * move[Field.PLANES.value + 2 * loop + 1]
        if move[Field.INBOUND.value]:
            target, target_stride, source, source_stride = near, size, far, stride
        else:
            target, target_stride, source, source_stride = far, stride, near, size
        if poisons:
            for row in range(rows):
                for place in range(size):
                    bytes_at(target + row * target_stride)[place] = _POISON
        else:
            _copy(target, source, size, rows, target_stride, source_stride)
    return 0


@_compiled
def _start(state: int, record: int) -> int:
    registers = words_at(state)
    pending, waiting = registers[Register.PENDING.value], registers[Register.WAITING.value]
    status = _count(state, record)
    if status:
        return status
    if pending:
        if waiting == MAX_PENDING:
            return Status.NEVER_AWAITED.value
        _copy(pending + 8 * RECORD_WORDS * waiting, record, 8 * RECORD_WORDS, 1, 0, 0)
        registers[Register.WAITING.value] += 1
    _move(record, pending)
    return Status.DONE.value


@_compiled
def _wait(pending: int, waiting: int, channel: int) -> int:
    """Gives how many transfers are still under way."""
    kept = 0
    for number in range(waiting):
        record = pending + 8 * RECORD_WORDS * number
        if words_at(record)[Field.CHANNEL.value] == channel:
            _move(record, 0)
        else:
            _copy(pending + 8 * RECORD_WORDS * kept, record, 8 * RECORD_WORDS, 1, 0, 0)
            kept += 1
    return kept


@_compiled
def _take_shares(board: int) -> int:
    """Shares are claimed, not dealt, so a call never waits for a thread that has yet to wake."""
    words, unclaimed = words_at(board), board + 8 * Board.UNCLAIMED.value
    while atomic_read(unclaimed) > 0:
        share = atomic_add(unclaimed, -1) - 1
        if share >= 0:
            record = words[Board.RECORD.value]
            if call(words_at(record)[0], record + 8, share, words[Board.SHARES.value]):
                words[Board.FAILED.value] = 1
            atomic_add(board + 8 * Board.FINISHED.value, 1)
    return 0


@_compiled
def _share(board: int, record: int) -> int:
    words = words_at(board)
    words[Board.RECORD.value], words[Board.FINISHED.value], words[Board.FAILED.value] = record, 0, 0
    atomic_write(board + 8 * Board.UNCLAIMED.value, words[Board.SHARES.value])
    _take_shares(board)
    while atomic_read(board + 8 * Board.FINISHED.value) < words[Board.SHARES.value]:
        pass
    return int(words[Board.FAILED.value])


@_compiled
def _exchange(batch: int, sample: int, inbound: int) -> int:
    """Copies one sample's inputs into the arenas, or its outputs out of them."""
    words = words_at(batch)
    inputs, outputs = words[Batch.INPUTS.value], words[Batch.OUTPUTS.value]
    for number in range(0 if inbound else inputs, inputs if inbound else inputs + outputs):
        port = words_at(batch + 8 * (Batch.PORTS.value + 3 * number))
        home, outside = port[0], port[1] + sample * port[2]
        _copy(home if inbound else outside, outside if inbound else home, port[2], 1, 0, 0)
    return 0


@_compiled
def _walk(state: int) -> int:
    registers = words_at(state)
    code, place, work = words_at(registers[Register.CODE.value]), 4 * registers[Register.PLACE.value], 0
    batch, board = registers[Register.BATCH.value], registers[Register.BOARD.value]
    while True:
        if place == 0 and batch:
            registers[Register.SAMPLE.value] = atomic_add(words_at(batch)[Batch.CLAIMED.value], 1)
            if registers[Register.SAMPLE.value] >= words_at(batch)[Batch.SAMPLES.value]:
                return Status.DONE.value
            _exchange(batch, registers[Register.SAMPLE.value], 1)
        op, first, second, third = code[place], code[place + 1], code[place + 2], code[place + 3]
        place += 4
        if op <= Op.EQ.value:
            a, b = registers[second], registers[third]
            if op == Op.ADD.value:
                value = a + b
            elif op == Op.SUB.value:
                value = a - b
            elif op == Op.MUL.value:
                value = a * b
            elif op == Op.DIV.value:
                value = numba.int64(numba.uint32(a) // numba.uint32(b))  # Only tile numbers are divided.
            elif op == Op.REM.value:
                value = numba.int64(numba.uint32(a) % numba.uint32(b))
            elif op == Op.MIN.value:
                value = min(a, b)
            elif op == Op.MAX.value:
                value = max(a, b)
            elif op == Op.SHR.value:
                value = a >> b
            elif op == Op.AND.value:
                value = a & b
            elif op == Op.LT.value:
                value = numba.int64(a < b)
            elif op == Op.LE.value:
                value = numba.int64(a <= b)
            else:
                value = numba.int64(a == b)
            registers[first] = value
            continue
        status, work = Status.DONE.value, work + WORK_PER_STEP
        if op == Op.SKIP_UNLESS.value:
            place = place if registers[second] else 4 * first
        elif op == Op.LOOP.value:
            registers[second] += 1
            place = 4 * first if registers[second] < registers[third] else place
        elif op == Op.LOAD_ROW.value:
            table, row = halves_at(first), (2 + registers[second]) * third
            for column in range(third):
                registers[table[column]] = registers[table[third + column]] + table[row + column]
        elif op == Op.LOAD_FLAG.value:
            registers[first] = bytes_at(registers[second])[0]
        elif op == Op.LOAD_POSITION.value:
            registers[first] = halves_at(registers[second])[0]
            if registers[first] < 0 or registers[first] >= registers[third]:
                status, registers[Register.SUBJECT.value] = Status.INDEX_OUT_OF_RANGE.value, registers[third + 1]
        elif op == Op.CALL.value:
            record, work = state + 8 * first, work + third
            is_shared = board != 0 and third >= MIN_SHARED_WORK
            failed = _share(board, record) if is_shared else call(registers[first], record + 8, 0, 1)
            if failed:
                status, registers[Register.SUBJECT.value] = Status.INDEX_OUT_OF_RANGE.value, second
        elif op == Op.MOVE.value:
            status, work = _start(state, state + 8 * first), work + registers[first + Field.ROW_BYTES.value]
        elif op == Op.WAIT.value:
            waiting = _wait(registers[Register.PENDING.value], registers[Register.WAITING.value], first)
            registers[Register.WAITING.value] = waiting
        elif op == Op.STAGE_DONE.value:
            if registers[Register.STOPS_AT_STAGES.value]:
                status, registers[Register.SUBJECT.value] = Status.STAGE_DONE.value, first
        elif batch:
            place = _exchange(batch, registers[Register.SAMPLE.value], 0)
        else:
            return Status.NEVER_AWAITED.value if registers[Register.WAITING.value] else Status.DONE.value
        if status or work > WORK_PER_PAUSE:
            registers[Register.PLACE.value] = place >> 2
            return status if status else Status.PAUSED.value


@_compiled
def entry(state: int, task: int) -> int:
    """`state` is the address of the registers or, to serve, of a Board."""
    if task == Task.SERVE.value:
        while atomic_read(state + 8 * Board.OPEN.value):
            _take_shares(state)
        return Status.DONE.value
    if task == Task.START.value:
        registers = words_at(state)
        registers[Register.PLACE.value] = registers[Register.WAITING.value] = registers[Register.L3_BYTES.value] = 0
        registers[Register.DMA_BYTES.value] = registers[Register.DMA_COMMANDS.value] = 0
    return _walk(state)
