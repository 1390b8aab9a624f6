"""Every TFLite operator against LiteRT's reference kernels, on models that are built here."""

import numpy as np
import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.tflite_families import (
    BOOL,
    FAMILIES,
    FLOAT,
    INT32,
    add,
    detect,
    kind,
    loop,
    lstm,
    svdf,
    variable,
    weighted,
    window,
)
from tests.tflite_nets import Kind, Net, assert_same, schema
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


def test_a_loop_whose_step_is_a_variable_is_not_counted_beforehand(tmp_path):
    net = Net()
    stride = variable(net, "stride", np.array(1, np.int32))
    net.inner("ASSIGN_VARIABLE", [stride(net), 1], [])

    def step(body, total):
        length = body.inner("READ_VARIABLE", [stride(body)], INT32)
        body.inner("ASSIGN_VARIABLE", [stride(body), add(body, length, length)], [])
        return [add(body, total, length)]

    net.output(*loop(net, [(net.constant(INT32, data=0),)], lambda test, n: test.inner("LESS", [n, 20], BOOL), step))
    assert_same(evaluate(graph_of(net, tmp_path), {}), net.expected())


@pytest.mark.parametrize("regular", [False, True])
def test_rows_past_the_last_detection_hold_zeros(regular, tmp_path):
    net = Net()
    *_, scores, count = map(net.name, detect(net, "float32", regular=regular, least=0.92))
    model = open_model(net.save(tmp_path))
    graph = model.graph(InputSettings())
    got = evaluate(graph, net.samples)
    assert 0 < got[count].item() == np.count_nonzero(got[scores]) < 7
    assert_same(got, model.oracle().ask(graph, net.samples))


def test_other_float_layers_take_byte_weights(tmp_path):
    net = Net()
    svdf(net, "float32")
    lstm(net, "float32", peepholes=True, width=12)
    x = net.input(FLOAT, 1, 4, 4, 8)
    net.op("TRANSPOSE_CONV", [[1, 8, 8, 5], net.constant(FLOAT, 5, 3, 3, 8), x], FLOAT, **window(2))
    net.op("BATCH_MATMUL", [x, net.constant(FLOAT, 8, 9)], table="BatchMatMul")
    for tensor in net.graph.tensors:
        if tensor.buffer and len(tensor.shape) > 1:
            steps = net.model.buffers[tensor.buffer].data.view(np.float32) * 30
            net.model.buffers[tensor.buffer].data = steps.astype(np.int8).view(np.uint8)
            tensor.type = schema.TensorType.INT8
            tensor.quantization = schema.QuantizationParametersT(scale=[1 / 30], zeroPoint=[0])
    model = open_model(net.save(tmp_path))
    graph = model.graph(InputSettings())
    assert_same(evaluate(graph, net.samples), model.oracle().ask(graph, net.samples))


def test_a_shift_is_within_one_step_of_either_rounding(tmp_path):
    net = Net()
    x = net.input(kind(net, "int8"), 1, 40, 40, 16)
    w, b, result = weighted(net, x, (32, 3, 3, 16), 0)
    net.op("CONV_2D", [x, w, b], result, "Conv2D", **window())
    w, b, result = weighted(net, x, (32, 16), 0)
    net.op("FULLY_CONNECTED", [x, w, b], result, keep_num_dims=True)
    graph = tilec.plan(net.save(tmp_path), requantize="shift", effort=0.1).graph
    assert [type(form).__name__ for form in forms(graph)] == ["IntegerShift"] * 2
    got = evaluate(graph, net.samples)
    assert all(np.abs(got[name].astype(int) - exact).max() <= 1 for name, exact in net.expected().items())
