"""Translates a schedule into instructions for `machine`. Its loops stay rolled.

What changes from tile to tile comes from a table with a row per tile while a small budget lasts, and from arithmetic
instructions after that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from math import prod

import numpy as np

from tilec.host import transfers
from tilec.host.cache import helper_address
from tilec.host.opcodes import RECORD_WORDS, WORK_PER_STEP, Op, Register
from tilec.host.rewriting import Counted, tiles_of
from tilec.host.spacing import LANE
from tilec.ir.dtypes import INT64, Array, is_float
from tilec.ir.expr import Expr, const, variable
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE, Call, Move, Rerun, Schedule, Stage, Step, Wait, stages_in
from tilec.ir.transfers import over_tiles, transfer
from tilec.kernels.host.forms import Form
from tilec.kernels.host.vectors import Helper
from tilec.kernels.legalise import legalise
from tilec.kernels.site import pointer

_WORK_PER_RESULT = 16
MIN_TABLE_BYTES = 32 * 1024  # The budget is this and half the weights' bytes.
_USUAL_ROW_BYTES = 128
Bind = Callable[[Call], tuple[int, Sequence[Expr]]]  # Gives a call's kernel address and arguments.


class Mode(Enum):
    """The kinds of run. All give the same bits."""

    OUTPUTS = auto()  # As NORMAL, for a caller that cannot ask what was counted.
    NORMAL = auto()  # Most tiles are used where they lie.
    BATCH = auto()  # And samples may run in lockstep.
    COPYING = auto()  # Every transfer is made, in arenas of exactly the planned sizes.
    STRICT = auto()  # And each takes effect only at its wait.


@dataclass(frozen=True)
class Program:
    code: Array
    tables: list[Array]
    initial: Array  # Registers.
    addresses: Array  # Those of them that are offsets, each with its Memory.
    calls: dict[int, Call]  # By the instruction that may fail for it.
    most_work: int  # Of any one call.

    def registers(self, arenas: dict[Memory, Array]) -> Array:
        """A register file that points into `arenas`."""
        registers = self.initial.copy()
        bases = np.array([arenas[memory].ctypes.data for memory in Memory], np.int64)
        registers[self.addresses[:, 0]] += bases[self.addresses[:, 1]]
        registers[Register.ENDS : Register.ENDS + len(Memory)] = bases + [arenas[memory].size for memory in Memory]
        registers[Register.CODE] = self.code.ctypes.data
        return registers


def translate(schedule: Schedule, bind: Bind, form: Form, mode: Mode) -> Program:
    return _Translator(schedule, bind, form, mode).program()


class _Translator:
    def __init__(self, schedule: Schedule, bind: Bind, form: Form, mode: Mode) -> None:
        self._bind, self._form, self._mode, self._strict = bind, form, mode, mode == Mode.STRICT
        self._code: list[list[int]] = []
        self._registers = [0] * Register.FREE
        self._registers[Register.DMA_LIMIT] = schedule.target.dma.max_bytes
        self._addresses: list[tuple[int, Memory]] = [(Register.BASES + memory, memory) for memory in Memory]
        self._fixed: dict[Expr, int] = {variable(LANE): Register.LANE}
        self._known: dict[Expr, int] = {}  # Computed on every path to here.
        self._tables: list[Array] = []
        self._table_budget = (
            MIN_TABLE_BYTES + sum(buffer.nbytes for buffer in schedule.homes if buffer.is_constant) // 2
        )
        self._columns: list[tuple[int, int, Expr]] | None = None  # A register, one to add to it, and its value.
        self._stages_done = 0
        self._calls: dict[int, Call] = {}
        with self._each_sample():
            self._items(schedule.body)

    def program(self) -> Program:
        code = np.array([*self._code, [Op.END, 0, 0, 0]], np.int64)
        initial, addresses = (
            np.array(self._registers + [0] * RECORD_WORDS, np.int64),
            np.array(self._addresses, np.int32),
        )
        most_work = max(map(_work, self._calls.values()), default=0)
        return Program(code, self._tables, initial, addresses, self._calls, most_work)

    @contextmanager
    def _each_sample(self) -> Iterator[None]:
        """Once, or in a batch for as long as its helper finds more samples."""
        exits = [Op.SKIP_UNLESS, 0, Register.LANES, 0], [Op.SKIP_UNLESS, 0, Register.BATCH, 0]
        self._code += [[Op.SKIP_UNLESS, 3, Register.BATCH, 0], [Op.HELP, 0, Register.EXCHANGE, WORK_PER_STEP], exits[0]]
        yield
        self._code += [exits[1], [Op.SKIP_UNLESS, 1, self._register(const(0)), 0]]
        for jump in exits:
            jump[1] = len(self._code)

    def _items(self, items: Sequence[Stage | Rerun]) -> None:
        for item in items:
            if isinstance(item, Stage):
                self._stage(item)
                continue
            self._set(variable(item.counter), 0)
            exit_jump = [Op.SKIP_UNLESS, 0, self._register(const(1)), 0]
            with self._loop(variable(item.counter), item.counter.limit):
                if item.condition:
                    address = self._register(pointer(item.condition.memory, item.condition.address(TILE)))
                    if item.position:  # The loop's first call takes the blame for one that is out of range.
                        self._calls[len(self._code)] = next(stages_in(item.body))[0].calls[0]
                        position = self._register(variable(item.position))
                        self._code.append([Op.LOAD_POSITION, position, address, item.position.limit])
                    else:
                        exit_jump[2] = self._new()
                        self._code += [[Op.LOAD_FLAG, exit_jump[2], address, 0], exit_jump]
                self._items(item.body)
            exit_jump[1] = len(self._code)

    def _stage(self, stage: Stage) -> None:
        for steps, numbers in stage.parts:
            with self._loop(TILE, len(numbers)), self._table(len(numbers)):
                for step in steps if self._strict else _in_cache_order(steps):
                    self._step(step, TILE if len(numbers) > 1 else const(numbers[0]), stage.tiles)
        self._code.append([Op.STAGE_DONE, self._stages_done, 0, 0])
        self._stages_done += 1

    def _step(self, step: Step, t: Expr, tiles: int) -> None:
        if isinstance(step, Counted) and self._mode == Mode.OUTPUTS:
            return
        with self._when(step.trigger.fires(t, tiles)) as possible:
            if possible and isinstance(step, Wait):
                self._help(transfers.wait, self._record([step.channel]))
            elif possible and isinstance(step, Call):
                self._call(step, t)
            elif possible and isinstance(step, Move):
                self._move(step, t)

    def _call(self, call: Call, t: Expr) -> None:
        address, arguments = self._bind(call)
        with self._each_lane(call):
            record = self._record(arguments if t is TILE else [x.substitute({TILE: t}) for x in arguments])
            self._calls[len(self._code)] = call
            self._code.append([Op.CALL, record, self._register(const(address, INT64)), _work(call)])

    def _move(self, move: Move, t: Expr) -> None:
        copy, near, far = transfer(move, t), move.near.memory, move.far.memory
        fields: list[Expr | int] = [copy.row_bytes, copy.rows, copy.stride, move.inbound, move.channel]
        fields += [move.max_bytes, move.max_row_bytes, move.max_stride_bytes, near, far, len(copy.planes)]
        fields += [x for loop in copy.planes for x in loop]
        if isinstance(move, Counted) or _has_lanes(move):
            self._help(transfers.count, self._record([0, 0, *fields]))
        if not isinstance(move, Counted):
            with self._each_lane(move):
                record = self._record([pointer(near, copy.near), pointer(far, copy.far), *fields])
                if not _has_lanes(move):
                    self._help(transfers.count, record)
                self._help(transfers.start if self._strict else transfers.copy, record, move.near.slot_bytes)

    def _help(self, helper: Helper, record: int, work: int = 0) -> None:
        address = const(helper_address(helper, self._form), INT64)
        self._code.append([Op.HELP, record, self._register(address), WORK_PER_STEP + work])

    @contextmanager
    def _each_lane(self, step: Step) -> Iterator[None]:
        if not _has_lanes(step):
            yield
            return
        self._set(variable(LANE), 0)
        start, known = len(self._code), dict(self._known)
        yield
        self._code.append([Op.LOOP, start, Register.LANE, Register.LANES])
        self._known = known

    @contextmanager
    def _table(self, tiles: int) -> Iterator[None]:
        if tiles == 1 or tiles * _USUAL_ROW_BYTES > self._table_budget:
            yield
            return
        load, columns = [Op.LOAD_ROW, 0, self._register(TILE), 0], list[tuple[int, int, Expr]]()
        self._code.append(load)
        self._columns = columns
        yield
        self._columns = None
        values = [[number, base, *over_tiles(value, np.arange(tiles))] for number, base, value in columns]
        table = np.array(values, np.int64).T.astype(np.int32, order="C")
        load[1], load[3] = table.ctypes.data, len(columns)
        self._tables.append(table)
        self._table_budget -= table.nbytes

    @contextmanager
    def _loop(self, counter: Expr, count: int) -> Iterator[None]:
        if count > 1:
            self._set(counter, 0)
        start, self._known = len(self._code), {}
        yield
        self._known = {}
        if count > 1:
            self._code.append([Op.LOOP, start, self._register(counter), self._register(const(count))])

    @contextmanager
    def _when(self, condition: Expr) -> Iterator[bool]:
        if condition.is_constant:
            yield bool(condition.value)
            return
        jump = [Op.SKIP_UNLESS, 0, self._register(condition), 0]
        self._code.append(jump)
        known = dict(self._known)
        yield True
        jump[1], self._known = len(self._code), known

    def _set(self, counter: Expr, value: int) -> None:
        self._code.append([Op.ADD, self._register(counter), self._register(const(value)), self._register(const(0))])

    def _new(self, value: int = 0) -> int:
        self._registers.append(value)
        return len(self._registers) - 1

    def _record(self, fields: Sequence[Expr | int]) -> int:
        """Consecutive registers that hold `fields`. Only those that change cost instructions."""
        numbers = [self._new(0 if isinstance(field, Expr) else int(field)) for field in fields]
        for number, field in zip(numbers, fields):
            if isinstance(field, Expr) and (source := self._register(field, number)) != number:
                self._code.append([Op.ADD, number, source, self._register(const(0))])
        return numbers[0] if numbers else 0

    def _register(self, expr: Expr, wanted: int | None = None) -> int:
        """Where `expr` is after the instructions so far: in `wanted`, if that costs nothing more."""
        if expr in self._known:
            return self._known[expr]
        if expr.op == "var" or (expr.is_constant and wanted is None):
            if expr not in self._fixed:
                self._fixed[expr] = self._new(_word(expr) if expr.is_constant else 0)
            return self._fixed[expr]
        number = self._new() if wanted is None else wanted
        if expr.is_constant:
            self._registers[number] = _word(expr)
        elif expr.op == "pointer" and expr.args[0].is_constant:
            self._registers[number] = expr.args[0].value
            self._addresses.append((number, expr.value))
        elif self._columns is not None and expr.find("var") == [TILE]:
            base = Register.BASES + expr.value if expr.op == "pointer" else self._register(const(0))
            self._columns.append((number, base, expr.args[0] if expr.op == "pointer" else expr))
        else:
            operands = [self._register(arg) for arg in expr.args]
            if expr.op == "pointer":
                self._code.append([Op.ADD, number, Register.BASES + expr.value, *operands])
            else:
                self._code.append([Op[expr.op.upper()], number, *operands])
            self._known[expr] = number
        return number


def _has_lanes(step: Step) -> bool:
    return any(counter is LANE for tile in tiles_of(step) for counter, _ in tile.steps)


def _in_cache_order(steps: Sequence[Step]) -> Iterator[Step]:
    """The copies and calls. A copy may happen at any time before its wait, and loading the next tile after computing
    this one keeps both out of each other's way in the CPU's cache."""
    held: list[Move] = []
    for step in steps:
        if isinstance(step, Wait):
            yield from (move for move in held if move.channel == step.channel)
            held = [move for move in held if move.channel != step.channel]
        elif isinstance(step, Move) and step.inbound:
            held.append(step)
        elif isinstance(step, Move | Call):
            yield step
    yield from held


def _work(call: Call) -> int:
    """Roughly, in multiplications. Computing and storing a result stands for several."""
    elements = max(prod(span.max_extent for span in tile.box) for tile in call.outputs)
    return min(prod(span.max_extent for span in call.ranges) + _WORK_PER_RESULT * elements, 1 << 60)


def _word(constant: Expr) -> int:
    """Its bits, in the low bytes of a signed 64-bit word."""
    native = legalise(constant)
    if is_float(native.dtype):
        return int(np.asarray(native.value, native.dtype).view(f"i{native.dtype.itemsize}"))
    return (int(native.value) + 2**63) % 2**64 - 2**63
