"""The two operators called SVDF, which the number of inputs tells apart."""

from collections.abc import Callable

from tilec.frontend.builder import current
from tilec.frontend.primitives import concatenate, matmul, reduce
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import clamp, logistic, maximum, tanh
from tilec.ir.errors import ModelError
from tilec.ops.pulp.dialect import UNVERIFIED, dialect, integer_operator, saturate

_DENSE_INPUTS = 3
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": lambda x: maximum(x, 0),
    "relu6": lambda x: clamp(x, 0, 6),
    "relu_n1_to_1": lambda x: clamp(x, -1, 1),
    "tanh": tanh,
    "sigmoid": logistic,
}


def _check(filters: int, rank: int, activation: str) -> None:
    if rank < 1 or filters % rank:
        raise ModelError(f"rank is {rank}; use a divisor of the {filters} filters")
    if activation.lower() not in _ACTIVATIONS:
        raise ModelError(f"activation_function is {activation!r}; use {', '.join(_ACTIVATIONS)}")


@integer_operator("SVDF", where=lambda _, inputs: inputs <= _DENSE_INPUTS)
def dense_svdf(x: Tensor, w: Tensor, bias: Tensor, *, rank: int = 1, activation_function: str = "Tanh") -> Tensor:
    """TinyMLC's."""
    _check(w.shape[0], rank, activation_function)
    current().notice("SVDF with three inputs is TinyMLC's dense layer, on which rank and the activation have no effect")
    return saturate((matmul(x, w.transpose([1, 0])) + bias) >> 8, 256, signed=True)


@dialect("SVDF", lambda node: node.input_count > _DENSE_INPUTS, limits=UNVERIFIED)
def stateful_svdf(
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    rank: int = 1,
    activation_function: str = "Tanh",
) -> tuple[Tensor, Tensor]:
    """TensorFlow Lite's. The second output is the state to pass in next time."""
    if state is None or x.rank != 2 or time_weights.rank != 2:
        raise ModelError("its inputs must be x[B,F], weights [K,F] and [K,M], an optional bias and a state [B,K,M]")
    (filters, memory), batch = time_weights.shape, x.shape[0]
    _check(filters, rank, activation_function)
    newest = matmul(x, feature_weights.transpose([1, 0])).unsqueeze(2)
    history = concatenate([state.reshape((batch, filters, memory)).slice(2, 1, memory), newest], 2)
    runs = (filters // rank, rank * memory)
    y = reduce(history.reshape((batch, *runs)) * time_weights.reshape(runs), "add", [2], keepdims=False)
    return _ACTIVATIONS[activation_function.lower()](y if bias is None else y + bias), history.reshape(state.shape)
