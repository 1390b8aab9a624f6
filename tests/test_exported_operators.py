"""The float operators of onnxruntime's optimiser, scikit-learn and opset 6; counted loops, and detectors' tails."""

from functools import partial

import numpy as np
import pytest

import tilec
from tests.calls import (
    Call,
    Fixed,
    assert_outputs,
    by_onnxruntime,
    check_on_host_and_as_c,
    floats,
    integers,
    model_of,
    parsed,
)
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import IndexRangeError
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import Repeat
from tilec.readers.onnx.oracle import ask_onnxruntime
from tilec.readers.onnx.reading import read_graph

contrib = partial(Call, domain="com.microsoft")
ml = partial(Call, domain="ai.onnx.ml")


def graph_of(model):
    """With no sample, so that it cannot be specialised."""
    return read_graph(model, InputSettings())


def model_with(calls, opset=21):
    model, inputs = model_of(calls, opset)
    for entry in model.opset_import:
        if entry.domain == "ai.onnx.ml":
            entry.version = 3  # The last with the classifiers and regressors of trees.
    return model, inputs


def check(model, inputs, atol=1e-5):
    expected = dict(zip((info.name for info in model.graph.output), by_onnxruntime(model, inputs)))
    assert_outputs(evaluate(graph_of(model), inputs), expected, atol)


def weights(*shape):
    return Fixed(floats(*shape, low=-0.5, high=0.5))


def fused_conv(*extra, **attributes):
    return contrib("FusedConv", floats(1, 4, 6, 6), weights(6, 2, 3, 3), weights(6), *extra, group=2, **attributes)


def fused_gemm(**attributes):
    return contrib("FusedGemm", floats(5, 3), weights(4, 5), weights(4), transA=1, transB=1, alpha=0.5, **attributes)


