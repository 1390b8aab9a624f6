"""The operator table. An operator is one function, and its signature is its descriptor.

Positional parameters are the node's inputs: optional with `= None`, variadic with `*`. Keyword-only parameters are
its attributes, converted and checked by their annotations. The one named `node` gets a NodeInfo instead.
"""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from tilec.frontend.counts import CountRule, run_counted
from tilec.frontend.primitives import note
from tilec.frontend.quantized import IN_FLOAT, Dequantized
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
ANY_DOMAIN = "*"
COMMENT = "description"  # An attribute that onnxruntime's training exporter adds to any node.
_KINDS: dict[type, str] = {Tensor: "a tensor", list: "a sequence", types.NoneType: "an empty optional"}


@dataclass(frozen=True)
class NodeInfo:
    """What an operator may know about its node, beyond inputs and attributes."""

    op_type: str
    domain: str
    opset: int
    input_count: int
    attributes: Mapping[str, Any]
    outputs: tuple[str, ...]  # An output that is not wanted has an empty name.
    declared_shapes: tuple[tuple[int | None, ...] | None, ...]


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    when: Callable[[NodeInfo], bool] | None = None  # A dialect's reading, which wins where it applies.
    limits: str = ""
    host_only: bool = False
    counts: CountRule | None = None

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        hints = get_type_hints(self.function)
        declared = inspect.signature(self.function).parameters.values()
        return [parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in declared]

    @property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        """By ONNX name; a trailing underscore lets a parameter avoid a Python keyword."""
        return {p.name.rstrip("_"): p for p in self.parameters if p.kind == p.KEYWORD_ONLY and p.name != "node"}

    @property
    def count_rule(self) -> CountRule | None:
        declarations = [self, *OPERATORS.get(self.name, [])]
        return next((other.counts for other in declarations if other.counts and other.domain == self.domain), None)

    def keywords(self, node: NodeInfo) -> dict[str, Any]:
        """The node's attributes as arguments. Each is honoured or refused."""
        known = self.attributes
        takes_any = any(p.kind == p.VAR_KEYWORD for p in self.parameters)
        keywords: dict[str, Any] = {"node": node} if any(p.name == "node" for p in self.parameters) else {}
        for name, value in node.attributes.items():
            if name in known:
                keywords[known[name].name] = convert_attribute(name, value, known[name].annotation)
            elif takes_any:
                keywords[name] = value
            elif name != COMMENT:
                raise ModelError(f"unknown attribute {name!r}; this operator takes {', '.join(known) or 'none'}")
        for name, parameter in known.items():
            if parameter.default is parameter.empty and name not in node.attributes:
                raise ModelError(f"the attribute {name!r} is required; add it")
        return keywords

    def __call__(self, node: NodeInfo, inputs: Sequence[Any]) -> Any:
        keywords = self.keywords(node)
        return run_counted(self.count_rule, inputs, keywords, partial(self._run, node, keywords))

    def _check_inputs(self, inputs: Sequence[Any]) -> None:
        fixed = [p for p in self.inputs if p.kind != p.VAR_POSITIONAL]
        if len(inputs) > len(fixed) and len(fixed) == len(self.inputs):
            raise ModelError(f"it has {len(inputs)} inputs; give it at most {len(fixed)}")
        for position, parameter in enumerate(fixed):
            if parameter.default is parameter.empty and (position >= len(inputs) or inputs[position] is ABSENT):
                raise ModelError(f"input {position} ({parameter.name}) is missing; connect it")
        for position, value in enumerate(inputs):
            _check_kind(position, self.inputs[min(position, len(self.inputs) - 1)], value)

    def _run(self, node: NodeInfo, keywords: Mapping[str, Any], inputs: Sequence[Any]) -> Any:
        self._check_inputs(inputs)
        values = [None if value is ABSENT else value for value in inputs]
        standard = partial(self.function, **keywords)
        forms = INTEGER_FORMS.get(self.name, []) if self.domain == "" else []
        for form in forms:
            if (result := form(NodeCall(node, standard, keywords), *values)) is not None:
                return result
        if any(isinstance(value, Dequantized) and not value.is_constant for value in values):
            note(IN_FLOAT)
        return standard(*values)


