"""Damaged models, plans and targets work or are refused, but never crash. TILEC_MUTATIONS sets how many are tried."""

import copy
import json
import os
import random
from functools import cache

import numpy as np
import onnx
import pytest

import tilec
from harness.node_cases import node_cases
from harness.random_models import Generator
from tests.calls import Call, floats, model_of
from tests.models import inverted_residual
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import OperatorCrashError
from tilec.readers.onnx.reading import read_graph
from tilec.targets import target_text

SEEDS = range(int(os.environ.get("TILEC_MUTATIONS", 60)))
ODD_VALUES = [
    0,
    -1,
    1,
    2,
    3,
    10**12,
    1.5,
    float("nan"),
    "",
    "l1",
    "l3",
    "l2-direct",
    "single",
    None,
    True,
    [],
    [0, 2],
    {},
]


def works_or_refuses(action):
    """Gives whether it worked."""
    try:
        action()
    except OperatorCrashError:
        raise
    except tilec.TilecError:
        return False
    return True


def plans_or_refuses(action):
    return works_or_refuses(lambda: action().summary())


def damaged_bytes(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        place = draw.randrange(len(data))
        data[place : place + draw.choice([1, 1, 1, 0, 4])] = draw.choice(
            [bytes([draw.randrange(256)]), b"0", b"9", b""]
        )
    return bytes(data)


def damaged_model(seed):
    draw, proto = random.Random(seed), Generator(seed).model()
    node, names = draw.choice(proto.graph.node), [name for node in proto.graph.node for name in node.input]
    numbers = [x.ints for node in proto.graph.node for x in node.attribute if x.ints]
    numbers += [tensor.dims for tensor in proto.graph.initializer if tensor.dims]
    match draw.randrange(5):
        case 0:
            node.input[draw.randrange(len(node.input))] = draw.choice([*names, ""])
        case 1:
            node.op_type = draw.choice([schema.name for schema in onnx.defs.get_all_schemas()])
        case 2 if numbers:
            field = draw.choice(numbers)
            field[draw.randrange(len(field))] = draw.choice([0, -1, 7, 2**31, 2**62])
        case 3:
            draw.choice(proto.graph.input).type.tensor_type.elem_type = draw.randrange(28)
        case _:
            return damaged_bytes(proto.SerializeToString(), draw)
    return proto.SerializeToString()


def test_damaged_models(tmp_path):
    outcomes = set()
    for seed in SEEDS:
        (tmp_path / f"{seed}.onnx").write_bytes(damaged_model(seed))
        outcomes.add(plans_or_refuses(lambda seed=seed: tilec.plan(tmp_path / f"{seed}.onnx", l1="8k")))
    assert outcomes == {True, False}


def test_a_crash_in_an_operator_fails_these_tests(monkeypatch):
    monkeypatch.setattr("tilec.ops.activation.maximum", None)
    with pytest.raises(OperatorCrashError):
        plans_or_refuses(lambda: tilec.plan(model_of([Call("Relu", floats(3))])[0]))


@cache
def cases_by_operator():
    groups = {}
    for case in node_cases().values():
        if not case.is_expanded and all(isinstance(value, np.ndarray) for value in case.inputs.values()):
            groups.setdefault(case.operator, []).append(case)
    return list(groups.values())


def damaged_array(array, draw):
    shape = list(array.shape)
    match draw.randrange(5):
        case 0:
            return np.zeros(shape, draw.choice(["float32", "float16", "int64", "uint8", "bool"]))
        case 1:
            shape.insert(draw.randint(0, len(shape)), draw.choice([1, 2]))
        case 2 if shape:
            del shape[draw.randrange(len(shape))]
        case 3 if shape:
            shape[draw.randrange(len(shape))] = draw.choice([0, 1, 2, 7])
        case _ if array.size and array.dtype.kind in "if":
            array = array.copy()
            odd = [0, -1, 7, -7] + ([np.nan, np.inf] if array.dtype.kind == "f" else [])
            array.flat[draw.randrange(array.size)] = draw.choice(odd)
    return np.resize(array, shape) if array.size else np.full(shape, "" if array.dtype.hasobject else 0, array.dtype)


def damage_attributes(node, draw):
    schema = onnx.defs.get_schema(node.op_type, node.domain)
    name, kind = draw.choice(
        [(name, item.type.name) for name, item in sorted(schema.attributes.items())] or [("a", "")]
    )
    numbers = [draw.choice([0, -1, 1, 2, 7, 2**62]) for _ in range(draw.randint(1, 4))]
    odd = {"INT": numbers[0], "INTS": numbers, "FLOAT": float(numbers[0]), "STRING": "("}
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, odd.get(kind, numbers))])


