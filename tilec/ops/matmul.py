"""Matrix products."""

from tilec.frontend.builder import current
from tilec.frontend.primitives import matmul
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import FLOAT64, is_integer
from tilec.ops.linear import linear
from tilec.ops.softmax import Shares

_MANY_SCORES = 2**16  # With fewer, it gains more to have the whole Softmax in one stage.


@op("MatMul")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    if isinstance(a, Shares) and a.size >= _MANY_SCORES and b.rank > 1 and b.shape[-1] < a.shape[-1]:
        by_columns = b if b.is_constant else oriented(oriented(b, True).row_major(), True)  # Once, not for each block.
        return matmul(a.weights, by_columns) * a.factors
    return gemm(a, b) if a.rank == b.rank == 2 else matmul(a, b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """Operands of a higher rank, which PULP files have, broadcast as in MatMul."""
    a, b = oriented(a, transA), oriented(b, transB)
    truncates = is_integer(a.dtype) and not current().types.stands_for_float(a.dtype)
    if truncates and not (alpha.is_integer() and beta.is_integer()):
        addend = None if c is None else c.cast(FLOAT64)
        return gemm(a.cast(FLOAT64), b.cast(FLOAT64), addend, alpha=alpha, beta=beta).cast(a.dtype)

    def layer(b: Tensor, c: Tensor | None) -> Tensor:
        y = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
        return y if c is None else y + c.expand(y.shape)

    bias = None
    if c is not None and beta != 0:
        bias = c if beta == 1 else c * beta
    return linear(layer, b, bias, 1) if a.rank == b.rank == 2 else layer(b, bias)


def oriented(matrix: Tensor, transposed: bool) -> Tensor:
    return matrix.move_axis(-1, -2) if transposed and matrix.rank > 1 else matrix
