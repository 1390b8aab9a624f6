"""Reads a model file, and says what is wrong with one that is no model."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tilec.ir.errors import ModelError

_MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit.
_CONVERT_TORCH = "is a PyTorch file or another archive, not ONNX; export the model with torch.onnx.export"
# What other files hold at a given offset. No ONNX file starts with any of these.
_SIGNATURES = (
    (0, b"version https://git-lfs", "is a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (4, b"TFL3", "is a TensorFlow Lite file, not ONNX; convert it with `python -m tf2onnx.convert --tflite`"),
    (0, b"PK\x03\x04", _CONVERT_TORCH),
    (0, b"\x80\x02", _CONVERT_TORCH),
    (0, b"\x89HDF", "is a Keras file, not ONNX; convert it with tf2onnx"),
)


def load_model(path: Path) -> onnx.ModelProto:
    data = _contents(path)
    for offset, signature, problem in _SIGNATURES:
        if data.startswith(signature, offset):
            raise ModelError(f"{path} {problem}")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.HasField("graph") and model.opset_import):
        raise ModelError(f"{path} is cut short, damaged or no ONNX model; copy or export it again")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"{path}: its external data cannot be read ({error}); keep the whole data file inside the model's folder"
        ) from None
    return model


def _contents(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ModelError(f"{path} is past ONNX's limit of {_MAX_FILE_BYTES:,} bytes; save it with external data")
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}); give the path of an .onnx file") from None
    if not data:
        raise ModelError(f"{path} is empty; copy or export the model again")
    return data
