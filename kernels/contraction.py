"""Recognises the Nests that have tuned kernels: sums of products, such as conv, depthwise conv and matmul."""

from dataclasses import dataclass
from functools import lru_cache

from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest


@dataclass(frozen=True)
class Contraction:
    """`total[rows, batch, column] = sum of data[rows, batch, reductions] * weights[batch, column, reductions]`.

    `column` is the output's innermost loop. In a depthwise layer `data` moves along it as well.
    Only `data` may be padded, and every access of both is affine.
    """

    data: int  # Positions among the layer's inputs.
    weights: int
    rows: tuple[int, ...]  # Loop numbers.
    batch: tuple[int, ...]
    column: int
    reductions: tuple[int, ...]
    depthwise: bool


def _operand(factor: Expr) -> int | None:
    while factor.op == "cast":
        factor = factor.args[0]
    return int(factor.value) if factor.op == "input" else None


@lru_cache(maxsize=1024)
def contraction(layer: Layer) -> Contraction | None:
    if not isinstance(layer, Nest) or layer.term is None or layer.term.op != "mul" or layer.reducer != "add":
        return None
    first, second = map(_operand, layer.term.args)
    parallel = [number for number, loop in enumerate(layer.loops) if not loop.reduces]
    if first is None or second is None or first == second or not parallel:
        return None
    column = parallel[-1]
    for data, weights in ((first, second), (second, first)):
        x, w = layer.inputs[data], layer.inputs[weights]
        if column in w.loops and w.fill is None and x.is_affine and w.is_affine:
            rows = tuple(loop for loop in parallel[:-1] if loop not in w.loops)
            batch = tuple(loop for loop in parallel[:-1] if loop in w.loops)
            reductions = tuple(range(len(parallel), len(layer.loops)))
            return Contraction(data, weights, rows, batch, column, reductions, column in x.loops)
    return None
