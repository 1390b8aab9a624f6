"""The machine's helpers for transfers. The arguments of each are a Field record, and its `core` is the registers.

In a strict run a transfer poisons its destination when it starts and copies only when it is awaited, so that a missing
wait shows in the results.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilec.host.opcodes import MAX_PENDING, RECORD_WORDS, Field, Register, Status
from tilec.host.rewriting import CACHE_LINE
from tilec.ir.arithmetic import equal, maximum, minimum, where
from tilec.ir.dtypes import INT64, UINT8
from tilec.ir.expr import Expr
from tilec.ir.memories import Memory
from tilec.ir.statements import Code
from tilec.kernels.host.vectors import ARGUMENTS, CORE, leave, plain_helper, vector_at, word

_POISON = 0xFB


def _field(field: Field) -> Expr:
    return word(ARGUMENTS, field)


def _register(number: Expr | int) -> Expr:
    return word(CORE, number)


def _plane_loop(record: Expr, loop: Expr) -> tuple[Expr, Expr]:
    """Its count and stride."""
    return word(record, Field.PLANES + 2 * loop), word(record, Field.PLANES + 2 * loop + 1)


def _planes(code: Code, record: Expr) -> Expr:
    planes = code.variable(1, INT64)
    with code.loop(word(record, Field.PLANE_LOOPS)) as loop:
        code.set(planes, planes * _plane_loop(record, loop)[0])
    return planes


def _leave_when(code: Code, condition: Expr, status: Status) -> None:
    with code.when(condition):
        leave(code, status)


@plain_helper
def count(code: Code) -> None:
    """Adds a move to the counters, once for each sample under way."""
    row_bytes, rows, limit = (code.variable(_field(x)) for x in (Field.ROW_BYTES, Field.ROWS, Field.MAX_BYTES))
    copies = code.variable(_planes(code, ARGUMENTS) * _register(Register.LANES))
    size, commands, longest = copies * rows * row_bytes, code.variable(1, INT64), code.variable(rows * row_bytes)
    _leave_when(code, equal(size, 0), Status.DONE)
    with code.when(equal(_field(Field.FAR_MEMORY), Memory.L3)):
        code.set(_register(Register.L3_BYTES), _register(Register.L3_BYTES) + size)
        leave(code, Status.DONE)
    too_wide = (_field(Field.STRIDE) > _field(Field.MAX_STRIDE_BYTES)) | (row_bytes > _field(Field.MAX_ROW_BYTES))
    with code.when((row_bytes > limit) | ((rows > 1) & too_wide)):
        code.set(commands, rows * ((row_bytes + limit - 1) / limit))
        code.set(longest, minimum(row_bytes, limit))
    with code.otherwise(), code.when(longest > limit):
        together = code.variable(limit / row_bytes)
        code.set(commands, (rows + together - 1) / together)
        code.set(longest, together * row_bytes)
    code.set(_register(Register.DMA_BYTES), _register(Register.DMA_BYTES) + size)
    code.set(_register(Register.DMA_COMMANDS), _register(Register.DMA_COMMANDS) + copies * commands)
    _leave_when(code, longest > _register(Register.DMA_LIMIT), Status.COMMAND_TOO_LONG)


@plain_helper
def copy(code: Code) -> None:
    _check_bounds(code)
    with _each_row(code, ARGUMENTS) as row:
        copy_bytes(code, *row)


@plain_helper
def start(code: Code) -> None:
    _check_bounds(code)
    waiting = _register(Register.WAITING)
    _leave_when(code, equal(waiting, MAX_PENDING), Status.NEVER_AWAITED)
    _keep(code, waiting, ARGUMENTS)
    code.set(waiting, waiting + 1)
    with _each_row(code, ARGUMENTS) as (target, _, size), code.loop(size) as place:
        code.set(vector_at(target, place, UINT8, 1), _POISON)


@plain_helper
def wait(code: Code) -> None:
    """Its one argument is the channel."""
    kept = code.variable(0, INT64)
    with code.loop(_register(Register.WAITING)) as number:
        record = code.variable(_pending(number))
        with code.when(equal(word(record, Field.CHANNEL), word(ARGUMENTS, 0))), _each_row(code, record) as row:
            copy_bytes(code, *row)
        with code.otherwise():
            _keep(code, kept, record)
            code.set(kept, kept + 1)
    code.set(_register(Register.WAITING), kept)


def _pending(number: Expr) -> Expr:
    return _register(Register.PENDING) + 8 * RECORD_WORDS * number


def _keep(code: Code, number: Expr, record: Expr) -> None:
    code.set(vector_at(_pending(number), 0, INT64, RECORD_WORDS), vector_at(record, 0, INT64, RECORD_WORDS))


def _check_bounds(code: Code) -> None:
    near, far, row_bytes, rows = map(_field, (Field.NEAR, Field.FAR, Field.ROW_BYTES, Field.ROWS))
    low, high = code.variable(far), code.variable(far + row_bytes)

    def extend(steps: Expr, stride: Expr) -> None:
        code.set(low, low + minimum((steps - 1) * stride, 0))
        code.set(high, high + maximum((steps - 1) * stride, 0))

    extend(rows, _field(Field.STRIDE))
    with code.loop(_field(Field.PLANE_LOOPS)) as loop:
        extend(*_plane_loop(ARGUMENTS, loop))
    size = code.variable(_planes(code, ARGUMENTS) * rows * row_bytes)
    for memory, first, end in ((Field.NEAR_MEMORY, near, near + size), (Field.FAR_MEMORY, low, high)):
        base, limit = (_register(row + _field(memory)) for row in (Register.BASES, Register.ENDS))
        _leave_when(code, (size > 0) & ((first < base) | (end > limit)), Status.OUTSIDE_ARENA)


@contextmanager
def _each_row(code: Code, record: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Gives its target, its source and its bytes."""
    names = Field.NEAR, Field.ROW_BYTES, Field.ROWS, Field.STRIDE, Field.INBOUND, Field.PLANE_LOOPS
    near, size, rows, stride, inbound, loops = (code.variable(word(record, name)) for name in names)
    with code.loop(_planes(code, record)) as plane:
        far, rest = code.variable(word(record, Field.FAR)), code.variable(plane)
        with code.loop(loops) as from_inside:
            steps, step = _plane_loop(record, loops - 1 - from_inside)
            code.set(far, far + Expr.apply("rem", rest, steps) * step)
            code.set(rest, rest / steps)
        with code.loop(rows):
            yield code.variable(where(inbound > 0, near, far)), code.variable(where(inbound > 0, far, near)), size
            code.set(near, near + size)
            code.set(far, far + stride)


def copy_bytes(code: Code, target: Expr, source: Expr, size: Expr) -> None:
    """Rows are mostly short, so each is a few vectors, of which the last overlaps the one before."""

    def piece(offset: Expr | int, width: int) -> None:
        code.set(vector_at(target, offset, UINT8, width), vector_at(source, offset, UINT8, width))

    with ExitStack() as narrower:
        for width in (CACHE_LINE >> halved for halved in range(CACHE_LINE.bit_length())):
            with code.when(size >= width):
                piece(0, width)
                if width == CACHE_LINE:
                    with code.loop(size - width, start=width - (target & (width - 1)), step=width) as offset:
                        piece(offset, width)
                piece(size - width, width)
            narrower.enter_context(code.otherwise())
