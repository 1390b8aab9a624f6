"""Normalisations. Statistics are taken in float32 or wider, whatever `stash_type` allows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tilec.frontend.primitives import compute, reduce
from tilec.frontend.registry import NodeInfo, op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import sqrt, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, Array
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ops.conv import per_channel
from tilec.ops.linear import Linear
from tilec.ops.real import mean, narrowed, power, root, widened

StashType = Literal[1, 10, 11, 16]
_DOUBLE = 11


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Mean and variance. Two passes, as the mean of squares would cancel."""
    centre = mean(x, axes).stored()
    centred = x - centre
    return centre, mean(centred * centred, axes)


def _stashed(x: Tensor, stash_type: int = 1) -> Tensor:
    return x.shared().cast(FLOAT64) if stash_type == _DOUBLE else widened(x.shared())


def _parameter(part: Tensor, data: Tensor) -> Tensor:
    """A quantised one is worked out now, and not again for each row."""
    return (constant(part.value) if part.is_constant else part).cast(data.dtype).expand(data.shape)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centre, variance = moments(x, axes)
    return (x - centre) * (1 / sqrt(variance + epsilon))


def gains_and_shifts(given: Sequence[Tensor], epsilon: float) -> tuple[Array, Array]:
    """Of each channel, from the constants of a BatchNormalization."""
    gains, shifts, centres, variances = (part.value.astype(FLOAT64).ravel() for part in given)
    with np.errstate(all="ignore"):
        gains = gains / np.sqrt(variances + epsilon)
        return gains, shifts - centres * gains


@op("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    node: NodeInfo,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Before opset 14, asking for more than one output selects training."""
    training = training_mode or (node.opset < 14 and any(node.outputs[1:]))
    data = widened(x.shared() if training else x)
    data = data.unsqueeze(1) if x.rank == 1 else data
    given = [scale, bias, input_mean, input_var]
    shaped = [per_channel(part, data) if spatial else part.reshape(data.shape[1:]) for part in given]
    if isinstance(x, Linear) and spatial and not training and all(part.is_constant for part in given):
        return x.rescaled(*gains_and_shifts(given, epsilon))
    gain, shift, centre, variance = (part.cast(data.dtype) for part in shaped)
    if not training:
        factor = (gain / sqrt(variance + epsilon)).stored()
        return narrowed(data * factor + (shift - centre * factor), x).reshape(x.shape)
    batch = [part.stored() for part in moments(data, [0, *range(2, data.rank)] if spatial else [0])]
    y = (data - batch[0]) * (gain / sqrt(batch[1] + epsilon)) + shift
    running = [old * momentum + new * (1 - momentum) for old, new in zip((centre, variance), batch)]
    statistics = (narrowed(part, input_mean).reshape(input_mean.shape) for part in running + batch)
    return narrowed(y, x).reshape(x.shape), *statistics


@op("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    data = _stashed(x)
    centre, variance = moments(data, range(2, x.rank))
    factor = per_channel(scale, x).cast(data.dtype) / sqrt(variance + epsilon)
    return narrowed((data - centre) * factor + per_channel(bias, x).cast(data.dtype), x)


@op("GroupNormalization", since=18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    node: NodeInfo,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
) -> Tensor:
    """Before opset 21, `scale` and `bias` hold one value per group."""
    if x.rank < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ModelError(f"num_groups is {num_groups}, but the shape is {x.shape}; use a divisor of the channels")
    groups = _stashed(x, stash_type).reshape((x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    members = 1 if node.opset < 21 and scale.size == num_groups else groups.shape[2]
    gain, shift = (
        part.cast(groups.dtype).reshape((num_groups, members, *[1] * (x.rank - 2))) for part in (scale, bias)
    )
    return narrowed(_standardized(groups, range(2, groups.rank), epsilon) * gain + shift, x).reshape(x.shape)


@op("LayerNormalization", since=17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    data = _stashed(x, stash_type)
    centre, variance = moments(data, range(x.axis(axis), x.rank))
    inverse = (1 / sqrt(variance + epsilon)).stored()
    y = (data - centre) * inverse * _parameter(scale, data)
    y = y if bias is None else y + _parameter(bias, data)
    stash = FLOAT64 if stash_type == _DOUBLE else FLOAT32
    return narrowed(y, x), centre.cast(stash), inverse.cast(stash)


@op("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: StashType = 1
) -> Tensor:
    data = _stashed(x, stash_type)
    inverse = 1 / sqrt(mean(data * data, range(x.axis(axis), x.rank)) + epsilon)
    return narrowed(data * inverse * _parameter(scale, data), scale)


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    data = _stashed(x)
    norm = root(reduce(power(data, p), "add", [axis]), p)
    return narrowed(data / where(norm <= 0, 1, norm), x)


@op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    data = _stashed(x)
    centre, variance = moments(data, [x.axis(axis) for axis in axes])
    return narrowed((data - centre) / (sqrt(variance) + epsilon), x)


@op("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if size < 1 or x.rank < 2:
        raise ModelError(f"size is {size} and the shape {x.shape}; use a positive size, and a channel axis")
    data = widened(x.stored())

    def square(item: Expr, channel: Expr, *rest: Expr) -> Expr:
        value = x.at(item, channel + rest[-1] - (size - 1) // 2, *rest[:-1], fill=0).cast(data.dtype)
        return value * value

    return narrowed(data / (compute(x.shape, square, over=[size], order=x.order) * (alpha / size) + bias) ** beta, x)
