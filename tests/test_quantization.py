"""Standard quantised ONNX runs in integers, alike on the host and in C."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilec
from harness.runs import check_as_c, check_plan_as_c, run_on_host, run_plan
from tests.calls import Call, Fixed, by_onnxruntime, by_reference, check_on_host_and_as_c, floats, integers, model_of
from tests.cases import parameters
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.quantized import IN_FLOAT
from tilec.ir.evaluate import evaluate
from tilec.ir.expr import NAMED_FORM
from tilec.ir.graph import Quantization, layers
from tilec.ir.requantization import FloatMultiplier
from tilec.ops.quantized_packed import FORMATS
from tilec.readers.onnx.demo import demo_model
from tilec.readers.onnx.reading import read_graph

L1 = "3k"
INT8, UINT8 = np.int8, np.uint8


def levels(dtype, *shape):
    return integers(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, dtype=dtype)


class QDQ:
    """Builds a QDQ graph. Each quantised result is an output."""

    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants, self.inputs, self.outputs = dtype, [], [], {}, []

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"{op_type}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _parameters(self, scale, zero):
        return np.float32(scale), self.dtype(zero + (128 if self.dtype is UINT8 else 0))

    def input(self, *shape, scale=0.02, zero=11):
        self.inputs[name := f"x{len(self.inputs)}"] = levels(self.dtype, *shape)
        return self.node("DequantizeLinear", name, *self._parameters(scale, zero))

    def weights(self, *shape, axis=0, zero=0):
        scales = floats(shape[axis], low=0.001, high=0.003)
        zeros = np.full(shape[axis], self._parameters(1, zero)[1])
        return self.node("DequantizeLinear", levels(self.dtype, *shape), scales, zeros, axis=axis), scales

    def bias(self, scales):
        return self.node("DequantizeLinear", integers(len(scales), low=-999, high=999, dtype=np.int32), scales, axis=0)

    def output(self, name, scale=0.03, zero=-7):
        self.outputs.append(self.node("QuantizeLinear", name, *self._parameters(scale, zero)))
        return self.node("DequantizeLinear", self.outputs[-1], *self._parameters(scale, zero))

    def model(self):
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, self.outputs))
        graph = helper.make_graph(self.nodes, "qdq", declared, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def products(net):
    x = net.input(1, 6, 13, 11)
    for group, zero in ((1, 0), (2, 9), (6, 9)):
        w, scales = net.weights(12, 6 // group, 3, 3, zero=zero)
        y = net.node("Conv", x, w, net.bias(scales * np.float32(0.02)), group=group, pads=[1, 2, 0, 1])
        net.output(net.node("Clip", y, np.float32(-0.5), np.float32(1)))
    w, scales = net.weights(6, 5, 3, 1, axis=1)
    net.output(net.node("ConvTranspose", x, w, net.bias(scales * np.float32(0.02)), strides=[2, 2], pads=[1, 0, 0, 0]))
    rows = net.input(13, 61)
    w, scales = net.weights(61, 17, axis=1, zero=-5)
    net.output(net.node("Relu", net.node("Add", net.node("MatMul", rows, w), net.bias(scales * np.float32(0.02)))))
    w, scales = net.weights(17, 61)
    net.output(net.node("Gemm", rows, w, net.bias(scales), transB=1, alpha=0.5))
    net.output(net.node("MatMul", rows, net.node("Transpose", net.input(7, 61, zero=-20))), scale=0.5)


def arithmetic(net):
    a, b = net.input(5, 13, 29), net.input(13, 1, scale=0.013, zero=-30)
    for name in ("Add", "Sub", "Mul", "Mean"):
        net.output(net.node("Relu", net.node(name, a, b)))
    for name in ("Sigmoid", "Tanh", "HardSwish", "LeakyRelu"):
        net.output(net.node(name, a), scale=0.01)
    net.output(net.node("Mul", a, net.node("Sigmoid", a)))


def movement(net):
    x, other = net.input(1, 6, 13, 17), net.input(1, 2, 13, 17, scale=0.05, zero=0)
    net.output(net.node("Reshape", net.node("Transpose", x, perm=[0, 3, 1, 2]), [17, -1]))
    net.output(net.node("Relu", net.node("Concat", x, other, axis=1)))
    net.output(net.node("Pad", x, [0, 0, 1, 2, 0, 0, 2, 1], np.float32(0.4)))
    for places in ([4, 0], 3, [[1], [5]]):
        net.output(net.node("Gather", x, places, axis=1))
    net.output(net.node("Resize", other, "", np.float32([1, 1, 2, 2])))


def pools(net):
    x, window = net.input(1, 6, 13, 17), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    net.output(net.node("MaxPool", x, **window), scale=0.02, zero=11)
    for count in (0, 1):
        net.output(net.node("AveragePool", x, count_include_pad=count, **window))
    net.output(net.node("GlobalAveragePool", x), scale=0.004)
    net.output(net.node("GlobalMaxPool", x))
    net.output(net.node("ReduceMean", x, [1, 3], keepdims=0), scale=0.007)


def softmax(net):
    for axis in (0, 1):
        net.output(net.node("Softmax", net.input(13, 29, scale=0.06), axis=axis), scale=1 / 256, zero=-128)


def stored_floats(graph):
    return [layer for layer in layers(graph.nodes) if layer.outputs[0].dtype.kind == "f"]


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize("family", [products, arithmetic, movement, pools, softmax])
def test_qdq_stores_no_floats_and_differs_from_onnxruntime_only_near_ties(family, dtype, tmp_path):
    family(net := QDQ(dtype))
    model = net.model()
    outputs = run_on_host(model, net.inputs, l1=L1)
    for name, wanted in zip(net.outputs, by_onnxruntime(model, net.inputs)):
        difference = outputs[name].astype(int) - wanted
        assert outputs[name].dtype == dtype
        assert np.abs(difference).max() <= 1, name
        assert np.count_nonzero(difference) <= 1 + difference.size // 20, name
    # Softmax keeps one reciprocal per row.
    assert all(
        family is softmax and layer.term is not None for layer in stored_floats(read_graph(model, InputSettings()))
    )
    check_as_c(model, net.inputs, outputs, tmp_path, l1=L1)


def test_a_quantised_layer_absorbs_its_pad_and_ends_in_one_multiplier_and_one_clamp():
    net = QDQ(INT8)
    padded = net.output(net.node("Pad", net.input(1, 1, 9, 9), [0, 0, 1, 1, 0, 0, 1, 1]), scale=0.02, zero=11)
    w, scales = net.weights(1, 1, 3, 3)
    net.output(net.node("Relu", net.node("Conv", padded, w, net.bias(scales * np.float32(0.02)))))
    del net.outputs[0]
    graph = read_graph(net.model(), InputSettings())
    (layer,) = graph.nodes
    assert [type(part.value) for part in layer.result.find(NAMED_FORM)] == [FloatMultiplier]
    steps = [part.op for part in layer.spelled_out.result.walk() if part.args and part.op != "cast"]
    assert steps == ["add", "mul", "rint", "add", "max", "min"]
    (y,), (wanted,) = evaluate(graph, net.inputs).values(), by_onnxruntime(net.model(), net.inputs)
    np.testing.assert_allclose(y.astype(int), wanted, atol=1)


def test_an_operator_without_an_integer_form_says_so():
    net = QDQ(INT8)
    net.output(net.node("LpNormalization", net.input(5, 29)))
    assert IN_FLOAT in read_graph(net.model(), InputSettings()).nodes[0].source.notes


@pytest.mark.parametrize(("dtype", "zero"), [(INT8, 0), (UINT8, 5)])
def test_weight_only_quantisation_keeps_8_bit_weights(dtype, zero, tmp_path):
    net = QDQ(dtype)
    net.inputs = {"image": floats(1, 8, 7, 9), "rows": floats(5, 61)}
    net.outputs = [
        net.node("Conv", "image", net.weights(12, 8, 3, 3, zero=zero)[0], floats(12), pads=[1] * 4),
        net.node("MatMul", "rows", net.weights(61, 17, axis=1, zero=zero)[0]),
    ]
    check_on_host_and_as_c(net.model(), net.inputs, tmp_path, l1=L1)
    constants = [
        x for layer in read_graph(net.model(), InputSettings()).nodes for x in layer.inputs if x.buffer.is_constant
    ]
    assert {x.dtype.itemsize for x in constants if x.buffer.size > 17} == {1}


def test_integer_products_are_exact_for_fixed_and_run_time_zero_points(tmp_path):
    x, w, a, b = levels(UINT8, 1, 4, 13, 11), levels(UINT8, 6, 2, 3, 2), levels(UINT8, 2, 13, 29), levels(UINT8, 29, 17)
    calls = [
        Call("ConvInteger", x, kind(w), kind(levels(UINT8)), kind(levels(UINT8)), group=2, strides=[2, 1], auto_pad=pad)
        for kind, pad in ((Fixed, "SAME_UPPER"), (np.asarray, "SAME_LOWER"), (Fixed, "VALID"))
    ] + [
        Call("MatMulInteger", a, kind(b), kind(levels(UINT8)), kind(levels(UINT8, 17))) for kind in (Fixed, np.asarray)
    ]
    check_on_host_and_as_c(*model_of(calls), tmp_path, atol=0, l1=L1)


def test_scales_may_be_per_axis_or_per_block(tmp_path):
    x, q = floats(7, 13, 11), levels(INT8, 7, 13, 11)
    calls = [Call("DynamicQuantizeLinear", x, outputs=3)]
    for shape, attributes in (((7,), {"axis": 0}), ((13,), {}), ((7, 13, 3), {"axis": -1, "block_size": 4})):
        scales, zeros = Fixed(floats(*shape, low=0.01, high=0.05)), Fixed(levels(INT8, *shape))
        calls += [
            Call(name, data, scales, zeros, **attributes)
            for name, data in (("QuantizeLinear", x), ("DequantizeLinear", q))
        ]
    check_on_host_and_as_c(*model_of(calls), tmp_path, atol=0, l1=L1)


def test_onnxruntime_operators_match_it_within_a_step(tmp_path):
    def operand(*shape, scale=0.02):
        return levels(UINT8, *shape), Fixed(np.float32(scale)), Fixed(UINT8(121))

    def contrib(name, *inputs, **attributes):
        return Call(name, *inputs, domain="com.microsoft", **attributes)

    x, other, y = operand(1, 6, 7, 11), operand(1, 6, 7, 11, scale=0.013), operand(scale=0.03)[1:]
    bias = Fixed(integers(5, low=-999, high=999, dtype=np.int32))
    model, inputs = model_of(
        [
            *(contrib(name, *x, *other, *y) for name in ("QLinearAdd", "QLinearMul")),
            *(contrib(name, *x, *y) for name in ("QLinearSigmoid", "QLinearLeakyRelu")),
            *(contrib("QLinearGlobalAveragePool", *x, *y, channels_last=last) for last in (0, 1)),
            contrib("QLinearAveragePool", *x, *y, kernel_shape=[2, 3], channels_last=1),
            contrib("QLinearSoftmax", *x, Fixed(np.float32(1 / 256)), Fixed(UINT8(0)), axis=-1, opset=13),
            contrib("QLinearConcat", *y, *x, *other, axis=2),
            contrib("QLinearWhere", floats(7, 11) > 0, *x, *other, *y),
            contrib("QGemm", *operand(29, 7), *operand(5, 29, scale=0.002), bias, *y, transA=1, transB=1, alpha=0.5),
            Call("QLinearMatMul", *operand(7, 29), *operand(29, 5, scale=0.002), *y),
            Call("QLinearConv", *x, *operand(5, 6, 2, 2, scale=0.002), *y, bias, pads=[1, 0, 0, 1]),
        ]
    )
    outputs = run_on_host(model, inputs, l1=L1)
    for info, wanted in zip(model.graph.output, by_onnxruntime(model, inputs)):
        np.testing.assert_allclose(outputs[info.name].astype(int), wanted, atol=1, err_msg=info.name)
    check_as_c(model, inputs, outputs, tmp_path, l1=L1)


def packed(name):
    elements, size, _ = FORMATS[name]
    data = levels(UINT8, 3 * size) & 0xB7  # No scale is infinite or NaN.
    return Call("DequantizePacked", data, format=name, shape=[3, elements], output_dtype=onnx.TensorProto.FLOAT)


@pytest.mark.parametrize("name", FORMATS)
def test_packed_format_decodes_as_specified(name):
    model, inputs = model_of([packed(name)], 29)
    (y,) = evaluate(read_graph(model, InputSettings()), inputs).values()
    np.testing.assert_array_equal(y, by_reference(model, inputs)[0])


def test_packed_formats_tile(tmp_path):
    check_on_host_and_as_c(*model_of([packed("gguf:q5_1"), packed("gguf:q4_k")], 29), tmp_path, by_reference, l1=L1)


def test_quantised_ports_carry_their_scale_and_zero_point():
    graph = read_graph(demo_model("kws-int8"), InputSettings())
    assert graph.inputs["input"].quantization == Quantization(float(np.float32(4 / 127)), 0)
    assert graph.outputs["output"].quantization == Quantization(1 / 256, -128)


@pytest.mark.parametrize("case", parameters("models", lambda name: name.endswith(("int8", "qoperator"))))
def test_quantised_model_gives_the_same_integers_on_the_host_and_in_c(case, tmp_path):
    plan = tilec.plan(case.model, inputs=case.inputs, l1="64k")
    check_plan_as_c(plan, run_plan(plan, case.inputs), tmp_path)


@pytest.mark.parametrize("case", parameters("models", lambda name: name.startswith("mlperf") and name.endswith("int8")))
def test_mlperf_int8_plan_is_all_integers_with_8_bit_weights(case):
    model = onnx.load(case.model)
    assert all("Softmax" in layer.source.op_types for layer in stored_floats(read_graph(model, InputSettings())))
    arrays = list(map(numpy_helper.to_array, model.graph.initializer))
    weights = sum(array.size for array in arrays if array.dtype == INT8 and array.ndim > 1)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in inferred}
    channels = sum(shapes[node.output[0]][1] for node in model.graph.node if node.op_type in ("Conv", "MatMul"))
    assert tilec.plan(model, l1="64k", engine="cluster").summary()["weight_bytes"] < 1.1 * weights + 12 * channels
