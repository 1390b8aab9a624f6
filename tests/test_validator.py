"""Each check can fail: a schedule with one fault put in is refused, or else it still gives the same outputs."""

import os
from dataclasses import replace

import numpy as np
import pytest

import tilec
from tests.models import model
from tests.schedules import PLANS, Mutator, changed, parts_of, plan_of, with_part, without_part
from tilec.host.executor import Executor
from tilec.ir.errors import ScheduleError
from tilec.ir.memories import PREFETCHES, Memory
from tilec.ir.schedule import Barrier, Begin, Call, Digit, Move, ReadFlag, Rerun, Span, Tile, Trigger, Wait
from tilec.planner.groups import fused_groups, single
from tilec.planner.options import Catalogue, Option
from tilec.planner.planning import placed
from tilec.planner.solver import Choice
from tilec.validate import clock, validate

MUTANTS = int(os.environ.get("TILEC_MUTATIONS", "120"))


@pytest.fixture(scope="module")
def plan():
    return plan_of("plain")


def stage_of(plan):
    return next(stage for stage in plan.schedule.stages if stage.calls[-1].name == "conv2")


def with_tile(plan, tile, **changes):
    return with_part(plan.schedule, tile, **changes)


def without(plan, kind):
    stage = stage_of(plan)
    body = tuple(step for step in stage.body if not isinstance(step, kind))
    return replace(plan.schedule, body=tuple(replace(x, body=body) if x is stage else x for x in plan.schedule.body))


def refused(schedule, message):
    with pytest.raises(ScheduleError, match=message):
        validate(schedule, None, None, None)


def test_an_unchanged_copy_passes(plan):
    copy = changed(plan.schedule, lambda _, new: replace(new))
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
        "is never loaded",
    )


def test_a_load_that_skips_every_other_tile(plan):
    load = next(step for step in stage_of(plan).body if isinstance(step, Move) and step.inbound)
    refused(with_part(plan.schedule, load, trigger=Trigger(1, 2 * load.trigger.period)), "read before it is written")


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


def same_outputs(plan, schedule):
    inputs = plan.sample_inputs()
    expected, found = plan.run(inputs), Executor(schedule).run(inputs, check=True).outputs
    return all(np.allclose(found[name], expected[name], rtol=0, atol=1e-4) for name in expected)


def rerun_of(schedule):
    return parts_of(schedule.body, Rerun)[0]


def test_the_plans_use_what_they_are_named_for():
    def has(name, kind, holds):
        return any(map(holds, parts_of(plan_of(name).schedule.body, kind)))

    assert any({"conv1", "conv2"} <= {call.name for call in x.calls} for x in plan_of("fused").schedule.stages)
    assert has("l3", Move, lambda move: move.far.memory == Memory.L3 and move.inbound)
    assert has("l3", Move, lambda move: move.far.memory == Memory.L3 and not move.inbound)
    assert has("prefetch", Move, lambda move: move.for_next_stage)
    assert has("split sums", Call, lambda call: call.partial)
    assert has("loop", Tile, lambda tile: tile.steps)
    assert has("branch", Rerun, lambda rerun: rerun.condition)
    assert plan_of("in place").planned.choice.options[0].overwrites


@pytest.mark.parametrize("name", PLANS)
def test_a_damaged_schedule_is_refused_or_gives_the_same_outputs(name):
    plan, refusals = plan_of(name), 0
    for seed in range(MUTANTS):
        mutant, damage = Mutator(plan.schedule, seed).mutant()
        try:
            validate(mutant, None, None, None)
        except ScheduleError:
            refusals += 1
        else:
            assert same_outputs(plan, mutant), f"seed {seed}: {damage}"
    assert 0 < refusals < MUTANTS


# Coverage.


def test_every_tile_computes_the_first_rows():
    plan = tilec.plan(model("(float[64,16] x) => (float[64,16] y) { y = Tanh (x) }"), tile="tanh1:d0=16,d1=16")
    rows = plan.schedule.stages[0].calls[0].ranges[0]
    broken = with_part(plan.schedule, rows, terms=())
    refused(broken, "do not cover tanh1 exactly once")
    assert not same_outputs(plan, broken)


def test_tiles_that_cover_each_loop_but_only_the_diagonal():
    proto = model("(float[8,8] x) => (float[8,8] y) { y = Tanh (x) }")
    schedule = tilec.plan(proto, tile="tanh1:d0=4,d1=4", buffering="single").schedule
    refused(with_part(schedule, Digit(2, 2, wraps=False), period=1, wraps=True), "do not cover tanh1 exactly once")


def test_a_sum_taken_backwards():
    plan = plan_of("split sums")
    terms = plan.schedule.stages[0].calls[0].ranges[-1]
    ((digit, size),) = terms.terms
    broken = with_part(plan.schedule, terms, terms=((digit, -size),), first=16, last=23)
    refused(broken, "from their first piece to their last")
    assert not same_outputs(plan, broken)


