"""Damaged models, plans and targets either work or get a TilecError. TILEC_MUTATIONS sets how many are tried."""

import contextlib
import json
import os
import random

import onnx
import pytest

import tilec
from tests.models import inverted_residual
from tests.random_models import Generator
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


def plans_or_refuses(action):
    """Gives whether it worked."""
    with contextlib.suppress(tilec.TilecError):
        return bool(action().summary())
    return False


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
