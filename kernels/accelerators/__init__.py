"""N-EUREKA and NE16 as engines. They take convolutions and products of bytes with constant weights."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from tilec.files import parse_record
from tilec.ir.dtypes import INT8, INT16, INT64, UINT8
from tilec.ir.engine import Chain, Declined, Method
from tilec.ir.errors import TilecError
from tilec.ir.graph import Layer, Nest, Operand
from tilec.ir.target import Cycles, Target
from tilec.kernels.accelerators.convolution import Convolution, convolution
from tilec.kernels.accelerators.ending import Ending, ending_of
from tilec.kernels.accelerators.finishing import Scale, finisher
from tilec.kernels.accelerators.gathering import Copy, Gather
from tilec.kernels.accelerators.hardware import Hardware, Mode, Work
from tilec.kernels.accelerators.job import Job, Timing
from tilec.kernels.accelerators.mappings import Mapping, mappings
from tilec.kernels.accelerators.ne16 import Ne16
from tilec.kernels.accelerators.neureka import Neureka
from tilec.kernels.accelerators.parts import SIGN_FLIP, finishing_layer, flipped, gathered, job_layer, stored
from tilec.kernels.contraction import contraction
from tilec.kernels.engines import engine

ACCELERATOR_HEADERS = (*Job.headers, *Scale.headers)
_LEAST_BITS = 2
_ANY_METHOD = "job"


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    start_cycles: Cycles


class Accelerated(Chain):
    def __init__(self, plain: Nest, name: str, parts: Sequence[Method]) -> None:
        super().__init__(plain, parts)
        self._job = next(part for part in parts if part.is_awaited)
        self.engine, self.name = self._job.engine, name

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        return self._job.tile_multiples(loop)

    def peak_rate(self) -> float:
        return self._job.peak_rate()


class Accelerator:
    def __init__(self, hardware: Hardware, table: Any, target: Target) -> None:
        if target.runtime != hardware.runtime:
            raise TilecError(
                f"the target {target.name}: engines.{hardware.name} is a part of {hardware.runtime}, but its runtime "
                f"is {target.runtime}; change the runtime, or remove that table"
            )
        self._table = parse_record(_Table, table, f"the target {target.name}, engines.{hardware.name}", 0)
        self.name, self._hardware, self._target = hardware.name, hardware, target
        self._offers: dict[Layer, Sequence[Method | Declined]] = {}
        self._weights: dict[Hashable, Operand] = {}

    def offers(self, layer: Layer) -> Sequence[Method | Declined]:
        if layer not in self._offers:
            self._offers[layer] = self._offers_for(layer)
        return self._offers[layer]

    def _offers_for(self, layer: Layer) -> Sequence[Method | Declined]:
        if not isinstance(layer, Nest) or (product := contraction(layer)) is None:
            return []
        if isinstance(conv := convolution(layer, product), str):
            return [Declined(self.name, _ANY_METHOD, conv)]
        whole = [np.asarray(1 if number in conv.outer else loop.extent) for number, loop in enumerate(layer.loops)]
        methods = sorted(self._methods(layer, conv), key=lambda x: x.start_cycles() + float(x.call_cycles(whole)))
        return methods or [Declined(self.name, _ANY_METHOD, "its window or its padding does not fit in 3x3")]

    def _methods(self, nest: Nest, conv: Convolution) -> Iterator[Method]:
        ending = ending_of(nest, conv.channel)
        flips = conv.data.dtype == INT8 and not self._hardware.takes_signed
        if flips:
            ending = ending.with_added(-SIGN_FLIP * conv.kernel.sum((1, 2, 3), dtype=INT64))
        if not flips:
            yield from self._chains(nest, conv, ending, [])
        else:
            copy, unsigned = flipped(nest, conv)
            yield from self._chains(nest, unsigned, ending, [self._on_cores(copy, is_copy=True)])
        axes = conv.rows, conv.columns
        loops = [x.loop for x in axes if x.loop is not None]
        if conv.depthwise or loops != sorted(loops):  # The cores gather row by row, so the result must lie that way.
            return
        if any(x.size > 1 or x.is_padded or (flips and x.stride > 1) for x in axes):
            gather, windows = gathered(nest, conv, UINT8 if flips else conv.data.dtype)
            yield from self._chains(nest, windows, ending, [Gather(gather, self._target, conv)])

    def _chains(self, nest: Nest, conv: Convolution, ending: Ending, before: Sequence[Method]) -> Iterator[Method]:
        hardware, has_weight_memory = self._hardware, self._target.weight_memory.size > 0
        lowest, highest = min(int(conv.kernel.min()), 0), max(int(conv.kernel.max()), 0)
        bits = max((highest - lowest).bit_length(), _LEAST_BITS)

        def timing(mapping: Mapping, in_weight_memory: bool) -> Timing:
            sizes = bits, ending.scale_bytes, ending.has_shifts, ending.dtype.itemsize
            work = Work(mapping.mode, mapping.kernel.shape[3], *sizes, in_weight_memory)
            return Timing(hardware, work, mapping, self._table.start_cycles)

        def estimate(mapping: Mapping) -> float:
            rows, columns, outputs = map(np.asarray, (mapping.rows.axis.count, conv.columns.count, conv.outputs))
            return float(timing(mapping, has_weight_memory).of_tile(rows, columns, outputs, True))

        for mapping in mappings(conv, hardware, estimate):
            name = "gathered-" * any(isinstance(part, Gather) for part in before) + mapping.name
            for stationed in dict.fromkeys([has_weight_memory and hardware.reads_weight_memory(mapping.mode), False]):
                records = np.tile(ending.records(), (mapping.fold, 1)).reshape(conv.outputs, -1)
                parameters = stored(f"{nest.source.output_name} scales", records, conv.channel)
                weights = self._packed(nest, conv, mapping, lowest, bits, stationed)
                job = job_layer(nest, conv, mapping, ending, (weights, parameters))
                parts = [*before, Job(job, conv, ending, timing(mapping, stationed), lowest)]
                if job.outputs != nest.outputs:
                    rest = finishing_layer(nest, job, mapping, ending)
                    parts.append(self._on_cores(rest, is_copy=ending.is_complete and ending.dtype.itemsize == 1))
                yield Accelerated(nest, name + "-sram" * stationed, parts)

    def _packed(
        self, nest: Nest, conv: Convolution, mapping: Mapping, offset: int, bits: int, stationed: bool
    ) -> Operand:
        """Packed once, as a layer is offered again for each group that it may be fused in."""
        kernel, mode = np.ascontiguousarray(mapping.kernel), mapping.mode
        key = nest.source, mode, conv.channel, stationed, kernel.shape, hashlib.sha256(kernel.data).digest()
        if key not in self._weights:
            rows, group = self._hardware.pack(mode, kernel.astype(INT16) - offset, bits), 1
            if mode == Mode.DEPTHWISE:
                group = self._hardware.groups(mode)[0]
            else:  # A folded kernel is never tiled.
                rows = rows.reshape(conv.outputs, -1)
            self._weights[key] = stored(f"{nest.source.output_name} weights", rows, conv.channel, group)
        return self._weights[key]

    def _on_cores(self, nest: Nest, is_copy: bool) -> Method:
        is_dense = all(operand.view.strides[-1:] == (1,) for operand in (*nest.inputs, *nest.outputs))
        return Copy(nest, self._target) if is_copy and is_dense else finisher(nest, self._target)


engine("neureka")(partial(Accelerator, Neureka()))
engine("ne16")(partial(Accelerator, Ne16()))