def test_two_sums_that_share_their_running_totals():
    proto = model("(float[8,24] x) => (float[8,6] y) { y = MatMul (x, w) }", w=(24, 6))
    schedule = tilec.plan(proto, tile="matmul1:m=4,n=6,k=12", buffering="single").schedule
    outer, inner = Digit(2, 2, wraps=False), Digit(1, 2)

    def swapped(old, new):
        if isinstance(new, Tile | Trigger):
            return replace(new, period=1, **({"phase": 0} if isinstance(new, Trigger) else {}))
        return {outer: inner, inner: outer}.get(old, new)

    refused(changed(schedule, swapped), "starts a sum before it has finished another")


def test_a_fused_producer_that_leaves_out_the_halo():
    plan = plan_of("fused")
    call = next(call for call in parts_of(plan.schedule.body, Call) if call.name == "conv1")
    ranges = tuple(replace(span, last=span.last - 1) if span.terms else span for span in call.ranges)
    broken = with_part(plan.schedule, call, ranges=ranges)
    refused(broken, "conv1 computes only part of its fused tile")
    assert not same_outputs(plan, broken)


def test_a_store_of_more_than_was_computed():
    plan = tilec.plan(
        model("(float[8,6] x) => (float[8,6] y) { y = MatMul (x, w) }", w=(6, 6)), tile="matmul1:m=4,n=6,k=6"
    )
    result = plan.schedule.stages[0].calls[0].outputs[0]
    whole = {"box": (Span.whole(8), Span.whole(6)), "offset": 4096, "slot_bytes": 192}
    broken = replace(with_part(plan.schedule, result, **whole), sizes=plan.schedule.sizes | {Memory.L1: 8192})
    refused(broken, "store more than was computed")
    assert not same_outputs(plan, broken)


# Order.


@pytest.mark.parametrize("half", [0, 1])
def test_half_of_a_concat_is_never_computed(half):
    plan = plan_of("concat")
    broken = without_part(plan.schedule, plan.schedule.body[half])
    refused(broken, "is never called")
    assert not same_outputs(plan, broken)


def test_half_of_a_concat_is_computed_too_late():
    schedule = plan_of("concat").schedule
    first, second, reader = schedule.body
    refused(replace(schedule, body=(first, reader, second)), "runs out of order")


def test_a_stage_runs_twice(plan):
    refused(replace(plan.schedule, body=plan.schedule.body + plan.schedule.body[-1:]), "is called twice")


def test_layers_that_share_only_an_input_run_in_either_order():
    text = "(float[4,6] x) => (float[4,6] y, float[4,6] z) { y = MatMul (x, w) z = MatMul (x, w) }"
    schedule = tilec.plan(model(text, w=(6, 6)), no_fuse=True).schedule
    validate(replace(schedule, body=schedule.body[::-1]), None, None, None)


def test_a_stage_moved_out_of_its_loop():
    schedule = plan_of("loop").schedule
    rerun = rerun_of(schedule)
    shorter = with_part(schedule, rerun, body=rerun.body[:-1])
    refused(replace(shorter, body=shorter.body + rerun.body[-1:]), "is never called")


def test_a_call_of_another_computation(plan):
    call = stage_of(plan).calls[0]
    refused(with_part(plan.schedule, call, layer=replace(call.layer, reducer="max")), "not the graph's layer")


def test_a_call_that_reads_its_input_transposed(plan):
    call = stage_of(plan).calls[0]
    x, *others = call.layer.inputs
    turned = replace(x, view=x.view.permute([1, 0, 2]))
    layer = replace(call.layer, inputs=(turned, *others))
    refused(with_part(plan.schedule, call, layer=layer), "not the graph's layer")


# Routes.


