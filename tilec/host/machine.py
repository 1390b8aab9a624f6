"""The kernel that walks a program's instructions. Its arguments are the registers, and its `core` is the Task.

It only computes, jumps and calls. Transfers, batches and threads are helpers, compiled when a run first needs them.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tilec.host.opcodes import MIN_SHARED_WORK, WORK_PER_PAUSE, WORK_PER_STEP, Board, Op, Register, Status, Task
from tilec.ir.arithmetic import equal, maximum, minimum, where
from tilec.ir.dtypes import BOOL, INT32, INT64, UINT8, UINT32
from tilec.ir.expr import Expr, const
from tilec.ir.statements import Code
from tilec.kernels.host.vectors import ARGUMENTS, CORE, call_at, leave, plain_helper, vector_at, word

_ARITHMETIC: dict[Op, Callable[[Expr, Expr], Expr]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: lambda a, b: a.cast(UINT32) / b.cast(UINT32),  # Only tile numbers are divided.
    Op.REM: lambda a, b: Expr.apply("rem", a.cast(UINT32), b.cast(UINT32)),
    Op.MIN: minimum,
    Op.MAX: maximum,
    Op.SHR: operator.rshift,
    Op.AND: operator.and_,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: equal,
}
_CLEARED = (Register.PLACE, Register.WAITING, Register.DMA_BYTES, Register.DMA_COMMANDS, Register.L3_BYTES)


@plain_helper
def machine(code: Code) -> None:
    _Machine(code).write()


def _register(number: Expr | int) -> Expr:
    return word(ARGUMENTS, number)


class _Machine:
    def __init__(self, code: Code) -> None:
        self.code, self._other_ops = code, ExitStack()
        self._op, self._place, self._work = (code.variable(0, INT64) for _ in range(3))

    def write(self) -> None:
        code = self.code
        with code.when(equal(CORE, Task.START)):
            for number in _CLEARED:
                code.set(_register(number), 0)
            code.set(_register(Register.LANES), equal(_register(Register.BATCH), 0))
        program = code.variable(_register(Register.CODE))
        code.set(self._place, _register(Register.PLACE))
        with code.repeat_while(const(True, BOOL)), self._other_ops:
            code.set(self._op, word(program, 4 * self._place))
            operands = [code.variable(word(program, 4 * self._place + n)) for n in (1, 2, 3)]
            code.set(self._place, self._place + 1)
            self._computations(*operands)
            self._control(*operands)

    @contextmanager
    def _case(self, op: Op) -> Iterator[None]:
        with self.code.when(equal(self._op, op)):
            yield
        self._other_ops.enter_context(self.code.otherwise())

    def _computations(self, first: Expr, second: Expr, third: Expr) -> None:
        code, result = self.code, _register(first)
        for op, compute in _ARITHMETIC.items():
            with self._case(op):
                code.set(result, compute(_register(second), _register(third)))
        with self._case(Op.LOAD_ROW):
            row = code.variable((2 + _register(second)) * third)
            with code.loop(third) as column:
                target, base, value = (_number(first + 4 * (start + column)) for start in (0, third, row))
                code.set(_register(target), _register(base) + value)
        with self._case(Op.LOAD_FLAG):
            code.set(result, vector_at(_register(second), 0, UINT8, 1))
        with self._case(Op.LOAD_POSITION):
            code.set(result, _number(_register(second)))
            self._stop_when((result < 0) | (result >= third), Status.INDEX_OUT_OF_RANGE)

    def _control(self, first: Expr, second: Expr, third: Expr) -> None:
        code, place = self.code, self._place
        with self._case(Op.SKIP_UNLESS), code.when(equal(_register(second), 0)):
            code.set(place, first)
        with self._case(Op.LOOP):
            code.set(_register(second), _register(second) + 1)
            with code.when(_register(second) < _register(third)):
                code.set(place, first)
            self._count_work(WORK_PER_STEP)
        with self._case(Op.CALL):
            board, status = code.variable(_register(Register.BOARD)), code.variable(0, INT64)
            with code.when((board > 0) & (third >= MIN_SHARED_WORK)):
                code.set(status, call_at(word(board, Board.SHARE), board, ARGUMENTS + 8 * first, _register(second)))
            with code.otherwise():
                code.set(status, call_at(_register(second), ARGUMENTS + 8 * first, 0, 1))
            self._stop_when(status > 0, status)
            self._count_work(third)
        with self._case(Op.HELP):
            status = code.variable(call_at(_register(second), ARGUMENTS + 8 * first, ARGUMENTS, 0))
            self._stop_when(status > 0, status)
            self._count_work(third)
        with self._case(Op.STAGE_DONE):
            self._stop_when(_register(Register.STOPS_AT_STAGES) > 0, Status.STAGE_DONE)
        leave(code, where(_register(Register.WAITING) > 0, const(Status.NEVER_AWAITED), Status.DONE))

    def _count_work(self, work: Expr | int) -> None:
        self.code.set(self._work, self._work + work)
        self._stop_when(self._work > WORK_PER_PAUSE, Status.PAUSED)

    def _stop_when(self, condition: Expr, status: Expr | Status) -> None:
        with self.code.when(condition):
            self.code.set(_register(Register.PLACE), self._place)
            leave(self.code, status)


def _number(address: Expr) -> Expr:
    return vector_at(address, 0, INT32, 1).cast(INT64)
