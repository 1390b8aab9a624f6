"""Cycles on GVSoC beside the peers', and how well the planner predicts them. Every run's outputs are checked.

    python -m bench.firmware [--predictions]

It reads ../shared, needs GVSoC, and stores its figures for `bench.results`.
"""

import argparse
from math import prod

import tilec
from bench.record import record
from bench.simulator import SIMULATOR, require_simulator, simulate
from harness.cases import cases
from tilec.ir.errors import FitError
from tilec.ir.graph import layers
from tilec.kernels.contraction import contraction

# Each model as Deeploy ships it, and the same network as a QDQ file.
MODELS = {
    "KeywordSpotting": "mlperf-kws-int8",
    "ImageClassification": "mlperf-resnet8-int8",
    "VisualWakeWords": "mlperf-vww-int8",
    "AnomalyDetection": "mlperf-ad-int8",
}
# Their cycles for each of MODELS. The results page says how each is known.
PEERS = {
    "GreenWaves' tools, GAP9 with NE16": (176_000, 228_000, 416_000, 65_000),
    "Deeploy's pull request 183, GAP9 with NE16": (None, None, 518_848, None),
    "Deeploy bf64cfa, Siracusa's cores": (743_432, 1_429_113, 2_950_445, 70_019),
}
MOST_SIMULATED_CYCLES = 30_000_000  # As predicted. GVSoC takes over a minute for more.
TOLERANCE = 0.15


def planned(case, l1):
    return tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, l1=l1)


def macs(plan):
    return sum(prod(loop.extent for loop in layer.loops) for layer in layers(plan.graph.nodes) if contraction(layer))


def own_cycles(case):
    """The cycles, and those as a cell with the multiply-accumulates per cycle."""
    plan = planned(case, 64000)
    cycles = simulate(plan, case.outputs, case.atol)["cycles"]
    return cycles, f"{cycles:,} ({macs(plan) / cycles:.1f})"


def record_cycles(known):
    ours, cells = zip(*(own_cycles(known[f"Models-MLPerf-{model}"]) for model in MODELS))
    own_rows = [["As Deeploy ships it", *cells], ["As a QDQ file", *(own_cycles(known[x])[1] for x in MODELS.values())]]
    record("firmware", "cycles", ["Cycles (MAC/cycle)", *MODELS], own_rows, hardware=SIMULATOR)
    peer_rows = [
        [peer, *(f"{theirs:,} ({own / theirs:.2f})" if theirs else "-" for own, theirs in zip(ours, figures))]
        for peer, figures in PEERS.items()
    ]
    record("firmware", "peers", ["Their cycles (tilec's over theirs)", *MODELS], peer_rows, hardware=SIMULATOR)


def prediction(case):
    """The cells of the case's row, and the prediction's relative error if it was simulated."""
    try:
        plan = planned(case, "64k")
    except FitError as error:
        return ["-", f"does not fit {error.memory.upper()}", "-"], None
    predicted = plan.summary()["cycles"]
    if predicted > MOST_SIMULATED_CYCLES:
        return [f"{predicted:,}", "too long", "-"], None
    cycles = simulate(plan, case.outputs, case.atol)["cycles"]
    return [f"{predicted:,}", f"{cycles:,}", f"{predicted / cycles - 1:+.1%}"], predicted / cycles - 1


def record_predictions():
    rows, errors = [], []
    for name, case in cases("models").items():
        cells, error = prediction(case)
        rows.append([name, *cells])
        errors += [] if error is None else [abs(error)]
        print(f"{name}: {cells[-1]}", flush=True)
    close = sum(error <= TOLERANCE for error in errors)
    rows.append([f"**Within {TOLERANCE:.0%}**", "", "", f"**{close} of {len(errors)}**"])
    record("firmware", "predictions", ["Model", "Predicted", "Simulated", "Error"], rows, hardware=SIMULATOR)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--predictions", action="store_true", help="instead, the prediction's error on every model")
    arguments, known = parser.parse_args(), cases("pulp") | cases("models")
    if not known:
        parser.error("../shared/cases is absent")
    require_simulator(parser)
    if arguments.predictions:
        record_predictions()
    else:
        record_cycles(known)


if __name__ == "__main__":
    main()
