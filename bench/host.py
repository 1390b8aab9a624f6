"""Host runs beside onnxruntime with its default optimisations, at --l1 64k. Every output is checked.

    python -m bench.host [--only REGEX] [--seconds S] [--no-starts] [--layers] [--peer CHECKOUT]

It reads ../shared. The two take turns, and each one's least time counts. All figures are measured. A run of
every case stores them for `bench.results`.
"""

import argparse
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, addressof, c_int64, create_string_buffer
from functools import partial
from math import prod
from pathlib import Path
from statistics import geometric_mean

import llvmlite.binding
import numpy as np
import onnxruntime

import tilec
from bench.record import commit_of, machine, record
from harness.cases import cases
from tilec.host.cache import kernel_address
from tilec.host.executor import Executor
from tilec.host.whole_layers import with_whole_layers
from tilec.ir.dtypes import FLOAT32, INT32, INT64
from tilec.ir.errors import FitError
from tilec.ir.expr import variable
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE
from tilec.ir.statements import Code
from tilec.ir.transfers import over_tiles
from tilec.kernels.contraction import contraction
from tilec.kernels.host.forms import host_form
from tilec.kernels.host.vectors import add_pair_products, add_quad_products, multiply_add, vector_at
from tilec.kernels.site import Kernel

MLPERF = [f"mlperf-{model}-{kind}" for model in ("ad", "kws", "resnet8", "vww") for kind in ("f32", "int8")]
SAMPLES, THREADS = 1000, 2
SINGLE_COLUMNS = ["Model", "tilec us", "onnxruntime us", "Speed", "GMAC/s", "Of peak", "Memory KiB", "Limit KiB"]
BATCH_COLUMNS = ["Model", "tilec ms", "onnxruntime ms, by sample", "Speed", "onnxruntime ms, in one call", "Speed"]
# The first run of a new process, which has yet to import Numba.
START = """
import sys, time, tilec
plan = tilec.plan(sys.argv[1], l1="64k")
inputs = plan.sample_inputs()
start = time.process_time()
plan.run(inputs)
print(time.process_time() - start)
"""
START_TURNS = 3


def planned(case):
    flags = {"inputs": case.inputs, "input_type": case.input_types, "l1": "64k"}
    try:
        return tilec.plan(case.model, **flags)
    except FitError:
        return tilec.plan(case.model, **flags, l3="256M")


