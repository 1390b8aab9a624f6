"""Which of the file's tensors each layer computes."""

from collections import defaultdict

from tilec.ir.graph import Graph, Layer, Named, Port, layers
from tilec.ir.schedule import Schedule
from tilec.ir.view import Buffer


def names_by_buffer(graph: Graph) -> dict[Buffer, list[Named]]:
    """Of the buffers that layers write. An output is as a run gives it."""
    ports = [x for x in graph.outputs.values() if isinstance(x, Port) and not x.counts]
    recoded = {port.name for port in ports if port in graph.recoded}
    written = {operand.buffer for layer in layers(graph.nodes) for operand in layer.outputs}
    found = defaultdict[Buffer, list[Named]](list)
    for named in (*(Named(x.name, x.view) for x in ports), *(x for x in graph.named if x.name not in recoded)):
        if named.view.buffer in written:
            found[named.view.buffer].append(named)
    return dict(found)


def layer_results(graph: Graph) -> dict[Layer, list[Named]]:
    """A tensor for each output that the file names. What stays inside an operator, such as a maximum, has none."""
    names = names_by_buffer(graph)
    return {
        layer: [
            min(names[operand.buffer], key=lambda x: x.name != layer.source.output_name)
            for operand in layer.outputs
            if operand.buffer in names
        ]
        for layer in layers(graph.nodes)
    }


def buffer_labels(schedule: Schedule) -> dict[Buffer, str]:
    """For people: a tensor's name in the file, or else the layer that the buffer belongs to."""
    labels: dict[Buffer, str] = {}
    for call in (call for stage in schedule.stages for call in stage.calls):
        for buffer in (x.buffer for x in call.layer.inputs if x.buffer.is_constant):
            labels.setdefault(buffer, f"weights of {call.name}")
        role = "result of" if call.method is call.whole.parts[-1] else "inside"
        for buffer in (x.buffer for x in call.layer.outputs):
            labels[buffer] = f"{labels[buffer]}, {call.name}" if buffer in labels else f"{role} {call.name}"
    labels |= {x.view.buffer: x.name for found in layer_results(schedule.graph).values() for x in found}
    return labels | {port.buffer: port.name for port in schedule.graph.input_ports}
