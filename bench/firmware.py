"""Cycles on GVSoC beside the peers', and how well the planner predicts them. Every run's outputs are checked.

    python -m bench.firmware [--target siracusa|gap9] [--predictions]

It reads ../shared, needs GVSoC, and stores its figures for `bench.results`.
"""

import argparse
from math import prod

import tilec
from bench.record import record
from bench.simulator import SIMULATORS, require_simulator, simulate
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


def planned(case, target, l1, engine="cluster"):
    return tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, target=target, l1=l1, engine=engine)


def record_on(target, table, columns, rows):
    """GAP9's tables are stored beside Siracusa's, as `cycles-gap9` and so on."""
    name = table if target == "siracusa" else f"{table}-{target}"
    record("firmware", name, columns, rows, hardware=SIMULATORS[target])


def macs(plan):
    return sum(prod(loop.extent for loop in layer.loops) for layer in layers(plan.graph.nodes) if contraction(layer))


def own_cycles(case, target):
    """The cycles, and those as a cell with the multiply-accumulates per cycle."""
    plan = planned(case, target, 64000)
    cycles = simulate(plan, case.outputs, case.atol)["cycles"]
    return cycles, f"{cycles:,} ({macs(plan) / cycles:.1f})"


def record_cycles(known, target):
    ours, cells = zip(*(own_cycles(known[f"Models-MLPerf-{model}"], target) for model in MODELS))
    qdq_cells = [own_cycles(known[name], target)[1] for name in MODELS.values()]
    own_rows = [["As Deeploy ships it", *cells], ["As a QDQ file", *qdq_cells]]
    record_on(target, "cycles", ["Cycles (MAC/cycle)", *MODELS], own_rows)
    peer_rows = [
        [peer, *(f"{theirs:,} ({own / theirs:.2f})" if theirs else "-" for own, theirs in zip(ours, figures))]
        for peer, figures in PEERS.items()
    ]
    record_on(target, "peers", ["Their cycles (tilec's over theirs)", *MODELS], peer_rows)


def prediction(case, target, l1="64k", engine="cluster"):
    """The cells of the case's row, and the prediction's relative error if it was simulated."""
    try:
        plan = planned(case, target, l1, engine)
    except FitError as error:
        return ["-", f"does not fit {error.memory.upper()}", "-"], None
    predicted = plan.summary()["cycles"]
    if target == "gap9" and plan.summary()["l3_bytes"]:
        return [f"{predicted:,}", "needs L3", "-"], None
    if predicted > MOST_SIMULATED_CYCLES:
        return [f"{predicted:,}", "too long", "-"], None
    cycles = simulate(plan, case.outputs, case.atol)["cycles"]
    return [f"{predicted:,}", f"{cycles:,}", f"{predicted / cycles - 1:+.1%}"], predicted / cycles - 1


def record_predictions(target):
    rows, errors = [], []
    for name, case in cases("models").items():
        cells, error = prediction(case, target)
        rows.append([name, *cells])
        errors += [] if error is None else [abs(error)]
        print(f"{name}: {cells[-1]}", flush=True)
    close = sum(error <= TOLERANCE for error in errors)
    rows.append([f"**Within {TOLERANCE:.0%}**", "", "", f"**{close} of {len(errors)}**"])
    record_on(target, "predictions", ["Model", "Predicted", "Simulated", "Error"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=SIMULATORS, default="siracusa")
    parser.add_argument("--predictions", action="store_true", help="instead, the prediction's error on every model")
    arguments, known = parser.parse_args(), cases("pulp") | cases("models")
    if not known:
        parser.error("../shared/cases is absent")
    require_simulator(parser, arguments.target)
    if arguments.predictions:
        record_predictions(arguments.target)
    else:
        record_cycles(known, arguments.target)


if __name__ == "__main__":
    main()
