"""A schedule as text, which `tilec plan --show schedule` prints.

stage 0: relu1, 4 tiles
  before the tiles
    begin tiles
    load x[0:64] from L2 at 0 to L1 at 0, on tiles
  for t < 4
    wait tiles
    barrier
    ...
    call relu1 by cluster/map: d0 = t * 64 +: 64

A range is `first:stop`, or `first +: count` where it moves with the tile. A step that can never fire is left out.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tilec.ir.engine import full_name
from tilec.ir.expr import Expr, const
from tilec.ir.expr_text import Names, expr_text, indented, quoted
from tilec.ir.schedule import TILE, Await, Barrier, Begin, Call, Move, Rerun, Schedule, Span, Stage, Step, Tile, Wait
from tilec.ir.view import Counter


def schedule_text(schedule: Schedule) -> str:
    return "".join(f"{line}\n" for line in _ScheduleText(schedule).lines())


class _ScheduleText:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._names = schedule, Names(schedule.graph)
        self._numbers = {stage: number for number, stage in enumerate(schedule.stages)}

    def lines(self) -> Iterator[str]:
        schedule = self._schedule
        yield f"target {schedule.target.name}"
        homes = sorted(schedule.homes.items(), key=lambda item: item[1].offset)
        for memory, size in sorted(schedule.sizes.items()):
            if size:
                yield f"{memory.name}: {size} bytes"
            for buffer, home in homes:
                if home.memory == memory:
                    yield f"  {self._names.buffer(buffer)} at {home.offset}, {buffer.nbytes} bytes"
        yield from self._sequence(schedule.body)

    def _sequence(self, items: Sequence[Stage | Rerun]) -> Iterator[str]:
        for item in items:
            yield ""
            yield from self._stage(item) if isinstance(item, Stage) else self._rerun(item)

    def _rerun(self, rerun: Rerun) -> Iterator[str]:
        yield f"repeat {self._names.counter(rerun.counter)} < {rerun.counter.limit}"
        flag = rerun.condition
        for step in rerun.head:
            if isinstance(step, Barrier):
                yield "  barrier"
            elif flag is not None:
                yield f"  read {self._names.buffer(flag.buffer)} in {self._place(flag, TILE)}"
        if flag is not None and rerun.position:
            yield f"  {self._names.counter(rerun.position)} = {self._names.buffer(flag.buffer)}"
        elif flag is not None:
            yield f"  stop unless {self._names.buffer(flag.buffer)}"
        yield from indented(list(self._sequence(rerun.body)))

    def _stage(self, stage: Stage) -> Iterator[str]:
        layers = " + ".join(call.name for call in stage.last_calls)
        yield f"stage {self._numbers[stage]}: {layers}, {stage.tiles} tile{'s' * (stage.tiles > 1)}"
        headings = "before the tiles", f"for t < {stage.tiles}", "after the tiles"
        for heading, (steps, numbers) in zip(headings, stage.parts):
            lines = list(self._steps(stage, steps, TILE if len(numbers) > 1 else const(numbers[0])))
            if stage.tiles > 1 and lines:
                lines = [heading, *indented(lines)]
            yield from indented(lines)

    def _steps(self, stage: Stage, steps: Sequence[Step], t: Expr) -> Iterator[str]:
        for fires, alike in groupby(steps, lambda step: step.trigger.fires(t, stage.tiles)):
            lines = [line for step in alike for line in self._step(step, t)]
            if not fires.is_constant:
                yield f"if {self._text(fires)}"
                yield from indented(lines)
            elif fires.value:
                yield from lines

    def _step(self, step: Step, t: Expr) -> list[str]:
        match step:
            case Begin(channel):
                return [f"begin {channel.name.lower()}"]
            case Wait(channel):
                return [f"wait {channel.name.lower()}"]
            case Barrier():
                return ["barrier"]
            case Await(method):
                return [f"await {method.engine}{', but for its latest call' * step.but_latest}"]
            case Move():
                return [self._move(step, step.tile_number(t))]
            case Call():
                return self._call(step, t + step.trigger.shift)

    def _move(self, move: Move, t: Expr) -> str:
        near = self._place(move.near, t)
        far = self._place(move.far, t, [span.start(t) for span in move.near.box])
        verb, source, target = ("load", far, near) if move.inbound else ("store", near, far)
        return f"{verb} {self._part(move.near, t)} from {source} to {target}, on {move.channel.name.lower()}"

    def _call(self, call: Call, t: Expr) -> list[str]:
        ranges = [f"{quoted(loop.name)} = {self._range(span, t)}" for loop, span in zip(call.layer.loops, call.ranges)]
        verb = "start" if call.method.is_awaited else "call"
        lines = [f"{verb} {call.name} by {full_name(call.method)}{': ' * bool(ranges)}{', '.join(ranges)}"]
        for role, tiles in (("reads", call.inputs), ("writes", call.outputs)):
            lines += [f"  {role} {self._part(tile, t)} in {self._place(tile, t)}" for tile in tiles]
        for role, area in (("partial totals", call.partial), ("scratch", call.scratch)):
            if area is not None:
                lines.append(f"  {role} of {area.slot_bytes} bytes in {self._place(area, t)}")
        return lines

    def _part(self, tile: Tile, t: Expr) -> str:
        return f"{self._names.buffer(tile.buffer)}[{', '.join(self._range(span, t) for span in tile.box)}]"

    def _place(self, tile: Tile, t: Expr, position: Sequence[Expr] | None = None) -> str:
        return f"{tile.memory.name} at {self._text(tile.address(t, position))}"

    def _range(self, span: Span, t: Expr) -> str:
        start, extent = span.start(t), span.extent(t)
        if start.is_constant and extent.is_constant:
            return f"{start.value}:{start.value + extent.value}"
        return f"{self._text(start)} +: {self._text(extent)}"

    def _text(self, expr: Expr) -> str:
        def leaf(part: Expr, _: list[str]) -> str | None:
            return self._names.counter(part.value) if isinstance(part.value, Counter) else None

        return expr_text(expr, leaf)
