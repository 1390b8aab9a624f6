"""Traffic, memory and planning time beside Deeploy's published plans. Every plan is run and checked.

    python -m bench.planner [--gvsoc]

It reads ../shared. Bytes are planned, and confirmed by counting on the host; cycles with --gvsoc are simulated.
"""

import argparse
import tempfile
import time
import tracemalloc

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tilec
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


def checked(case, **flags):
    """The plan, and the CPU seconds that planning took."""
    start = time.process_time()
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, **flags)
    seconds = time.process_time() - start
    case.check(run_plan(plan, case.inputs))
    return plan, seconds


def as_c(plan, case, platform):
    with tempfile.TemporaryDirectory() as folder:
        return check_plan_as_c(plan, case.outputs, folder, case.atol, platform)


def table(known):
    print(f"| | {' | '.join(MODELS)} |\n|---|{'--:|' * len(MODELS)}")
    for flags, figure, peers in ROWS:
        cells = []
        for model, peer in zip(MODELS, peers):
            plan, seconds = checked(known[f"Models-MLPerf-{model}"], **flags)
            cells.append(f"{plan.summary()[figure]:,} ({plan.summary()[figure] / peer:.2g}), {seconds:.1f} s")
        typed = " ".join(f"--{key} {value}" for key, value in flags.items())
        print(f"| `{figure}`, `{typed}` | {' | '.join(cells)} |")
    print()


def large_models(known, gvsoc):
    plan, seconds = checked(known["torch-mbv2-224-int8"], l1="64k", l2="8M", objective="memory")
    print(f"torch-mbv2-224-int8, --objective memory: l2_bytes {plan.summary()['l2_bytes']:,} ({seconds:.1f} s)")
    print(f"{LLAMA}: planned in {checked(known[LLAMA], l1='64k')[1]:.1f} s")
    for name in ("torch-mbv2-224-int8", "mlperf-vww-f32", LLAMA):
        plan, seconds = checked(known[name], l1="64k", l2="256k")
        as_c(plan, known[name], "host")
        summary = plan.summary()
        simulated = (
            f", {as_c(plan, known[name], 'gvsoc')['cycles']:,} simulated"
            if gvsoc and name != "torch-mbv2-224-int8"
            else ""
        )
        print(
            f"{name}, --l2 256k: right on the host and as C; l3_traffic_bytes {summary['l3_traffic_bytes']:,}, "
            f"{summary['cycles']:,} cycles predicted{simulated} ({seconds:.1f} s)"
        )


def simulated_cycles(known):
    print("\n| Simulated cycles | 64000 | over `--no-fuse` | 16000 | over `--no-fuse` | 16000 over 64000 |")
    print(f"|---|{'--:|' * 5}")
    for model in MODELS:
        case = known[f"Models-MLPerf-{model}"]
        (large, large_plain), (small, small_plain) = (
            [as_c(checked(case, l1=l1, no_fuse=plain)[0], case, "gvsoc")["cycles"] for plain in (False, True)]
            for l1 in (64000, 16000)
        )
        ratios = large / large_plain, small / small_plain, small / large
        print(f"| {model} | {large:,} | {ratios[0]:.2f} | {small:,} | {ratios[1]:.2f} | {ratios[2]:.2f} |")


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


def scaling():
    found = []
    for blocks in (20, 200):
        model, start = residual_stack(blocks), time.process_time()
        tilec.plan(model, l1="64k", l2="64M")
        seconds = time.process_time() - start
        tracemalloc.start()
        tilec.plan(model, l1="64k", l2="64M")
        found.append((seconds, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    (seconds, peak), (more_seconds, more_peak) = found
    print(
        f"\n600 nodes over 60: {more_seconds / seconds:.1f}x the CPU time ({more_seconds:.1f} s), "
        f"{more_peak / peak:.1f}x Python's peak memory"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gvsoc", action="store_true", help="also simulate; gvsoc must be on PATH")
    gvsoc, known = parser.parse_args().gvsoc, cases("pulp") | cases("models")
    if not known:
        parser.error("../shared/cases is absent")
    tilec.plan("demo:autoencoder")  # Imports are not planning time.
    table(known)
    large_models(known, gvsoc)
    if gvsoc:
        simulated_cycles(known)
    scaling()


if __name__ == "__main__":
    main()
