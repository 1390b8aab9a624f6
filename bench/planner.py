"""Traffic, memory and planning time beside Deeploy's published plans. Every plan is run and checked.

    python -m bench.planner [--gvsoc] [--peer CHECKOUT]

It reads ../shared, and stores its figures for `bench.results`. Bytes are planned, and confirmed by counting on the
host.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tilec
from bench.record import commit_of, record
from bench.simulator import SIMULATOR, require_simulator, simulate
from harness.cases import cases
from harness.runs import check_plan_as_c, run_plan

MODELS = ("KeywordSpotting", "ImageClassification", "VisualWakeWords", "AnomalyDetection")
# Flags, figure, and Deeploy 0.2.1's figure for each model.
ROWS = (
    ({"l1": 64000, "objective": "traffic"}, "dma_bytes", (195_299, 359_946, 1_060_482, 281_680)),
    ({"l1": 16000, "objective": "traffic"}, "dma_bytes", (267_747, 947_466, 1_417_770, 286_800)),
    ({"l1": 64000, "objective": "memory"}, "l2_bytes", (12_800, 49_152, 73_728, 768)),
    ({"l1": "min"}, "l1_bytes", (1_682, 14_672, 6_727, 11_314)),
)
LLAMA = "Models-microLlama-INT8-microLlama8"
LARGE_MODELS = (
    ("torch-mbv2-224-int8", {"l2": "8M", "objective": "memory"}),
    ("torch-mbv2-224-int8", {"l2": "256k"}),
    ("mlperf-vww-f32", {"l2": "256k"}),
    (LLAMA, {"l2": "256k"}),
)
TIMED_BUDGETS = ("64000", "16000", "min")
TIMED_RUNS = 3
# Prints the CPU seconds for each model at each size of L1, with the tilec of the folder that it runs in.
TIMER = """
import gc, sys, time, numpy, tilec
tilec.plan("demo:autoencoder")
for l1 in sys.argv[1].split(","):
    for folder in sys.argv[2:]:
        gc.collect()  # Else a full collection, as long as a small model's planning, falls to any of them.
        inputs, start = dict(numpy.load(f"{folder}/inputs.npz")), time.process_time()
        tilec.plan(f"{folder}/model.onnx", inputs=inputs, l1=l1)
        print(time.process_time() - start)
"""


def checked(case, **flags):
    """The plan, on the cores as Deeploy's are, and the CPU seconds that planning took."""
    start = time.process_time()
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, engine="cluster", **flags)
    seconds = time.process_time() - start
    case.check(run_plan(plan, case.inputs))
    return plan, seconds


def typed(flags):
    return " ".join(f"--{key} {value}" for key, value in flags.items())


def record_bytes(mlperf):
    rows = []
    for flags, figure, peers in ROWS:
        ours = [checked(case, **flags)[0].summary()[figure] for case in mlperf]
        rows.append([f"`{figure}`, `{typed(flags)}`", *(f"{own:,} ({own / x:.2g})" for own, x in zip(ours, peers))])
    record("planner", "bytes", ["Bytes (over Deeploy's)", *MODELS], rows)


def record_large_models(known):
    rows = []
    for name, flags in LARGE_MODELS:
        plan, seconds = checked(known[name], l1="64k", **flags)
        with tempfile.TemporaryDirectory() as folder:
            check_plan_as_c(plan, known[name].outputs, folder, known[name].atol)
        figures = [f"{plan.summary()[key]:,}" for key in ("l2_bytes", "l3_traffic_bytes")]
        rows.append([f"{name.removeprefix('Models-')}, `{typed(flags)}`", *figures, f"{seconds:.1f}"])
    record("planner", "large", ["At `--l1 64k`", "`l2_bytes`", "`l3_traffic_bytes`", "Planning, CPU s"], rows)


