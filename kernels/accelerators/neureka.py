"""Siracusa's N-EUREKA. Its cycles are those of GVSoC's model."""

import numpy as np

from tilec.ir.dtypes import Array
from tilec.kernels.accelerators.hardware import Hardware, Mode, Work, as_bytes, ceiling, padded

_WORD_BITS = 256
_WORD_BYTES = 32


class Neureka(Hardware):
    name, runtime, block = "neureka", "siracusa", 6
    takes_signed, has_stride_2, has_linear_mode, queues_calls = True, False, False, True

    def groups(self, mode: Mode) -> tuple[int, int]:
        return {Mode.POINTWISE: (32, 32), Mode.DENSE: (32, 28), Mode.DEPTHWISE: (28, 28)}[mode]

    def reads_weight_memory(self, mode: Mode) -> bool:
        """A depthwise job is faster from L1."""
        return mode != Mode.DEPTHWISE

    def packed(self, mode: Mode, planes: Array) -> Array:
        outputs, groups, bits = planes.shape[:3]
        if mode == Mode.POINTWISE:  # A word has room for eight planes of each four channels, whatever the bits.
            by_four = planes.reshape(outputs, groups, bits, 8, 4).swapaxes(2, 3)
            return as_bytes(padded(by_four.reshape(outputs, groups, 8, -1), 32), outputs)
        words = padded(planes.reshape(outputs, groups, bits, -1), _WORD_BITS)
        return as_bytes(words, groups if mode == Mode.DEPTHWISE else outputs)

    def weight_steps(self, work: Work) -> tuple[int, int, int]:
        words = {Mode.POINTWISE: 1, Mode.DENSE: work.bits, Mode.DEPTHWISE: 0}[work.mode]
        return _WORD_BYTES, _WORD_BYTES * words * -(-work.inputs // self.groups(work.mode)[1]), 0

    def interference(self, work: Work) -> float:
        """A dense job that prefetches its inputs uses L1 least."""
        return 0.4 if work.mode == Mode.DENSE and work.in_weight_memory else 0.8

    def job_cycles(self, work: Work, rows: Array, columns: Array, outputs: Array) -> Array:
        down, across = ceiling(rows, self.block), ceiling(columns, self.block)
        blocks = down * across
        loaded = (rows + 2 * down) * (columns + 2 * across) / blocks
        stored = self.block * (rows - down) * across + columns * down
        cycles = np.asarray(17)
        for count, channels in self.channel_groups(work.mode, outputs):
            normalising = 21 + ceiling(channels * work.scale_bytes, 4) + work.has_shifts
            storing = stored * (ceiling(channels, 8) if work.output_bytes == 4 else 1)
            summing, once = self._summing(work, loaded, channels)
            cycles = cycles + count * (blocks * (summing + normalising) + storing + once)
        return cycles

    def _summing(self, work: Work, loaded: Array, channels: Array) -> tuple[Array, Array | int]:
        """For each block of one group of output channels, and for that group once."""
        steps, planes = -(-work.inputs // self.groups(work.mode)[1]), work.bits * channels
        if work.mode == Mode.DEPTHWISE:
            return 40 + loaded + work.bits, 0
        if work.mode == Mode.POINTWISE:
            return (np.asarray(steps * 55 + 3), channels) if work.in_weight_memory else (steps * (58 + channels) + 3, 0)
        if not work.in_weight_memory:
            return steps * (20 + loaded + planes), 0
        step = np.maximum(12 + loaded, 23 + planes)
        return steps * step, 12 + loaded + planes + 8 - step
