"""Decodes an ONNX file, and says what is wrong with one that is no model."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tilec.ir.errors import ModelError

_CONVERT_TORCH = "is a PyTorch file or another archive, not ONNX; export the model with torch.onnx.export"
# What other files hold at a given offset. No ONNX file starts with any of these.
_SIGNATURES = (
    (0, b"version https://git-lfs", "is a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (0, b"PK\x03\x04", _CONVERT_TORCH),
    (0, b"\x80\x02", _CONVERT_TORCH),
    (0, b"\x89HDF", "is a Keras file, not ONNX; convert it to TFLite, or with tf2onnx"),
)


def refuse_other_formats(path: Path, data: bytes) -> None:
    for offset, signature, problem in _SIGNATURES:
        if data.startswith(signature, offset):
            raise ModelError(f"{path} {problem}")


def load_model(path: Path, data: bytes) -> onnx.ModelProto:
    refuse_other_formats(path, data)
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.HasField("graph") and model.opset_import):
        raise ModelError(f"{path} is cut short, damaged or no ONNX or TFLite model; copy or export it again")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"{path}: its external data cannot be read ({error}); keep the whole data file inside the model's folder"
        ) from None
    return model
