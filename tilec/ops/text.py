"""Text and encoded images. They exist only on the host, which plans again for each new value."""

import io
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import BOOL, INT64, UINT8, Array, is_text
from tilec.ir.errors import ModelError

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


def _strings(x: Tensor) -> Array:
    if not (is_text(x.dtype) and all(isinstance(item, str) for item in x.value.flat)):
        raise ModelError(f"the input has the type {x.dtype}; pass text")
    return x.value


@op("StringConcat", host_only=True)
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return constant(_strings(a) + _strings(b), a.dtype)


@op("StringSplit", host_only=True)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    rows = [text.split(delimiter or None, maxsplit) for text in _strings(x).flat]
    width = max(map(len, rows), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)
    return constant(padded), constant([len(row) for row in rows], INT64).reshape(x.shape)


@op("StringNormalizer", host_only=True, limits="Letter case follows Unicode; Turkic locales are refused.")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: bool = False,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    if x.shape[:-1] not in ((), (1,)):
        raise ModelError(f"the input has the shape {x.shape}; pass one row of words")
    if locale.lower().startswith(("tr", "az")):
        raise ModelError(f"the locale {locale!r} has its own rules for letter case; change the case before the model")
    key = str if is_case_sensitive else str.lower
    change = {"NONE": str.__str__, "LOWER": str.lower, "UPPER": str.upper}[case_change_action]
    stops = set(map(key, stopwords))
    words = [change(word) for word in _strings(x).flat if key(word) not in stops] or [""]
    return constant(np.array(words, object).reshape(*x.shape[:-1], len(words)))


@op("RegexFullMatch", host_only=True, limits=r"Python's syntax, which lacks RE2's `\p{...}` and `[[:name:]]`.")
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    if "[:" in pattern:
        raise ModelError(f"the pattern {pattern!r} names a POSIX class; list its characters instead")
    try:
        compiled = re.compile(pattern, re.ASCII)
    except re.error as error:
        raise ModelError(f"the pattern {pattern!r} is invalid ({error}); use Python's syntax") from None
    return constant([bool(compiled.fullmatch(text)) for text in _strings(x).flat], BOOL).reshape(x.shape)


@op("ImageDecoder", host_only=True, limits="Needs Pillow: `pip install tilec[images]`.")
def image_decoder(encoded: Tensor, *, pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB") -> Tensor:
    try:
        from PIL import Image
    except ImportError:
        raise ModelError("decoding images needs Pillow; run `pip install tilec[images]`") from None
    grey = pixel_format == "Grayscale"
    try:
        image = Image.open(io.BytesIO(encoded.value.tobytes()), formats=_IMAGE_FORMATS).convert("L" if grey else "RGB")
    except (OSError, ValueError):  # It is no image, and ONNX then asks for an empty one.
        return constant(np.zeros((0, 0, 1 if grey else 3), UINT8))
    pixels = np.atleast_3d(np.asarray(image))
    return constant(pixels[..., ::-1] if pixel_format == "BGR" else pixels)
