"""Constants: how large one may grow, where it lies, and the value of an expression of them."""

from collections.abc import Sequence
from math import prod

from tilec.frontend.builder import current
from tilec.frontend.shapes import broadcast_shape
from tilec.ir.dtypes import Array
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.limits import MAX_FOLDED_ELEMENTS
from tilec.ir.view import Buffer, View


def check_foldable(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_FOLDED_ELEMENTS:
        raise ModelError(
            f"a constant of shape {tuple(shape)} is past the folding limit of {MAX_FOLDED_ELEMENTS:,} elements; "
            "use smaller dimensions"
        )


def constant_view(array: Array) -> View:
    check_foldable(array.shape)
    return View.dense(Buffer(array.dtype, array.size, current().source.output_name, array.ravel()), array.shape)


def fold(expr: Expr) -> Array:
    """The value of a constant expression, with extent 1 on the axes that it is broadcast along."""
    cores = {}
    for part in expr.find("read"):
        view = part.value
        distinct = [range(extent if stride else min(extent, 1)) for extent, stride in zip(view.shape, view.strides)]
        cores[part] = view.slice(distinct).array(view.buffer.data)
    check_foldable(broadcast_shape((), *(core.shape for core in cores.values())))
    return expr.evaluate(lambda part, _: cores[part])