def test_fused_operators():
    calls = [
        *(fused_conv(activation=name) for name in ("Relu", "Tanh", "Sigmoid")),
        fused_conv(activation="LeakyRelu", activation_params=[0.3], strides=[2, 2]),
        fused_conv(activation="Clip", activation_params=[-0.2, 0.6], auto_pad="SAME_UPPER"),
        fused_conv(floats(1, 6, 4, 4), activation="HardSigmoid", activation_params=[0.3, 0.4]),
        *(fused_gemm(activation=name) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *(fused_gemm(activation=name, activation_alpha=0.3) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        fused_gemm(activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
        fused_gemm(activation="Selu", activation_alpha=1.3, activation_gamma=0.7),
        contrib("FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.25),
        contrib("FusedMatMul", floats(3, 2, 6, 4), floats(4, 2, 6, 5), transBatchA=1, transBatchB=1),
        contrib("FusedMatMul", floats(4, 2, 3), floats(2, 4, 5), transBatchA=1, transA=1),
        contrib("QuickGelu", floats(7)),
        contrib("QuickGelu", floats(7), alpha=1.0),
    ]
    check(*model_with(calls))


def signed_bytes(*shape):
    """Of 7 bits, as onnxruntime's products saturate on some CPUs."""
    return Fixed(integers(*shape, low=-64, high=64, dtype=np.int8))


def scales(*shape):
    return Fixed(floats(*shape, low=0.003, high=0.01))


def dynamic_lstm(directions, *columns, **attributes):
    gates = [signed_bytes(directions, size, 16) for size in (3, 4)]
    states = [floats(directions, 1, 4) for _ in "hc"]
    parameters = [scales(directions, *columns), Fixed(np.zeros((directions, *columns), np.int8))] * 2
    given = [floats(5, 1, 3), *gates, weights(directions, 32), None, *states, weights(directions, 12), *parameters]
    return contrib("DynamicQuantizeLSTM", *given, outputs=3, hidden_size=4, **attributes)


def test_dynamically_quantised_operators_multiply_bytes():
    unsigned = partial(integers, high=256, dtype=np.uint8)
    zeros = [np.array(100, np.uint8), Fixed(unsigned(5))]
    model, inputs = model_with(
        [
            contrib("DynamicQuantizeMatMul", floats(2, 3, 8), signed_bytes(8, 5), scales(1)),
            contrib("DynamicQuantizeMatMul", floats(3, 8), Fixed(unsigned(8, 5)), scales(5), zeros[1], weights(5)),
            contrib("MatMulIntegerToFloat", unsigned(3, 8), signed_bytes(8, 5), scales(1).value, scales(1)),
            contrib("MatMulIntegerToFloat", unsigned(3, 8), unsigned(8, 5), scales(), scales(5), *zeros, weights(5)),
            dynamic_lstm(1),
            dynamic_lstm(2, 16, direction="bidirectional"),
        ]
    )
    check(model, inputs)
    nodes = [inner for node in graph_of(model).nodes for inner in getattr(node, "body", [node])]
    sums = [node.term for node in nodes if getattr(node, "term", None) is not None and node.reducer == "add"]
    products = [term for term in sums if term.op == "mul"]
    assert len(products) == 10 and {term.dtype.name for term in products} == {"int32"}


def test_the_oracle_does_not_saturate_on_large_weights():
    x, w = np.ones((2, 8), np.float32), np.full((8, 4), 127, np.int8)
    model, inputs = model_with([contrib("DynamicQuantizeMatMul", x, Fixed(w), 0.5, Fixed(np.int8(0)))])
    (y,) = ask_onnxruntime(model, graph_of(model), inputs).values()
    np.testing.assert_allclose(y, x @ w * 0.5, 1e-6)


def test_opset_6_broadcasts_from_an_axis():
    a, b, rows, matrix = floats(2, 3, 3), floats(3), floats(2, 3), floats(4, 3)
    calls = {
        Call("Add", a, b, broadcast=1, axis=1): a + b[:, None],
        Call("Sub", a, b, broadcast=1): a - b,
        Call("Mul", a, rows, broadcast=1, axis=0): a * rows[..., None],
        Call("Div", a, a, broadcast=0): a / a,
        Call("Greater", a, b[:1], broadcast=1, axis=2): a > b[0],
        Call("Gemm", rows, matrix, matrix[:, 0], broadcast=1, transB=1): rows @ matrix.T + matrix[:, 0],
    }
    model, inputs = model_with(list(calls), 6)
    names = [info.name for info in model.graph.output]
    assert_outputs(evaluate(graph_of(model), inputs), dict(zip(names, calls.values())))


def numbers(count, **limits):
    return floats(count, **limits).tolist()


def linear_classifier(scores, labels, **attributes):
    given = {"coefficients": numbers(4 * scores), "intercepts": numbers(scores), "classlabels_ints": labels}
    return ml("LinearClassifier", floats(9, 4), outputs=2, **given, **attributes)


def test_scalers_and_linear_models():
    rows = np.vstack([floats(3, 4), np.zeros((1, 4), np.float32)])
    calls = [
        ml("Scaler", rows, offset=numbers(4), scale=numbers(4)),
        ml("Scaler", integers(3, 4), offset=[1.5], scale=[0.5]),
        *(ml("Normalizer", rows, norm=norm) for norm in ("MAX", "L1", "L2")),
        ml("LinearRegressor", rows, coefficients=numbers(4)),
        ml("LinearRegressor", rows, coefficients=numbers(8), intercepts=numbers(2), targets=2),
        *(linear_classifier(3, [7, 2, 5], post_transform=name) for name in ("NONE", "SOFTMAX", "LOGISTIC")),
        linear_classifier(1, [4, 9]),
    ]
    check(*model_with(calls))


def test_zip_map_gives_a_matrix_and_so_does_its_oracle():
    model, inputs = model_with([ml("ZipMap", floats(2, 3), classlabels_int64s=[5, 1, 3])])
    graph = graph_of(model)
    assert "[5, 1, 3]" in graph.notices[0]
    for outputs in (evaluate(graph, inputs), ask_onnxruntime(model, graph, inputs)):
        assert_outputs(outputs, {"ZipMap0_out0": inputs["ZipMap0_in0"]})


def trees(prefix, targets, count=5, low=-1.0):
    """Random ones of uneven depth, with every mode. The first is a single leaf."""
    generator, nodes, votes = np.random.default_rng(count), [], []
    modes = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    for tree in range(count):
        size = 2 * min(tree, 6) + 1
        for node in range(size):
            is_leaf = 2 * node + 1 >= size
            children = (0, 0) if is_leaf else (2 * node + 1, 2 * node + 2)
            mode, (feature, value, tracks) = "LEAF" if is_leaf else modes[len(nodes) % 6], generator.integers(2, size=3)
            nodes.append((tree, node, int(feature) * 2, mode, float(value), *children, int(tracks)))
            votes += [(tree, node, target, generator.uniform(low, 1) / count) for target in targets if is_leaf]
    names = ["treeids", "nodeids", "featureids", "modes", "values"]
    names += ["truenodeids", "falsenodeids", "missing_value_tracks_true"]
    attributes = {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    return attributes | {f"{prefix}_{n}": x for n, x in zip(("treeids", "nodeids", "ids", "weights"), zip(*votes))}


def features():
    return np.array([-1, 0, 0.5, 1, 2, np.nan], np.float32)[integers(40, 3, high=6)]


def tree_classifier(labels, targets, count=5, low=-1.0, **attributes):
    given = trees("class", targets, count, low) | attributes
    return ml("TreeEnsembleClassifier", features(), outputs=2, classlabels_int64s=labels, **given)


def test_tree_ensembles():
    regressor = partial(ml, "TreeEnsembleRegressor", features(), n_targets=3)
    calls = [
        *(regressor(aggregate_function=name, **trees("target", [0, 2])) for name in ("SUM", "AVERAGE", "MIN", "MAX")),
        regressor(base_values=numbers(3), post_transform="LOGISTIC", **trees("target", [0, 1, 2])),
        tree_classifier([3, 1, 8], [0, 1, 2]),
        tree_classifier([3, 1, 8], [0, 1, 2], post_transform="SOFTMAX", base_values=[0.1, 0.0, -0.1]),
        tree_classifier([3, 8], [0], low=0.0),
        tree_classifier([3, 8], [0]),
        tree_classifier([3, 8], [0], post_transform="LOGISTIC", base_values=[0.1]),
    ]
    check(*model_with(calls))


def test_a_forest_larger_than_l1_tiles_over_its_trees(tmp_path):
    check_on_host_and_as_c(*model_with([tree_classifier([3, 1, 8], [0, 1, 2], count=60)]), tmp_path, l1="2k")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (fused_conv(activation="Clip"), "give 2 for 'Clip'"),
        (fused_gemm(activation="Relu", activation_alpha=1.0), "unknown attribute 'alpha'"),
        (linear_classifier(3, [1, 2, 3], post_transform="PROBIT"), "PROBIT"),
        (linear_classifier(3, [1, 2]), "3 scores for 2 classes"),
        (ml("Scaler", floats(2, 4), offset=numbers(3), scale=numbers(3)), "one per column"),
        (tree_classifier([1, 2], [0], count=2, nodes_truenodeids=[0, 0, 0, 0]), "cycle"),
        (tree_classifier([1, 2], [0], count=2, nodes_featureids=[0, 3, 0, 0]), "feature"),
        (tree_classifier([1, 2], [0], nodes_colours=[1]), "nodes_colours"),
    ],
)
def test_what_is_not_honoured_is_refused(call, words):
    with pytest.raises(tilec.ModelError, match=words):
        graph_of(model_with([call])[0])


def loop_until(condition, trips=2**63 - 1):
    return parsed(
        f"""g (float[3] x) => (float[3] last, float[N, 3] all)
        <int64 trips = {{{trips}}}, bool yes = {{1}}, int32 zero = {{0}}, int32 two = {{2}}, int32 end = {{13}},
         int64 six = {{6}}, float large = {{40}}> {{
            time, last, all = Loop (trips, yes, zero, x) <body = b (int64 i, bool c, int32 t, float[3] h)
                    => (bool again, int32 later, float[3] next, float[3] row) {{
                later = Add (t, two)
                next = Add (h, x)
                row = Neg (next)
                most = ReduceMax <keepdims = 0> (next)
                again = {condition}
            }}>
        }}"""
    )


@pytest.mark.parametrize(
    ("model", "trips"),
    [
        (loop_until("Less (later, end)"), 7),
        (loop_until("Less (i, six)", 100), 7),
        (loop_until("Less (later, end)", 5), 5),
        (loop_until("Less (most, large)", 100), 100),
    ],
    ids=["a state", "the trip's number", "the limit first", "the data"],
)
def test_a_loop_is_planned_for_the_trips_that_its_counter_allows(model, trips):
    assert [node.counter.limit for node in graph_of(model).nodes if isinstance(node, Repeat)] == [trips]
    check(model, {"x": np.array([1, 2, 3], np.float32)})


def detector(tail, largest=1, k="k"):
    return parsed(
        f"""g (float[1, 12, 4] boxes, float[1, 1, 12] scores) => (float[N, 4] best, float[N] top)
        <int64[1] most = {{6}}, float[1] overlap = {{0.4}}, float[1] least = {{0.8}}, int64 two = {{2}},
         int64[1] flat = {{-1}}, int64[2] rows = {{-1, 4}}, int64[1] k = {{3}}, float[3] no_scores = {{0, 0, 0}},
         float[3, 4] no_boxes = {{0,0,0,0, 1,1,1,1, 2,2,2,2}}, int64[2] ends = {{1, 2}},
         int64[4] sides = {{1, 0, 2, 0}}, float low = {{-1}}, int64[1] start = {{0}}, int64[1] four = {{4}}> {{
            kept = NonMaxSuppression (boxes, scores, most, overlap, least)
            places = Gather <axis = 1> (kept, two)
            all_boxes = Reshape (boxes, rows)
            all_scores = Reshape (scores, flat)
            b = Gather (all_boxes, places)
            s = Gather (all_scores, places)
            {tail}
            top, order = TopK <largest = {largest}> (padded_scores, {k})
            best = Gather (padded_boxes, order)
        }}"""
    )


def frames(count):
    """From no box at all to more than are kept."""
    for number in range(count):
        yield {
            "boxes": floats(1, 12, 4, low=0, high=50),
            "scores": floats(1, 1, 12, low=number / 25, high=0.75 + number / 40),
        }


def joined(*parts):
    return "\n".join(
        f"padded_{name} = Concat <axis = 0> ({', '.join(name[0] if found else f'no_{name}' for found in parts)})"
        for name in ("boxes", "scores")
    )


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    "tail",
    [joined(1, 0), joined(0, 1, 0, 1), "padded_boxes = Pad (b, sides)\n padded_scores = Pad (s, ends, low)"],
    ids=["appended", "twice", "Pad"],
)
def test_a_detectors_tail_works_for_any_frame(tail, largest):
    model = detector(tail, largest)
    graph = graph_of(model)
    for frame in frames(12):
        assert_outputs(evaluate(graph, frame), dict(zip(("best", "top"), by_onnxruntime(model, frame))), 0)


def test_top_k_may_take_as_many_as_there_are():
    tail = """first_boxes = Slice (b, start, four)
        first_scores = Slice (s, start, four, start)
        padded_boxes = Concat <axis = 0> (first_boxes, b)
        padded_scores = Concat <axis = 0> (first_scores, s)
        found = Shape (padded_scores)
        wanted = Min (found, k)"""
    model = detector(tail, k="wanted")
    graph, counts = graph_of(model), set()
    for frame in frames(12):
        best, top = by_onnxruntime(model, frame)
        assert_outputs(evaluate(graph, frame), {"best": best, "top": top}, 0)
        counts.add(len(top))
    assert {0, 3} <= counts


def test_fewer_boxes_than_top_k_takes_are_an_error():
    graph = graph_of(detector("padded_boxes = Relu (b)\n padded_scores = Relu (s)"))
    with pytest.raises(IndexRangeError):
        evaluate(graph, next(frames(1)))


def test_an_index_counts_back_from_the_count_and_may_not_pass_it():
    text = "g (float[4] x, bool[4] keep, int64 i) => (float y) { kept = Compress (x, keep)\n y = Gather (kept, i) }"
    graph, x = graph_of(parsed(text)), np.arange(4, dtype=np.float32)
    assert evaluate(graph, {"x": x, "keep": x < 3, "i": np.array(-1)})["y"] == 2
    for index in (3, -4):
        with pytest.raises(IndexRangeError):
            evaluate(graph, {"x": x, "keep": x < 3, "i": np.array(index)})
