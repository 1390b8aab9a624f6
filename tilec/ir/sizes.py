"""Byte sizes as users type them."""

import re
from fractions import Fraction

from tilec.ir.errors import TilecError

_SIZE = re.compile(r"(0x[0-9a-f]{1,12}|[0-9]{1,15}(?:_[0-9]{3})*(?:\.[0-9]{1,6})?)\s*(?:([kmg])i?)?(?:b|bytes?)?")
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
MAX_MEMORY_BYTES = 2**31 - 1  # Offsets are 32-bit on the chips.


def parse_size(size: int | str, what: str) -> int:
    """`16k`, `16K`, `16KiB`, `16 kB`, `16384` and `0x4000` are one size."""
    match = _SIZE.fullmatch(str(size).strip().lower())
    if match is None:
        raise TilecError(f"{what}: {size!r} is not a size; write bytes (65536 or 0x10000), 64k or 2M, without commas")
    digits, unit = match.groups()
    if unit is None and "." in digits and not isinstance(size, float):
        raise TilecError(f"{what}: {size!r} is ambiguous; write whole bytes without separators, or add k or M")
    value = (Fraction(int(digits, 16)) if digits.startswith("0x") else Fraction(digits)) * _UNITS[unit]
    if value > MAX_MEMORY_BYTES:
        raise TilecError(f"{what}: {size!r} is past the limit of {MAX_MEMORY_BYTES:,} bytes; use a smaller size")
    return int(value)


def format_size(size: int) -> str:
    """The shortest text that `parse_size` reads back exactly."""
    for unit in "Mk":
        if size and size % _UNITS[unit.lower()] == 0:
            return f"{size // _UNITS[unit.lower()]}{unit}"
    return str(size)


def round_size(size: int) -> str:
    """A size to suggest: `size` or a little more, within the limit."""
    rounded = size if size < 8192 else -(-size // 1024) * 1024
    return format_size(rounded if rounded <= MAX_MEMORY_BYTES else size)
