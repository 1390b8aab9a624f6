"""The result of a layer with constant weights, into which a following BatchNormalization folds."""

from collections.abc import Callable
from dataclasses import replace

from tilec.frontend.builder import current
from tilec.frontend.quantized import Derived
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import FLOAT64, Array

Layer = Callable[[Tensor, Tensor | None], Tensor]


class Linear(Derived):
    """`layer(weights, bias)`. Its channels are its axis 1, the weights' axis `channel_axis` and the bias's last."""

    def __init__(self, layer: Layer, weights: Tensor, bias: Tensor | None, channel_axis: int) -> None:
        super().__init__(layer(weights, bias))
        self._layer, self._weights, self._bias, self._channel_axis = layer, weights, bias, channel_axis
        self._origin = current().source

    def shared(self) -> Tensor:
        """Folding would compute the layer a second time."""
        return Tensor.of(self.view)

    def rescaled(self, factor: Array, shift: Array) -> Tensor:
        """`self * factor + shift` per channel, at no cost."""
        builder, dtype, after = current(), self._weights.dtype, self._weights.rank - 1 - self._channel_axis
        weights = self._weights.value.astype(FLOAT64) * factor.reshape(-1, *[1] * after)
        bias = shift if self._bias is None else self._bias.value.astype(FLOAT64) * factor + shift
        op_types = self._origin.op_types + builder.source.op_types
        builder.source = replace(self._origin, op_types=op_types, output_name=builder.source.output_name)
        return Linear(self._layer, constant(weights, dtype), constant(bias, dtype), self._channel_axis)


def linear(layer: Layer, weights: Tensor, bias: Tensor | None, channel_axis: int) -> Tensor:
    if current().types.is_real(weights.dtype) and weights.is_constant and (bias is None or bias.is_constant):
        return Linear(layer, weights, bias, channel_axis)
    return layer(weights, bias)
