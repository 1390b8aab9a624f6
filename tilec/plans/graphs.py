"""From a model and the flags to the graph that is planned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError
from tilec.ir.graph import Graph, Layer, Node, Repeat
from tilec.planner.settings import Settings
from tilec.planner.timeline import layer_names
from tilec.plans.attention import with_query_blocks
from tilec.plans.carry import with_carries
from tilec.plans.cells import with_cells
from tilec.plans.flags import Request
from tilec.plans.in_place import with_states_in_place
from tilec.plans.pixels import with_pixels
from tilec.plans.quantized_io import with_quantized_io
from tilec.plans.rows import with_gathered_rows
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


def streamlined(graph: Graph, settings: Settings) -> Graph:
    """With the same results, for less work and traffic. Layers keep their ids, and pinned ones stay as they are."""
    graph, pinned = (
        replace(graph, nodes=_with_ids(graph.nodes, layer_names(graph))),
        {*settings.pins, *settings.engine_pins},
    )
    graph = with_states_in_place(graph, pinned)
    if settings.l2_bytes is not None and settings.l3_bytes != 0:
        graph = with_gathered_rows(graph, settings.l2_bytes, pinned)
    if not settings.fuse:
        return graph
    return with_cells(with_query_blocks(graph, settings.l2_bytes or 0, pinned), pinned)


def _with_ids(nodes: Sequence[Node], ids: Mapping[Layer, str]) -> tuple[Node, ...]:
    return tuple(
        replace(node, body=_with_ids(node.body, ids))
        if isinstance(node, Repeat)
        else replace(node, source=replace(node.source, layer_id=ids[node]))
        for node in nodes
    )
