"""A graph as text, which `tilec plan --show graph` prints. The convolution that `graph.py` opens with reads

conv1: Conv + Relu -> y
  for w < 8, c < 4
  over kw < 3, k < 2
  in0 = x[2*w + kw - 1, k] of float32[16, 2], 0.0 outside
  in1 = weights[c, kw, k] of constant float32[4, 3, 2]
  in2 = bias[c] of constant float32[4]
  out0 = y[w, c] of float32[8, 4]
  total = sum of in0 * in1
  out0 := max(total + in2, 0.0)
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tilec.ir.expr import Expr
from tilec.ir.expr_text import Names, expr_text, indented, quoted
from tilec.ir.graph import Access, Graph, Layer, Nest, Node, Operand, Port, Repeat, padded_axes
from tilec.ir.statements import Assign, Block, For, If, Require, While
from tilec.ir.view import View

_REDUCTIONS = {"add": "sum", "mul": "product", "min": "least", "max": "greatest"}
_DEEPEST_EXPRESSION = 8


def graph_text(graph: Graph, ids: Mapping[Layer, str]) -> str:
    names = Names(graph)
    lines = [f"input {_port(port, names)}" for port in graph.input_ports]
    lines += [f"output {_port(port, names)}" for port in graph.output_ports]
    lines += [f"state {names.buffer(buffer)}" for buffer in graph.states]
    lines += _nodes(graph.nodes, ids, names)
    return "".join(f"{line}\n" for line in lines)


def _port(port: Port, names: Names) -> str:
    name, buffer = quoted(port.name), names.buffer(port.buffer)
    text = f"{name}: {port.buffer.dtype}{list(port.shape)}"
    if buffer != name:
        text += f" in {buffer}"
    if port.quantization:
        text += f", scale {port.quantization.scale:.7g}, zero point {port.quantization.zero_point}"
    return text + "".join(f", axis {axis} counted by {names.buffer(count)}" for axis, count in port.counts)


def _nodes(nodes: Sequence[Node], ids: Mapping[Layer, str], names: Names) -> Iterator[str]:
    for node in nodes:
        yield ""
        if isinstance(node, Repeat):
            word = f", with {names.counter(node.position)} from" if node.position else " while"
            condition = f"{word} {names.buffer(node.condition.buffer)}" if node.condition else ""
            yield f"repeat {names.counter(node.counter)} < {node.counter.limit}{condition}"
            yield from indented(list(_nodes(node.body, ids, names))[1:])
        else:
            operators = " + ".join(map(quoted, node.source.op_types)) or "copy"
            yield f"{ids[node]}: {operators} -> {quoted(node.source.output_name)}"
            yield from indented(_LayerText(node, names).lines)


class _LayerText:
    def __init__(self, layer: Layer, names: Names) -> None:
        self._layer, self._names = layer, names
        self._operands = [f"in{number}" for number in range(len(layer.inputs))]
        self._operands += [f"out{number}" for number in range(len(layer.outputs))]
        self._definitions = 0
        self.lines: list[str] = []
        for word, reduces in (("for", False), ("over", True)):
            if loops := [f"{quoted(loop.name)} < {loop.extent}" for loop in layer.loops if loop.reduces == reduces]:
                self.lines.append(f"{word} {', '.join(loops)}")
        for name, operand in zip(self._operands, layer.inputs + layer.outputs):
            self.lines.append(f"{name} = {self._operand(operand)}")
        if isinstance(layer, Nest):
            if layer.term is not None:
                self.lines.append(f"total = {_REDUCTIONS[layer.reducer]} of {self._text(layer.term)}")
            outputs = ", ".join(self._operands[len(layer.inputs) :])
            self.lines.append(f"{outputs} := {self._text(layer.result)}")
        else:
            self._block(layer.body)

    def _operand(self, operand: Operand) -> str:
        positions = ", ".join(map(self._position, operand.accesses))
        text = f"{self._names.buffer(operand.buffer)}[{positions}] of {self._view(operand.view)}"
        may_leave = not operand.is_affine or padded_axes(self._layer, operand)
        return f"{text}, {operand.fill} outside" if operand.fill is not None and may_leave else text

    def _view(self, view: View) -> str:
        text = f"{'constant ' * view.buffer.is_constant}{view.buffer.dtype}{list(view.shape)}"
        if not view.is_row_major:
            text += f", strides {list(view.strides)}"
        if view.offset or view.steps:
            steps = [(self._names.counter(counter), stride) for counter, stride in view.steps]
            text += f", from item {_linear(steps, view.offset)}"
        return text

    def _position(self, access: Access) -> str:
        if access.position is not None:
            return self._text(access.position)
        terms = [(quoted(self._layer.loops[loop].name), factor) for loop, factor in access.terms]
        ends = [_linear(terms, end) for end in dict.fromkeys((access.first, access.last))]
        return " to ".join(end if access.divisor == 1 else f"({end}) // {access.divisor}" for end in ends)

    def _leaf(self, part: Expr, operands: list[str]) -> str | None:
        match part.op:
            case "index":
                return quoted(self._layer.loops[part.value].name)
            case "input":
                return f"in{part.value}"
            case "element":
                return f"{self._operands[part.value]}[{', '.join(operands)}]"
            case "total":
                return "total"
            case "several":
                return ", ".join(operands)
        return None

    def _text(self, expr: Expr) -> str:
        """A part that is used twice, or nested deeply, first gets a line of its own."""
        uses = Counter(arg for part in expr.walk() for arg in part.args)
        known: dict[Expr, str] = {}
        depths: dict[Expr, int] = {}
        for part in expr.walk():
            depths[part] = 1 + max((depths[arg] for arg in part.args), default=0)
            if part.args and part is not expr and (uses[part] > 1 or depths[part] > _DEEPEST_EXPRESSION):
                name = f"part{self._definitions}"
                self._definitions += 1
                self.lines.append(f"{name} = {expr_text(part, self._leaf, known)}")
                known[part], depths[part] = name, 0
        return expr_text(expr, self._leaf, known)

    def _block(self, block: Block) -> None:
        text = self._text
        for statement in block:
            match statement:
                case Assign(target, value):
                    self.lines.append(f"{text(target)} := {text(value)}")
                case For(counter, start, stop, step, body):
                    stride = "" if step.equals(1) else f" by {text(step)}"
                    self._nested(f"for {text(start)} <= {text(counter)} < {text(stop)}{stride}", body)
                case While(condition, body):
                    self._nested(f"while {text(condition)}", body)
                case If(condition, body, otherwise):
                    self._nested(f"if {text(condition)}", body)
                    if otherwise:
                        self._nested("else", otherwise)
                case Require(condition):
                    self.lines.append(f"require {text(condition)}")

    def _nested(self, opening: str, body: Block) -> None:
        self.lines.append(opening)
        first = len(self.lines)
        self._block(body)
        self.lines[first:] = indented(self.lines[first:])


def _linear(terms: Sequence[tuple[str, int]], constant: int) -> str:
    parts = [{1: name, -1: f"-{name}"}.get(factor, f"{factor}*{name}") for name, factor in terms]
    if constant or not parts:
        parts.append(str(constant))
    return " + ".join(parts).replace("+ -", "- ")
