"""Control flow, functions, sequences, and sizes that depend on the data."""

import numpy as np
import onnx
import pytest

from harness.runs import run_on_host
from tests.calls import (
    Call,
    assert_outputs,
    by_onnxruntime,
    check_on_host,
    check_on_host_and_as_c,
    floats,
    model_of,
    parsed,
)
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import IndexRangeError, ModelError
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import Repeat
from tilec.readers.onnx.reading import read_graph

X = floats(23, 29)

SAME_SHAPES = """g (float[23,29] x) => (float[23,29] y) {
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value_float = 0.0> ()
    positive = Greater (total, zero)
    y = If (positive) <then_branch = a () => (float[23,29] p) { p = Relu (x) },
                       else_branch = b () => (float[23,29] q) { q = Neg (x) }>
}"""
OTHER_SHAPES = SAME_SHAPES.replace("q = Neg", "q = Transpose").replace("float[23,29] q", "float[29,23] q")
OTHER_SHAPES = OTHER_SHAPES.replace("float[23,29] y", "float[A,B] y")
WHILE = """g (float[23,29] x) => (float[23,29] y, float[N] peaks) {
    go = Constant <value = bool {1}> ()
    y, peaks = Loop (TRIPS, go, x) <body = b (int64 i, bool c, float[23,29] v) => (bool d, float[23,29] w, float peak) {
        w = Add (v, v)
        peak = ReduceMax <keepdims = 0> (w)
        limit = Constant <value_float = 100.0> ()
        d = Less (peak, limit)
    }>
}"""
COUNTED = """g (float[23,29] x) => (float[N,29] rows, int64[2] shape) <int64[1] one = {1}, float limit = {1.8}> {
    peak = ReduceMax <keepdims = 0> (x, one)
    high = Greater (peak, limit)
    found = NonZero (high)
    column = Transpose (found)
    places = Squeeze (column, one)
    chosen = Gather (x, places)
    rows = Mul (chosen, limit)
    shape = Shape (rows)
}"""


def graph_of(model, **samples):
    return read_graph(model, InputSettings(samples=samples))


def expected(model, **inputs):
    return dict(zip((info.name for info in model.graph.output), by_onnxruntime(model, inputs)))


@pytest.mark.parametrize("text", [SAME_SHAPES, WHILE.replace("TRIPS", '""'), COUNTED], ids=["if", "while", "counted"])
def test_one_graph_serves_data_that_takes_other_paths(text, tmp_path):
    model = parsed(text)
    graph = graph_of(model)
    assert not graph.static_inputs
    for x in (X + 1, X / 8 - 0.1, X):
        assert_outputs(evaluate(graph, {"x": x}), expected(model, x=x))
    check_on_host_and_as_c(model, {"x": X}, tmp_path, l1="2k")


@pytest.mark.parametrize(
    "text",
    [
        OTHER_SHAPES,
        COUNTED.replace("Mul (chosen, limit)", "Softmax <axis = 0> (chosen)"),
        COUNTED.replace("rows = Mul (chosen, limit)", "n = Shape (chosen) top = ReduceMax (x) rows = Expand (top, n)"),
    ],
    ids=["if", "count", "shape"],
)
def test_a_specialised_graph_refuses_data_of_another_size(text):
    model = parsed(text)
    check_on_host(model, {"x": X + 0.2})
    graph = graph_of(model, x=X + 0.2)
    assert list(graph.static_inputs) == ["x"]
    with pytest.raises(IndexRangeError):
        evaluate(graph, {"x": X - 0.2})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Unsqueeze (rows, zero)",
        "y = ReduceSum <keepdims = 0> (rows, one)",
        "y = Slice (rows, one, nine, one)",
        "a, y = Split <axis = 1, num_outputs = 2> (rows)",
        "y = Concat <axis = -1> (rows, rows)",
        "s = Constant <value_ints = [1, -1, 29]> () y = Reshape (rows, s)",
        "y = Gather <axis = 1> (rows, nine)",
        "a = Transpose (found) y = GatherND (x, a)",
        "a = Sub (found, nine) b = Mul (a, a) c = Mod (b, nine) y = Gather <axis = 1> (x, c)",
    ],
)
def test_a_count_passes_through_without_specialising(nodes):
    model = parsed(f"""g (float[23,29] x, bool[23] keep) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] nine = {{9}}> {{
        rows = Compress <axis = 0> (x, keep)
        found = NonZero (keep)
        {nodes}
    }}""")
    graph = graph_of(model)
    for keep in (X[:, 0] > 0, X[:, 1] > -1):
        assert_outputs(evaluate(graph, {"x": X, "keep": keep}), expected(model, x=X, keep=keep))