def _check_kind(position: int, parameter: inspect.Parameter, value: Any) -> None:
    """That an input is a tensor or a sequence, where its annotation asks for one."""
    annotation = parameter.annotation
    options = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
    kinds = tuple(get_origin(option) or option for option in options)
    if not set(kinds) <= _KINDS.keys() or isinstance(None if value is ABSENT else value, kinds):
        return
    found = next((word for kind, word in _KINDS.items() if isinstance(value, kind)), "missing")
    raise ModelError(f"input {position} ({parameter.name}) is {found}; connect {_KINDS[kinds[0]]}")


@dataclass(frozen=True)
class NodeCall:
    """A node as its integer form sees it. `standard` is its operator, with `keywords` already bound."""

    node: NodeInfo
    standard: Callable[..., Any]
    keywords: Mapping[str, Any]


ABSENT = object()  # An input whose name is empty. An empty optional is None.
OPERATORS: dict[str, list[Operator]] = {}
INTEGER_FORMS: dict[str, list[Callable[..., Any]]] = {}


def op(
    name: str,
    *,
    since: int = 1,
    domain: str = "",
    when: Callable[[NodeInfo], bool] | None = None,
    limits: str = "",
    host_only: bool = False,
    counts: CountRule | None = None,
) -> Callable[[Lowering], Lowering]:
    """Declare the operator `name` from opset `since` on, until a later declaration takes over.

    `counts` passes on a size that is known only at run time. One rule serves every declaration of the operator.
    """

    def register(function: Lowering) -> Lowering:
        operator = Operator(name, domain, since, function, when, limits, host_only, counts)
        OPERATORS.setdefault(name, []).append(operator)
        return function

    return register


def integer_form(*names: str) -> Callable[[Lowering], Lowering]:
    """Declare `form(call, *inputs)`, which standard operators try first. It answers None where it does not apply."""

    def register(form: Lowering) -> Lowering:
        for name in names:
            INTEGER_FORMS.setdefault(name, []).append(form)
        return form

    return register


def find_operator(node: NodeInfo) -> Operator | None:
    candidates = [
        operator
        for operator in OPERATORS.get(node.op_type, [])
        if operator.domain in (node.domain, ANY_DOMAIN)
        and operator.since <= node.opset
        and (operator.when is None or operator.when(node))
    ]
    return max(reversed(candidates), key=lambda operator: (operator.when is not None, operator.since), default=None)


def apply_standard(name: str, opset: int, inputs: Sequence[Any], attributes: Mapping[str, Any] | None = None) -> Any:
    """Run ONNX's operator `name` for its first output, from inside another operator."""
    node = NodeInfo(name, "", opset, len(inputs), attributes or {}, (name,), (None,))
    versions = [item for item in OPERATORS[name] if item.domain == "" and item.when is None and item.since <= opset]
    return max(versions, key=lambda operator: operator.since)(node, [ABSENT if x is None else x for x in inputs])


def convert_attribute(name: str, value: Any, annotation: Any) -> Any:
    """A number may arrive as an INT, a FLOAT, a one-element list or a tensor."""
    origin, options = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return convert_attribute(name, value, options[0])
    if origin is Literal:
        converted = convert_attribute(name, value, type(options[0]))
        if converted not in options:
            raise ModelError(f"attribute {name!r} is {converted!r}; use {' or '.join(map(repr, options))}")
        return converted
    if origin is Sequence:
        items = value if isinstance(value, list) else np.ravel(value).tolist()
        return tuple(convert_attribute(name, item, options[0]) for item in items)
    if annotation in (int, float, bool):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "iufb":
            number = array.item()
            if annotation is float or (float(number).is_integer() and (annotation is int or number in (0, 1))):
                return annotation(number)
        wanted = {int: "a whole number", float: "a number", bool: "0 or 1"}[annotation]
        raise ModelError(f"attribute {name!r} is {value!r:.80}; make it {wanted}")
    if inspect.isclass(annotation) and annotation is not Any and not isinstance(value, annotation):
        raise ModelError(f"attribute {name!r} is {value!r:.80}; make it a {annotation.__name__}")
    return value
