"""One step of an optimiser. The inputs are grouped by kind: all weights, all gradients, then each accumulator."""

from collections.abc import Callable, Sequence
from typing import Literal

from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import sqrt, where
from tilec.ir.errors import ModelError
from tilec.ops.real import as_real

TRAINING = "ai.onnx.preview.training"


def _updated(update: Callable[..., tuple[Tensor, ...]], operands: Sequence[Tensor], kinds: int) -> tuple[Tensor, ...]:
    count = len(operands) // kinds
    if count == 0 or len(operands) % kinds:
        raise ModelError(f"it has {len(operands)} tensors after R and T; give {kinds} for each weight")
    results = [update(*map(as_real, operands[number::count])) for number in range(count)]
    return tuple(value for kind in zip(*results) for value in kind)


@op("Adagrad", domain=TRAINING)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
        gradient = gradient + x * norm_coefficient
        squares = squares + gradient * gradient
        decayed = rate.cast(x.dtype) / (1 + step.cast(x.dtype) * decay_factor)
        return x - decayed * gradient / (sqrt(squares) + epsilon), squares

    return _updated(update, operands, 3)


@op("Adam", domain=TRAINING)
def adam(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gradient, time = gradient + x * norm_coefficient, step.cast(x.dtype)
        mean, squares = mean * alpha + gradient * (1 - alpha), squares * beta + gradient * gradient * (1 - beta)
        correction = where(step > 0, sqrt(1 - x.apply("pow", beta, time)) / (1 - x.apply("pow", alpha, time)), 1)
        moved = x - rate.cast(x.dtype) * correction * (mean / (sqrt(squares) + epsilon))
        return moved * (1 - norm_coefficient_post), mean, squares

    return _updated(update, operands, 4)


@op("Momentum", domain=TRAINING)
def momentum(
    rate: Tensor,
    step: Tensor,
    *operands: Tensor,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + where(step > 0, gradient * beta, gradient)
        return x - rate.cast(x.dtype) * (velocity if mode == "standard" else gradient + velocity * alpha), velocity

    return _updated(update, operands, 3)
