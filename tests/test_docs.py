"""The docs' commands and examples work, and what they state of the code is current."""

import re
import shlex
import subprocess
from pathlib import Path

import networkx as nx
import onnx
import pytest

import tilec
from tests.command import tilec_command
from tests.models import model
from tilec.cli.options import _PLANNING_FLAGS, flag_name
from tilec.frontend import registry
from tilec.ir import limits

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def exported_classifier():
    """What the tutorial's PyTorch code exports."""
    text = """(float[1,3,32,32] image) => (float[1,10] scores) {
        a = Conv <pads = [1,1,1,1]> (image, w1)
        b = Relu (a)
        c = Conv <pads = [1,1,1,1], strides = [2,2]> (b, w2)
        d = Relu (c)
        e = GlobalAveragePool (d)
        f = Flatten (e)
        scores = Gemm <transB = 1> (f, w3)
    }"""
    return model(text, w1=(16, 3, 3, 3), w2=(32, 16, 3, 3), w3=(10, 32))


def converted_classifier():
    """What the tutorial says of its .tflite file."""
    from tests.tflite_nets import Kind, Net

    net = Net()
    image = net.input(Kind("int8", 1 / 255, -128), 1, 32, 32, 3)
    net.graph.tensors[image.number].name = "image"
    weights, bias = net.constant(Kind("int8", 0.01), 8, 3, 3, 3), net.constant(Kind("int32", 0.01 / 255), 8)
    net.op("CONV_2D", [image, weights, bias], Kind("int8", 0.05), "Conv2D", stride_h=1, stride_w=1)
    return net.content()


def follow_tutorial(steps):
    """All but its first step, which needs PyTorch."""
    onnx.save(exported_classifier(), "model.onnx")
    Path("model.tflite").write_bytes(converted_classifier())
    for language, code in steps:
        if language == "python":
            exec(code, {})
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            if program == "tilec":
                assert tilec_command(*arguments).status == 0, arguments
            else:
                assert "PASS" in subprocess.check_output([program, *arguments], text=True)


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow_tutorial(blocks("tutorial.md")[1:])


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("python.md")[0][1], {})
    assert (tmp_path / "firmware" / "Makefile").exists()


def test_the_example_operator_works(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, "UnitLength", [])
    exec(dict(blocks("architecture.md"))["python"], {})
    proto = model("(float[5,40] x) => (float[5,40] y) { y = example.UnitLength (x) }")
    proto.opset_import.append(onnx.helper.make_opsetid("example", 1))
    plan = tilec.plan(proto, l1=256)
    assert (plan.run()["y"] ** 2).sum(axis=1) == pytest.approx([1] * 5)
    assert nx.dag_longest_path_length(plan.graph.dag) == len(plan.graph.nodes) - 1


def test_every_flag_and_limit_is_documented():
    flags, stated = (ROOT / "docs" / "cli.md").read_text(), (ROOT / "docs" / "limits.md").read_text()
    assert all(f"`{flag_name(name)}" in flags for name in _PLANNING_FLAGS)
    assert all(f"| {value:,}" in stated for name, value in vars(limits).items() if name.startswith("MAX_"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