@pytest.mark.parametrize("name", PLANS)
def test_every_tile_at_home_must_be_its_view(name):
    schedule = plan_of(name).schedule
    for tile in parts_of(schedule.body, Tile):
        if tile.strides is not None:
            refused(with_part(schedule, tile, offset=tile.offset + tile.itemsize), "does not start where its view does")
        if tile.strides:
            refused(with_part(schedule, tile, strides=tuple(x // 2 for x in tile.strides)), "other strides")
        if tile.steps:
            refused(with_part(schedule, tile, steps=()), "steps through a loop otherwise")


def test_a_branch_on_the_other_condition_or_on_none():
    schedule = plan_of("branch").schedule
    one, other = parts_of(schedule.body, Rerun)
    refused(with_part(schedule, one, condition=other.condition), "not in its buffer")
    refused(with_part(schedule, one, condition=None), "wrong condition")


def test_the_last_tile_is_stored_somewhere_else(plan):
    store = next(step for step in stage_of(plan).epilogue if isinstance(step, Move))
    refused(with_part(plan.schedule, store, far=replace(store.far, offset=0)), "not always in one place")


def test_a_prefetch_two_stages_early():
    schedule = plan_of("prefetch").schedule
    load = next(
        step
        for step in schedule.body[1].prologue + schedule.body[1].body
        if isinstance(step, Move) and step.for_next_stage
    )
    broken = without_part(schedule, load)
    refused(with_part(broken, broken.body[0], body=(load, *broken.body[0].body)), "serves no operand")


# Updates.


def fused_loop_body(body, **weights):
    """A loop over `h` whose whole body is one stage of several tiles, whatever the planner would choose."""
    text = f"""(float[1,1,24,24] x) => (float[1,1,24,24] y) {{
        y = Loop (n, "", x) <body = step (int64 i, bool c, float[1,1,24,24] h) => (bool d, float[1,1,24,24] g) {{
            d = Identity (c)
            {body}
        }}>
    }}"""
    plan = tilec.plan(model(text, n=np.array(3), **weights), l1="4k", no_fuse=True)
    timeline, settings = plan.planned.timeline, plan.request.settings
    groups = single(timeline, 0), list(fused_groups(timeline, len(timeline) - 1))[-1]
    assert groups[1].first == 1
    catalogue = Catalogue(timeline, settings, 4096)
    variants = [catalogue.variants(group)[0] for group in groups]
    choice = Choice(tuple(Option(variant, catalogue.front(variant).best(4096, 0)) for variant in variants))
    return plan, placed(timeline, choice, frozenset(), settings, 4096).schedule


def test_a_state_replaced_while_the_next_tile_needs_its_halo():
    body = "a = Conv <pads = [1,1,1,1]> (h, w1) g = Conv <pads = [1,1,1,1]> (a, w2)"
    plan, schedule = fused_loop_body(body, w1=(4, 1, 3, 3), w2=(1, 4, 3, 3))
    refused(schedule, "still needs the old values")
    assert not same_outputs(plan, schedule)


def test_a_state_may_be_replaced_tile_by_tile_without_a_halo():
    plan, schedule = fused_loop_body("a = Conv (h, w1) g = Conv (a, w2)", w1=(4, 1, 1, 1), w2=(1, 4, 1, 1))
    validate(schedule, None, None, None)
    assert schedule.stages[1].tiles > 1 and same_outputs(plan, schedule)


# Methods, batches and flags.


def test_scratch_one_word_too_small():
    plan = tilec.plan(model("(float[1,3,12,12] x) => (y) { y = Conv (x, w) }", w=(8, 3, 5, 5)))
    (call,) = (call for call in parts_of(plan.schedule.body, Call) if call.scratch)
    box = (Span.whole(call.scratch.slot_bytes - 4),)
    refused(with_part(plan.schedule, call.scratch, box=box, slot_bytes=box[0].ceiling), "conv1 has too little scratch")
    refused(with_part(plan.schedule, call, scratch=None), "conv1 has too little scratch")


def test_a_method_that_declines_its_tiles():
    proto = model("(float[1,4,12,12] x) => (y) { y = Conv <group = 4> (x, w) }", w=(4, 1, 3, 3))
    plan = tilec.plan(proto, tile="conv1:kh=1")
    (call,) = (call for call in parts_of(plan.schedule.body, Call) if call.partial)
    window, _ = plan.request.settings.engines[-1].offers(call.layer)
    refused(with_part(plan.schedule, call, method=window), "window declines conv1: its tiles split the window")


def test_a_dropped_begin(plan):
    refused(without(plan, Begin), "outside a batch of its channel")


def test_a_load_that_joins_the_prefetch():
    schedule = plan_of("prefetch").schedule
    stage = next(stage for stage in schedule.stages if any(getattr(x, "for_next_stage", 0) for x in stage.body))
    begin = next(step for step in stage.body if isinstance(step, Begin) and step.channel in PREFETCHES)
    opened, *loads = stage.prologue
    body = tuple(step for step in stage.body if step is not begin)
    refused(
        with_part(schedule, stage, prologue=(opened, replace(begin, trigger=Trigger()), *loads), body=body), "batch"
    )


@pytest.mark.parametrize("head", [(ReadFlag(), Barrier()), (Barrier(), ReadFlag()), ()])
def test_a_flag_that_is_not_read_between_barriers(head):
    schedule = plan_of("branch").schedule
    refused(with_part(schedule, parts_of(schedule.body, Rerun)[0], head=head), "between two barriers")


@pytest.mark.parametrize("buffering", ["single", "double"])
def test_a_stage_counted_in_short_gets_the_verdict_of_the_whole(buffering, monkeypatch):
    text = "(float[22,26] x) => (y) { y = MatMul (x, w) }"
    plan = tilec.plan(model(text, w=(26, 21)), l1=200, l2=1200, buffering=buffering, tile="matmul1:m=2,n=1,k=2")
    mutator, verdicts = Mutator(plan.schedule, 0), []

    def is_valid(schedule, most_whole_tiles):
        monkeypatch.setattr(clock, "MOST_WHOLE_TILES", most_whole_tiles)
        try:
            validate(schedule, None, None, None)
        except ScheduleError:
            return False
        return True

    assert is_valid(plan.schedule, 0) and plan.summary()["l3_bytes"]
    (stage,) = plan.schedule.stages
    assert clock.clock_of(stage).period(stage.tiles) < stage.tiles / 3
    for _ in range(4 * MUTANTS):
        mutant, change = mutator.mutant()
        verdicts.append(is_valid(mutant, 2**30))
        assert is_valid(mutant, 0) == verdicts[-1], change
    assert any(verdicts) and not all(verdicts)
