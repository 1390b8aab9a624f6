"""A float model whose input gets an integer type, by `--input-type`, still computes what its file says."""

import numpy as np
import pytest

from tests.calls import Call, Fixed, assert_outputs, by_onnxruntime, floats, model_of
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.evaluate import evaluate
from tilec.readers.onnx.reading import read_graph

PIXELS = np.random.default_rng(0).integers(1, 256, (1, 2, 4, 4)).astype(np.float32)
ROWS = PIXELS.reshape(4, 8)
SIGNAL = PIXELS.reshape(1, 32, 1)
CALLS = {
    "Reciprocal": Call("Reciprocal", ROWS),
    "Softsign": Call("Softsign", ROWS),
    "Erf": Call("Erf", ROWS % 3),
    "Shrink": Call("Shrink", ROWS, bias=0.5),
    "Mean": Call("Mean", ROWS, ROWS[::-1].copy()),
    "root": Call("Pow", ROWS, 0.5),
    "power past int32": Call("Pow", ROWS, 4.0),
    "ReduceL2": Call("ReduceL2", ROWS),
    "ReduceLogSum": Call("ReduceLogSum", ROWS),
    "ReduceProd": Call("ReduceProd", ROWS, [1]),
    "CumSum": Call("CumSum", ROWS, 1),
    "Einsum": Call("Einsum", ROWS, Fixed(floats(8, 3)), equation="ij,jk->ik"),
    "CastLike": Call("CastLike", [0.25, 1.5], ROWS),
    "Pad by an input": Call("Pad", ROWS, [1, 1, 1, 1], np.array(0.5, np.float32)),
    "Resize": Call("Resize", PIXELS, None, [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "GridSample": Call("GridSample", PIXELS, Fixed(floats(1, 3, 3, 2, low=-1, high=1))),
    "Col2Im": Call("Col2Im", PIXELS.reshape(2, 4, 4), [3, 3], [2, 2]),
    "DFT": Call("DFT", SIGNAL),
    "STFT": Call("STFT", SIGNAL, 4, None, 8),
    "Det": Call("Det", PIXELS[..., :2, :2].copy() % 16),
    "RNN": Call("RNN", PIXELS[0], Fixed(floats(1, 3, 4) / 300), Fixed(floats(1, 3, 3)), hidden_size=3),
    "DynamicQuantizeLinear": Call("DynamicQuantizeLinear", ROWS % 100, outputs=3),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_operator_on_real_numbers_neither_rounds_nor_wraps_an_integer_input(name):
    model, inputs = model_of([CALLS[name]])
    types = {name: np.dtype(np.uint8) for name, array in inputs.items() if array.ndim}
    outputs = evaluate(read_graph(model, InputSettings(inputs, types=types)), inputs)
    expected = dict(zip((info.name for info in model.graph.output), by_onnxruntime(model, inputs)))
    assert_outputs({name: outputs[name].astype(array.dtype) for name, array in expected.items()}, expected, atol=1e-2)
