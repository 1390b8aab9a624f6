"""Takes the ending of a product apart: what is added to its sums, and what then becomes of them.

In `int8(requantize(total + in2, in3))`, with `in2` and `in3` constant for each channel, the bias is `in2`'s values and
the next step is `requantize`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.ir.dtypes import INT32, INT64, Array
from tilec.ir.expr import Expr
from tilec.ir.graph import Nest, input_value, is_plain, total
from tilec.ir.view import View


def values_over(nest: Nest, expr: Expr, loops: Sequence[int]) -> Array | None:
    """`expr` with one axis for each of `loops`, if it is a constant that depends on no others."""
    shape = tuple(nest.loops[loop].extent for loop in loops)
    if expr.find("total") or expr.find("index"):
        return None
    for operand in (nest.inputs[leaf.value] for leaf in expr.find("input")):
        is_known = operand.buffer.is_constant and not operand.view.steps and is_plain(nest, operand)
        if not (is_known and operand.loops <= set(loops)):
            return None

    def leaf(part: Expr, _: Any) -> Array:
        operand = nest.inputs[part.value]
        axes = list(zip(operand.view.strides, operand.accesses))
        strides = tuple(sum(stride * access.coefficient(loop) for stride, access in axes) for loop in loops)
        offset = operand.view.offset + sum(stride * access.first for stride, access in axes)
        assert operand.buffer.data is not None
        return View(operand.buffer, shape, strides, offset).array(operand.buffer.data)

    return np.broadcast_to(expr.evaluate(leaf), shape)


def only_user(nest: Nest, value: Expr) -> Expr | None:
    users = [part for part in nest.result.walk() if value in part.args]
    return users[0] if len(users) == 1 and users[0].args.count(value) == 1 else None


def biased_total(nest: Nest, loops: Sequence[int]) -> tuple[Expr, Array]:
    """The part of the result that is the int32 total plus constants over `loops`, and the sum of those."""
    sums, bias = total(INT32), np.zeros([nest.loops[loop].extent for loop in loops], INT64)
    while (user := only_user(nest, sums)) is not None and user.op == "add":
        added = values_over(nest, next(arg for arg in user.args if arg is not sums), loops)
        if added is None:
            break
        sums, bias = user, bias + added
    return sums, bias


def with_used_inputs(nest: Nest, first: Sequence[int] = ()) -> Nest:
    """Without the inputs that nothing reads. The others keep their order, after those in `first`."""
    exprs = [expr for expr in (nest.term, nest.result) if expr is not None]
    used: set[int] = set()
    while exprs:
        for number in {leaf.value for leaf in exprs.pop().find("input")} - used:
            used.add(number)
            exprs += [x.position for x in nest.inputs[number].accesses if x.position is not None]
    order = list(dict.fromkeys([*first, *sorted(used)]))

    def renumbered(expr: Expr) -> Expr:
        return expr.rewrite(lambda x: input_value(order.index(x.value), x.dtype) if x.op == "input" else None)

    inputs = []
    for operand in (nest.inputs[number] for number in order):
        accesses = (x if x.position is None else replace(x, position=renumbered(x.position)) for x in operand.accesses)
        inputs.append(replace(operand, accesses=tuple(accesses)))
    term = None if nest.term is None else renumbered(nest.term)
    return replace(nest, inputs=tuple(inputs), result=renumbered(nest.result), term=term)