def damaged_node(seed):
    """One of ONNX's node cases with a wrong input or attribute. The seeds go round all operators."""
    draw, groups = random.Random(seed), cases_by_operator()
    case = draw.choice(groups[seed % len(groups)])
    model, inputs = copy.deepcopy(case.model), dict(case.inputs)
    node = model.graph.node[0]
    if not inputs or draw.random() < (0.4 if node.attribute else 0.1):
        damage_attributes(node, draw)
    elif draw.random() < 0.1:
        node.input[draw.randrange(len(node.input))] = draw.choice([*inputs, ""])
    else:
        name = draw.choice(list(inputs))
        inputs[name] = array = damaged_array(inputs[name], draw)
        declared = next(info for info in model.graph.input if info.name == name)
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        declared.CopyFrom(onnx.helper.make_tensor_value_info(name, element, array.shape))
    if draw.random() < 0.3:  # Constants take other paths.
        model.graph.initializer.extend(onnx.numpy_helper.from_array(inputs.pop(name), name) for name in list(inputs))
    return model, InputSettings(samples=inputs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_damaged_nodes_of_every_operator():
    seeds = range(max(5 * len(SEEDS), len(cases_by_operator())))
    assert {works_or_refuses(lambda seed=seed: read_graph(*damaged_node(seed))) for seed in seeds} == {True, False}


def test_damaged_targets(tmp_path):
    outcomes, text = set(), "\n".join(line.partition("#")[0].strip() for line in target_text("gap9").splitlines())
    for seed in SEEDS:
        path = tmp_path / f"{seed}.toml"
        path.write_bytes(damaged_bytes(text.encode(), random.Random(seed)))
        outcomes.add(plans_or_refuses(lambda path=path: tilec.plan("demo:autoencoder", target=path)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("flags", [{"l1": "32k"}, {"l1": "8k", "l2": "24k"}])
def test_damaged_plans(flags, tmp_path):
    tilec.plan(inverted_residual(), **flags).save(path := tmp_path / "plan.json")
    original, outcomes = path.read_text(), set()
    for seed in SEEDS:
        draw, record = random.Random(seed), json.loads(original)
        holder, key = record, draw.choice(["stages", "stages", *record])
        while holder[key] and isinstance(holder[key], dict | list) and draw.random() < 0.9:
            holder = holder[key]
            key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = draw.choice(ODD_VALUES)
        path.write_bytes(json.dumps(record).encode() if seed % 4 else damaged_bytes(original.encode(), draw))
        outcomes.add(plans_or_refuses(lambda: tilec.load_plan(path)))
    assert outcomes == {True, False}


def damaged_tflite(seed):
    from tests.tflite_families import FAMILIES  # These skip where LiteRT's schema is absent.
    from tests.tflite_nets import Net, schema

    draw, net = random.Random(seed), Net(seed=seed)
    build, types = draw.choice(list(FAMILIES.values()))
    build(net, draw.choice(types))
    graph = draw.choice([net.graph, draw.choice(net.model.subgraphs)])
    operator = draw.choice(graph.operators)
    if len(net.model.subgraphs) == 1:  # The others would only take time.
        graph.operators, graph.outputs = [operator], list(operator.outputs)
    tensor = graph.tensors[draw.choice([x for x in [*operator.inputs, *operator.outputs] if x >= 0] or [0])]
    odd, data = draw.choice([0, -1, 1, 2, 7, -9, 2**31 - 1]), net.model.buffers[tensor.buffer].data
    numbers = [name for name, x in getattr(operator.builtinOptions, "__dict__", {}).items() if type(x) is int]
    match draw.randrange(10):
        case 0 if operator.inputs:
            operator.inputs[draw.randrange(len(operator.inputs))] = draw.randrange(-1, len(graph.tensors))
        case 1:
            code = net.model.operatorCodes[operator.opcodeIndex]
            code.builtinCode, code.deprecatedBuiltinCode = draw.randrange(162), 0
            operator.builtinOptions = draw.choice([None, operator.builtinOptions])
        case 2 if numbers:
            setattr(operator.builtinOptions, draw.choice(numbers), odd % 128 if odd > 7 else odd)
        case 3:
            tensor.type = draw.randrange(19)
        case 4 if tensor.shape:
            tensor.shape = draw.choice(
                [tensor.shape[1:], [*tensor.shape, 1], tensor.shape[::-1], [odd, *tensor.shape[1:]]]
            )
        case 5 if tensor.quantization:
            scale = draw.choice([0, -1, 1e-30, 1e-6, 1e4, 1e30, float("nan")])
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[draw.choice([0, odd])])
        case 6 if data is not None and tensor.type == schema.TensorType.INT32:
            net.model.buffers[tensor.buffer].data = data = data.copy()
            data.view(np.int32)[draw.randrange(data.size // 4)] = odd
        case 7:
            draw.choice([operator.inputs, operator.outputs])[-1:] = []
        case _:
            return damaged_bytes(net.content(), draw)
    return net.content()


def test_damaged_tflite_models(tmp_path):
    outcomes = set()
    for seed in SEEDS:
        (path := tmp_path / f"{seed}.tflite").write_bytes(damaged_tflite(seed))
        outcomes.add(plans_or_refuses(lambda path=path: tilec.plan(path, l1="8k", effort=0.1)))
    assert outcomes == {True, False}
