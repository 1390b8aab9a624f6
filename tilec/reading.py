"""From a model to the graph that the planner takes."""

import onnx

import tilec.ops  # noqa: F401
from tilec.frontend.importer import import_model
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.graph import Graph


def read_graph(model: onnx.ModelProto, settings: InputSettings) -> Graph:
    return import_model(model, settings, exact_integers=bool(settings.types))
