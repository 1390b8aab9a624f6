"""Calls of every TFLite operator. A family adds its calls for one type to a net."""

import numpy as np

from tests.tflite_nets import Kind, Net

FLOAT, INT32, INT64, BOOL, RESOURCE = map(Kind, ("float32", "int32", "int64", "bool", "resource"))
LEVELS = ("int8", "uint8", "int16")
FAMILIES = {}


def family(*types):
    def register(function):
        FAMILIES[function.__name__] = function, types
        return function

    return register


def kind(net, dtype, reach=4.0):
    """With a random scale, at which it holds about `reach` on either side."""
    if dtype not in LEVELS:
        return Kind(dtype)
    if dtype == "int16":
        return Kind(dtype, reach * net.random.uniform(0.7, 1.4) / 2**15)
    return Kind(
        dtype, reach * net.random.uniform(0.7, 1.4) / 128, net.random.integers(-30, 30) + 128 * (dtype == "uint8")
    )


def weighted(net, x, shape, axis, *, bias="int64", hybrid=False):
    """Weights with their output channels on `axis`, a bias, and a kind that suits their sums."""
    dtype, count = x.kind.dtype, shape[axis]
    result = kind(net, dtype, 3 * np.sqrt(np.prod(shape) / count))
    scales = net.random.uniform(0.3, 1, count).astype(np.float32) / 128
    if dtype == "float32":
        return net.constant(Kind("int8", scales[0]) if hybrid else FLOAT, *shape), net.constant(FLOAT, count), result
    if dtype == "uint8":
        weights, scales = net.constant(Kind(dtype, scales[0], 121), *shape), scales[0]
    else:
        weights = net.constant(Kind("int8", scales, 0, axis), data=net.random.integers(-127, 128, shape))
    biases = Kind(bias if dtype == "int16" else "int32", np.float32(x.kind.scale) * scales)
    return weights, bias and net.constant(biases, data=net.random.normal(0, 1, count) / biases.scale), result


def window(stride=1, padding="SAME", activation="NONE", **more):
    return {"stride_h": stride, "stride_w": stride, "padding": padding, "fused_activation_function": activation, **more}


