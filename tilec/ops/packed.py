"""DequantizePacked: the block formats of GGUF. Each decoder turns `blocks[count, bytes]` into `[count, elements]`."""

from collections.abc import Callable, Sequence
from math import prod

import ml_dtypes
import numpy as np

from tilec.frontend.model_inputs import element_type
from tilec.frontend.primitives import concatenate, take
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import equal, where
from tilec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType, bits_type
from tilec.ir.errors import ModelError

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _bytes(blocks: Tensor, start: int, count: int) -> Tensor:
    return blocks.slice(1, start, start + count).cast(INT32)


def _fields(blocks: Tensor, start: int, count: int, bits: int, run: int) -> Tensor:
    """Each `run` of bytes gives the lowest `bits` of all of them, then the next `bits`, and so on."""
    runs = blocks.slice(1, start, start + count).reshape((blocks.shape[0], count // run, 1, run))
    fields = (runs >> constant(np.arange(0, 8, bits)[:, None], UINT8)) & (2**bits - 1)
    return fields.reshape((blocks.shape[0], count * 8 // bits)).cast(INT32)


def _number(blocks: Tensor, start: int, dtype: DType = FLOAT16) -> Tensor:
    bits = _bytes(blocks, start, 1)
    for place in range(1, dtype.itemsize):
        bits = bits | (_bytes(blocks, start + place, 1) << 8 * place)
    return elementwise(lambda value: value.cast(bits_type(dtype)).bitcast(dtype).cast(FLOAT32), bits)


def _signed(blocks: Tensor, start: int, count: int) -> Tensor:
    return blocks.slice(1, start, start + count).cast(INT8)


def _scaled(values: Tensor, unit: Tensor, steps: Tensor) -> Tensor:
    """`values` in as many groups as there are `steps`, each times its multiple of `unit`."""
    groups = values.reshape((*steps.shape, values.shape[1] // steps.shape[1])).cast(FLOAT32)
    return groups * (unit * steps.cast(FLOAT32)).unsqueeze(2)


def _times(values: Tensor, scale: Tensor) -> Tensor:
    return values.cast(FLOAT32) * scale


def _five_bits(blocks: Tensor, start: int) -> Tensor:
    return _fields(blocks, start + 4, 16, 4, 16) | (_fields(blocks, start, 4, 1, 1) << 4)


def _looked_up(table: Sequence[int], codes: Tensor) -> Tensor:
    return take(constant(table, INT8), codes, 0)


def _q2_k(b: Tensor) -> Tensor:
    steps = _bytes(b, 0, 16)
    offsets = _times(steps >> 4, _number(b, 82)).unsqueeze(2)
    return _scaled(_fields(b, 16, 64, 2, 32), _number(b, 80), steps & 15) - offsets


def _q3_k(b: Tensor) -> Tensor:
    steps = (_fields(b, 96, 8, 4, 8) | (_fields(b, 104, 4, 2, 4) << 4)) - 32
    return _scaled((_fields(b, 32, 64, 2, 32) | (_fields(b, 0, 32, 1, 32) << 2)) - 4, _number(b, 108), steps)


def _with_six_bit_steps(b: Tensor, values: Tensor) -> Tensor:
    steps, offsets = (
        concatenate([first & 63, ((_bytes(b, 12, 4) >> shift) & 15) | (first >> 6 << 4)], 1)
        for first, shift in ((_bytes(b, 4, 4), 0), (_bytes(b, 8, 4), 4))
    )
    return _scaled(values, _number(b, 0), steps) - _times(offsets, _number(b, 2)).unsqueeze(2)


def _q6_k(b: Tensor) -> Tensor:
    values = (_fields(b, 0, 128, 4, 64) | (_fields(b, 128, 64, 2, 32) << 4)) - 32
    return _scaled(values, _number(b, 208), _signed(b, 192, 16))


def _iq4_xs(b: Tensor) -> Tensor:
    steps = (_fields(b, 4, 4, 4, 1) | (_fields(b, 2, 2, 2, 1) << 4)) - 32
    return _scaled(_looked_up(_NON_LINEAR, _fields(b, 8, 128, 4, 16)), _number(b, 0), steps)


def _tq1_0(b: Tensor) -> Tensor:
    """A byte is a fraction in base 3."""
    parts = []
    for start, count, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4)):
        shifted = _bytes(b, start, count).unsqueeze(1) * constant(3 ** np.arange(digits)[:, None], INT32)
        parts.append(((shifted & 255) * 3 >> 8).reshape((b.shape[0], count * digits)))
    return _times(concatenate(parts, 1) - 1, _number(b, 52))


def _mxfp4(b: Tensor) -> Tensor:
    halves = constant(np.exp2(np.arange(256) - 128.0), FLOAT32)
    return _times(_looked_up(_TWICE_FLOAT4, _fields(b, 1, 16, 4, 16)), take(halves, _bytes(b, 0, 1), 0))


def _nvfp4(b: Tensor) -> Tensor:
    codes = _bytes(b, 0, 4)
    sizes = np.nan_to_num(np.arange(128, dtype=UINT8).view(ml_dtypes.float8_e4m3fn).astype(FLOAT32), nan=480)
    steps = where(equal(codes, 127), 0, take(constant(sizes), codes & 127, 0))
    return _scaled(_looked_up(_TWICE_FLOAT4, _fields(b, 4, 32, 4, 8)), constant(0.5, FLOAT32), steps)


# The elements and the bytes of a block, and its decoder.
FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _times(_fields(b, 2, 16, 1, 1) * 2 - 1, _number(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _times(_fields(b, 2, 16, 2, 1) - 1, _number(b, 0))),
    "gguf:q4_0": (32, 18, lambda b: _times(_fields(b, 2, 16, 4, 16) - 8, _number(b, 0))),
    "gguf:q4_1": (32, 20, lambda b: _times(_fields(b, 4, 16, 4, 16), _number(b, 0)) + _number(b, 2)),
    "gguf:q5_0": (32, 22, lambda b: _times(_five_bits(b, 2) - 16, _number(b, 0))),
    "gguf:q5_1": (32, 24, lambda b: _times(_five_bits(b, 4), _number(b, 0)) + _number(b, 2)),
    "gguf:q8_0": (32, 34, lambda b: _times(_signed(b, 2, 32), _number(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _times(_signed(b, 4, 32), _number(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_steps(b, _fields(b, 16, 128, 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_steps(b, _fields(b, 48, 128, 4, 32) | _fields(b, 16, 32, 1, 32) << 4),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _times(_signed(b, 4, 256), _number(b, 0, FLOAT32))),
    "gguf:iq4_nl": (32, 18, lambda b: _times(_looked_up(_NON_LINEAR, _fields(b, 2, 16, 4, 16)), _number(b, 0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _times(_fields(b, 0, 64, 2, 32) - 1, _number(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@op("DequantizePacked", limits="Not the codebook formats IQ1, IQ2 and IQ3. Constants are stored unpacked.")
def dequantize_packed(x: Tensor, *, format_: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    if format_ not in FORMATS:
        raise ModelError(f"the format {format_!r} is not supported; use one of {', '.join(FORMATS)}")
    elements, size, decode = FORMATS[format_]
    count = prod(shape) // elements
    if x.dtype != UINT8 or x.shape != (count * size,) or shape[-1] % elements:
        raise ModelError(
            f"{x.dtype} of shape {x.shape} does not hold {tuple(shape)}; pass {size} bytes per {elements} of a row"
        )
    return decode(x.stored().reshape((count, size))).reshape(shape).cast(element_type(output_dtype))
