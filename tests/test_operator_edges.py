"""Defaults that are left out, counts that are nearly whole, and sequences that are empty."""

from itertools import product

import numpy as np
import onnx
import pytest

from tests.calls import Call, Fixed, assert_outputs, by_onnxruntime, check_on_host_and_as_c, floats, model_of
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.registry import NodeInfo, find_operator
from tilec.ir.evaluate import evaluate
from tilec.readers.onnx.reading import read_graph

EXTREMES = [np.inf, -np.inf, np.nan, 1.5, -1.5]


def untiled(model, inputs):
    return evaluate(read_graph(model, InputSettings(samples=inputs)), inputs)


def check_untiled(calls, atol=1e-5):
    model, inputs = model_of(calls)
    outputs = untiled(model, inputs)
    assert_outputs(outputs, dict(zip(outputs, by_onnxruntime(model, inputs))), atol)


def test_clip_by_attributes_stops_at_the_largest_float(tmp_path):
    x = np.float32(EXTREMES)
    calls = [Call("Clip", x), Call("Clip", x, min=0.0), Call("Clip", x, max=1.0)]
    check_on_host_and_as_c(*model_of(calls, opset=7), tmp_path, atol=0)


def test_clip_by_inputs_stops_at_the_largest_number_of_its_type(tmp_path):
    calls = [Call("Clip", np.int32([-(2**31), 2**31 - 1]))]
    for kind in (np.float16, np.float32, np.float64):
        x, one = np.array(EXTREMES, kind), Fixed(kind(1))
        calls += [Call("Clip", x), Call("Clip", x, one), Call("Clip", x, None, one)]
    check_on_host_and_as_c(*model_of(calls), tmp_path, atol=0)


def test_each_default_is_that_of_the_schema_in_every_opset():
    # These are resolved inside the operator, or have a second spelling.
    own = {("Clip", "min"), ("Clip", "max"), ("RNN", "activations"), ("GridSample", "mode")}
    compared = 0
    for schema in onnx.defs.get_all_schemas_with_history():
        operator = find_operator(NodeInfo(schema.name, schema.domain, schema.since_version, 1, {}, ("y",), (None,)))
        for name, parameter in operator.attributes.items() if operator and not operator.when else ():
            default = schema.attributes[name].default_value if name in schema.attributes else None
            if default and default.name and (schema.name, name) not in own:
                ours = onnx.helper.make_attribute(name, parameter.default, attr_type=default.type)
                assert ours == default, (schema.name, schema.since_version)
                compared += 1
    assert compared > 400


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_range_counts_in_float64(kind):
    tenths = [(start, start + count * step, step) for start, count, step in product((-7, 0, 10), range(9), (1, 3, -1))]
    check_untiled([Call("Range", *(Fixed(kind(value / 10)) for value in values)) for values in tenths])


def test_a_kept_aspect_ratio_rounds_a_half_in_float32():
    check_untiled(
        [
            Call("Resize", floats(height, height * 3 // 2), None, None, sizes, keep_aspect_ratio_policy=policy)
            for height, size in product((10, 14, 18), (17, 19, 21))
            for sizes, policy in (([size, 99], "not_larger"), ([size, 1], "not_smaller"))
        ]
    )


def test_a_mel_edge_between_two_bins_falls_as_in_onnxs_formula():
    edges = [Fixed(np.float32(hertz)) for hertz in (20, 40, 100, 300)]
    check_untiled([Call("MelWeightMatrix", 8, 399, 8000, low, Fixed(np.float32(3800))) for low in edges])


def recurrence(name, direction, steps, lengths):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[name], 2 if direction == "bidirectional" else 1
    weights = [Fixed(floats(count, *shape)) for shape in ((gates * 4, 2), (gates * 4, 4), (gates * 8,))]
    states = [floats(count, 3, 4) for _ in range(2 if name == "LSTM" else 1)]
    inputs = [floats(steps, 3, 2), *weights, lengths, *states]
    return Call(name, *inputs, outputs=1 + len(states), hidden_size=4, direction=direction)


def batch_first(call):
    inputs = [x.swapaxes(0, 1).copy() if isinstance(x, np.ndarray) and x.ndim == 3 else x for x in call.inputs]
    return Call(call.op_type, *inputs, outputs=call.outputs, layout=1, **call.attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_an_empty_sequence_ends_in_zero_states(name, direction):
    lengths = [(3, np.int32([3, 0, 2])), (1, np.int32([0, 1, 0])), (2, np.int32([0, 0, 0]))]
    for steps, given in [*lengths, *((steps, Fixed(row)) for steps, row in lengths)]:
        call = recurrence(name, direction, steps, given)
        check_untiled([call])
        y, *states = untiled(*model_of([batch_first(call)])).values()
        moved = [y.transpose(1, 2, 0, 3), *(state.swapaxes(0, 1) for state in states)]
        for got, wanted in zip(moved, by_onnxruntime(*model_of([call])), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_an_input_without_steps_ends_in_zero_states(name):
    y, *states = untiled(*model_of([recurrence(name, "bidirectional", 0, None)])).values()
    assert y.shape == (0, 2, 3, 4)
    for state in states:
        np.testing.assert_array_equal(state, np.zeros((2, 3, 4), np.float32), strict=True)


def test_empty_sequences_in_tiles(tmp_path):
    calls = [recurrence(name, "bidirectional", 3, np.int32([3, 0, 2])) for name in ("GRU", "LSTM")]
    check_on_host_and_as_c(*model_of(calls), tmp_path, l1="256")
