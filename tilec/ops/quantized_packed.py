"""DequantizePacked: the block formats of GGUF, decoded from their bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tilec.frontend.primitives import compute, concatenate
from tilec.frontend.protos import element_type
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT8, UINT16, Array, is_float
from tilec.ir.errors import ModelError

_NONLINEAR_4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_FLOAT_4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel() + 0.0


@dataclass(frozen=True)
class _Blocks:
    """Bytes as `[blocks, bytes]`. Every field has one row per block."""

    data: Tensor

    def unsigned(self, start: int, count: int = 1) -> Tensor:
        return self.data.slice(1, start, start + count).cast(INT32)

    def signed(self, start: int, count: int) -> Tensor:
        return (self.unsigned(start, count) ^ 128) - 128

    def half(self, start: int) -> Tensor:
        bits = self.unsigned(start) | self.unsigned(start + 1) << 8
        return elementwise(lambda x: x.cast(UINT16).bitcast(FLOAT16).cast(FLOAT32), bits)

    def single(self, start: int) -> Tensor:
        bits = self.unsigned(start) | self.unsigned(start + 1) << 8 | self.unsigned(start + 2) << 16
        return elementwise(lambda x: x.bitcast(FLOAT32), bits | self.unsigned(start + 3) << 24)

    def planes(self, start: int, count: int, bits: int, run: int) -> Tensor:
        """Fields of `bits`: each `run` of bytes gives its lowest fields first, then the next ones."""
        runs = self.unsigned(start, count).reshape((-1, count // run, 1, run))
        shifts = constant(np.arange(0, 8, bits).reshape(-1, 1), INT32)
        return ((runs >> shifts) & ((1 << bits) - 1)).reshape((-1, count * 8 // bits))

    def trits(self, start: int, count: int, digits: int) -> Tensor:
        """Each byte is a fraction of 256 in base 3."""
        powers = constant(3 ** np.arange(digits).reshape(-1, 1), INT32)
        return ((self.unsigned(start, count).unsqueeze(1) * powers & 255) * 3 >> 8).reshape((-1, count * digits))


def _lookup(values: Array, codes: Tensor) -> Tensor:
    table = constant(values, FLOAT32)
    return compute(codes.shape, lambda *index: table.at(codes.at(*index).cast(INT32)))


def _scaled(levels: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale and offset serves an equal run of the levels."""
    y = levels.cast(FLOAT32).reshape((*scales.shape, -1)) * scales.unsqueeze(2)
    return y if offsets is None else y + offsets.unsqueeze(2)


def _two_level(b: _Blocks, levels: Tensor, start: int, scales: Tensor, minima: Tensor) -> Tensor:
    return _scaled(levels, b.half(start) * scales.cast(FLOAT32), -(b.half(start + 2) * minima.cast(FLOAT32)))


def _six_bit_scales(b: _Blocks, levels: Tensor) -> Tensor:
    """Eight scales and eight minima in twelve bytes."""
    first, second, rest = (b.unsigned(start, 4) for start in (4, 8, 12))
    scales = concatenate([first & 63, rest & 15 | first >> 6 << 4], 1)
    return _two_level(b, levels, 0, scales, concatenate([second & 63, rest >> 4 | second >> 6 << 4], 1))


def _q2_k(b: _Blocks) -> Tensor:
    return _two_level(b, b.planes(16, 64, 2, 32), 80, b.unsigned(0, 16) & 15, b.unsigned(0, 16) >> 4)


def _q3_k(b: _Blocks) -> Tensor:
    scales = (b.planes(96, 8, 4, 8) | b.planes(104, 4, 2, 4) << 4) - 32
    return _scaled((b.planes(32, 64, 2, 32) | b.planes(0, 32, 1, 32) << 2) - 4, b.half(108) * scales.cast(FLOAT32))


def _q6_k(b: _Blocks) -> Tensor:
    levels = (b.planes(0, 128, 4, 64) | b.planes(128, 64, 2, 32) << 4) - 32
    return _scaled(levels, b.half(208) * b.signed(192, 16).cast(FLOAT32))


