"""A model past a limit is refused before it can exhaust memory."""

import re
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import tilec
from tests.models import model, two_convs
from tilec.ir import limits
from tilec.ir.sizes import MAX_MEMORY_BYTES, parse_size, round_size

MEMORY_CAP = 3 << 30


def many_nodes():
    proto = model("(float[1] t0) => (float[1] y) { y = Relu (t0) }")
    proto.graph.node.extend(helper.make_node("Neg", [f"t{n}"], [f"t{n + 1}"]) for n in range(limits.MAX_NODES))
    return proto


def deep_nesting():
    body = "r0 = Relu (x)"
    for depth in range(1, limits.MAX_NESTING + 3):
        inner, other = (
            f"a () => (float[1] r{depth - 1}) {{ {body} }}",
            f"b () => (float[1] e{depth}) {{ e{depth} = Neg (x) }}",
        )
        body = f"r{depth} = If (c) <then_branch = {inner}, else_branch = {other}>"
    return model(f"(float[1] x, bool c) => (float[1] r{depth}) {{ {body} }}")


PAST_A_LIMIT = {
    "nodes": (many_nodes, f"{limits.MAX_NODES:,}"),
    "nesting": (deep_nesting, f"{limits.MAX_NESTING}"),
    "rank": (
        lambda: model(f"(float[{','.join('1' * 13)}] x) => (float y) {{ y = Relu (x) }}"),
        f"{limits.MAX_RANK} axes",
    ),
    "tensor size": (
        lambda: model("(float[65536,65536] x) => (float y) { y = Relu (x) }"),
        f"{limits.MAX_TENSOR_BYTES:,}",
    ),
    "folding": (
        lambda: model(
            "(float[1] x) => (float y) { r = Range (a, b, c) y = Add (r, x) }",
            a=np.float32(0),
            b=np.float32(4e8),
            c=np.float32(1),
        ),
        f"{limits.MAX_FOLDED_ELEMENTS:,}",
    ),
    "tile count": (lambda: model("(float[4096,4096] x) => (float y) { y = MatMul (x, x) }"), f"{limits.MAX_TILES:,}"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused_under_a_memory_cap(name, tmp_path):
    build, message = PAST_A_LIMIT[name]
    onnx.save(build(), tmp_path / "model.onnx")
    done = subprocess.run(
        [sys.executable, "-m", "tilec", "plan", tmp_path / "model.onnx", "--l1", "1k", "--l2", "1G"],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        check=False,
    )
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("size", [1, 8191, 8193, 2**20, MAX_MEMORY_BYTES - 1023, MAX_MEMORY_BYTES - 1022, 2**31 - 1])
def test_a_rounded_size_is_enough_and_accepted(size):
    assert size <= parse_size(round_size(size), "size") < size + 1024


@pytest.mark.parametrize("flags", [{"l1": 8}, {"l2": "4k", "l3": 0}, {"l2": "16k", "l3": 1}], ids=["l1", "l2", "l3"])
def test_a_suggested_size_works(flags):
    with pytest.raises(tilec.FitError) as refused:
        tilec.plan(two_convs(), **flags)
    memory, size = re.search(r"use --(l\d) (\w+)", str(refused.value)).groups()
    assert tilec.plan(two_convs(), **flags | {memory: size}).summary()[f"{memory}_bytes"] <= parse_size(size, memory)


@pytest.mark.parametrize(
    ("memory", "flags"),
    [
        ("l3", {}),
        ("l3", {"l3": "min"}),
        ("l2", {"l3": 0}),
        ("l1", {"tile": "add1:d0=20000,d1=20000"}),
        ("l1", {"tile": "add1:d0=20000,d1=20000", "l1": "min"}),
    ],
)
def test_no_size_past_the_limit_is_suggested_or_found(memory, flags):
    huge = model("(float[20000,20000] a, float[20000,20000] b) => (float[20000,20000] y) { y = Add (a, b) }")
    with pytest.raises(tilec.FitError, match=r"use smaller dimensions$") as refused:
        tilec.plan(huge, **{"l1": "16M", "l2": "64M"} | flags)
    assert refused.value.memory == memory
