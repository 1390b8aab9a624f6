"""Threads, batches, the profile, Ctrl-C and the kernel cache."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np
import onnx
import pytest

import tilec
from tests.command import refusal, tilec_command
from tests.models import inverted_residual, model, two_convs
from tilec.host import batch, cache, program
from tilec.host.executor import Executor
from tilec.host.opcodes import Board
from tilec.host.rewriting import Counted, steps_of
from tilec.ir.errors import IndexRangeError, ScheduleError, TilecError
from tilec.ir.memories import Memory
from tilec.ir.schedule import Move
from tilec.kernels.host import host_kernel
from tilec.kernels.host.forms import host_form


@pytest.fixture(scope="module")
def plan():
    return tilec.plan(two_convs(), l1="8k")


@pytest.fixture(scope="module")
def samples():
    return np.random.default_rng(0).standard_normal((21, 1, 4, 24, 24), np.float32)


@pytest.fixture(scope="module")
def expected(plan, samples):
    return np.stack([plan.run({"x": sample})["y"] for sample in samples])


def test_a_run_takes_any_array_and_returns_its_own(plan, samples, expected):
    first = plan.run({"x": np.asfortranarray(samples[0])})["y"]
    second = plan.run({"x": samples[1].astype(np.float64)})["y"]
    np.testing.assert_array_equal([first, second], expected[:2])
    with pytest.raises(TilecError, match="has the shape"):
        plan.run({"x": samples[0, 0]})  # It would broadcast.


def test_a_run_allocates_only_its_outputs(plan, samples, expected):
    inputs = {"x": samples[0]}
    tracemalloc.start()
    plan.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < expected[0].nbytes + 1024


def test_threads_share_large_tiles():
    large = tilec.plan(inverted_residual(), l1="1M", tile={"conv3": {"h": 32, "w": 32}})
    alone, shared = large.execute(), large.execute(threads=3)
    np.testing.assert_array_equal(alone.outputs["y"], shared.outputs["y"])
    assert shared.dma_bytes == alone.dma_bytes
    assert large.executor._workspace()._board[Board.FINISHED] == 3


def test_python_threads_can_share_a_plan(samples, expected):
    fresh = tilec.plan(two_convs(), l1="8k")
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda n: fresh.run({"x": samples[n % 21]}, 1 + n % 2)["y"], range(84)))
    np.testing.assert_array_equal(outputs, np.concatenate([expected] * 4))


def test_tables_and_arithmetic_give_the_same_run(plan, samples, monkeypatch):
    monkeypatch.setattr(program, "MIN_TABLE_BYTES", -(1 << 30))
    computed, tabulated = (x.run({"x": samples[0]}) for x in (Executor(plan.schedule), plan.executor))
    np.testing.assert_array_equal(computed.outputs["y"], tabulated.outputs["y"])
    assert computed.dma_commands == tabulated.dma_commands == plan.summary()["dma_commands"]


def test_a_transfer_past_its_arena_is_stopped(plan, samples):
    sizes = plan.schedule.sizes | {Memory.L1: 64}
    with pytest.raises(ScheduleError, match="outside its arena"):
        Executor(replace(plan.schedule, sizes=sizes)).run({"x": samples[0]}, copies=True)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_batch_equals_its_single_runs(plan, samples, expected, threads):
    told = []
    run = plan.execute_batch({"x": samples}, threads, progress=lambda *counts: told.append(counts))
    np.testing.assert_array_equal(run.outputs["y"], expected)
    assert run.dma_bytes == 21 * plan.summary()["dma_bytes"] and told[-1] == (21, 21)


DENSE = """(float[1,96] x, int64[1] at) => (float[1,40] y, float[1,1] picked) {
    a = MatMul (x, first)
    b = Relu (a)
    c = MatMul (b, second)
    d = Add (c, b)
    e = MatMul (d, third)
    y = Softmax (e)
    picked = Gather <axis = 1> (e, at)
}"""


def dense_plan(**flags):
    return tilec.plan(model(DENSE, first=(96, 72), second=(72, 72), third=(72, 40)), **flags)


def dense_samples(count):
    generator = np.random.default_rng(0)
    return {"x": generator.standard_normal((count, 1, 96), np.float32), "at": generator.integers(40, size=(count, 1))}


def assert_lockstep_equals_single_runs(plan, inputs):
    run = plan.execute_batch(inputs, 2)
    assert plan.executor._batched.lanes > 1
    singles = [plan.execute(dict(zip(inputs, sample)), strict=True) for sample in zip(*inputs.values())]
    np.testing.assert_equal(run.outputs, {name: np.stack([x.outputs[name] for x in singles]) for name in run.outputs})
    for counter in ("dma_bytes", "dma_commands", "l3_bytes"):
        assert getattr(run, counter) == sum(getattr(single, counter) for single in singles)


@pytest.mark.parametrize("flags", [{}, {"l1": "3k", "tile": {"matmul1": {"k": 32}}}, {"l1": "4k", "l2": "16k"}])
def test_dense_layers_take_a_batch_in_lockstep(flags):
    assert_lockstep_equals_single_runs(dense_plan(**flags), dense_samples(101))


def test_integer_and_recurrent_layers_take_a_batch_in_lockstep():
    recurrent = model(
        "(float[7,1,12] x) => (float[] y) { y = LSTM <hidden_size = 32> (x, w, r) }", w=(1, 128, 12), r=(1, 128, 32)
    )
    for plan in (tilec.plan("demo:autoencoder-int8"), tilec.plan(recurrent, l1="4k")):
        ((name, sample),) = plan.sample_inputs().items()
        shuffled = np.random.default_rng(0).permuted(np.stack([sample] * 50), axis=-1)
        assert_lockstep_equals_single_runs(plan, {name: shuffled})


def test_a_bad_sample_is_named_in_lockstep_and_in_a_later_slice(monkeypatch):
    monkeypatch.setattr(batch, "_SLICE_BYTES", 25_000)
    inputs = dense_samples(200)
    inputs["at"][141] = 40
    with pytest.raises(IndexRangeError, match="sample 141"):
        dense_plan().run_batch(inputs, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_memory_of_a_batch_does_not_grow_with_its_length(dtype, monkeypatch):
    monkeypatch.setattr(batch, "_SLICE_BYTES", 100_000)
    plan, beyond = dense_plan(), []
    plan.run_batch(dense_samples(1))
    for count in (1000, 8000):
        inputs = dense_samples(count)
        inputs["x"] = inputs["x"].astype(dtype)
        tracemalloc.start()
        outputs = plan.run_batch(inputs)
        beyond.append(tracemalloc.get_traced_memory()[1] - sum(x.nbytes for x in outputs.values()))
        tracemalloc.stop()
    assert beyond[1] < beyond[0] + 50_000


def test_only_a_copying_run_copies_and_every_run_counts(plan, samples, expected):
    moves = [x for stage in plan.executor._normal.schedule.stages for x in steps_of(stage) if isinstance(x, Move)]
    assert moves and all(isinstance(move, Counted) for move in moves)
    for run in (plan.execute({"x": samples[0]}, copies=copies) for copies in (False, True)):
        np.testing.assert_array_equal(run.outputs["y"], expected[0])
        assert (run.dma_bytes, run.dma_commands) == (plan.summary()["dma_bytes"], plan.summary()["dma_commands"])


def test_samples_may_take_the_place_of_a_leading_one(plan, samples, expected):
    np.testing.assert_array_equal(plan.run_batch({"x": samples[::2, 0]})["y"], expected[::2, 0])
    assert plan.run_batch({"x": samples[:0]}, 2)["y"].shape == (0, 1, 8, 24, 24)


def test_outputs_whose_size_varies_are_lists():
    counted = tilec.plan(model("(float[3] x) => (int64[1,N] y) { y = NonZero (x) }"))
    outputs = counted.run_batch({"x": np.array([[0, 1, 2], [0, 0, 0], [1, 0, 0]], np.float32)}, 2)["y"]
    assert [x.tolist() for x in outputs] == [[[1, 2]], [[]], [[0]]]


def test_a_static_input_is_given_once():
    proto = model("(float[2,3] x, int64[1] axes) => (float[] y) { y = ReduceSum <keepdims = 0> (x, axes) }")
    x = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    summing = tilec.plan(proto, inputs={"axes": np.array([0])})
    np.testing.assert_array_equal(summing.run_batch({"x": x, "axes": np.array([1])})["y"], x.sum(2))


def test_a_bad_batch_is_refused_and_a_bad_sample_named():
    gather = tilec.plan(model("(float[5] x, int64[2] at) => (float[2] y) { y = Gather (x, at) }"))
    x, at = np.ones((40, 5), np.float32), np.zeros((40, 2), np.int64)
    with pytest.raises(TilecError, match=r"'x' has the shape \(5,\), but a batch takes \(samples, 5\)"):
        gather.run_batch({"x": x[0], "at": at})
    with pytest.raises(TilecError, match="different numbers of samples"):
        gather.run_batch({"x": x, "at": at[1:]})
    at[17, 1] = 5
    with pytest.raises(IndexRangeError, match="sample 17"):
        gather.run_batch({"x": x, "at": at}, 2)
    assert gather.run({"x": x[0], "at": at[0]})["y"].tolist() == [1, 1]


def looping():
    """Its time is set by an input."""
    text = """(float[1] x, float[1] goal) => (float[1] y) {
        go = Less (x, goal)
        start = Squeeze (go)
        y = Loop (limit, start, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
            w = Loop (limit, c, v) <body = inner (int64 j, bool d, float[1] s) => (bool again, float[1] t) {
                t = Neg (s)
                again = Identity (d)
            }>
            more = Identity (c)
        }>
    }"""
    return tilec.plan(model(text, limit=np.array(1_000_000)))


@pytest.mark.parametrize("batch", [False, True])
def test_ctrl_c_stops_a_run_that_would_take_hours(batch):
    endless, zero, one = looping(), np.zeros(1, np.float32), np.ones(1, np.float32)
    assert endless.run({"x": one, "goal": zero})["y"] == 1
    inputs = {"x": np.stack([zero] * 4), "goal": np.stack([one] * 4)} if batch else {"x": zero, "goal": one}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            (endless.run_batch if batch else endless.run)(inputs, 2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert endless.run({"x": one, "goal": zero})["y"] == 1


def test_the_profile_has_a_time_for_each_stage(plan):
    seconds = plan.profile()
    assert len(seconds) == len(plan.stages) and min(seconds) >= 0 and sum(seconds) > 0


def test_the_command_runs_a_batch_with_a_profile(tmp_path, monkeypatch, samples, expected):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_convs(), "model.onnx")
    np.savez("set.npz", x=samples[:, 0])
    np.save("set.npy", samples)
    options = ["--batch", "--profile", "--check", "--threads", 2, "-o", "out.npz"]
    run = tilec_command("run", "model.onnx", "--l1", "8k", "--inputs", "set.npz", *options, "--json").json
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected[:, 0])
    assert run["samples"] == 21 and run["counted_dma_bytes"] == 21 * run["dma_bytes"] and run["check"]["passed"]
    assert all(stage["host_seconds"] >= 0 for stage in run["stages"])
    tilec_command("plan", "model.onnx", "--l1", "8k", "-o", "plan.json")
    printed = tilec_command("run", "plan.json", "--inputs", "set.npy", *options).out
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected)
    assert all(text in printed for text in ("for 21 samples", "predicted cycles", "conv2", "on 8 of 21 samples"))
    assert "--inputs" in refusal("run", "model.onnx", "--batch")


def test_a_new_l1_needs_next_to_no_new_kernel():
    def kernels(l1):
        calls = [call for stage in tilec.plan("demo:resnet8", l1=l1).schedule.stages for call in stage.calls]
        invocations = [host_kernel(call, host_form()) for call in calls]
        return {x.kernel for x in invocations} | {y.value for x in invocations for y in x.arguments if y.op == "helper"}

    known = kernels("64k")
    assert len(kernels("48k") - known) <= len(known) // 4


COMPILED = 3  # The machine, its helper that counts, and the layer.
RUN = """
import sys, onnx, tilec
plan = tilec.plan(onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 19]> g (float[9] x) => (float[9] y) '
    '{ y = Neg (x) }'))
