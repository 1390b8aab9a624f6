"""Each family at an L1 that forces several tiles. Prime extents make the last tile ragged."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.calls import (
    Call,
    Fixed,
    assert_outputs,
    by_onnxruntime,
    by_reference,
    floats,
    integers,
    model_of,
)
from tilec.ops.quantized_packed import FORMATS

L1 = "2k"
WHOLE_TENSORS = ("Unique", "NonZero", "NonMaxSuppression")
X, Y = floats(3, 13, 29), floats(13, 1)
POSITIVE, UNIT = floats(3, 13, 29, low=0.1), floats(3, 13, 29, low=-0.9, high=0.9)
WHOLE, DIVISORS = integers(3, 13, 29, low=-99, high=99, dtype=np.int32), integers(29, low=1, dtype=np.int32) * 2 - 9
FLAGS = floats(7, 13, 29) > 0
IMAGE = floats(1, 5, 13, 17)
SPECIAL = np.resize(np.float32([np.nan, np.inf, -np.inf, 0, 1.5]), X.shape)


def unary():
    names = "Abs Neg Exp Sin Cos Sinh Cosh Tanh Atan Asinh Erf Floor Ceil Round Sign"
    yield from (Call(name, X) for name in names.split())
    yield from (Call(name, POSITIVE) for name in ("Sqrt", "Log", "Reciprocal"))
    yield from (Call(name, UNIT) for name in ("Tan", "Asin", "Acos", "Atanh"))
    yield from (Call("Acosh", POSITIVE + 1), Call("Not", FLAGS), Call("BitwiseNot", WHOLE))
    yield from (Call("IsNaN", SPECIAL), Call("IsInf", SPECIAL, detect_negative=0))


def activations():
    names = "Relu Sigmoid LeakyRelu ThresholdedRelu Elu Selu Celu Gelu HardSigmoid HardSwish Softplus Softsign Mish"
    yield from (Call(name, X) for name in names.split())
    yield from (Call("Gelu", X, approximate="tanh"), Call("Gelu", X, domain="com.microsoft"))
    yield from (Call("PRelu", X, Y), Call("Clip", X, -0.5, 1.0), Call("Shrink", X, bias=0.25))


def binary():
    names = "Add Sub Mul Max Min Sum Mean Less LessOrEqual Greater GreaterOrEqual"
    yield from (Call(name, X, Y) for name in names.split())
    yield from (
        Call(name, WHOLE, DIVISORS) for name in ("Div", "Mod", "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    )
    yield from (Call(name, FLAGS, FLAGS[0]) for name in ("And", "Or", "Xor"))
    yield from (Call("Pow", POSITIVE, Y), Call("Pow", WHOLE, abs(DIVISORS) % 4), Call("Mod", X, POSITIVE, fmod=1))
    yield from (Call("Where", FLAGS[0], X, Y), Call("Max", X, SPECIAL))
    yield Call("BitShift", abs(WHOLE).astype(np.uint32), abs(DIVISORS).astype(np.uint32), direction="LEFT")


def small_integers():
    for name, dtype in product(("Add", "Sub", "Mul", "Div"), (np.int8, np.uint8, np.int16, np.uint16)):
        yield Call(
            name, integers(37, 59, low=-(2**15), high=2**15, dtype=dtype), integers(59, low=1, high=99, dtype=dtype)
        )


def casts():
    wide = floats(41, 59, low=-600, high=600)
    for to, saturate in product((TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ), (0, 1)):
        yield Call("Cast", wide, to=to, saturate=saturate)
    yield Call("CastLike", wide, np.zeros(1, ml_dtypes.float8_e4m3fnuz), saturate=0)
    yield from (Call("Cast", wide, to=to) for to in (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT16))
    yield from (Call("Cast", X.astype(kind), to=TensorProto.FLOAT) for kind in (np.float16, ml_dtypes.int4))
    yield Call("BitCast", X, to=TensorProto.INT32)


def newest():
    yield from (Call("Expm1", X), Call("Log1p", POSITIVE), Call("Swish", X), Call("CumProd", UNIT, 1, exclusive=1))
    yield Call("ScatterElements", X, integers(3, 5, 29), floats(3, 5, 29), axis=1, reduction="mean")
    yield Call("TensorScatter", X, floats(3, 4, 29), np.int64([0, 11, 5]), mode="circular")
    yield Call("SpaceToDepth", floats(1, 5, 14, 22), blocksize=2, mode="CRD")
    yield Call("Binarizer", X, domain="ai.onnx.ml", threshold=0.5)
    yield Call("ArrayFeatureExtractor", X[0].T.repeat(3, 0), integers(11), domain="ai.onnx.ml")
    yield Call("LabelEncoder", integers(701), domain="ai.onnx.ml", keys_int64s=[1, 4], values_floats=[0.5, 2.0])
    yield Call(
        "TreeEnsemble",
        floats(331, 2),
        domain="ai.onnx.ml",
        n_targets=2,
        tree_roots=[0, 1],
        nodes_featureids=[0, 1],
        nodes_modes=numpy_helper.from_array(np.uint8([0, 3])),
        nodes_splits=numpy_helper.from_array(np.float32([0.5, -0.5])),
        nodes_trueleafs=[0, 1],
        nodes_truenodeids=[1, 0],
        nodes_falseleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        leaf_targetids=[0, 1, 1],
        leaf_weights=numpy_helper.from_array(np.float32([1, 2, 4])),
    )
    optimiser = {"domain": "ai.onnx.preview.training", "norm_coefficient": 0.01}
    yield Call("Adagrad", 0.1, 2, X, UNIT, POSITIVE, outputs=2, **optimiser)
    yield Call("Adam", 0.1, 2, X, Y, UNIT, Y, UNIT, Y, POSITIVE, abs(Y), outputs=6, **optimiser)
    yield Call("Momentum", 0.1, 2, X, UNIT, POSITIVE, outputs=2, alpha=0.9, beta=0.5, mode="standard", **optimiser)


def packed():
    for name, (elements, size, _) in FORMATS.items():
        # The masks keep every scale finite.
        blocks = integers(37, size, high=256, dtype=np.uint8) & np.resize(np.uint8([0xFF, 0xBF]), size)
        blocks[:, 0] &= 0x7F
        yield Call("DequantizePacked", blocks.ravel(), format=name, shape=[37, elements])


def shapes():
    yield from (Call("Transpose", X, perm=[2, 0, 1]), Call("Expand", Y, [3, 1, 29]), Call("Tile", X[0], [2, 3]))
    yield from (Call("Concat", X, UNIT, X[:, :5], axis=1), Call("Split", X, [11, 18], axis=2, outputs=2))
    yield from (Call("Slice", X, [-1, 2], [-99, 99], [2, 1], [-1, 2]), Call("Reshape", X, [0, -1, 13]))
    yield from (Call("DepthToSpace", floats(1, 12, 7, 11), blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield from (Call("SpaceToDepth", floats(1, 5, 14, 22), blocksize=2), Call("Trilu", X, np.array(2), upper=0))
    yield Call("CenterCropPad", X, [7, 37], axes=[1, 2])


def reductions():
    for name in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"):
        yield Call(f"Reduce{name}", X, [0, 2], keepdims=0)
    yield from (Call("ReduceProd", UNIT + 1, [1]), Call("ReduceLogSum", POSITIVE, [-1]), Call("ReduceSum", UNIT))
    yield from (Call("ArgMax", np.rint(X), axis=1, select_last_index=1), Call("ArgMin", floats(1201), keepdims=0))
    yield from (Call("CumSum", X, 1, reverse=1, exclusive=1), Call("CumSum", WHOLE, -1))


def indexing():
    yield from (Call("Gather", X, integers(5, 2, low=-13, high=13), axis=1), Call("Gather", X, [28, 0, 3] * 7, axis=2))
    yield Call("GatherElements", X, integers(3, 11, 29, low=-13, high=13), axis=1)
    yield Call("GatherND", X, integers(3, 7, 1, low=-13, high=13), batch_dims=1)
    yield Call("OneHot", integers(7, 11, low=-13, high=15), 13, [0.5, 2.0], axis=1)
    yield Call("ReverseSequence", X, np.int64([13, 1, 7]), batch_axis=0, time_axis=1)
    for reduction in ("add", "mul", "max", "min"):
        yield Call("ScatterElements", X, integers(3, 5, 29, low=-3), floats(3, 5, 29), axis=1, reduction=reduction)
    yield Call("ScatterElements", floats(101, 3, 4), integers(101, 2, 1, high=4), floats(101, 2, 1), axis=2)
    yield Call("ScatterND", X, np.int64([[0, 1], [2, -1], [1, 1]]), floats(3, 29))
    yield Call("ScatterND", X, integers(7, 1, high=3), floats(7, 13, 29), reduction="add")


def sorting():
    yield from (Call("TopK", np.rint(X * 2), [k], axis=axis, outputs=2) for k, axis in ((5, -1), (13, 1), (1, 0)))
    yield from (Call("TopK", X, [4], largest=0, outputs=2), Call("NonZero", FLAGS[0]))
    yield Call("Compress", X, FLAGS[0, 0], axis=2)
    yield from (Call("Unique", integers(97, high=40), outputs=4, sorted=flag) for flag in (0, 1))
    yield Call("Unique", integers(2, 23, 2, high=2), outputs=4, axis=1)


def algebra():
    for equation, *inputs in (
        ("bij,bkj->bik", X, UNIT),
        ("...j,kj", X, floats(7, 29)),
        ("ij,jk,kl->li", X[0], X[1].T.copy(), UNIT[0]),
        ("bii->bi", floats(5, 17, 17)),
        ("bij,j->", UNIT, floats(29)),
        ("i,j->ij", floats(37), floats(31)),
    ):
        yield Call("Einsum", *inputs, equation=equation)
    matrices = floats(53, 4, 4, low=-0.5, high=0.5) + np.eye(4, dtype=np.float32)[::-1] * 2
    yield from (Call("Det", matrices), Call("Inverse", matrices, domain="com.microsoft"))
    grams = {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2, 3], "pool_int64s": [1, 2, 0, 1, 2, 2]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2, "weights": [0.5, 2.0, 3.0, 0.25]}
    for mode in ("TF", "IDF", "TFIDF"):
        yield Call("TfIdfVectorizer", integers(59, 11, high=5), mode=mode, **grams, **lengths)


def signals():
    yield Call("DFT", floats(7, 12, 11, 1), None, 1, onesided=1)
    yield from (Call("DFT", floats(5, 3, 21, 2), 16, 2, inverse=1), Call("DFT", floats(3, 96, 2), 120, -2))
    yield Call("DFT", floats(23, 9, 2), None, 1, inverse=1, onesided=1)
    yield Call("STFT", floats(1, 401, 1), 37, floats(128), 128)
    yield from (Call("MelWeightMatrix", 13, 128, 16000, 20.0, 7000.0), Call("BlackmanWindow", 601, periodic=0))


def resizing():
    sizes = [1, 5, 23, 11]
    for transformation, mode in product(
        ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
        ("nearest", "linear", "cubic"),
    ):
        yield Call("Resize", IMAGE, None, [1, 1, 1.73, 0.61], mode=mode, coordinate_transformation_mode=transformation)
    for rounding in ("floor", "ceil", "round_prefer_ceil"):
        yield Call("Resize", IMAGE, None, None, sizes, nearest_mode=rounding)
    for mode in ("linear", "cubic"):
        yield Call("Resize", IMAGE, None, None, [1, 5, 5, 7], mode=mode, antialias=1)
    yield Call("Resize", IMAGE, None, None, sizes, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    for policy in ("not_larger", "not_smaller"):
        yield Call("Resize", IMAGE, None, None, [11, 23], axes=[3, 2], keep_aspect_ratio_policy=policy, mode="linear")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": "linear"}
    yield Call("Resize", IMAGE, [0, 0, -0.2, 0.3, 1, 1, 0.9, 1.3], None, sizes, **crop)


def sampling():
    image, grid = floats(2, 3, 5, 7), floats(2, 11, 13, 2, low=-1.6, high=1.6)
    for number, (mode, padding) in enumerate(
        product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"))
    ):
        yield Call("GridSample", image, grid, mode=mode, padding_mode=padding, align_corners=number % 2)
    yield Call("GridSample", floats(1, 2, 3, 4, 5), floats(1, 5, 7, 7, 3, low=-1.2, high=1.2))
    yield Call("AffineGrid", floats(2, 2, 3), [2, 1, 13, 17])
    yield Call("AffineGrid", floats(1, 3, 4), [1, 1, 5, 7, 11], align_corners=1)
    yield Call("Col2Im", floats(2, 18, 70), [13, 11], [3, 2], strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2])
    yield Call("Col2Im", floats(1, 8, 150), [5, 7, 11], [1, 2, 2], strides=[1, 1, 2])


def boxes():
    image, rois = floats(2, 67, 3, 4), np.float32([[0.5, 1, 6, 4], [-4, 3, 5, 11], [3, 3, 3.5, 4]])
    for mode, shift, ratio in (("avg", "half_pixel", 0), ("max", "half_pixel", 2), ("avg", "output_half_pixel", 3)):
        attributes = {"mode": mode, "coordinate_transformation_mode": shift, "sampling_ratio": ratio}
        yield Call("RoiAlign", image, rois, np.int64([1, 0, 1]), output_height=3, spatial_scale=0.5, **attributes)
    yield Call("MaxRoiPool", image, np.insert(rois, 0, [1, 0, 1], 1), pooled_shape=[2, 3], spatial_scale=0.5)
    for centred in (0, 1):
        candidates = floats(2, 19, 4, low=0.5, high=3), floats(2, 3, 19)
        yield Call("NonMaxSuppression", *candidates, [4], [0.2], [0.1], center_point_box=centred)


def old_opset():
    yield from (Call("Upsample", IMAGE, [1, 1, 2.0, 1.5], mode=mode) for mode in ("nearest", "linear"))
    yield Call("Scatter", X, integers(3, 1, 29), floats(3, 1, 29), axis=1)
    yield from (Call("Slice", X, starts=[1], ends=[-1], axes=[2]), Call("TopK", X, k=3, outputs=2))
    yield from (Call("Clip", X, min=0.0), Call("ReduceSum", X, axes=[1]), Call("Split", X, axis=0, outputs=3))
    yield from (Call("Unsqueeze", X, axes=[0, 4]), Call("Squeeze", IMAGE), Call("Mul", X, Fixed(UNIT)))


FAMILIES = [unary, activations, binary, small_integers, shapes, reductions, indexing, sorting, algebra, sampling, boxes]


@pytest.mark.parametrize(
    ("family", "opset", "oracle"),
    [pytest.param(family, 21, by_onnxruntime, id=family.__name__) for family in FAMILIES]
    + [
        pytest.param(family, 29, by_reference, id=family.__name__)
        for family in (casts, newest, packed, signals, resizing)
    ]
    + [pytest.param(old_opset, 9, by_onnxruntime, id="old_opset")],
)
def test_family_matches_its_oracle_in_ragged_tiles(family, opset, oracle, tmp_path):
    model, inputs = model_of(list(family()), opset)
    expected = dict(zip((info.name for info in model.graph.output), oracle(model, inputs)))
    plan = tilec.plan(model, inputs=inputs, l1=L1)
    computed = {layer.node for stage in plan.stages for layer in stage.layers if layer.node}
    tiled = {layer.node for stage in plan.stages for layer in stage.layers if stage.tiles > 1}
    assert {node for node in computed - tiled if not node.startswith(WHOLE_TENSORS)} == set()
    assert_outputs(run_plan(plan, inputs), expected)
    check_plan_as_c(plan, expected, tmp_path, atol=1e-4)
