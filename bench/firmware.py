"""Cycles on GVSoC beside the peers'. Every run's outputs are checked.

    python -m bench.firmware [--target siracusa|gap9] [--only mlperf|workloads|recurrent|large]

It reads ../shared, needs GVSoC, and stores its figures for `bench.results`.
"""

import argparse

import tilec
from bench.record import record
from bench.simulator import SIMULATORS, require_simulator, simulate
from harness.cases import cases

# Each model as Deeploy ships it, and the same network as a QDQ file.
MODELS = {
    "KeywordSpotting": "mlperf-kws-int8",
    "ImageClassification": "mlperf-resnet8-int8",
    "VisualWakeWords": "mlperf-vww-int8",
    "AnomalyDetection": "mlperf-ad-int8",
}
# The row of ours that is most like theirs, and their cycles for MODELS. The results page says how each is known.
PEERS = {
    "gap9": {
        "GreenWaves' tools, with NE16": ("QDQ, `--requantize shift`", (176_000, 228_000, 416_000, 65_000)),
        "Deeploy's pull request 183, with NE16": ("As Deeploy ships it", (None, None, 518_848, None)),
    },
    "siracusa": {
        "Deeploy bf64cfa, on the cores": (
            "As Deeploy ships it, `--engine cluster`",
            (743_432, 1_429_113, 2_950_445, 70_019),
        ),
    },
}
LARGE = ("torch-mbv2-224-int8", "yolo-int8", "vit-block-int8")
RECURRENT = ("torch-lstm-dynamo", "torch-gru-legacy")
SIZES = ("weight_bytes", "l2_bytes", "l3_traffic_bytes")


def planned(case, target, **flags):
    return tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, target=target, **flags)


def record_on(target, table, columns, rows):
    """GAP9's tables are stored beside Siracusa's, as `cycles-gap9` and so on."""
    name = table if target == "siracusa" else f"{table}-{target}"
    record("firmware", name, columns, rows, hardware=SIMULATORS[target])


def own_cycles(case, target, **flags):
    """The cycles, and those as a cell with the prediction's error. With shifts, the outputs must equal the host's."""
    plan = planned(case, target, **flags)
    expected = (None, 0) if flags.get("requantize") == "shift" else (case.outputs, case.atol)
    cycles = simulate(plan, *expected)["cycles"]
    return cycles, with_error(plan, cycles)


def with_error(plan, cycles):
    return f"{cycles:,} ({plan.summary()['cycles'] / cycles - 1:+.0%})"


def record_cycles(known, target):
    shipped, qdq = [known[f"Models-MLPerf-{model}"] for model in MODELS], [known[name] for name in MODELS.values()]
    ways = {
        "As Deeploy ships it": (shipped, {}),
        "QDQ, `--requantize shift`": (qdq, {"requantize": "shift"}),
        "QDQ": (qdq, {}),
        "As Deeploy ships it, `--engine cluster`": (shipped, {"engine": "cluster"}),
        "QDQ, `--engine cluster`": (qdq, {"engine": "cluster"}),
    }
    found = {way: [own_cycles(case, target, **flags) for case in files] for way, (files, flags) in ways.items()}
    rows = [[way, *(cell for _, cell in cells)] for way, cells in found.items()]
    record_on(target, "cycles", ["Cycles (the prediction's error)", *MODELS], rows)
    peer_rows = [
        [
            peer,
            *(f"{theirs:,} ({own / theirs:.2f})" if theirs else "-" for (own, _), theirs in zip(found[way], figures)),
        ]
        for peer, (way, figures) in PEERS[target].items()
    ]
    record_on(target, "peers", ["Their cycles (tilec's over theirs)", *MODELS], peer_rows)


def record_large(known):
    cells = [own_cycles(known[name], "siracusa", requantize="shift")[1] for name in LARGE]
    record_on("siracusa", "large", ["Cycles (the prediction's error)", *LARGE], [["`--requantize shift`", *cells]])


def record_recurrent(known, target):
    cells = [own_cycles(known[name], target, engine="cluster")[1] for name in RECURRENT]
    record_on(target, "recurrent", ["Cycles (the prediction's error)", *RECURRENT], [[target, *cells]])


def workload_row(case, target):
    plan = planned(case, target, engine="cluster", **case.flags)
    summary = plan.summary()
    sizes = [f"{summary[key]:,}" for key in SIZES]
    if target == "gap9" and summary["l3_bytes"]:
        return [case.name, "needs L3", *sizes]
    return [case.name, with_error(plan, simulate(plan, case.outputs, case.atol)["cycles"]), *sizes]


def record_workloads(target):
    rows = [workload_row(case, target) for case in cases("workloads").values()]
    record_on(target, "workloads", ["Case", "Cycles (the prediction's error)", *(f"`{key}`" for key in SIZES)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=SIMULATORS, default="siracusa")
    parser.add_argument(
        "--only", choices=("mlperf", "workloads", "recurrent", "large"), help="one table; `large` is Siracusa's"
    )
    arguments, known = parser.parse_args(), cases("pulp") | cases("models") | cases("workloads")
    if not known:
        parser.error("../shared/cases is absent")
    require_simulator(parser, arguments.target)
    if arguments.only in (None, "mlperf"):
        record_cycles(known, arguments.target)
    if arguments.only in (None, "workloads"):
        record_workloads(arguments.target)
    if arguments.only in (None, "recurrent"):
        record_recurrent(known, arguments.target)
    if arguments.only in (None, "large") and arguments.target == "siracusa":
        record_large(known)


if __name__ == "__main__":
    main()
