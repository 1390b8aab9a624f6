"""Arithmetic, comparisons, logic and conversions on broadcast operands."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add, ge, gt, le, lt, sub
from typing import Any

import numpy as np

from tilec.frontend.registry import apply_standard
from tilec.frontend.tensor import Tensor, common, elementwise
from tilec.ir.arithmetic import atan2, clamp, equal, maximum, minimum, not_equal, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT16, INT32, is_float, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.requantization import rounded_away, rounding_shift
from tilec.readers.tflite.file import Declared
from tilec.readers.tflite.ops.fixed_point import LONG, leading_zeros
from tilec.readers.tflite.ops.levels import (
    Activation,
    activated,
    by_level,
    centred,
    is_quantized,
    level,
    real,
    scaled,
    split_multiplier,
)
from tilec.readers.tflite.registry import ANY, BYTES, FLOAT, LEVELS, WHOLE, Node, builtin

Binary = Callable[[Any, Any], Any]
PLAIN = FLOAT + WHOLE
NUMBERS = FLOAT + LEVELS + WHOLE


def _on_one_scale(node: Node, a: Expr, b: Expr, bits: int) -> tuple[Expr, Expr, float]:
    """Both operands in steps of the third result, with `bits` more bits."""
    sources = node.input(0), node.input(1)
    step = 2 * max(source.scale for source in sources)
    first, second = (scaled(centred(x, y) * (1 << bits), y.scale / step) for x, y in zip((a, b), sources))
    return first, second, step / (1 << bits)


def _declare_sum(name: str, combine: Binary) -> None:
    @builtin(name, NUMBERS)
    def lowering(
        a: Tensor,
        b: Tensor,
        *,
        node: Node,
        fused_activation_function: Activation = "NONE",
        pot_scale_int16: bool = False,
    ) -> Tensor:
        if not is_quantized(a):
            return activated(combine(a, b), fused_activation_function, node.output)

        powers = [math.log2(x.scale) for x in (node.input(0), node.input(1), node.output)]
        only_shifts = a.dtype == INT16 and pot_scale_int16 and all(abs(x - round(x)) < 1e-3 for x in powers)
        shifts = [round(powers[2]) - round(x) for x in powers[:2]]
        if only_shifts and (min(shifts) != 0 or max(shifts) > 30):
            raise ModelError("its scales are powers of two, but the output's is not the coarser input's; make it so")

        def item(x: Expr, y: Expr) -> Expr:
            if only_shifts:
                total = combine(*map(rounding_shift, (x.cast(INT32), y.cast(INT32)), shifts))
                return level(total, node.output, fused_activation_function)
            first, second, step = _on_one_scale(node, x, y, 15 if a.dtype == INT16 else 20)
            total = scaled(combine(first, second), step / node.output.scale)
            return level(total, node.output, fused_activation_function)

        return elementwise(item, *common(a, b))


_declare_sum("ADD", add)
_declare_sum("SUB", sub)


@builtin("MUL", NUMBERS)
def multiply(a: Tensor, b: Tensor, *, node: Node, fused_activation_function: Activation = "NONE") -> Tensor:
    if not is_quantized(a):
        return activated(a * b, fused_activation_function, node.output)
    first, second, output = node.input(0), node.input(1), node.output

    def item(x: Expr, y: Expr) -> Expr:
        product = scaled(centred(x, first) * centred(y, second), first.scale * second.scale / output.scale)
        return level(product, output, fused_activation_function)

    return elementwise(item, *common(a, b))


@builtin("DIV", (*FLOAT, *LEVELS, "int32"))
def divide(a: Tensor, b: Tensor, *, node: Node, fused_activation_function: Activation = "NONE") -> Tensor:
    if not is_quantized(a):
        return activated(a / b, fused_activation_function, node.output)
    first, second, output = node.input(0), node.input(1), node.output
    significand, shift = map(int, split_multiplier(first.scale / (second.scale * output.scale)))

    def item(x: Expr, y: Expr) -> Expr:
        """Both are shifted up as far as they go, and the dividend is multiplied by the divisor's inverse."""
        above, below = where(centred(y, second) < 0, -1, 1) * centred(x, first), maximum(abs(centred(y, second)), 1)
        room = leading_zeros((above ^ (above >> 31)) * 2 + 1)
        quotient = LONG.times(LONG.times(above << room, LONG.inverse(below)), significand)
        by = room + (31 + shift) - leading_zeros(below)
        return level(where(by > 31, 0, rounding_shift(quotient, maximum(by, 1))), output, fused_activation_function)

    return elementwise(item, *common(a, b))


