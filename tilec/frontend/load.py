"""Reads a model file."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tilec.ir.errors import ModelError


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model(path, format="protobuf")
    except (OSError, DecodeError) as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