@family("float32", *LEVELS)
def products(net, dtype):
    x, rows = net.input(kind(net, dtype), 1, 13, 12, 8), net.input(kind(net, dtype), 3, 8, 40)
    dilated = {"dilation_h_factor": 2, "dilation_w_factor": 3}
    for shape, bias, options in (
        ((12, 3, 3, 8), "int64", window(1, "SAME", "RELU6")),
        ((6, 2, 4, 8), "int32", window(2)),
        ((6, 3, 2, 4), "int64", window(1, "VALID", "RELU_N1_TO_1", **dilated)),
    ):
        w, b, result = weighted(net, x, shape, 0, bias=bias)
        net.op("CONV_2D", [x, w, b], result, "Conv2D", **options)
    for channels, options in ((8, window(2)), (24, window(1, "VALID", "RELU", **dilated))):
        w, b, result = weighted(net, x, (1, 3, 3, channels), 3)
        net.op("DEPTHWISE_CONV_2D", [x, w, b], result, "DepthwiseConv2D", depth_multiplier=channels // 8, **options)
    for size, extents, bias, options in (
        (2, (26, 24), "int64", window(2, "VALID", "RELU")),
        (3, (25, 24), None, window(2)),
        (2, (39, 37), "int32", window(3, "VALID")),
    ):
        w, b, result = weighted(net, x, (5, size, size, 8), 0, bias=bias)
        net.op("TRANSPOSE_CONV", [[1, *extents, 5], w, x, *([b] if b else [])], result, **options)
    for bias, options in (("int64", {"keep_num_dims": True}), (None, {"fused_activation_function": "RELU"})):
        w, b, result = weighted(net, rows, (30, 40), 0, bias=bias)
        net.op("FULLY_CONNECTED", [rows, w, b], result, **options)
    if dtype != "uint8":
        result = kind(net, dtype, 80)
        net.op("BATCH_MATMUL", [rows, net.input(kind(net, dtype), 40, 9)], result, "BatchMatMul")
        net.op(
            "BATCH_MATMUL",
            [rows, net.input(kind(net, dtype), 2, 1, 5, 8)],
            result,
            "BatchMatMul",
            adj_x=True,
            adj_y=True,
        )
    if dtype == "float32":
        inputs = [net.input(FLOAT, 1, 5, 6, 7, 3), net.constant(FLOAT, 2, 3, 2, 3, 4), net.constant(FLOAT, 4)]
        net.op("CONV_3D", inputs, table="Conv3D", stride_d=2, **window(1, "SAME", "RELU"))


@family("float32", *LEVELS)
def pools(net, dtype):
    x = net.input(kind(net, dtype), 1, 15, 14, 8)
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")[: 3 if dtype == "float32" else 2]:
        net.op(name, [x], table="Pool2D", filter_height=3, filter_width=2, **window(2))
        net.op(name, [x], table="Pool2D", filter_height=2, filter_width=4, **window(1, "VALID", "RELU_N1_TO_1"))


def unit(dtype, low):
    """The kind that TFLite fixes for results from `low`, 0 or -1, to 1."""
    if dtype in ("float32", "int16"):
        return Kind(dtype, 2**-15 if dtype == "int16" else None)
    return Kind(dtype, (1 - low) / 256, np.iinfo(dtype).min - 128 * low)


@family("float32", *LEVELS)
def activations(net, dtype):
    count = 2**16 if dtype == "int16" else 2048
    every = np.linspace(-8, 8, count) if dtype == "float32" else np.arange(count).astype(dtype)
    x = net.input(kind(net, dtype, 8), data=every.reshape(-1, 16))
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
        if (name, dtype) not in (("RELU_0_TO_1", "int16"), ("RELU_N1_TO_1", "int16")):
            net.op(name, [x], x.kind if (name, dtype) == ("RELU6", "int16") else kind(net, dtype))
    net.op("LEAKY_RELU", [x], kind(net, dtype), alpha=0.2)
    net.op("PRELU", [x, net.constant(kind(net, dtype.replace("16", "8"), 1), 16)], kind(net, dtype))
    for source in (x, net.input(Kind(dtype, 2**-12), data=every)) if dtype == "int16" else (x,):
        net.op("LOGISTIC", [source], unit(dtype, 0))
        net.op("TANH", [source], unit(dtype, -1))
    for approximate in (False, True):
        net.op("GELU", [x], kind(net, dtype), approximate=approximate)
    if dtype != "int16":
        for reach in (8, 2, 0.2):
            net.op(
                "HARD_SWISH", [x if reach == 8 else net.input(kind(net, dtype, reach), 999)], kind(net, dtype, reach)
            )
    if dtype in ("float32", "int8"):
        net.op("ELU", [x], kind(net, dtype))
    if dtype != "uint8":
        positive = net.input(x.kind, data=np.maximum(every, x.kind.zero + 1))
        for name, source in (("EXP", x), ("ABS", x), ("LOG", positive), ("SQRT", positive), ("RSQRT", positive)):
            net.op(name, [source], kind(net, dtype))


@family("float32", *LEVELS)
def rows(net, dtype):
    for reach, length, beta in ((4, 30, 1.0), (40, 3, 0.7), (1, 200, 2.0)):
        x = net.input(kind(net, dtype, reach), 60, length)
        net.op("SOFTMAX", [x], unit(dtype, 0), beta=beta)
        if dtype == "int8":
            net.op("SOFTMAX", [x], Kind("int16", 2**-16, -(2**15)), beta=beta)
        if dtype in ("float32", "int8"):
            net.op("LOG_SOFTMAX", [x], Kind(dtype, 1 / 16, 127) if dtype == "int8" else FLOAT)
        if dtype != "int16":
            net.op("L2_NORMALIZATION", [x], unit(dtype, -1), "L2Norm")


@family("float32", *LEVELS, "int32")
def arithmetic(net, dtype):
    a, b, column = (
        net.input(kind(net, dtype, reach), *shape) for reach, *shape in ((4, 60, 40), (2, 60, 40), (5, 60, 1))
    )
    for name in ("ADD", "SUB", "MUL"):
        net.op(name, [a, b], kind(net, dtype, 6), fused_activation_function="NONE")
        net.op(name, [column, a], kind(net, dtype), fused_activation_function="RELU6")
        if dtype == "int16":
            fine, coarse = (net.input(Kind(dtype, 2.0**power), 999) for power in (-13, -11))
            net.op(name, [coarse, fine], coarse.kind, fused_activation_function="NONE")
    for name in ("MAXIMUM", "MINIMUM"):
        net.op(name, [a, net.input(a.kind, 40)])
    if dtype in ("float32", "int8", "int32"):
        net.op("SQUARED_DIFFERENCE", [a, column], kind(net, dtype, 30))
    for name in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"):
        net.op(name, [a, column], BOOL)
    net.op("SELECT", [net.input(BOOL, 60), a, net.input(a.kind, 60, 40)], a.kind)
    net.op("SELECT_V2", [net.input(BOOL, 40), a, net.input(a.kind, 60, 1)], a.kind)
    net.op("CAST", [a], INT32 if dtype == "float32" else FLOAT)
    if dtype in LEVELS:  # LiteRT fails on a divisor of 0, and shifts a quotient below a quarter of a step too far.
        steps = (
            net.random.integers(30, 90, (2, 999))
            * net.random.choice([-1, 1], (2, 999))
            * (300 if dtype == "int16" else 1)
        )
        operands = [net.input(x.kind, data=row + x.kind.zero) for x, row in zip((a, b), steps)]
        net.op("DIV", operands, kind(net, dtype), fused_activation_function="NONE")
    if dtype != "uint8":
        divisor = net.input(a.kind, data=net.random.choice([-7, -2, 3, 5], 40))
        for name in ("FLOOR_DIV", "FLOOR_MOD"):
            net.op(name, [a, divisor])
        net.op("NEG", [a])
    if dtype in ("float32", "int32"):
        net.op("DIV", [a, divisor], fused_activation_function="RELU")
        net.op("ADD_N", [a, b, a])
        net.op("POW", [a, net.constant(a.kind, data=3)])
        net.op("SIGN", [a])
    if dtype == "float32":
        for name in ("SIN", "COS", "FLOOR", "CEIL", "ROUND", "SQUARE"):
            net.op(name, [a])
        net.op("ATAN2", [a, b])


@family("float32", *LEVELS)
def conversions(net, dtype):
    x = net.input(kind(net, dtype), 3000)
    for target in {"float32": LEVELS, "int8": LEVELS, "uint8": LEVELS, "int16": ("int8", "int16")}[dtype]:
        for reach in (3, 9):
            net.op("QUANTIZE", [x], kind(net, target, reach))
    if dtype == "float32":
        net.op("QUANTIZE", [net.input(FLOAT, data=np.arange(-99, 99) / 4)], Kind("int8", 0.5, 3))
        net.op("DEQUANTIZE", [net.input(Kind("float16"), 3000)], FLOAT)
    else:
        net.op("DEQUANTIZE", [x], FLOAT)


@family("bool")
def logic(net, dtype):
    a, b = net.input(BOOL, 300, 9), net.input(BOOL, 9)
    for name, inputs in (("LOGICAL_AND", [a, b]), ("LOGICAL_OR", [a, b]), ("LOGICAL_NOT", [a]), ("EQUAL", [a, b])):
        net.op(name, inputs)
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        net.op(name, [net.input(BOOL, 900, 3), [1]], table="Reducer")


@family("float32", *LEVELS)
def reductions(net, dtype):
    x = net.input(kind(net, dtype), 2, 9, 7, 30)
    for axes, keep in (([1, 2], True), ([-1], False), ([0, 0], False)):
        net.op("MEAN", [x, axes], kind(net, dtype, 1), "Reducer", keep_dims=keep)
        net.op("SUM", [x, axes], kind(net, dtype, 40), "Reducer", keep_dims=keep)
        for name in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")[: 3 if dtype == "float32" else 2]:
            net.op(name, [x, axes], table="Reducer", keep_dims=keep)
    net.op("TOPK_V2", [x, 3], [x.kind, INT32])
    if dtype != "int16":
        net.op("ARG_MAX", [x, 3], INT64, output_type="INT64")
        net.op("ARG_MIN", [x, [1]], INT32, output_type="INT32")
    if dtype == "float32":
        net.op("CUMSUM", [x, 1], exclusive=True, reverse=True)


@family("float32", "int8", "int16")
def shapes(net, dtype):
    x, rows = net.input(kind(net, dtype), 2, 12, 10, 8), net.input(kind(net, dtype), 50, 1, 40)
    same, scalar = x.kind, net.constant(x.kind, data=3)
    net.op("RESHAPE", [x, [4, -1]])
    net.op("RESHAPE", [x], new_shape=[-1, 8])
    net.op("SQUEEZE", [rows], squeeze_dims=[-2])
    net.op("EXPAND_DIMS", [rows, -1])
    net.op("TRANSPOSE", [x, [3, 0, 2, 1]])
    net.op("TILE", [rows, [1, 2, 2]])
    net.op("BROADCAST_TO", [rows, [50, 3, 40]])
    net.op("REVERSE_V2", [x, [2]])
    net.op("SLICE", [x, [0, 1, 2, 0], [2, -1, 7, 8]])
    net.op("SLICE", [x, net.input(INT32, data=[1, 2, 0, 3]), [1, 9, 10, 4]])
    net.op("STRIDED_SLICE", [x, [0, -2, 1, 0], [2, 0, 99, 0], [1, -1, 2, 1]], begin_mask=8, end_mask=10)
    net.op(
        "STRIDED_SLICE",
        [x, [-1, 0, 0, 2], [0, 0, 0, 7], [1, 1, 1, 2]],
        shrink_axis_mask=1,
        new_axis_mask=2,
        ellipsis_mask=4,
    )
    net.op("STRIDED_SLICE", [rows, [3, 0, 5], [4, 1, 6], [1, 1, 1]], offset=True)
    net.op("SPLIT", [2, x], [same] * 2, num_splits=2)
    net.op("SPLIT_V", [x, [2, -1, 3], 1], [same] * 3, num_splits=3)
    net.op("UNPACK", [x], [same] * 2, num=2, axis=0)
    net.op("CONCATENATION", [x, net.input(same, 2, 12, 3, 8)], axis=-2)
    net.op("PACK", [x, net.input(same, 2, 12, 10, 8)], values_count=2, axis=3)
    pads = [[0, 0], [1, 2], [3, 0], [0, 1]]
    net.op("PAD", [x, pads])
    net.op("PADV2", [x, pads, scalar])
    for mode in ("SYMMETRIC", "REFLECT"):
        net.op("MIRROR_PAD", [x, pads], mode=mode)
    net.op("GATHER", [x, net.input(INT32, data=[[7, 0, 2], [9, 9, 1]])], axis=2)
    net.op("GATHER", [x, net.input(INT64, data=[[7, 0, 2], [9, 9, 1]])], axis=2, batch_dims=1)
    net.op("GATHER_ND", [x, net.input(INT32, data=[[1, 11], [0, 3]])])
    net.op("SPACE_TO_DEPTH", [x], block_size=2) if dtype != "int16" else None
    net.op("DEPTH_TO_SPACE", [x], block_size=2) if dtype != "int16" else None
    net.op("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 1], [0, 2]]])
    net.op("SPACE_TO_BATCH_ND", [net.input(same, 2, 9, 4), [2], [[1, 2]]])
    net.op("BATCH_TO_SPACE_ND", [net.input(same, 12, 5, 4, 8), [2, 3], [[1, 0], [0, 2]]])
    net.op("DYNAMIC_UPDATE_SLICE", [x, net.input(same, 2, 3, 4, 8), net.input(INT32, data=[1, 2, 9, 0])])
    net.op("FILL", [net.inner("SHAPE", [x], INT32, out_type="INT32"), net.input(same)], same)
    if dtype == "float32":
        picks = net.input(INT32, data=[3, 0, 39, 3])
        net.op("EMBEDDING_LOOKUP", [picks, net.constant(FLOAT, 40, 50)], FLOAT)
        net.op("EMBEDDING_LOOKUP", [picks, net.constant(Kind("int8", np.linspace(1, 2, 40)), 40, 50)], FLOAT)
        net.op("ONE_HOT", [net.input(INT32, 60), 50, scalar, net.constant(FLOAT, data=-1)], FLOAT, axis=-1)
        net.op("ZEROS_LIKE", [x])
        net.op("RANGE", [1, net.inner("RANK", [x], INT32), 2])
        net.op("BROADCAST_ARGS", [[2, 1, 3], [5, 1]])


@family("float32", *LEVELS)
def resizes(net, dtype):
    x = net.input(kind(net, dtype), 1, 7, 9, 6)
    for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for size in ([14, 18], [17, 4]):
            for corners, centres in ((False, True), (True, False), (False, False)):
                net.op(name, [x, size], align_corners=corners, half_pixel_centers=centres)
    if dtype == "uint8":
        net.op("CONCATENATION", [x, net.input(kind(net, dtype), 1, 7, 9, 6)], axis=3)


def svdf(net, dtype, rank=2, batch=2):
    x, filters, is_float = net.input(kind(net, dtype), batch, 50), 24 * rank, dtype == "float32"
    kinds = [FLOAT] * 4 if is_float else [Kind("int8", 0.01), Kind("int16", 1e-5), INT32, Kind("int16", 0.002)]
    weights = [net.constant(*item) for item in zip(kinds, (filters, filters, 24))][2:]
    inputs = [x, net.constant(kinds[0], filters, 50), net.constant(kinds[1], filters, 5), *weights]
    state = net.tensor(kinds[3], (batch, filters * 5), variable=True)
    return net.op("SVDF", [*inputs, state], kind(net, dtype, 20), "SVDF", rank=rank, fused_activation_function="RELU")


def lstm(net, dtype, *, coupled=False, peepholes=False, width=None, time_major=False, clip=0.0):
    is_float, cells = dtype == "float32", 12
    x, hidden = net.input(kind(net, dtype), 4, 3, 20), kind(net, dtype, 1)

    def weights(*shape, dtype="int8"):
        if is_float:
            return net.constant(FLOAT, data=net.draw(FLOAT, shape) / 10)
        limit = 2**15 - 1 if dtype != "int8" else 127
        return net.constant(
            Kind(dtype, net.random.uniform(0.2, 0.5) / limit), data=net.random.integers(-limit, limit, shape)
        )

    def gates(*shape, count=4, **more):
        return [None if coupled and gate == 0 else weights(*shape, **more) for gate in range(count)]

    inputs = [x, *gates(cells, 20), *gates(cells, width or cells)]
    inputs += gates(cells, count=3, dtype="int16") if peepholes else [None] * 3
    inputs += gates(cells, dtype="int32")
    inputs += [weights(width, cells), weights(width, dtype="int32")] if width else [None] * 2
    batch, cell = 3 if time_major else 4, FLOAT if is_float else Kind("int16", 2**-11)
    inputs += [
        net.tensor(hidden, (batch, width or cells), variable=True),
        net.tensor(cell, (batch, cells), variable=True),
    ]
    between = (
        []
        if is_float
        else [net.tensor(y) for y in [Kind("int16", 2**-12)] * 4 + [kind(net, dtype, 1) if width else hidden]]
    )
    options = {"fused_activation_function": "TANH", "time_major": time_major, "cell_clip": clip, "proj_clip": clip / 2}
    return net.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, hidden, "UnidirectionalSequenceLSTM", intermediates=between, **options
    )


@family("float32", "int8")
def recurrent(net, dtype):
    svdf(net, dtype)
    svdf(net, dtype, 1, 1)
    lstm(net, dtype)
    lstm(net, dtype, coupled=True, time_major=True, clip=0.8)
    lstm(net, dtype, peepholes=True, width=12, clip=1.0)


def variable(net, name, first):
    """Gives a function from a subgraph to the variable's handle there."""

    def handle(graph):
        return graph.inner("VAR_HANDLE", [], RESOURCE, shared_name=name)

    start = Net(net)
    start.inner("ASSIGN_VARIABLE", [handle(start), start.constant(Kind(first.dtype.name), data=first)], [])
    net.inner("CALL_ONCE", [], [], init_subgraph_index=start.number)
    return handle


def loop(net, states, holds, step):
    """`holds` and `step` get a subgraph and its inputs. Each state comes with its shape."""
    test, body = Net(net), Net(net)
    test.output(holds(test, *(test.input(x.kind, *shape) for x, *shape in states)))
    body.output(*step(body, *(body.input(x.kind, *shape) for x, *shape in states)))
    values = [x for x, *_ in states]
    return net.inner(
        "WHILE", values, [x.kind for x in values], cond_subgraph_index=test.number, body_subgraph_index=body.number
    )


def add(net, a, b):
    return net.inner("ADD", [a, b], fused_activation_function="NONE")


@family("float32")
def control(net, dtype):
    x, zero = net.input(FLOAT, 5, 300), net.constant(INT32, data=0)
    total = variable(net, "total", np.linspace(1, 2, 300, dtype=np.float32))

    def accumulate(body, count, rows):
        row = body.inner("GATHER", [rows, count], axis=0)
        body.inner(
            "ASSIGN_VARIABLE", [total(body), add(body, body.inner("READ_VARIABLE", [total(body)], FLOAT), row)], []
        )
        return add(body, count, 1), rows

    net.op("READ_VARIABLE", [total(net)], FLOAT)
    net.output(loop(net, [(zero,), (x, 5, 300)], lambda g, n, _: g.inner("LESS", [n, 5], BOOL), accumulate)[0])
    net.op("READ_VARIABLE", [total(net)], FLOAT)

    def is_small(test, y):
        peak = test.inner("REDUCE_MAX", [y, [0, 1]], table="Reducer")
        return test.inner("LESS", [peak, test.constant(FLOAT, data=50)], BOOL)

    net.output(*loop(net, [(x, 5, 300)], is_small, lambda body, y: [add(body, y, y)]))
    sides = [Net(net), Net(net)]
    for side, name in zip(sides, ("NEG", "ABS")):
        side.op(name, [side.input(FLOAT, 5, 300)])
    for flag in (True, False):
        choice = net.input(BOOL, data=[flag])
        net.op("IF", [choice, x], FLOAT, then_subgraph_index=sides[0].number, else_subgraph_index=sides[1].number)


def detect(net, dtype, *, classes=1, regular=False, least=0.3):
    """Scores differ from each other, as LiteRT's order of equal ones within a box is not defined."""
    centres, sizes = net.random.uniform(0.2, 0.8, (60, 2)), net.random.uniform(0.2, 0.5, (60, 2))
    anchors, scores = np.hstack([centres, sizes]), net.random.permutation(240).reshape(1, 60, 4) / 256
    share, factor = (Kind(dtype, 1 / 256), 256) if dtype == "uint8" else (FLOAT, 1)
    inputs = [
        net.input(kind(net, dtype), 1, 60, 4),
        net.input(share, data=scores * factor),
        net.constant(share, data=anchors * factor),
    ]
    return net.op(
        "TFLite_Detection_PostProcess",
        inputs,
        [FLOAT] * 4,
        max_detections=7,
        max_classes_per_detection=classes,
        detections_per_class=4,
        use_regular_nms=regular,
        num_classes=3,
        nms_score_threshold=least,
        nms_iou_threshold=0.3,
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0},
    )


@family("float32", "uint8")
def detection(net, dtype):
    detect(net, dtype)
    detect(net, dtype, classes=2)
    detect(net, dtype, regular=True)