def session(case, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its idle threads slow the next turn.
    return onnxruntime.InferenceSession(str(case.model), options, ["CPUExecutionProvider"])


def least_seconds(functions, seconds, repeats=5):
    """Each turn repeats one function, so that both are timed with warm caches."""
    best, end, turns = [np.inf] * len(functions), time.perf_counter() + seconds, 0
    while turns < 3 or time.perf_counter() < end:
        turns += 1
        for number, function in enumerate(functions):
            for _ in range(repeats if max(best) < 0.01 else 1):
                start = time.perf_counter()
                function()
                best[number] = min(best[number], time.perf_counter() - start)
    return best


def peak_macs(dtype):
    """Per second, from independent multiply-adds on registers alone."""
    form, code, steps, chains = host_form(), Code(), 100_000, 12
    place, lanes = variable("place", INT64), form.lanes(dtype)
    sums = [code.variable(vector_at(place, 4 * n, dtype, lanes)) for n in range(chains)]
    factor = code.variable(vector_at(place, 0, dtype, lanes))
    integers = (add_quad_products, 4) if form.has_vnni else (add_pair_products, 2)
    add, per_lane = (multiply_add, 1) if dtype == FLOAT32 else integers
    with code.loop(steps):
        for running in sums:
            code.set(running, add(running, running, factor))
    code.set(vector_at(place, 0, dtype, lanes), sum(sums[1:], sums[0]))
    function = CFUNCTYPE(*[c_int64] * 4)(kernel_address(Kernel((place,), code.block, frozenset()), form))
    memory = create_string_buffer(256)
    argument = c_int64(addressof(memory))
    (seconds,) = least_seconds([lambda: function(addressof(argument), 0, 1)], 0.3)
    return steps * chains * lanes * per_lane / seconds


def macs_by_type(plan):
    """Without those that a fused stage has no use for, or does twice."""
    counts = {FLOAT32: 0, INT32: 0}
    for stage, figures in zip(with_whole_layers(plan.schedule).stages, plan.stages):
        for call in (call for call in stage.calls if contraction(call.layer)):
            factors = [call.trigger.fires(TILE, stage.tiles), *(span.extent(TILE) for span in call.ranges)]
            done = prod(over_tiles(factor, np.arange(stage.tiles)) for factor in factors).sum()
            useful = min(int(done), prod(loop.extent for loop in call.layer.loops))
            counts[FLOAT32 if call.layer.term.dtype.kind == "f" else INT32] += figures.runs * useful
    return counts


def start_seconds(checkout, model):
    """CPU seconds of the first run in a new process: with an empty kernel cache, and again."""
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-c", START, model], os.environ | {"TILEC_CACHE_DIR": folder}
        return [float(subprocess.check_output(command, cwd=checkout, env=environment)) for _ in range(2)]


def start_rows(peer):
    checkouts = [Path(__file__).resolve().parents[1], *([peer.resolve()] if peer else [])]
    for name, model in {"demo:resnet8": "demo:resnet8", "yolo-int8": cases("workloads")["yolo-int8"].model}.items():
        ours, *theirs = np.min([[start_seconds(x, model) for x in checkouts] for _ in range(START_TURNS)], axis=0)
        ratios = [f" ({ratio:.2f})" for ratio in ours / theirs[0]] if peer else ["", ""]
        yield [name, *(f"{seconds:.1f}{ratio}" for seconds, ratio in zip(ours, ratios))]


def memory_bytes(plan, inputs):
    """The most that an executor holds during a run, apart from outputs; and the weights and the arenas."""
    tracemalloc.start()
    executor = Executor(plan.schedule)
    executor.outputs(inputs)
    gc.collect()
    # The tables of expressions and of loaded kernels are the compiler's.
    own = [tracemalloc.Filter(True, "*/tilec/host/*"), tracemalloc.Filter(False, "*/cache.py")]
    held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(own).traces)
    tracemalloc.clear_traces()
    outputs = executor.outputs(inputs)
    peak = held + tracemalloc.get_traced_memory()[1] - sum(array.nbytes for array in outputs.values())
    tracemalloc.stop()
    sizes, weights = plan.schedule.sizes, plan.summary()["weight_bytes"]
    return peak, weights, sum(sizes[memory] for memory in Memory) - weights


def single(case, plan, peaks, options):
    """The case's row, and its speed."""
    inputs, peer = case.inputs, session(case)
    case.check(plan.run(inputs))
    ours, theirs = least_seconds([lambda: plan.run(inputs), lambda: peer.run(None, inputs)], options.seconds)
    macs = macs_by_type(plan)
    share = sum(count / peaks[dtype] for dtype, count in macs.items()) / ours
    peak, weights, arenas = memory_bytes(plan, inputs)
    row = [case.name, f"{1e6 * ours:,.0f}", f"{1e6 * theirs:,.0f}", f"{theirs / ours:.2f}"]
    row += [f"{sum(macs.values()) / ours / 1e9:.1f}", f"{share:.0%}"]
    row += [f"{peak // 1024:,}", f"{(2 * weights + arenas) // 1024:,}"]
    print(f"{case.name}: {theirs / ours:.2f}", flush=True)
    for stage, seconds in zip(plan.stages, plan.executor.profile(inputs, copies=False)) if options.layers else ():
        print(f"    {'+'.join(layer.id for layer in stage.layers)}: {1e6 * seconds:.1f} us")
    return row, theirs / ours


