"""Each check can fail: a schedule with one fault put in is refused."""

from dataclasses import fields, is_dataclass, replace

import pytest

import tilec
from tests.models import two_convs
from tilec.host.executor import Executor
from tilec.ir.errors import ScheduleError
from tilec.ir.schedule import Barrier, Call, Memory, Move, Rerun, Stage, Tile, Wait
from tilec.validate import validate


@pytest.fixture(scope="module")
def plan():
    return tilec.plan(two_convs(), l1="16k", no_fuse=True, buffering="double", tile="conv2:h=4,w=24,c=8,k=8")


def stage_of(plan):
    return next(stage for stage in plan.schedule.stages if stage.calls[-1].name == "conv2")


def changed(schedule, change):
    """With `change` applied to every stage, step and tile. It drops a step by answering None."""
    seen = {}

    def visit(item):
        if isinstance(item, tuple):
            return tuple(result for result in map(visit, item) if result is not None)
        if not (is_dataclass(item) and isinstance(item, Stage | Rerun | Move | Wait | Barrier | Call | Tile)):
            return item
        if id(item) not in seen:
            seen[id(item)] = change(item, replace(item, **{f.name: visit(getattr(item, f.name)) for f in fields(item)}))
        return seen[id(item)]

    return replace(schedule, body=visit(schedule.body))


def with_tile(plan, tile, **changes):
    return changed(plan.schedule, lambda old, new: replace(new, **changes) if old is tile else new)


def without(plan, kind):
    stage = stage_of(plan)
    body = tuple(step for step in stage.body if not isinstance(step, kind))
    return replace(plan.schedule, body=tuple(replace(x, body=body) if x is stage else x for x in plan.schedule.body))


def refused(schedule, message):
    with pytest.raises(ScheduleError, match=message):
        validate(schedule, None, None, None)


def test_an_unchanged_copy_passes(plan):
    copy = changed(plan.schedule, lambda _, new: new)
    validate(copy, None, None, None)
    assert copy.body[0] is not plan.schedule.body[0]


def test_overlapping_tiles(plan):
    call = stage_of(plan).calls[0]
    lower, upper = sorted(call.inputs, key=lambda tile: tile.offset)[:2]
    refused(with_tile(plan, upper, offset=lower.offset + lower.slots * lower.slot_bytes - 4), "overlap in L1")


def test_overlapping_tensors(plan):
    layer, homes = stage_of(plan).calls[0].layer, plan.schedule.homes
    source, result = layer.inputs[0].buffer, layer.outputs[0].buffer
    shift = homes[source].offset - homes[result].offset

    def moved(_, new):
        at_home = isinstance(new, Tile) and new.buffer is result and new.strides is not None
        return replace(new, offset=new.offset + shift) if at_home else new

    refused(replace(changed(plan.schedule, moved), homes=homes | {result: homes[source]}), "overlap in L2")


def test_a_dropped_wait(plan):
    broken, inputs = without(plan, Wait), plan.sample_inputs()
    refused(broken, "used before the wait")
    assert not (Executor(broken).run(inputs, check=True).outputs["y"] == plan.run(inputs)["y"]).all()


def test_a_dropped_barrier(plan):
    refused(without(plan, Barrier), "used before the wait or barrier")


def test_a_dropped_load(plan):
    tile = stage_of(plan).calls[0].inputs[1]
    refused(
        changed(plan.schedule, lambda old, new: None if getattr(old, "near", None) is tile else new),
        "before it is written",
    )


def test_a_double_buffer_with_one_slot(plan):
    refused(with_tile(plan, stage_of(plan).calls[0].inputs[0], slots=1), "used before|overwritten")


@pytest.mark.parametrize(("end", "by"), [("first", 1), ("last", -1)])
def test_a_halo_short_by_one(plan, end, by):
    tile = stage_of(plan).calls[0].inputs[0]
    rows = replace(tile.box[0], **{end: getattr(tile.box[0], end) + by})
    refused(with_tile(plan, tile, box=(rows, *tile.box[1:])), "lacks part of what conv2 uses")


def test_a_slot_too_small_for_its_tile(plan):
    tile = stage_of(plan).calls[0].inputs[0]
    refused(with_tile(plan, tile, slot_bytes=tile.slot_bytes - 4), "overflows its slot")


def test_a_misaligned_tile(plan):
    tile = stage_of(plan).calls[0].inputs[0]
    refused(with_tile(plan, tile, offset=tile.offset + 1), "misaligned")


def test_a_missing_last_tile(plan):
    stage = stage_of(plan)
    refused(
        changed(plan.schedule, lambda old, new: replace(new, tiles=new.tiles - 1) if old is stage else new), "cover"
    )


def test_an_overlong_dma_command(plan):
    target = plan.schedule.target
    short = replace(
        plan.schedule, target=target.model_copy(update={"dma": target.dma.model_copy(update={"max_bytes": 64})})
    )
    refused(short, "commands longer than 64 bytes")
    with pytest.raises(ScheduleError, match="longer than the target allows"):
        Executor(short).run(plan.sample_inputs(), check=True)


@pytest.mark.parametrize("memory", [Memory.L1, Memory.L2, Memory.WEIGHTS])
def test_an_arena_one_byte_too_small(plan, memory):
    refused(replace(plan.schedule, sizes=plan.schedule.sizes | {memory: plan.schedule.sizes[memory] - 1}), "outside")


def test_a_budget_one_byte_too_small(plan):
    with pytest.raises(ScheduleError, match="bytes of L1"):
        validate(plan.schedule, plan.schedule.sizes[Memory.L1] - 1, None, None)
