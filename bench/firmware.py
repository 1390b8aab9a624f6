"""Cycles on GVSoC beside Deeploy's, and how well the planner predicts them. Every run's outputs are checked.

    python -m bench.firmware [--predictions]

It reads ../shared and needs `gvsoc` on PATH.
"""

import argparse
import shutil
import tempfile
from math import prod

import tilec
from harness.cases import cases
from harness.runs import check_plan_as_c
from tilec.ir.graph import layers
from tilec.kernels.contraction import contraction

# Deeploy bf64cfae's best cycles in the same simulator, and the same network as a QDQ file.
MODELS = {
    "KeywordSpotting": (743_432, "mlperf-kws-int8"),
    "VisualWakeWords": (2_950_445, "mlperf-vww-int8"),
    "ImageClassification": (1_429_113, "mlperf-resnet8-int8"),
    "AnomalyDetection": (70_019, "mlperf-ad-int8"),
}
# The cost model was not fitted to these.
HELD_OUT = (
    "mlperf-vww-int8",
    "mlperf-sww-int8",
    "mlperf-resnet8-f32",
    "public-mnist-opset7",
    "public-dtln",
    "torch-tcn-legacy",
    "torch-llama-step-dynamo",
    "Models-CCT-FP32-CCT_1_32_32_32",
    "Models-CCT-Int-ICCT_8",
    "Models-microLlama-INT8-microLlama1",
)
BUDGETS = ("64k", "16k", "8k")


def simulated(case, l1):
    """The plan, and the cycles of its first inference."""
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, l1=l1)
    with tempfile.TemporaryDirectory() as folder:
        return plan, check_plan_as_c(plan, case.outputs, folder, case.atol, "gvsoc", "CFLAGS=-DRUNS=1")["cycles"]


def macs(plan):
    return sum(prod(loop.extent for loop in layer.loops) for layer in layers(plan.graph.nodes) if contraction(layer))


def print_cycles(known):
    print("| Model | Deeploy | tilec | Ratio | MAC/cycle | As QDQ | Its MAC/cycle |\n|---|" + "--:|" * 6)
    for model, (peer, qdq) in MODELS.items():
        plan, cycles = simulated(known[f"Models-MLPerf-{model}"], 64000)
        qdq_plan, qdq_cycles = simulated(known[qdq], 64000)
        rate, qdq_rate = macs(plan) / cycles, macs(qdq_plan) / qdq_cycles
        print(
            f"| {model} | {peer:,} | {cycles:,} | {peer / cycles:.2f}x | {rate:.1f} "
            f"| {qdq_cycles:,} | {qdq_rate:.1f} ({qdq_rate / rate:.0%}) |",
            flush=True,
        )


def print_predictions(known):
    print(f"| Model | Fitted to it | {' | '.join(BUDGETS)} |\n|---|---|{'--:|' * len(BUDGETS)}")
    for name in (*(f"Models-MLPerf-{model}" for model in MODELS), *HELD_OUT):
        runs = (simulated(known[name], l1) for l1 in BUDGETS)
        cells = [f"{cycles:,} ({plan.summary()['cycles'] / cycles - 1:+.0%})" for plan, cycles in runs]
        fitted = "no" if name in HELD_OUT else "yes"
        print(f"| {name.removeprefix('Models-')} | {fitted} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--predictions", action="store_true", help="simulated cycles with the prediction's error")
    arguments, known = parser.parse_args(), cases("pulp") | cases("models")
    if not known or not shutil.which("gvsoc"):
        parser.error("this needs the cases in ../shared, and gvsoc on PATH")
    (print_predictions if arguments.predictions else print_cycles)(known)


if __name__ == "__main__":
    main()
