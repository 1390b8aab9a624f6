"""Where a model comes from: a file, a built-in demo or a ModelProto."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from tilec.files import read_arrays
from tilec.ir.errors import ModelError, TilecError
from tilec.readers.model import Model
from tilec.readers.onnx.demo import DEMOS, demo_model
from tilec.readers.onnx.load import load_model, refuse_other_formats
from tilec.readers.onnx.model import OnnxModel
from tilec.readers.tflite import IDENTIFIER

ModelLike: TypeAlias = str | PathLike[str] | onnx.ModelProto
_MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit.


def open_model(model: ModelLike | Model) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, onnx.ModelProto):
        return OnnxModel("the model", None, model)
    if not isinstance(model, str | PathLike):
        raise TilecError(f"a {type(model).__name__} is not a model; pass a path, demo:NAME or an onnx.ModelProto")
    if isinstance(model, str) and (label := model.strip().lower()).startswith("demo:"):
        if label.removeprefix("demo:") not in DEMOS:
            raise TilecError(f"{model!r} is unknown; use {', '.join(f'demo:{name}' for name in DEMOS)}")
        return OnnxModel(label, None, demo_model(label.removeprefix("demo:")))
    path = Path(model)
    data = _contents(path)
    if data.startswith(IDENTIFIER, 4):
        from tilec.readers.tflite.model import load_tflite  # Its schema is slow to import.

        return load_tflite(path, data)
    if path.suffix.lower() == ".tflite":
        refuse_other_formats(path, data)
        raise ModelError(f"{path} is damaged or no TFLite model; copy or convert it again")
    return OnnxModel(str(model), path, load_model(path, data))


def _contents(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ModelError(f"{path} is past ONNX's limit of {_MAX_FILE_BYTES:,} bytes; save it with external data")
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(
            f"{path} cannot be read ({error.strerror}); give the path of an .onnx or .tflite file"
        ) from None
    if not data:
        raise ModelError(f"{path} is empty; copy or export the model again")
    return data


def named_arrays(given: Any, names: list[str], flag: str) -> Mapping[str, Any]:
    """`given` is a dictionary by name, an .npz file or, where there is just one name, an array or an .npy file."""
    arrays = read_arrays(Path(given)) if isinstance(given, str | PathLike) else given
    if isinstance(arrays, Mapping):
        if names and not arrays and arrays is not given:
            raise TilecError(f"{flag}: {given} holds no arrays; save {', '.join(map(repr, names))} in it")
        return arrays
    if len(names) != 1:
        raise TilecError(f"{flag}: one array cannot stand for {', '.join(map(repr, names))}; use an .npz keyed by name")
    return {names[0]: arrays}
