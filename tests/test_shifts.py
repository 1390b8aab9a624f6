"""`--requantize shift` stays within one step of the float multiplier, for every sum that a layer can reach."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tilec
from tests.command import refusal, tilec_command
from tests.models import model
from tilec.ir.evaluate import evaluate
from tilec.ir.expr import NAMED_FORM
from tilec.ir.graph import layers
from tilec.ir.requantization import IntegerShift
from tilec.plans.flags import read_flags
from tilec.plans.graphs import model_graph
from tilec.readers.source import open_model

ROWS = 600


def dense_layer(weights, multipliers, bias, zero_point=0):
    text = f"""(int8[{ROWS},{weights.shape[1]}] x) => (y) {{
        a = DequantizeLinear (x, one, zero)
        b = DequantizeLinear <axis = 0> (w, scales)
        c = DequantizeLinear <axis = 0> (bias, scales)
        d = Gemm <transB = 1> (a, b, c)
        y = QuantizeLinear (d, one, zero)
    }}"""
    constants = {"w": weights.astype(np.int8), "scales": np.float32(multipliers), "bias": np.int32(bias)}
    return model(text, one=np.float32(1), zero=np.int8(zero_point), **constants)


def graph_of(proto, mode):
    return model_graph(open_model(proto), read_flags({"requantize": mode}), {})


def is_shifted(graph):
    return any(
        isinstance(x.value, IntegerShift) for layer in layers(graph.nodes) for x in layer.result.find(NAMED_FORM)
    )


@given(st.integers(0, 2**32), st.integers(2, 300), st.floats(-8, 0.5), st.integers(0, 28), st.integers(-128, 127))
def test_a_shift_is_within_one_step_from_the_least_sum_to_the_greatest(seed, terms, exponent, bias_bits, zero_point):
    random = np.random.default_rng(seed)
    weights = random.integers(-128, 128, (3, terms))
    multipliers, bias = 10 ** (exponent - random.random(3)), random.integers(-(2**bias_bits), 2**bias_bits, 3)
    proto = dense_layer(weights, multipliers, bias, zero_point)
    # Each row leans further towards one channel's greatest sum.
    leaning = np.sign(weights[np.arange(ROWS) % 3]) * np.linspace(-200, 200, ROWS)[:, np.newaxis] ** 3 / 200**2
    inputs = {"x": np.clip(leaning + random.integers(-3, 4, leaning.shape) + zero_point, -128, 127).astype(np.int8)}
    exact, shifted = (evaluate(graph_of(proto, mode), inputs)["y"].astype(int) for mode in ("exact", "shift"))
    assert np.abs(exact - shifted).max() <= 1


def test_a_nearly_dead_channel_with_a_large_bias_still_gets_a_shift():
    proto = dense_layer(np.array([[90, -70, 20], [1, 0, -1]]), [0.004, 3e-8], [100, 2**30])
    assert is_shifted(graph_of(proto, "shift")) and not is_shifted(graph_of(proto, "exact"))


def test_a_layer_keeps_its_multiplier_and_says_so_where_no_shift_is_close_enough():
    plan = tilec.plan(dense_layer(np.full((2, 9000), 127), [3.1e-5, 2e-5], [0, 0]), requantize="shift", effort=0.1)
    (notes,) = (layer.notes for stage in plan.stages for layer in stage.layers)
    assert not is_shifted(plan.graph) and "keeps its own multiplier" in notes[0]


def test_the_check_passes_with_shifts():
    result = tilec_command("run", "demo:kws-int8", "--requantize", "shift", "--check")
    assert result.status == 0, result.out + result.err


def test_an_unknown_mode_is_refused():
    assert "--requantize: 'fast' is unknown; use exact, shift" in refusal("plan", "demo:kws", "--requantize", "fast")