@builtin("SQUARED_DIFFERENCE", (*FLOAT, "int8", "int32"))
def squared_difference(a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    def item(x: Expr, y: Expr) -> Expr:
        if not is_quantized(a):
            return (x - y) * (x - y)
        first, second, step = _on_one_scale(node, x, y, 7)
        return level(scaled((first - second) * (first - second), step**2 / node.output.scale), node.output)

    return elementwise(item, *common(a, b))


@builtin("ABS", (*FLOAT, "int8", "int16", "int32"))
def absolute(x: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return abs(x)
    source, output = node.input(), node.output
    return by_level(x, lambda value: level(scaled(abs(centred(value, source)), source.scale / output.scale), output))


def _declare_comparison(name: str, compare: Binary, types: tuple[str, ...]) -> None:
    @builtin(name, types)
    def lowering(a: Tensor, b: Tensor, *, node: Node) -> Tensor:
        # LiteRT compares levels in 256ths of their real values, but orders 16-bit ones as they are.
        in_256ths = a.dtype.name in BYTES or (a.dtype == INT16 and compare in (equal, not_equal))

        def key(x: Expr, source: Declared) -> Expr:
            return scaled(centred(x, source) * 256, source.scale) if in_256ths else x

        return elementwise(lambda x, y: compare(key(x, node.input(0)), key(y, node.input(1))), *common(a, b))


for _name, _compare in {"LESS": lt, "LESS_EQUAL": le, "GREATER": gt, "GREATER_EQUAL": ge}.items():
    _declare_comparison(_name, _compare, NUMBERS)
for _name, _compare in {"EQUAL": equal, "NOT_EQUAL": not_equal}.items():
    _declare_comparison(_name, _compare, (*NUMBERS, "bool"))


def _declare_unary(name: str, standard: str, types: tuple[str, ...]) -> None:
    @builtin(name, types)
    def lowering(x: Tensor) -> Any:
        return apply_standard(standard, 13, [x])


def _declare_binary(name: str, function: Binary, types: tuple[str, ...]) -> None:
    @builtin(name, types)
    def lowering(a: Tensor, b: Tensor) -> Any:
        return function(a, b)


for _name in ("SIN", "COS", "FLOOR", "CEIL", "ROUND"):
    _declare_unary(_name, _name.title(), FLOAT)
_declare_unary("NEG", "Neg", (*PLAIN, "int8", "int16"))  # LiteRT takes no notice of their scales.
_declare_unary("SIGN", "Sign", (*FLOAT, "int32"))
_declare_unary("LOGICAL_NOT", "Not", ("bool",))
_declare_binary("MAXIMUM", maximum, NUMBERS)
_declare_binary("MINIMUM", minimum, NUMBERS)
_declare_binary("POW", lambda a, b: apply_standard("Pow", 13, common(a, b)), (*FLOAT, "int32"))
_declare_binary("FLOOR_DIV", lambda a, b: a // b, (*FLOAT, "int8", "int16", "int32"))
_declare_binary("FLOOR_MOD", lambda a, b: a % b, (*PLAIN, "int8", "int16"))
_declare_binary("ATAN2", atan2, FLOAT)
_declare_binary("LOGICAL_AND", lambda a, b: a & b, ("bool",))
_declare_binary("LOGICAL_OR", lambda a, b: a | b, ("bool",))


@builtin("SQUARE", FLOAT)
def square(x: Tensor) -> Tensor:
    return x * x


@builtin("ADD_N", (*FLOAT, "int32"))
def add_all(first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(add, rest, first)


@builtin("SELECT_V2", data=1, layer="Select")
def select_broadcast(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(condition.cast(BOOL), a, b)


@builtin("SELECT", data=1)
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector of conditions picks along the first axis."""
    return select_broadcast(condition.reshape((-1, *[1] * (a.rank - 1))) if condition.rank == 1 else condition, a, b)


@builtin("CAST", (*ANY, "float16"))
def cast_(x: Tensor, *, node: Node, in_data_type: str = "", out_data_type: str = "") -> Tensor:
    """The tensors' types decide, as in LiteRT."""
    return x.cast(node.output.dtype)


@builtin("QUANTIZE", (*FLOAT, *LEVELS, "int32"))
def quantize(x: Tensor, *, node: Node) -> Tensor:
    source, output = node.input(), node.output
    if output.type_name not in (*LEVELS, "int32"):
        raise ModelError(f"its output has the type {output.type_name}; use {', '.join(LEVELS)} or int32")
    if not is_float(x.dtype):
        multiplier = source.scale / output.scale
        return by_level(x, lambda value: level(scaled(centred(value, source), multiplier), output))
    low, high = (float(np.clip(end, -(2**30), 2**30)) - output.zero_point for end in value_range(output.dtype))

    def item(value: Expr) -> Expr:
        steps = rounded_away(clamp(value / output.scale, low, high))
        return (steps.cast(INT32) + output.zero_point).cast(output.dtype)

    return elementwise(item, x.cast(FLOAT32))


@builtin("DEQUANTIZE", ("float16", *LEVELS))
def dequantize(x: Tensor, *, node: Node) -> Tensor:
    return real(x, node.input())
