"""Prints a schedule's stages as C functions."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from tilec.emit.functions import Binding, loop_names, wrapped_call
from tilec.ir.expr import Expr, const, variable
from tilec.ir.memories import PATHS, Channel, Memory
from tilec.ir.schedule import TILE, Await, Barrier, Begin, Call, Move, Rerun, Span, Stage, Step, Wait
from tilec.ir.transfers import Transfer, over_tiles, transfer
from tilec.ir.view import Counter
from tilec.kernels.c_text import c_expression
from tilec.kernels.engines import chip_method
from tilec.kernels.legalise import legalise
from tilec.kernels.site import pointer

_BARRIER = "tc_barrier();"


def indented(opening: str, lines: Sequence[str]) -> list[str]:
    return [f"{opening} {{", *(f"    {line}" for line in lines), "}"]


class StagePrinter:
    def __init__(self, bind: Callable[[Call], Binding]) -> None:
        self._bind = bind
        self._bases = {memory: memory.name.lower() for memory in Memory}
        self.counters: dict[Counter, int] = {}
        self.stages: list[tuple[Stage, list[str]]] = []
        self._locals: dict[Expr, str] = {}

    def sequence(self, items: Sequence[Stage | Rerun], depth: int = 0) -> list[str]:
        """The lines that call each stage in turn. The stages' own lines are added to `stages`."""
        lines: list[str] = []
        for item in items:
            if isinstance(item, Stage):
                text, is_after_stage = self._stage(item), bool(lines) and lines[-1].startswith("RUN_STAGE")
                has_just_met = is_after_stage and self.stages[-1][1][-1] == text[0] == _BARRIER
                lines.append(f"RUN_STAGE({len(self.stages)});")
                self.stages.append((item, text[has_just_met:]))
                continue
            own = [counter for counter in (item.counter, item.position) if counter]
            self.counters |= {counter: depth + place for place, counter in enumerate(own)}
            counter = f"state->counters[{depth}]"
            opening = f"for ({counter} = 0; {counter} < {item.counter.limit}; {counter}++)"
            lines += indented(opening, self._head(item) + self.sequence(item.body, depth + len(own)))
        return lines

    def _head(self, rerun: Rerun) -> list[str]:
        if rerun.condition is None:
            return []
        flag = self._text(pointer(rerun.condition.memory, rerun.condition.address(TILE)))
        read, test = f"const uint8_t goes_on = *(volatile uint8_t *)({flag});", ["if (!goes_on) break;"]
        if rerun.position:
            position = self._text(variable(rerun.position))
            read, failure = (
                f"{position} = *(volatile int32_t *)({flag});",
                ["status = TC_INDEX_OUT_OF_RANGE;", "break;"],
            )
            test = indented(f"if ((uint32_t){position} >= {rerun.position.limit})", failure)
        return [_BARRIER if isinstance(step, Barrier) else read for step in rerun.head] + test

    def _with_locals(self, axes: Mapping[str, Span], tile: Expr, write: Callable[[], list[str]]) -> list[str]:
        """The lines of `write`, in a block that first names the tile's place and size along `axes`."""
        digits = dict.fromkeys(digit for span in axes.values() for digit, _ in span.terms)
        wanted = [(f"tile{number}", digit.at(tile)) for number, digit in enumerate(digits)]
        for axis, span in axes.items():
            wanted += [(f"{axis}_start", span.start(tile)), (f"{axis}_count", span.extent(tile))]
        definitions = {}
        for name, value in wanted:
            if value.args and value not in self._locals:
                definitions[name] = f"const int32_t {name} = {self._text(value)};"
                self._locals[value] = name
        lines = body = write()
        self._locals = {}
        for name, definition in reversed(definitions.items()):
            if _mentions(lines, name):
                lines = [definition, *lines]
        return body if lines is body else ["{", *(f"    {line}" for line in lines), "}"]

    def _text(self, expr: Expr) -> str:
        def named(part: Expr) -> str | None:
            if part in self._locals:
                return self._locals[part]
            if part.op == "pointer":
                offset = part.args[0]
                added = str(offset.value) if offset.is_constant and offset.value >= 0 else f"({self._text(offset)})"
                return self._bases[part.value] if offset.equals(0) else f"({self._bases[part.value]} + {added})"
            if part.op == "var" and isinstance(part.value, Counter):
                return f"state->counters[{self.counters[part.value]}]"
            return None

        return c_expression(legalise(expr), named)

    def _stage(self, stage: Stage) -> list[str]:
        lines = []
        for steps, numbers in stage.parts:
            part = self._steps(stage, steps, TILE if len(numbers) > 1 else const(numbers[0]))
            if len(numbers) > 1:
                part = indented(f"for (int32_t t = 0; t < {stage.tiles}; t++)", part)
            lines += part
        return lines

    def _steps(self, stage: Stage, steps: Sequence[Step], t: Expr) -> list[str]:
        live = [step for step in steps if not step.trigger.fires(t, stage.tiles).equals(False)]
        lines: list[str] = []
        for first_core_only, run in groupby(live, _is_the_first_cores):
            inner: list[str] = []
            for condition, alike in groupby(run, lambda step: step.trigger.fires(t, stage.tiles)):
                guarded = [line for step in alike for line in self._step(stage, step, t)]
                inner += guarded if condition.is_constant else indented(f"if ({self._text(condition)})", guarded)
            lines += indented("if (core == 0)", inner) if first_core_only else inner
        return lines

    def _step(self, stage: Stage, step: Step, t: Expr) -> list[str]:
        match step:
            case Begin(channel):
                return [f"tc_dma_begin({_handle(channel)});"]
            case Move():
                axes = {f"axis{axis}": span for axis, span in enumerate(step.near.box)}
                return self._with_locals(axes, step.tile_number(t), partial(self._move, stage, step, t))
            case Wait(channel):
                function = "tc_l3_finish" if channel in PATHS[Memory.L3].channels else "tc_dma_wait"
                return [f"{function}({_handle(channel)});"]
            case Barrier():
                return [_BARRIER]
            case Call():
                tile = t + step.trigger.shift
                return self._with_locals(_call_axes(step), tile, partial(self._call, step, tile))
            case Await(method):
                return [chip_method(method).await_earlier_code if step.but_latest else chip_method(method).await_code]

    def _call(self, call: Call, t: Expr) -> list[str]:
        function, arguments, can_fail = self._bind(call)
        texts = [f"/* {name} */ {self._text(value.substitute({TILE: t}))}" for name, value in arguments.items()]
        if can_fail:
            return wrapped_call(f"if ({function}(", ["core", *texts], ")) status = TC_INDEX_OUT_OF_RANGE;")
        return wrapped_call(f"{function}(", ["core", *texts], ");")

    def _move(self, stage: Stage, move: Move, t: Expr) -> list[str]:
        copy = transfer(move, t)
        near, far = copy.near, copy.far
        indices = [Expr("var", near.dtype, value=f"plane{depth}") for depth in range(len(copy.planes))]
        plane = const(0)
        for index, (count, stride) in zip(indices, copy.planes):
            plane, far = plane * count + index, far + index * stride
        near = near + plane * (copy.row_bytes * copy.rows)
        ends = f"{self._text(pointer(move.near.memory, near))}, {self._text(pointer(move.far.memory, far))}"
        handle, direction = _handle(move.channel), "in" if move.inbound else "out"
        row_bytes, rows, stride_text = map(self._text, (copy.row_bytes, copy.rows, copy.stride))
        if move.far.memory == Memory.L3:
            line = f"tc_l3_start({handle}, {int(move.inbound)}, {ends}, {row_bytes}, {rows}, {stride_text});"
        elif not _is_one_command(stage, move, copy):
            line = f"tc_dma_split({handle}, {int(move.inbound)}, {ends}, {row_bytes}, {rows}, {stride_text});"
        elif copy.rows.equals(1):
            line = f"tc_dma_{direction}({handle}, {ends}, {row_bytes});"
        else:
            total = self._text(copy.row_bytes * copy.rows)
            line = f"tc_dma_{direction}_2d({handle}, {ends}, {total}, {row_bytes}, {stride_text});"
        lines = [line]
        for index, (count, _) in reversed(list(zip(indices, copy.planes))):
            name = index.value
            lines = indented(f"for (int32_t {name} = 0; {name} < ({self._text(count)}); {name}++)", lines)
        return lines


