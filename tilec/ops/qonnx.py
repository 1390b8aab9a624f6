"""QONNX, as Brevitas exports it. Each operator quantises and dequantises at once, so its users see integers."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.quantized import Dequantized, Quantizer
from tilec.frontend.registry import ANY_DOMAIN, op
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant
from tilec.frontend.type_rules import is_whole
from tilec.ir.arithmetic import ceil, floor, maximum, minimum, rint, trunc, where
from tilec.ir.dtypes import FLOAT32, INT32, narrowest, sub_byte_type
from tilec.ir.errors import ModelError

Rounding = Callable[[Tensor], Tensor]
_MAX_LEVEL = 2**24  # Floats count exactly up to here.


def _by_size(rounding: Rounding) -> Rounding:
    return lambda x: where(x < 0, -rounding(abs(x)), rounding(abs(x)))


_ROUNDINGS: dict[str, Rounding] = {
    "ROUND": rint,
    "HALF_EVEN": rint,
    "CEIL": ceil,
    "FLOOR": floor,
    "UP": _by_size(ceil),
    "DOWN": trunc,
    "HALF_UP": _by_size(lambda x: floor(x + 0.5)),
    "HALF_DOWN": _by_size(lambda x: ceil(x - 0.5)),
}


def _rounding(mode: str) -> Rounding:
    if mode.upper() not in _ROUNDINGS:
        raise ModelError(f"rounding_mode is {mode!r}; use one of {', '.join(_ROUNDINGS)}")
    return _ROUNDINGS[mode.upper()]


def _bits(width: Tensor) -> int:
    widths = np.unique(width.value).tolist()
    if len(widths) != 1 or widths[0] not in range(1, 65):
        raise ModelError(f"a bit width is {widths[:4]}; give one whole number from 1 to 64")
    return int(widths[0])


def _limits(bits: int, signed: bool, narrow: bool) -> tuple[int, int]:
    half = 1 << bits - 1
    return (narrow - half, half - 1) if signed else (0, 2 * half - 1 - narrow)


def _real(levels: Tensor, low: float, high: float, scale: Tensor, zero_point: Tensor) -> Tensor:
    """`(levels - zero_point) * scale`, for floats that hold whole numbers, clamped to `low` and `high`."""
    builder, limit = current(), _MAX_LEVEL
    declared = sub_byte_type(low, high) if levels.is_constant else None
    if high < inf:
        levels = minimum(maximum(constant(float(low), FLOAT32), levels), float(high))  # In this order NaN gives `low`.
    if levels.is_constant and levels.size:  # A bias may fill 32 bits.
        low, high, limit = float(levels.value.min()), float(levels.value.max()), 2**30
    has_integers = is_whole(zero_point) and zero_point.is_constant and (abs(zero_point.value) < _MAX_LEVEL).all()
    if not (has_integers and -limit < low <= high < limit):
        return (levels - zero_point) * scale
    with builder.attributed_to(replace(builder.source, notes=())):  # It is no float layer.
        values = levels.cast(INT32).cast(narrowest(int(low), int(high)) if declared is None else declared)
        shape = broadcast_shape(values.shape, scale.shape)
        return Dequantized(values.stored().expand(shape), scale, zero_point.cast(INT32))


def _floats(*tensors: Tensor) -> list[Tensor]:
    return [x.cast(FLOAT32) for x in tensors]


@op("Quant", domain=ANY_DOMAIN, when=lambda node: node.input_count == 4)
@op("IntQuant", domain=ANY_DOMAIN)
def int_quant(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bit_width: Tensor,
    *,
    narrow: bool = False,
    rounding_mode: str = "ROUND",
    signed: bool = True,
) -> Tensor:
    x, scale, zero_point = _floats(x, scale, zero_point)
    bits, rounding = _bits(bit_width), _rounding(rounding_mode)
    if bits == 1 and signed:
        return _real(_signs(x / scale + zero_point), -1, 1, scale, zero_point)
    low, high = _limits(bits, signed, narrow)
    is_static = all(part.is_constant and part.size == 1 and part.rank <= x.rank for part in (scale, zero_point))
    # QuantizeLinear adds its zero point after rounding, which for an odd one sends ties the other way.
    is_usual = is_static and 0 < scale.item() < inf and zero_point.item() % 2 == 0 and low <= zero_point.item() <= high
    if is_usual and rounding is rint and bits <= 16 and not x.is_constant:
        quantizer = Quantizer(scale.item(), int(zero_point.item()), narrowest(low, high), low, high)
        return Dequantized(quantizer(x).stored(), scale, zero_point.cast(INT32))
    return _real(rounding(x / scale + zero_point), low, high, scale, zero_point)


def _signs(x: Tensor) -> Tensor:
    return where(x >= 0, constant(1, FLOAT32), -1)


@op("BipolarQuant", domain=ANY_DOMAIN)
def bipolar_quant(x: Tensor, scale: Tensor) -> Tensor:
    return _real(_signs(x), -1, 1, scale.cast(FLOAT32), constant(0, FLOAT32))


@op("Trunc", domain=ANY_DOMAIN)
def truncate(
    x: Tensor, scale: Tensor, zero_point: Tensor, in_bits: Tensor, out_bits: Tensor, *, rounding_mode: str = "FLOOR"
) -> Tensor:
    """The first version keeps the scale and does not clamp, so only its input can tell how wide its result is."""
    x, scale, zero_point = _floats(x, scale, zero_point)
    rounding, step = _rounding(rounding_mode), 2.0 ** (_bits(in_bits) - _bits(out_bits))

    def levels(real: Tensor) -> Tensor:
        return rounding(rint(real / scale + zero_point) / step)

    low, high = -inf, inf
    if isinstance(x, Dequantized) and x.is_static and x.size and scale.is_constant and zero_point.is_constant:
        ends = [levels(constant(end, FLOAT32) * x.scale).value for end in (x.reach.low, x.reach.high)]
        low, high = min(float(end.min()) for end in ends), max(float(end.max()) for end in ends)
    return _real(levels(x), low, high, scale, zero_point)


@op("Trunc", domain=ANY_DOMAIN, when=lambda node: node.input_count == 6)
def truncate_to_scale(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    in_bits: Tensor,
    out_scale: Tensor,
    out_bits: Tensor,
    *,
    narrow: bool = False,
    rounding_mode: str = "FLOOR",
    signed: bool = True,
) -> Tensor:
    """The second version takes its step from the two scales, and `in_bits` only describes the input."""
    x, scale, zero_point, out_scale = _floats(x, scale, zero_point, out_scale)
    with np.errstate(all="ignore"):
        step = constant(2 ** np.rint(np.log2((out_scale / scale).value)), FLOAT32)
    low, high = _limits(_bits(out_bits), signed, narrow)
    levels = _rounding(rounding_mode)(rint(x / scale + zero_point) / step)
    return _real(levels, low, high, out_scale, zero_point / step)
