"""Each bad file or model gets one ModelError that names the culprit and the way out."""

import re
import zipfile

import numpy as np
import onnx
import pytest

from tests.calls import Call, floats, model_of, parsed
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError
from tilec.ir.limits import MAX_NESTING, MAX_NODES, MAX_RANK
from tilec.readers.onnx.reading import read_graph
from tilec.readers.source import open_model

X = floats(2, 3)
MODEL = model_of([Call("Add", X, X.tolist())])[0]
BYTES = MODEL.SerializeToString()


def refused(model, message):
    with pytest.raises(ModelError, match=message):
        read_graph(model, InputSettings())


def refused_file(path, message):
    with pytest.raises(ModelError, match=f"(?s){re.escape(str(path))}.*{message}"):
        open_model(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "cut short"),
        (b"\x80\x02\x8a\nl\xfc", "torch.onnx.export"),
        (b"<!DOCTYPE html>", "no ONNX or TFLite model"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(contents, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(contents)
    refused_file(tmp_path / "m.onnx", message)


def test_a_missing_file_a_folder_and_an_archive_are_refused(tmp_path):
    refused_file(tmp_path / "absent.onnx", "cannot be read")
    refused_file(tmp_path, "cannot be read")
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    refused_file(tmp_path / "m.pt", "PyTorch")


def test_a_file_cut_at_any_byte_is_refused(tmp_path):
    for length in range(1, len(BYTES)):
        (tmp_path / "m.onnx").write_bytes(BYTES[:length])
        refused_file(tmp_path / "m.onnx", "cut short")


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    model = onnx.load_model_from_string(BYTES)
    onnx.save_model(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data_is_read_from_beside_the_model(external):
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(open_model(external).proto.graph.initializer[0]), X)
    refused(onnx.load_model(external, load_external_data=False), "pass the model by its path")


def test_short_or_missing_external_data_is_refused(external):
    external.with_name("weights").write_bytes(b"\0" * 4)
    refused_file(external, "external data")
    external.with_name("weights").unlink()
    refused_file(external, "external data")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, external, tmp_path):
    outside = external.with_name("weights").rename(tmp_path / "weights")
    external.with_name("link").symlink_to(outside)
    model = onnx.load_model(external, load_external_data=False)
    entry = next(entry for entry in model.graph.initializer[0].external_data if entry.key == "location")
    entry.value = {"relative": "../weights", "absolute": str(outside), "link": "link"}[way]
    external.write_bytes(model.SerializeToString())
    refused_file(external, "inside the model's folder")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (z) z = Relu (y)", "cycle through Relu node"),
        ("y = Add (x, ghost)", "Add node 'y'.*'ghost' is not defined"),
        ("y = Relu (x) y = Neg (x)", "written twice"),
        ("z = Frobnicate (x) y = Relu <leak = 1> (z)", "(?s)Frobnicate node 'z'.*tilec.op.*Relu node 'y'.*'leak'"),
        ("y = SwiGLU <leak = 1> (x, x)", "SwiGLU node 'y': unknown attribute 'leak'"),
        ("z = Transpose (x) y = Add (x, z)", r"Add node 'y'.*\(2, 3\) and \(3, 2\)"),
        ("z = SequenceConstruct (x) y = Relu (z)", "Relu node 'y': input 0 .* is a sequence; connect a tensor"),
        ("y = SequenceLength (x)", "SequenceLength node 'y': input 0 .* is a tensor; connect a sequence"),
        ("s = Constant <value_float = 1> () y = TensorScatter <axis = 1> (x, s)", "TensorScatter node 'y': axis 1"),
        ('y = Sum (x, "", x)', "Sum node 'y': input 1 .* is missing"),
        ("s = Constant <value_ints = [0, -1]> () y = ConstantOfShape (s)", "ConstantOfShape node 'y'.*negative"),
        ("n = Constant <value_float = inf> () y = Range (n, n, n)", "Range node 'y'.*reaches the limit"),
        ("y = DepthToSpace <blocksize = 0> (x)", "DepthToSpace node 'y'"),
        ("i = Constant <value_int = 2> () y = Gather (x, i)", "Gather node 'y': index 2 is outside"),
        ("s = Constant <value_ints = [99999, 99999, 3]> () z = Expand (x, s) y = Relu (z)", "Expand node 'z'"),
        ("s = Constant <value_ints = [999999999, 2, 3]> () y = Expand (x, s)", "output 'y'.*past the limit"),
        ("n = Constant <value_int = 2000000000> () y = HannWindow (n)", "HannWindow node 'y'.*folding limit"),
        (f"s = Constant <value_ints = {[1] * MAX_RANK + [6]}> () y = Reshape (x, s)", f"at most {MAX_RANK} axes"),
    ],
)
def test_an_invalid_node_is_named(nodes, message):
    refused(parsed(f"g (float[2,3] x) => (float[] y) {{ {nodes} }}", opset=28), message)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("float[2,width]", "--dim width=N"), ("float[99999,99999]", "past the limit"), ("complex64[2]", "complex")],
)
def test_an_unusable_input_is_named(kind, message):
    refused(parsed(f"g ({kind} x) => (float[] y) {{ y = Identity (x) }}"), f"input 'x'.*{message}")


def test_a_model_from_the_future_is_refused():
    newest = onnx.defs.onnx_opset_version()
    refused(model_of([Call("Relu", X)], newest + 1)[0], f"opset {newest + 1}.*newest known is {newest}")


def test_a_constant_with_too_few_bytes_is_named():
    model = onnx.load_model_from_string(BYTES)
    model.graph.initializer[0].raw_data = b"\0" * 4
    refused(model, "'Add0_in1' is damaged")


@pytest.mark.parametrize("name", [b"_in0", b"Add"])
def test_a_name_that_is_not_utf8_is_refused(name):
    refused(onnx.load_model_from_string(BYTES.replace(name, name[:-1] + b"\xff")), "not UTF-8")


def function_chain(bodies):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = " ".join(f"{header} F{number} (a) => (b) {{ {body} }}" for number, body in enumerate(bodies))
    return parsed(f"g (float[2] x) => (float[2] y) {{ y = local.F0 (x) }} {functions}")


def test_a_function_that_calls_itself_is_refused():
    refused(function_chain(["b = local.F0 (a)"]), f"limit of {MAX_NESTING}")


def test_functions_that_multiply_past_the_node_limit_are_refused():
    calls = [" ".join(f"{name} = local.F{level + 1} (a)" for name in "bcdefghijk") for level in range(9)]
    refused(function_chain([*calls, "b = Relu (a)"]), f"{MAX_NODES:,} nodes")