def _mentions(lines: Sequence[str], name: str) -> bool:
    """Outside comments."""
    code = re.sub(r"/\*.*?\*/", "", "\n".join(lines))
    return bool(re.search(rf"\b{name}\b", code))


def _is_the_first_cores(step: Step) -> bool:
    return step.method.is_awaited if isinstance(step, Call) else not isinstance(step, Barrier)


def _handle(channel: Channel) -> str:
    return f"&state->{channel.name.lower()}"


def _call_axes(call: Call) -> dict[str, Span]:
    """The call's loops, then the axes of its tiles."""
    axes = dict(zip(loop_names(call.layer), call.ranges))
    for number, tile in enumerate(call.inputs):
        axes |= {f"in{number}_axis{axis}": span for axis, span in enumerate(tile.box)}
    return axes


def _is_one_command(stage: Stage, move: Move, copy: Transfer) -> bool:
    """Whether each 2-D copy of `move` is legal as it is: not empty, and within the limits."""
    tiles = np.arange(stage.tiles)
    if not (copy.row_bytes.is_constant and copy.rows.is_constant and copy.stride.is_constant):
        tiles = tiles[over_tiles(move.trigger.fires(TILE, stage.tiles), tiles) != 0]
    row_bytes, rows = over_tiles(copy.row_bytes, tiles), over_tiles(copy.rows, tiles)
    in_reach = (row_bytes <= move.max_row_bytes) & (over_tiles(copy.stride, tiles) <= move.max_stride_bytes)
    row_fits = copy.rows.equals(1) or in_reach.all()
    return bool(row_fits and ((row_bytes * rows > 0) & (row_bytes * rows <= move.max_bytes)).all())
