"""An accelerator is the validator's third actor, and works one tile ahead of the cores."""

from dataclasses import replace

import pytest

import tilec
from tests.schedules import with_part
from tests.test_accelerators import PADS, convolutions
from tests.test_validator import refused
from tilec.ir.memories import Memory
from tilec.ir.schedule import Await, Barrier, Call, Home, Trigger
from tilec.ir.schedule_text import schedule_text


@pytest.fixture(scope="module")
def schedule():
    """The cores gather each tile's windows, and scale its sums."""
    proto = convolutions(((1, 16, 24, 12), (32, 16, 5, 5), PADS))
    return tilec.plan(proto, buffering="double", tile="qlinearconv1:h=4,w=10,c=32").schedule


def stage_of(schedule):
    return next(stage for stage in schedule.stages if stage.calls[0].chain)


def with_steps(schedule, part, change):
    """`change` gives the steps that replace one."""
    stage = stage_of(schedule)
    steps = tuple(new for step in getattr(stage, part) for new in change(step))
    assert steps != getattr(stage, part)
    return replace(schedule, body=tuple(replace(x, **{part: steps}) if x is stage else x for x in schedule.body))


def test_the_next_job_is_queued_before_the_cores_finish_this_one(schedule):
    text = schedule_text(schedule)
    loop = text[text.index("for t <", text.index(": qlinearconv1")) :]
    steps = ["by cluster/gather", "start qlinearconv1 by neureka/job", "await neureka, but for", "by cluster/scale"]
    assert sorted(steps, key=loop.index) == steps
    assert [call.trigger.shift for call in stage_of(schedule).calls] == [1, 1, 0]


@pytest.mark.parametrize("but_latest", [False, True])
def test_results_are_not_read_before_their_wait(schedule, but_latest):
    def dropped(step):
        return [] if isinstance(step, Await) and step.but_latest == but_latest else [step]

    refused(with_steps(schedule, "body", dropped), "wait|still in use")


def test_a_wait_that_leaves_the_last_job_running_does_not_end_it(schedule):
    refused(
        with_steps(schedule, "body", lambda x: [replace(x, but_latest=True) if isinstance(x, Await) else x]), "wait"
    )


def test_the_other_cores_learn_of_a_jobs_end_only_at_a_barrier(schedule):
    body = stage_of(schedule).body
    after_waits = body[max(place for place, step in enumerate(body) if isinstance(step, Await)) + 1]
    assert after_waits == Barrier()
    refused(with_steps(schedule, "body", lambda step: [] if step is after_waits else [step]), "used before")


@pytest.mark.parametrize("part", [0, 1])
def test_what_is_handed_over_needs_two_slots(schedule, part):
    refused(with_part(schedule, stage_of(schedule).calls[part].outputs[0], slots=1), "used before|still in use")


def test_the_first_tile_is_started_before_the_loop(schedule):
    refused(
        with_steps(schedule, "prologue", lambda step: [] if isinstance(step, Call) else [step]), "never for its first"
    )


def test_each_part_of_a_layer_is_called(schedule):
    gather = stage_of(schedule).calls[0]
    refused(with_steps(schedule, "body", lambda step: [] if step is gather else [step]), "parts are not each called")


def test_no_call_is_two_tiles_ahead(schedule):
    job = stage_of(schedule).calls[1]
    refused(with_steps(schedule, "body", lambda x: [replace(x, trigger=Trigger(2)) if x is job else x]), "another tile")


@pytest.mark.parametrize(
    ("operand", "memory"), [(0, Memory.L2), (1, Memory.WEIGHTS), (1, Memory.L1), (2, Memory.WEIGHT_MEMORY)]
)
def test_a_job_gets_no_address_that_it_cannot_reach(schedule, operand, memory):
    tile = stage_of(schedule).calls[1].inputs[operand]
    job = stage_of(schedule).calls[1]
    moved = replace(tile, memory=memory, offset=0)
    inputs = tuple(moved if x is tile else x for x in job.inputs)
    wrong = with_steps(schedule, "body", lambda step: [replace(step, inputs=inputs) if step is job else step])
    homes = wrong.homes | ({tile.buffer: Home(memory, 0)} if tile.strides else {})
    refused(replace(wrong, homes=homes, sizes=dict.fromkeys(Memory, 1 << 20)), "cannot reach an operand")