def batch(case, plan, options):
    """onnxruntime gets the better of two ways to run sample by sample, and one call if the model's batch is open."""
    ((name, first),) = case.inputs.items()
    generator = np.random.default_rng(0)
    samples = np.stack([first, *(generator.permuted(first, axis=-1) for _ in range(SAMPLES - 1))])
    outputs = plan.run_batch({name: samples}, THREADS)
    case.check({key: array[0] for key, array in outputs.items()})
    for number, sample in enumerate(samples):
        assert all(np.array_equal(outputs[key][number], x) for key, x in plan.run({name: sample}).items())
    alone, team = session(case), session(case, THREADS)

    def one_by_one(peer, part):
        return [peer.run(None, {name: sample}) for sample in part]

    with ThreadPoolExecutor(THREADS) as pool:
        ways = [
            lambda: plan.run_batch({name: samples}, THREADS),
            lambda: one_by_one(team, samples),
            lambda: list(pool.map(one_by_one, [alone] * THREADS, np.array_split(samples, THREADS))),
        ]
        if not isinstance(team.get_inputs()[0].shape[0], int):
            ways.append(lambda: team.run(None, {name: samples[:, 0]}))
        ours, *theirs = least_seconds(ways, options.seconds, 1)
    each = min(theirs[:2])
    together = [f"{1e3 * theirs[2]:.1f}", f"{theirs[2] / ours:.2f}"] if theirs[2:] else ["-", "-"]
    row = [case.name, f"{1e3 * ours:.1f}", f"{1e3 * each:.1f}", f"{each / ours:.2f}", *together]
    return row, each / ours, min(theirs) / ours


def summary_rows(speeds, batches):
    many = f"MLPerf Tiny, {SAMPLES:,} samples, {THREADS} threads"
    works = {
        "MLPerf Tiny, one thread": [speed for name, speed in speeds.items() if name in MLPERF],
        "Other models, one thread": [speed for name, speed in speeds.items() if name not in MLPERF],
        f"{many}, against onnxruntime by sample": [each for _, each, _ in batches],
        f"{many}, against its fastest way": [fastest for _, _, fastest in batches],
    }
    return [[work, f"{geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"] for work, ratios in works.items() if ratios]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each")
    parser.add_argument("--no-starts", action="store_true", help="skip the start times")
    parser.add_argument("--layers", action="store_true", help="also print each layer's time")
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="another tilec, to compare start times with")
    options = parser.parse_args()
    if options.peer and not (options.peer / "tilec").is_dir():
        parser.error(f"--peer: {options.peer} is no checkout of tilec")
    chosen = {name: case for name, case in cases("models").items() if re.search(options.only, name)}
    if not chosen:
        parser.error("no case of ../shared/cases/models matches")
    peaks = {dtype: peak_macs(dtype) for dtype in (FLOAT32, INT32)}
    cpu = f"{machine()} ({llvmlite.binding.get_host_cpu_name()}, {host_form().name})"
    table = partial(record, "host", hardware=f"{cpu}, onnxruntime {onnxruntime.__version__}", keep=not options.only)
    table("peak", ["GMAC/s", "float32", "int8"], [["One core", *(f"{peak / 1e9:.0f}" for peak in peaks.values())]])
    plans = {name: planned(case) for name, case in chosen.items()}
    rows, speeds = zip(*(single(case, plans[name], peaks, options) for name, case in chosen.items()))
    table("single", SINGLE_COLUMNS, rows)
    batches = [batch(chosen[name], plans[name], options) for name in MLPERF if name in chosen]
    table("batch", BATCH_COLUMNS, [row for row, _, _ in batches])
    table("summary", ["Speed", "Geometric mean", "Least"], summary_rows(dict(zip(chosen, speeds)), batches))
    if not options.no_starts:
        heading = f"CPU s (over {commit_of(options.peer)}'s)" if options.peer else "CPU s"
        table("starts", [heading, "Cold", "Warm"], start_rows(options.peer))


if __name__ == "__main__":
    main()
