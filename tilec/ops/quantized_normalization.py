"""LayerNormalization of 8-bit data. Its statistics are sums of integers, in which order cannot show."""

from math import prod, sqrt

import numpy as np

from tilec.frontend.primitives import reduce
from tilec.frontend.quantized import Dequantized, Quantizable, Quantizer
from tilec.frontend.registry import NodeCall, integer_form
from tilec.frontend.tensor import Tensor, constant
from tilec.ir import arithmetic
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64

_LONGEST_ROW = 2**15  # Its sum of squares fits int32.


@integer_form("LayerNormalization")
def layer_normalization(
    call: NodeCall, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, ...] | None:
    if not (isinstance(x, Dequantized) and x.size and x.is_bytes and (own := x.quantizer())):
        return None
    axes, epsilon = range(x.axis(call.keywords.get("axis", -1)), x.rank), call.keywords.get("epsilon", 1e-5)
    length = prod(x.shape[axis] for axis in axes)
    if length > _LONGEST_ROW or epsilon <= 0 or not (scale.is_constant and (bias is None or bias.is_constant)):
        return None
    real, *statistics = call.standard(x, scale, bias)

    def levels(quantizer: Quantizer) -> Tensor:
        values, step = x.values.stored().cast(INT32), own.scale / length
        total = reduce(values, "add", axes).stored()
        spread = reduce(values * values, "add", axes).cast(INT64) * length - total.cast(INT64) * total.cast(INT64)
        inverse = (step / arithmetic.sqrt(spread.cast(FLOAT32) * step**2 + epsilon)).stored()
        gain, shift = (np.zeros(()) if p is None else p.value.astype(FLOAT64) / quantizer.scale for p in (scale, bias))
        standardized = (values * length - total).cast(FLOAT32) * inverse
        steps = arithmetic.fma(standardized, *(constant(part, FLOAT32).expand(x.shape) for part in (gain, shift)))
        return quantizer.rounded(steps, sqrt(length) * np.abs(gain).max() + np.abs(shift).max())

    return Quantizable(real, levels), *statistics
