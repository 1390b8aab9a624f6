"""Each chip's measured stages. A line holds one stage's decisions, as a plan file does, and its cycles.

The decisions are replayed, never made again, so the data outlive any change to the planner's search.
"""

import json
from collections import defaultdict
from pathlib import Path

from bench.cost_model.workloads import WORKLOADS
from tilec.planner.decisions import Decision, decisions, replay
from tilec.plans.flags import read_flags
from tilec.plans.graphs import model_graph, streamlined
from tilec.readers.source import open_model


def _data(target):
    return Path(__file__).with_name(f"stages_{target}.jsonl")


def flags_of(target, name):
    return {"target": target, "l1": WORKLOADS[name][1], "engine": "cluster"}


def read_stages(target):
    """By workload."""
    stages = defaultdict(list)
    for line in _data(target).read_text().splitlines() if _data(target).exists() else ():
        stage = json.loads(line)
        stages[stage.pop("workload")].append(stage)
    return dict(stages)


def write_stages(target, stages):
    lines = ({"workload": name, **stage} for name in WORKLOADS for stage in stages.get(name, ()))
    _data(target).write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def stages_of(plan, cycles):
    """`cycles` are those of each stage, over all of its runs."""
    pairs = zip(decisions(plan.planned), cycles, strict=True)
    return [{"cycles": count, **decision.model_dump(exclude_defaults=True)} for decision, count in pairs]


def replayed(target, name, stages):
    """The plan that was measured. Raises ScheduleError if the model now becomes other layers."""
    make_model, _ = WORKLOADS[name]
    request = read_flags(flags_of(target, name))
    graph = streamlined(model_graph(open_model(make_model()), request, {}), request.settings)
    made = [Decision(**{key: value for key, value in stage.items() if key != "cycles"}) for stage in stages]
    return replay(graph, made, request.settings, set())
