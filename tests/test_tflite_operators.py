"""Every TFLite operator against LiteRT's reference kernels, on models that are built here."""

import numpy as np
import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.tflite_families import FAMILIES, FLOAT, kind, svdf, weighted, window
from tests.tflite_nets import Kind, Net, assert_same
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.evaluate import evaluate
from tilec.ir.expr import NAMED_FORM
from tilec.ir.graph import layers
from tilec.readers.source import open_model
from tilec.readers.tflite.registry import BUILTINS

EVERY = [(name, dtype) for name, (_, types) in FAMILIES.items() for dtype in types]


def built(name, dtype):
    net = Net()
    FAMILIES[name][0](net, dtype)
    return net


def graph_of(net, folder):
    return open_model(net.save(folder)).graph(InputSettings())


def forms(graph):
    return [part.value for layer in layers(graph.nodes) for part in layer.result.find(NAMED_FORM)]


@pytest.mark.parametrize(("name", "dtype"), EVERY)
def test_every_option_and_type_lowers_to_what_litert_computes(name, dtype, tmp_path):
    net = built(name, dtype)
    assert_same(evaluate(graph_of(net, tmp_path), net.samples), net.expected())


def first_calls():
    """For each family and type, the outputs of each operator's first call. Bytes are preferred."""
    seen, chosen = set(), {}
    for name, dtype in sorted(EVERY, key=lambda item: item[1] != "int8"):
        net = built(name, dtype)
        for graph in net.model.subgraphs:
            for operator in graph.operators:
                code = net.model.operatorCodes[operator.opcodeIndex].builtinCode
                if code not in seen and (graph is not net.graph or set(operator.outputs) <= set(graph.outputs)):
                    seen.add(code)
                    chosen.setdefault((name, dtype), []).extend(operator.outputs if graph is net.graph else [])
    return chosen


FIRST_CALLS = first_calls()


def test_every_operator_is_called(tmp_path):
    called = {row.name for key in FIRST_CALLS for row in open_model(built(*key).save(tmp_path)).usage()}
    assert called == set(BUILTINS)


@pytest.mark.parametrize(("name", "dtype"), FIRST_CALLS)
def test_each_operator_runs_in_tiles(name, dtype, tmp_path):
    net = built(name, dtype)
    if name != "control":
        net.graph.outputs = FIRST_CALLS[name, dtype]
    plan = tilec.plan(net.save(tmp_path), l1="2k", engine="cluster", effort=0.1)
    assert any(stage.tiles > 1 for stage in plan.schedule.stages)
    assert_same(run_plan(plan, net.samples), net.expected())


def test_the_wide_and_general_roundings_run_on_the_host_and_as_c(tmp_path):
    net = Net()
    for dtype, reach in (("int16", 40), ("int8", 0.01)):
        x = net.input(kind(net, dtype), data=net.random.integers(-3, 3, (1, 12, 12, 4)) * (9000 if reach > 1 else 1))
        w, b, _ = weighted(net, x, (8, 3, 3, 4), 0)
        net.op(
            "CONV_2D",
            [x, w, b if reach > 1 else net.constant(b.kind, 8)],
            kind(net, dtype, reach),
            "Conv2D",
            **window(),
        )
        w, _, _ = weighted(net, x, (8, 48), 0)
        net.op("FULLY_CONNECTED", [x, w, None], kind(net, dtype, reach), keep_num_dims=False)
    plan = tilec.plan(net.save(tmp_path), l1="2k", effort=0.1)
    found = {(type(form).__name__, getattr(form, "is_short", None)) for form in forms(plan.graph)}
    assert found == {("WideShift", None), ("DoubleMultiplier", None), ("RoundsTwice", False)}
    assert_same(plan.run(net.samples), net.expected())
    check_plan_as_c(
        tilec.plan(net.save(tmp_path), l1="2k", effort=0.1, inputs=net.samples), net.expected(), tmp_path / "c"
    )


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize("scale", [0.5, 0.25, 2**-6, 1 / 3, 0.1])
def test_ties_round_as_in_litert(scale, activation, tmp_path):
    net = Net()
    x = net.input(Kind("int8", 1.0), data=np.arange(-128, 128).reshape(1, 16, 16, 1))
    weights, bias, result = Kind("int8", scale), net.constant(Kind("int32", scale), data=[0, 1]), Kind("int8", 1.0, -3)
    filters = net.constant(weights, data=np.reshape([1, 3], (2, 1, 1, 1)))
    net.op("CONV_2D", [x, filters, bias], result, "Conv2D", **window(activation=activation))
    net.op(
        "FULLY_CONNECTED",
        [x, net.constant(weights, data=[[1], [3]]), bias],
        result,
        fused_activation_function=activation,
    )
    graph = graph_of(net, tmp_path)
    assert [type(form).__name__ for form in forms(graph)] == ["RoundsTwice", "RoundsOnce"]
    assert_same(evaluate(graph, net.samples), net.expected())


def test_multipliers_have_litert_s_precision(tmp_path):
    """Whether scales are multiplied in float32 or in float64 shows in about one byte of 100,000."""
    net = Net(seed=2)
    operands = [net.input(kind(net, "int8"), *shape) for shape in ((1000, 4), (4, 1000))]
    net.op("BATCH_MATMUL", operands, kind(net, "int8", 12), "BatchMatMul")
    svdf(net, "int8", 1, 20000)
    assert_same(evaluate(graph_of(net, tmp_path), net.samples), net.expected())


def test_byte_weights_of_a_float_model_stay_bytes(tmp_path):
    net = Net()
    x = net.input(FLOAT, 1, 6, 6, 32)
    for name, shape, axis, options in (
        ("CONV_2D", (16, 3, 3, 32), 0, {"table": "Conv2D", **window()}),
        ("DEPTHWISE_CONV_2D", (1, 5, 5, 32), 3, {"table": "DepthwiseConv2D", **window()}),
        ("FULLY_CONNECTED", (40, 96), 0, {"asymmetric_quantize_inputs": True}),
    ):
        net.op(name, [x, *weighted(net, x, shape, axis, hybrid=True)[:2]], **options)
    net.op("FULLY_CONNECTED", [x, net.inner("DEQUANTIZE", [net.constant(Kind("int8", 0.01), 40, 96)], FLOAT), None])
    model = open_model(net.save(tmp_path))
    graph = model.graph(InputSettings())
    constants = [x.buffer for layer in layers(graph.nodes) for x in layer.inputs if x.buffer.is_constant]
    assert {buffer.dtype.name for buffer in constants if buffer.size > 100} == {"int8"}
    assert_same(evaluate(graph, net.samples), model.oracle().ask(graph, net.samples))


def test_a_window_absorbs_a_pad(tmp_path):
    net = Net()
    x = net.input(kind(net, "int8"), 1, 9, 9, 4)
    w, b, result = weighted(net, x, (8, 3, 3, 4), 0)
    net.op(
        "CONV_2D",
        [net.inner("PAD", [x, [[0, 0], [0, 1], [2, 1], [0, 0]]]), w, b],
        result,
        "Conv2D",
        **window(2, "VALID"),
    )
    graph = graph_of(net, tmp_path)
    assert len(graph.nodes) == 1
    assert_same(evaluate(graph, net.samples), net.expected())


def test_a_loop_that_a_counter_stops_is_planned_for_its_trips(tmp_path):
    graph = graph_of(built("control", "float32"), tmp_path)
    assert [node.counter.limit for node in graph.nodes if hasattr(node, "counter")][:2] == [5, 4096]