def test_a_loop_of_no_trips_gives_its_initial_state():
    text = WHILE.replace("TRIPS", "trips").replace("go =", "trips = Constant <value_int = 0> ()\ngo =")
    assert_outputs(run_on_host(parsed(text), {"x": X}), {"y": X, "peaks": np.zeros(0, np.float32)})


def test_a_sequence_built_in_a_loop_becomes_a_tensor(tmp_path):
    model = parsed("""g (float[23,29] x) => (float[29,3] y) <int64 trips = {3}, bool go = {1}> {
        none = SequenceEmpty ()
        rows = Loop (trips, go, none) <body = b (int64 i, bool c, seq(float[29]) old) => (bool d, seq(float[29]) new) {
            d = Identity (c)
            row = Gather (x, i)
            new = SequenceInsert (old, row)
        }>
        maybe = Optional (rows)
        items = OptionalGetElement (maybe)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (items)
    }""")
    check_on_host_and_as_c(model, {"x": X}, tmp_path)


def test_a_loop_that_outruns_its_capacity_is_an_error():
    with pytest.raises(IndexRangeError, match="Loop"):
        run_on_host(parsed(WHILE.replace("TRIPS", '""')), {"x": X * 0})


@pytest.mark.parametrize("trips", [1, 3, 50])
def test_a_loop_ends_at_its_trip_count_or_its_condition(trips):
    text = WHILE.replace("TRIPS", "trips").replace("go =", f"trips = Constant <value_int = {trips}> ()\ngo =")
    check_on_host(parsed(text), {"x": X})


def test_a_loop_whose_state_grows_is_unrolled():
    model = parsed("""g (float[23,29] x) => (float[N,29] y) <int64 trips = {3}, bool go = {1}> {
        y = Loop (trips, go, x) <body = b (int64 i, bool c, float[M,29] v) => (bool d, float[K,29] w) {
            d = Identity (c)
            w = Concat <axis = 0> (v, x)
        }>
    }""")
    assert not any(isinstance(node, Repeat) for node in graph_of(model).nodes)
    check_on_host(model, {"x": X})


def test_scan_stays_rolled_in_any_direction_and_its_states_may_swap(tmp_path):
    model = parsed("""g (float[701] a, float[701] b, float[701,5] x) => (float[701] p, float[701] q, float[701,5] y) {
        p, q, y = Scan (a, b, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[701] u, float[701] v, float[701] item) => (float[701] s, float[701] t, float[701] out) {
                s = Identity (v)
                t = Add (u, item)
                out = Mul (u, item)
            }>
    }""")
    assert sum(isinstance(node, Repeat) for node in graph_of(model).nodes) == 1
    check_on_host_and_as_c(model, {"a": floats(701), "b": floats(701), "x": floats(701, 5)}, tmp_path, l1="2k")


def test_local_functions_nest_and_pass_their_attributes_on():
    model = parsed("""g (float[23,29] x) => (float[23,29] y, float[23,29] z) {
        y = local.Outer <slope = 0.5> (x)
        z = local.Outer (x)
    }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Outer <slope: float = 0.25> (a) => (b) { b = local.Inner <gain: float = @slope> (a) }
    <domain: "local", opset_import: ["" : 21]>
    Inner <gain> (a) => (b) { b = LeakyRelu <alpha: float = @gain> (a) }""")
    assert_outputs(run_on_host(model, {"x": X}), {"y": np.maximum(X, X / 2), "z": np.maximum(X, X / 4)})