def planning_seconds(checkout, mlperf):
    """By size of L1 and model."""
    command = [sys.executable, "-c", TIMER, ",".join(TIMED_BUDGETS), *(case.folder for case in mlperf)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    printed = subprocess.check_output(command, cwd=checkout, env=environment)
    return np.array(printed.split(), float).reshape(len(TIMED_BUDGETS), len(mlperf))


def record_planning_time(mlperf, peer):
    """The two take turns, as the machine's speed drifts, and each one's least time counts."""
    checkouts = [Path(__file__).resolve().parents[1], *([peer.resolve()] if peer else [])]
    ours, *theirs = np.min([[planning_seconds(x, mlperf) for x in checkouts] for _ in range(TIMED_RUNS)], axis=0)
    heading, cells = "CPU s", [[f"{seconds:.2f}" for seconds in row] for row in ours]
    if peer:
        heading, ratios = f"CPU s (over {commit_of(peer)}'s)", ours / theirs[0]
        cells = [[f"{cell} ({ratio:.2f})" for cell, ratio in zip(*row)] for row in zip(cells, ratios)]
    record("planner", "time", [heading, *MODELS], ([f"`--l1 {l1}`", *row] for l1, row in zip(TIMED_BUDGETS, cells)))


def simulated_cycles(case, **flags):
    return simulate(checked(case, **flags)[0], case.outputs, case.atol)["cycles"]


def record_simulated(mlperf, known):
    ratios = []
    for case in mlperf:
        large, small = (simulated_cycles(case, l1=l1) for l1 in (64000, 16000))
        large_plain, small_plain = (simulated_cycles(case, l1=l1, no_fuse=True) for l1 in (64000, 16000))
        ratios.append([f"{ratio:.2f}" for ratio in (small / large, large / large_plain, small / small_plain)])
    labels = "`--l1 16000` over `--l1 64000`", "Over `--no-fuse`, at 64000", "Over `--no-fuse`, at 16000"
    record("planner", "ratios", ["Cycles", *MODELS], map(list, zip(labels, *ratios)), hardware=SIMULATOR)
    rows = [
        [name.removeprefix("Models-"), f"{simulated_cycles(known[name], l1='64k', l2='256k'):,}"]
        for name in ("mlperf-vww-f32", LLAMA)
    ]
    record("planner", "l3", ["At `--l1 64k --l2 256k`", "Cycles"], rows, hardware=SIMULATOR)


def residual_stack(blocks):
    """Residual blocks whose widths vary, so that few layers share a shape."""
    generator, nodes, weights, name = np.random.default_rng(0), [], [], "x"
    for block in range(blocks):
        width = int(generator.integers(8, 72))
        for layer, shape, source in (
            (f"a{block}", (width, 16, 3, 3), name),
            (f"b{block}", (16, width, 1, 1), f"a{block}"),
        ):
            weights.append(numpy_helper.from_array(generator.standard_normal(shape, np.float32), f"w{layer}"))
            nodes.append(helper.make_node("Conv", [source, f"w{layer}"], [layer], auto_pad="SAME_UPPER"))
        nodes.append(helper.make_node("Add", [name, f"b{block}"], [name := f"sum{block}"]))
    ports = [[helper.make_tensor_value_info(port, TensorProto.FLOAT, (1, 16, 16, 16))] for port in ("x", name)]
    return helper.make_model(helper.make_graph(nodes, "stack", *ports, weights))


def record_scaling():
    rows = []
    for blocks in (20, 200):
        model, start = residual_stack(blocks), time.process_time()
        tilec.plan(model, l1="64k", l2="64M")
        seconds = time.process_time() - start
        tracemalloc.start()
        tilec.plan(model, l1="64k", l2="64M")
        rows.append([str(len(model.graph.node)), f"{seconds:.1f}", f"{tracemalloc.get_traced_memory()[1] / 2**20:.0f}"])
        tracemalloc.stop()
    record("planner", "scaling", ["Nodes", "CPU s", "Python's peak memory, MiB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gvsoc", action="store_true", help="also simulate")
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="another tilec, to compare planning time with")
    options, known = parser.parse_args(), cases("pulp") | cases("models")
    if not known:
        parser.error("../shared/cases is absent")
    if options.peer and not (options.peer / "tilec").is_dir():
        parser.error(f"--peer: {options.peer} is no checkout of tilec")
    if options.gvsoc:
        require_simulator(parser)
    mlperf = [known[f"Models-MLPerf-{model}"] for model in MODELS]
    record_bytes(mlperf)
    record_large_models(known)
    record_planning_time(mlperf, options.peer)
    if options.gvsoc:
        record_simulated(mlperf, known)
    record_scaling()


if __name__ == "__main__":
    main()
