"""Pools."""

from collections.abc import Callable
from math import prod

from tilec.frontend.primitives import pool
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import sqrt, where
from tilec.ir.dtypes import INT32, lowest
from tilec.ir.errors import ModelError
from tilec.ops.padding import absorb_padding
from tilec.ops.pooling import average_pool
from tilec.ops.windows import Sliding
from tilec.readers.tflite.ops.levels import Activation, activated, is_quantized
from tilec.readers.tflite.ops.windows import Padding, auto_pad, channels_first
from tilec.readers.tflite.registry import FLOAT, LEVELS, Node, builtin

Pool = Callable[[Tensor, Sliding], Tensor]  # With channels first.
_MAX_OVERHANG = 4096


def _declare(name: str, layer: str, types: tuple[str, ...], function: Pool) -> None:
    @builtin(name, types, ranks=(4,), layer=layer)
    def lowering(
        x: Tensor,
        *,
        node: Node,
        padding: Padding,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: Activation,
    ) -> Tensor:
        if filter_height > x.shape[1] + _MAX_OVERHANG or filter_width > x.shape[2] + _MAX_OVERHANG:
            raise ModelError(f"a window of {filter_height} by {filter_width} is far past {x.shape}; use a smaller one")
        sliding = Sliding([filter_height, filter_width], [stride_h, stride_w], auto_pad=auto_pad(padding))
        return activated(function(channels_first(x), sliding), fused_activation_function, node.output).move_axis(1, -1)


def _greatest(x: Tensor, sliding: Sliding) -> Tensor:
    fill = lowest(x.dtype)
    return pool(*absorb_padding(x, sliding.windows(x.shape), fill), "max", fill=fill)


def _average(x: Tensor, sliding: Sliding) -> Tensor:
    """Levels are averaged as they are, with ties away from zero."""
    if not is_quantized(x):
        return average_pool(
            x, kernel_shape=sliding.kernel_shape or (), strides=sliding.strides, auto_pad=sliding.auto_pad
        )
    total = pool(x, sliding.windows(x.shape), "add", fill=0, dtype=INT32)
    count = constant(prod(sliding.tap_counts(x.shape, include_padding=False)), INT32)
    half = count >> 1
    return (where(total > 0, total + half, total - half) / count).cast(x.dtype)


_declare("MAX_POOL_2D", "MaxPool", FLOAT + LEVELS, _greatest)
_declare("AVERAGE_POOL_2D", "AveragePool", FLOAT + LEVELS, _average)
_declare("L2_POOL_2D", "LpPool", FLOAT, lambda x, sliding: sqrt(_average(x * x, sliding)))
