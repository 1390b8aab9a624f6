"""GAP9's NE16. Its cycles are those of its RTL, which is a little slower than the vendor's model."""

import numpy as np

from tilec.ir.dtypes import Array
from tilec.kernels.accelerators.hardware import Hardware, Mode, Work, as_bytes, ceiling

_WORD_BITS = 16


class Ne16(Hardware):
    name, runtime, block = "ne16", "gap9", 3
    takes_signed, has_stride_2, has_linear_mode, queues_calls = False, True, True, False

    def groups(self, mode: Mode) -> tuple[int, int]:
        return {Mode.DEPTHWISE: (16, 16), Mode.LINEAR: (32, 256)}.get(mode, (32, 16))

    def packing_group(self, mode: Mode) -> int:
        return _WORD_BITS

    def packed(self, mode: Mode, planes: Array) -> Array:
        outputs, groups = planes.shape[:2]
        words = planes.swapaxes(1, 2) if mode == Mode.LINEAR else planes
        return as_bytes(words, groups if mode == Mode.DEPTHWISE else outputs)

    def weight_steps(self, work: Work) -> tuple[int, int, int]:
        words, bits = -(-work.inputs // _WORD_BITS), work.bits
        return {
            Mode.POINTWISE: (2 * bits, 2 * bits * words, 0),
            Mode.DENSE: (18, 18 * bits * words, 0),
            Mode.DEPTHWISE: (18, 0, 0),
            Mode.LINEAR: (2 * words, 2 * words * bits, 64 * words * bits),
        }[work.mode]

    def job_cycles(self, work: Work, rows: Array, columns: Array, outputs: Array) -> Array:
        steps = 1 if work.mode == Mode.DEPTHWISE else -(-work.inputs // self.groups(work.mode)[1])
        opening, per_channel = {
            Mode.POINTWISE: (33, 1),
            Mode.DENSE: (45, work.bits),
            Mode.DEPTHWISE: (45, work.bits + 1),
            Mode.LINEAR: (36, work.bits),
        }[work.mode]
        block = np.asarray(0)
        for count, channels in self.channel_groups(work.mode, outputs):
            normalising = 17 + ceiling(channels * work.scale_bytes, 4) + ceiling(channels, 8) + 8 * work.has_shifts
            storing = 4 + 9 * (ceiling(channels, 8) if work.output_bytes == 4 else 1)
            block = block + count * (steps * (opening + per_channel * channels) + normalising + storing)
        return np.asarray(3 + ceiling(rows, self.block) * ceiling(columns, self.block) * block)