def _iq4_xs(b: _Blocks) -> Tensor:
    scales = (b.planes(4, 4, 4, 1) | b.planes(2, 2, 2, 1) << 4) - 32
    return _scaled(_lookup(_NONLINEAR_4, b.planes(8, 128, 4, 16)), b.half(0) * scales.cast(FLOAT32))


def _tq1_0(b: _Blocks) -> Tensor:
    return _scaled(concatenate([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1) - 1, b.half(52))


def _mxfp4(b: _Blocks) -> Tensor:
    """The scale is halved and the values doubled, so that the greatest scale stays finite."""
    return _scaled(_lookup(2 * _FLOAT_4, b.planes(1, 16, 4, 16)), _lookup(2.0 ** np.arange(-128, 128), b.unsigned(0)))


def _nvfp4(b: _Blocks) -> Tensor:
    codes = np.arange(256)
    exponents, mantissas = codes >> 3 & 15, codes & 7
    scales = np.where(exponents, (8 + mantissas) * 2.0 ** (exponents - 10), mantissas * 2.0**-9) * (codes != 127)
    return _scaled(_lookup(_FLOAT_4, b.planes(4, 32, 4, 8)), _lookup(scales, b.unsigned(0, 4)))


# Elements and bytes per block, and the decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "q1_0": (128, 18, lambda b: _scaled(b.planes(2, 16, 1, 1) * 2 - 1, b.half(0))),
    "q2_0": (64, 18, lambda b: _scaled(b.planes(2, 16, 2, 1) - 1, b.half(0))),
    "q4_0": (32, 18, lambda b: _scaled(b.planes(2, 16, 4, 16) - 8, b.half(0))),
    "q4_1": (32, 20, lambda b: _scaled(b.planes(4, 16, 4, 16), b.half(0), b.half(2))),
    "q5_0": (32, 22, lambda b: _scaled((b.planes(6, 16, 4, 16) | b.planes(2, 4, 1, 1) << 4) - 16, b.half(0))),
    "q5_1": (32, 24, lambda b: _scaled(b.planes(8, 16, 4, 16) | b.planes(4, 4, 1, 1) << 4, b.half(0), b.half(2))),
    "q8_0": (32, 34, lambda b: _scaled(b.signed(2, 32), b.half(0))),
    "q8_1": (32, 36, lambda b: _scaled(b.signed(4, 32), b.half(0))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _six_bit_scales(b, b.planes(16, 128, 4, 32))),
    "q5_k": (256, 176, lambda b: _six_bit_scales(b, b.planes(48, 128, 4, 32) | b.planes(16, 32, 1, 32) << 4)),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: _scaled(b.signed(4, 256), b.single(0))),
    "iq4_nl": (32, 18, lambda b: _scaled(_lookup(_NONLINEAR_4, b.planes(2, 16, 4, 16)), b.half(0))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(b.planes(0, 64, 2, 32) - 1, b.half(64))),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}
FORMATS = {f"gguf:{name}": layout for name, layout in _FORMATS.items()}


@op("DequantizePacked", since=29, limits="not the seven codebook formats iq1_*, iq2_* and iq3_*")
def dequantize_packed(x: Tensor, *, format_: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    if format_ not in FORMATS:
        raise ModelError(f"the format {format_!r} is not supported; use {', '.join(FORMATS)}")
    (elements, size, decode), dtype = FORMATS[format_], element_type(output_dtype)
    if not shape or shape[-1] % elements or x.dtype != UINT8 or x.shape != (prod(shape) // elements * size,):
        raise ModelError(
            f"{x.dtype} data of shape {x.shape} does not hold {tuple(shape)} in {format_}; "
            f"give {size} bytes for every {elements} elements of the last axis"
        )
    if not is_float(dtype):
        raise ModelError(f"output_dtype is {dtype}; use a float type")
    if x.size == 0:
        return constant(np.zeros(shape, dtype))
    return decode(_Blocks(x.stored().reshape((-1, size)))).cast(dtype).reshape(shape)
