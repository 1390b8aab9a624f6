"""Does the schedule call each layer of the graph once, in its own loop or branch, and in an order that works?

Number the writes to each buffer. In the graph

    a = relu(x)    y[:4] = f(a)    y[4:] = g(x)    z = h(y)

`h` comes after two writes to `y`, `g` after one, and `f` after one to `a`. Any order in which every node finds the same
counts computes the same values: `g` may not run before `f`, but a layer that only reads `x` may run anywhere.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import fields

from tilec.ir.graph import Layer, Node, Operand, Repeat, layers, read_buffers, written_buffers
from tilec.ir.memories import Memory
from tilec.ir.schedule import Barrier, Call, ReadFlag, Rerun, Schedule, Stage
from tilec.ir.view import Buffer
from tilec.validate.faults import require
from tilec.validate.routes import check_home


def check_order(schedule: Schedule) -> None:
    _check_body(schedule, schedule.graph.nodes, schedule.body)


def _check_body(schedule: Schedule, nodes: Sequence[Node], items: Sequence[Stage | Rerun]) -> None:
    waiting: dict[Hashable, deque[Node]] = defaultdict(deque)
    for node in nodes:
        waiting[node.counter if isinstance(node, Repeat) else node.outputs].append(node)
    called: list[Node] = []
    for item in items:
        if isinstance(item, Rerun):
            require(bool(waiting[item.counter]), "it has a loop or branch that the graph does not have there")
            called.append(waiting[item.counter].popleft())
            _check_rerun(schedule, item, called[-1])
            continue
        require(bool(item.calls), "a stage calls no layer")
        for step in item.epilogue:
            require(not isinstance(step, Call), "a layer is called outside its stage's tile loop")
        _check_parts(item)
        for call in item.last_calls:
            require(bool(waiting[call.layer.outputs]), f"{call.name} is called twice, or in the wrong loop or branch")
            called.append(waiting[call.layer.outputs].popleft())
            _check_call(call, called[-1])
    wanted, found = _earlier_writes(nodes), _earlier_writes(called)
    for node in nodes:
        require(node in found, f"{_describe(node)} is never called")
    for node in called:
        require(found[node] == wanted[node], f"{_describe(node)} runs out of order")


def _earlier_writes(nodes: Sequence[Node]) -> dict[Node, list[int]]:
    """For each buffer that a node uses, how many nodes before it write that buffer."""
    writes: Counter[Buffer] = Counter()
    earlier = {}
    for node in nodes:
        earlier[node] = [writes[buffer] for buffer in read_buffers(node) + written_buffers(node)]
        writes.update(written_buffers(node))
    return earlier


def _describe(node: Node) -> str:
    if isinstance(node, Repeat):
        first = next(layers(node.body), None)
        return f"the loop or branch around {_describe(first) if first else 'nothing'}"
    return f"the layer that computes {node.source.output_name!r}"


def _check_rerun(schedule: Schedule, rerun: Rerun, repeat: Node) -> None:
    assert isinstance(repeat, Repeat)
    require(rerun.position is repeat.position, "a loop has the wrong position")
    if rerun.condition is None or repeat.condition is None:
        require(rerun.condition is None and repeat.condition is None, "a loop or branch has the wrong condition")
    else:
        require(rerun.condition.memory == Memory.L2, "the condition of a loop or branch is not in L2")
        check_home(schedule, rerun.condition, repeat.condition)
        # Only the first core knows that the flag has arrived, and only it could overwrite the flag too soon.
        require(rerun.head == (Barrier(), ReadFlag(), Barrier()), "a condition is not read between two barriers")
    _check_body(schedule, repeat.body, rerun.body)


def _check_call(call: Call, layer: Node) -> None:
    """A fused layer may reach its inputs through other views, but must read the same elements."""
    assert not isinstance(layer, Repeat)
    plain = call.whole.plain
    if plain is not layer:
        require(_meaning(plain) == _meaning(layer), f"{call.name} is not the graph's layer, or runs out of order")
    require(call.layer.outputs == plain.outputs, f"the method of {call.name} writes elsewhere than its layer")
    handed_on = [part.plain.outputs[0].view for part in call.whole.parts[:-1]]
    read = {x.view for part in call.whole.parts for x in part.plain.inputs if not x.buffer.is_constant}
    wanted = {x.view for x in plain.inputs if not x.buffer.is_constant}
    require(read == {*wanted, *handed_on}, f"the method of {call.name} reads other tensors than its layer")


def _check_parts(stage: Stage) -> None:
    wanted = [part for call in stage.last_calls for part in call.whole.parts]
    require([call.method for call in stage.calls] == wanted, "a layer's parts are not each called once, in order")
    for call in stage.calls:
        own = call.layer
        require(own is call.method.plain, f"{call.name} is not the graph's layer, as its method runs it")
        require(len(call.ranges) == len(own.loops), f"{call.name} has not one range for each loop")
        counts = len(call.inputs), len(call.outputs)
        require(counts == (len(own.inputs), len(own.outputs)), f"{call.name} has not one tile for each operand")


def _meaning(layer: Layer) -> dict[str, object]:
    parts = {field.name: getattr(layer, field.name) for field in fields(layer)}
    return parts | {"inputs": [_elements(operand) for operand in layer.inputs]}


def _elements(operand: Operand) -> object:
    """Which element each iteration reads, whatever the axes: `x[2 * i + j]` and `x.reshape(-1, 2)[i, j]` are equal."""
    view = operand.view
    offset = view.offset
    loop_strides: dict[int, int] = defaultdict(int)
    other_axes = []  # Lookups and padding, which depend on where their axis ends.
    for access, extent, stride in zip(operand.accesses, view.shape, view.strides):
        may_be_padding = operand.fill is not None and (access.terms or not 0 <= access.first < extent)
        if access.is_affine and not may_be_padding:
            offset += access.first * stride
            for loop, factor in access.terms:
                loop_strides[loop] += factor * stride
        else:
            other_axes.append((access, extent, stride))
    moving = {loop: stride for loop, stride in loop_strides.items() if stride}
    return view.buffer, view.steps, operand.fill, offset, moving, other_axes
