"""From a model and the flags to the graph that is planned."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError
from tilec.ir.graph import Graph
from tilec.plans.carry import with_carries
from tilec.plans.flags import Request
from tilec.plans.pixels import with_pixels
from tilec.plans.quantized_io import with_quantized_io
from tilec.plans.shifts import with_shifts
from tilec.readers.model import Model


def model_graph(model: Model, request: Request, samples: Mapping[str, Any]) -> Graph:
    """`samples` are inputs as the model declares them."""
    try:
        graph = model.graph(InputSettings(samples, request.dims, request.shapes, request.types))
    except ModelError as error:
        raise ModelError("\n".join(f"{model.label}: {line}" for line in str(error).splitlines())) from None
    # Copied, so that the plan notices if the caller later changes them in place.
    static = {name: np.array(x) if isinstance(x, np.ndarray) else x for name, x in graph.static_inputs.items()}
    graph = with_carries(replace(graph, static_inputs=static), request.carries)
    graph = with_pixels(graph, request.pixels)
    graph = with_quantized_io(graph) if request.quantized_io else graph
    return with_shifts(graph) if request.requantize == "shift" else graph
