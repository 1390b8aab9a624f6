"""Einsum, determinants and inverses."""

import re
from collections import Counter
from collections.abc import Sequence
from math import prod

from tilec.frontend.primitives import compute, matmul, reduce
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import equal, not_equal, where
from tilec.ir.dtypes import compute_type, is_float
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.statements import Code
from tilec.ops.real import as_real, stands_for_floats

Labelled = tuple[Tensor, str]  # One character names each axis.
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_ELLIPSIS_LABELS = "0123456789+-"


@op("Einsum")
def einsum(first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    terms, output = _labels(equation.replace(" ", ""), [x.rank for x in (first, *rest)])
    result, *waiting = (_diagonal(x, term) for x, term in zip((first, *rest), terms))
    while waiting:
        other = waiting.pop(0)
        result = _contracted(result, other, output + "".join(labels for _, labels in waiting))
    x, labels = _summed(result, output)
    y = x.transpose([labels.index(label) for label in output])
    return y if stands_for_floats(first) else y.retyped(first.dtype)


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    if not (
        len(terms) == len(ranks)
        and all(_TERM.fullmatch(term) for term in (*terms, output))
        and all(count == 0 or (count > 0 and "..." in term) for term, count in zip(terms, spare))
    ):
        raise ModelError(f"the equation {equation!r} does not fit inputs of rank {list(ranks)}; give a letter per axis")
    if not arrow:
        output = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    dots = _ELLIPSIS_LABELS[: max(spare)]
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, spare)]
    output = output.replace("...", dots)
    if len(set(output)) < len(output) or set(output) - set("".join(terms)):
        raise ModelError(f"the output of {equation!r} is invalid; use each letter once, and only those of the inputs")
    return terms, output


def _diagonal(x: Tensor, term: str) -> Labelled:
    extents = dict(zip(term, x.shape))
    if tuple(extents[label] for label in term) != x.shape:
        raise ModelError(f"{term!r} takes a diagonal of the shape {x.shape}; make those extents equal")
    labels = "".join(extents)
    if labels != term:
        source = x
        x = compute(list(extents.values()), lambda *i: source.at(*(i[labels.index(a)] for a in term)), dtype=x.dtype)
    return x, labels


def _summed(operand: Labelled, kept: str) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce(x, "add", axes, keepdims=False), "".join(label for label in labels if label in kept)


def _contracted(left: Labelled, right: Labelled, kept: str) -> Labelled:
    (a, a_labels), (b, b_labels) = _summed(left, kept + right[1]), _summed(right, kept + left[1])
    pairs = list(zip(a_labels + b_labels, a.shape + b.shape))
    extents = {label: broadcast_shape(*([n] for other, n in pairs if other == label))[0] for label, _ in pairs}
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows, columns = [c for c in a_labels if c not in b_labels], [c for c in b_labels if c not in a_labels]

    def matrices(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        order = batch + groups[0] + groups[1]
        x = x.transpose([labels.index(label) for label in order]).expand([extents[label] for label in order])
        return x.reshape([*x.shape[: len(batch)], *(prod(extents[label] for label in group) for group in groups)])

    a, b = matrices(a, a_labels, rows, inner), matrices(b, b_labels, inner, columns)
    labels = "".join(batch + rows + columns)
    return (matmul(a, b) if inner else a * b).reshape([extents[label] for label in labels]), labels


def _check_square(x: Tensor) -> int:
    if x.rank < 2 or x.shape[-1] != x.shape[-2] or not is_float(x.dtype):
        raise ModelError(f"the input is {x.dtype} of shape {x.shape}; pass square matrices of floats")
    return x.shape[-1]


def _eliminate(code: Code, matrix: Cells, work: Cells) -> Expr:
    """Gauss-Jordan with partial pivoting on `matrix` beside as much of the identity as fits. Gives the determinant."""
    size, width = work.shape
    with code.loops((size, size)) as (row, column):
        work[row, column] = matrix[row, column]
        if width > size:
            work[row, column + size] = equal(row, column)
    determinant = code.variable(1.0, work.dtype)
    with code.loop(size) as step:
        best = code.variable(step)
        with code.loop(size, start=step + 1) as row:
            code.set(best, where(abs(work[row, step]) > abs(work[best, step]), row, best))
        pivot = code.variable(work[best, step])
        code.set(determinant, determinant * where(equal(best, step), pivot, -pivot))
        with code.when(not_equal(pivot, 0) | (width > size)):
            with code.loop(width, start=step) as column:
                scaled = code.variable(work[best, column] / pivot)
                work[best, column] = work[step, column]
                work[step, column] = scaled
            with code.loop(size, start=0 if width > size else step + 1) as row, code.when(not_equal(row, step)):
                factor = code.variable(work[row, step])
                with code.loop(width, start=step) as column:
                    work[row, column] = work[row, column] - factor * work[step, column]
    return determinant


@op("Det")
def determinant(x: Tensor) -> Tensor:
    def body(code: Code, matrix: Cells, result: Cells, work: Cells) -> None:
        result[()] = _eliminate(code, matrix, work)

    x = as_real(x)
    _check_square(x)
    return routine(body, [x], [(x.shape[:-2], x.dtype), (x.shape, compute_type(x.dtype))], batch_rank=x.rank - 2)[0]


@op("Inverse", domain="com.microsoft")
def inverse(x: Tensor) -> Tensor:
    x = as_real(x)
    size = _check_square(x)
    (work,) = routine(_eliminate, [x], [((*x.shape[:-1], 2 * size), compute_type(x.dtype))], batch_rank=x.rank - 2)
    return work.slice(-1, size, 2 * size).cast(x.dtype)