assert "numba" not in sys.modules
assert (plan.run()["y"] == -plan.sample_inputs()["x"]).all()
print(sys.modules["tilec.host.cache"].compilations)
"""


def compilations(*folders, **environment):
    """Of one new process for each cache folder, all at the same time."""
    environments = [os.environ | {"TILEC_CACHE_DIR": str(folder), **environment} for folder in folders]
    running = [subprocess.Popen([sys.executable, "-c", RUN], env=x, stdout=subprocess.PIPE) for x in environments]
    return [int(process.communicate()[0]) for process in running]


def test_the_cache_survives_races_and_damage_and_knows_the_vector_form(tmp_path):
    assert COMPILED <= sum(compilations(tmp_path, tmp_path)) <= 2 * COMPILED
    assert compilations(tmp_path) == [0]
    code = min(tmp_path.glob("*/*/*.nbc"), key=lambda path: path.stat().st_size)
    content = code.read_bytes()
    code.write_bytes(content[:600] + bytes(64) + content[664:])
    assert compilations(tmp_path) == [1]
    assert compilations(tmp_path, TILEC_VECTORS="portable") == [COMPILED * (host_form().name != "portable")]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file" / "cache") == [COMPILED]


def test_a_disk_that_fills_up_is_done_without(tmp_path):
    def limit_file_size():  # To less than machine code takes, in the temporary folder too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    environment = os.environ | {"TILEC_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-B", "-c", RUN], env=environment, preexec_fn=limit_file_size)
    assert int(printed) == COMPILED and not list(tmp_path.iterdir())


SEVEN = """\
@numba.njit("int64()", cache=IS_CACHED)
def entry():
    return 7
meanwhile()
"""


def test_the_slower_of_two_compilations_leaves_the_entry_of_the_quicker_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    before, published = cache.compilations, []

    def seven(meanwhile=lambda: None):
        return cache.cached_entry(SEVEN, "", {"meanwhile": meanwhile})()

    def contents():
        return {path: path.read_bytes() for path in tmp_path.glob("cache/[!.]*/**/*") if path.is_file()}

    def overtake():
        assert not contents() and seven() == 7
        published.append(contents())

    assert seven(overtake) == seven() == 7
    assert published == [contents()] and cache.compilations == before + 2
    assert len(list(tmp_path.glob("*/*"))) == 1


def test_ctrl_c_is_not_lost_in_a_call_back_from_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path))
    call_back = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))  # It drops any exception.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cache.cached_entry(SEVEN, "", {"meanwhile": call_back})
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)


def test_help_imports_neither_numba_nor_the_solver():
    command = [sys.executable, "-X", "importtime", "-m", "tilec", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported and "numba" not in imported and "ortools" not in imported
