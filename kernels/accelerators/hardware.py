"""What N-EUREKA and NE16 have in common. Both take the same registers, and differ in sizes, weights and timing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

import numpy as np

from tilec.ir.dtypes import UINT8, Array


class Mode(Enum):
    """With its bits in the configuration register."""

    DENSE = 0 << 5
    DEPTHWISE = 1 << 5
    POINTWISE = 2 << 5
    LINEAR = 2 << 5 | 1 << 7


@dataclass(frozen=True)
class Work:
    """What all jobs of one layer share."""

    mode: Mode
    inputs: int  # Channels.
    bits: int  # Of each weight.
    scale_bytes: int
    has_shifts: bool  # One for each channel.
    output_bytes: int
    in_weight_memory: bool


class Hardware(ABC):
    name: ClassVar[str]
    runtime: ClassVar[str]  # Of the chip that has it.
    block: ClassVar[int]  # It computes a square of so many pixels at a time.
    takes_signed: ClassVar[bool]
    has_stride_2: ClassVar[bool]
    has_linear_mode: ClassVar[bool]
    queues_calls: ClassVar[bool]  # Whether a call's registers can be written while the one before it runs.

    @abstractmethod
    def groups(self, mode: Mode) -> tuple[int, int]:
        """The output and the input channels that it takes at a time."""

    @abstractmethod
    def packed(self, mode: Mode, planes: Array) -> Array:
        """The weights' bytes, with a row for each output channel, or for each group of them if depthwise.

        `planes` holds single bits, by output channel, group of input channels, plane, tap and channel in the group.
        """

    @abstractmethod
    def weight_steps(self, work: Work) -> tuple[int, int, int]: ...

    @abstractmethod
    def job_cycles(self, work: Work, rows: Array, columns: Array, outputs: Array) -> Array: ...

    def packing_group(self, mode: Mode) -> int:
        return self.groups(mode)[1]

    def interference(self, work: Work) -> float:
        return 0

    def reads_weight_memory(self, mode: Mode) -> bool:
        return False

    def pack(self, mode: Mode, codes: Array, bits: int) -> Array:
        """`codes` are unsigned, by output channel, row, column and input channel."""
        codes = codes.swapaxes(0, 3) if mode == Mode.DEPTHWISE else codes
        group, (outputs, *_, inputs) = self.packing_group(mode), codes.shape
        whole = padded(codes.reshape(outputs, -1, inputs).astype(UINT8), -(-inputs // group) * group)
        grouped = whole.reshape(outputs, -1, whole.shape[-1] // group, group).swapaxes(1, 2)
        planes = grouped[:, :, np.newaxis] >> np.arange(bits, dtype=UINT8).reshape(-1, 1, 1) & 1
        return self.packed(mode, planes)

    def channel_groups(self, mode: Mode, outputs: Array) -> Iterator[tuple[Array, Array]]:
        """How many groups of output channels are full but not the last, and their size; then the same of the last."""
        group = self.groups(mode)[0]
        yield (outputs - 1) // group, np.asarray(group)
        yield np.asarray(1), (outputs - 1) % group + 1


def padded(array: Array, length: int) -> Array:
    """With zeros at the end of its last axis."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])])


def as_bytes(bits: Array, rows: int) -> Array:
    return np.packbits(bits.reshape(rows, -1), axis=-1, bitorder="little")


def ceiling(numerator: Array | int, denominator: int) -> Array:
    return np.asarray(-(-numerator // denominator))