@pytest.mark.parametrize("keepdims", [0, 1])
def test_sequences_pass_through_identity(keepdims):
    model = parsed(f"""g (float[3,29] x) => (seq(float[]) items) <int64 place = {{-2}}> {{
        parts = SplitToSequence <keepdims = {keepdims}> (x)
        fewer = SequenceErase (parts, place)
        item = SequenceAt (parts, place)
        more = SequenceInsert (fewer, item)
        items = Identity (more)
    }}""")
    outputs = run_on_host(model, {"x": X[:3]})
    assert_outputs(outputs, {"items": [X[row : row + 1] if keepdims else X[row] for row in (0, 2, 1)]})


def test_a_shape_that_is_an_input_needs_a_sample():
    model, inputs = model_of([Call("Reshape", np.zeros((0, 6), np.float32), np.int64([3, 0]), allowzero=1)])
    check_on_host(model, inputs)
    with pytest.raises(ModelError, match=r"Reshape0.*--inputs"):
        graph_of(model)


def test_nothing_found_is_an_empty_result():
    nothing = np.zeros((2, 3), np.float32)
    check_on_host(*model_of([Call("NonZero", nothing), Call("Compress", nothing, np.zeros(2, bool), axis=0)]))


def test_a_sparse_initialiser_is_dense_to_operators():
    model = parsed("g (float[2,2] x) => (float[2,2] y) { y = Add (x, w) }")
    values, places = onnx.numpy_helper.from_array(np.float32([5]), "w"), onnx.numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    assert run_on_host(model, {"x": np.ones((2, 2), np.float32)})["y"].tolist() == [[1, 1], [6, 1]]


@pytest.mark.parametrize("index", [23, -24, 2**32])
@pytest.mark.parametrize("op_type", ["Gather", "GatherND", "ScatterND", "ScatterElements"])
def test_an_index_out_of_range_is_an_error(op_type, index):
    updates = {"ScatterND": [X[:1]], "ScatterElements": [X[:1, :1]]}.get(op_type, [])
    with pytest.raises(IndexRangeError, match=op_type):
        run_on_host(*model_of([Call(op_type, X, np.int64([[index]]), *updates)]))


def test_random_values_follow_their_distributions_and_their_seed():
    like = np.full((100, 200), 0.3, np.float32)
    model, inputs = model_of(
        [
            Call("RandomUniformLike", like, low=2.0, high=4.0, seed=1.0),
            Call("RandomUniform", shape=like.shape, low=2.0, high=4.0, seed=1.0),
            Call("RandomUniform", shape=like.shape, low=2.0, high=4.0),
            Call("RandomNormal", shape=like.shape, mean=1.0, scale=3.0),
            Call("RandomNormalLike", like),
            Call("Bernoulli", like, seed=0.5),
            Call("Multinomial", np.log(np.float32([[0.1, 0.6, 0.3]])), sample_size=20000),
        ]
    )
    uniform, same_seed, unseeded, normal, standard, coins, classes = run_on_host(model, inputs, l1="8k").values()
    assert np.array_equal(uniform, same_seed) and not np.array_equal(uniform, unseeded)
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [2, 2.5, 3, 4], atol=0.03)
    np.testing.assert_allclose([normal.mean(), normal.std(), standard.mean(), standard.std()], [1, 3, 0, 1], atol=0.1)
    assert set(coins.flat) == {0, 1} and coins.mean() == pytest.approx(0.3, abs=0.02)
    np.testing.assert_allclose(np.bincount(classes[0]) / classes.size, [0.1, 0.6, 0.3], atol=0.02)
