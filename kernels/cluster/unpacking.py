"""Weights that are stored and moved narrower than their kernel takes them. The cores unpack each tile in L1.

    unpack     weights[c, kh, kw, k] = lowest + the 4 bits for k in packed[c, kh, kw, k // 2]
    product    y[h, w, c] = sum of x[h + kh, w + kw, k] * weights[c, kh, kw, k]

Weights of 2 and 4 bits become bytes. For 16-bit data, those and bytes become 16-bit integers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.arithmetic import equal
from tilec.ir.dtypes import INT8, INT16, INT32, UINT8, UINT16, Array
from tilec.ir.engine import Chain, Extents, TileRule
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Access, Loop, Nest, Operand, input_value
from tilec.ir.schedule import TILE, Call
from tilec.ir.target import Target
from tilec.ir.view import Buffer, View
from tilec.kernels.cluster.method import ClusterMethod, NestMethod
from tilec.kernels.cluster.product.form import Unpacked
from tilec.kernels.cluster.writer import Writer, c_call, moved
from tilec.kernels.contraction import contraction
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation, Site, load, pointer


@dataclass(frozen=True)
class NarrowWeights:
    """Each is stored as the unsigned number of `bits` by which it exceeds `lowest`."""

    layer: Nest
    unpacked: Nest  # The same, but it reads the result of `unpacking`.
    unpacking: Nest
    loops: tuple[int, ...]  # The layer's, for each axis of the weights.
    bits: int
    lowest: int

    @property
    def is_packed(self) -> bool:
        return self.bits < 8


@lru_cache(maxsize=1024)
def narrow_weights(nest: Nest) -> NarrowWeights | None:
    if (product := contraction(nest)) is None:
        return None
    data, number = product.data, product.weights
    data, number = (number, data) if nest.inputs[data].buffer.is_constant else (data, number)
    weights, is_short = nest.inputs[number], nest.inputs[data].dtype in (INT16, UINT16)
    values, loops = weights.buffer.data, [x.plain_loop for x in weights.accesses if x.plain_loop is not None]
    is_whole = weights.view.covers_buffer and weights.view.shape == tuple(nest.loops[loop].extent for loop in loops)
    if values is None or weights.dtype not in (INT8, UINT8) or not (is_whole and loops):
        return None
    lowest = int(values.min())
    span = int(values.max()) - lowest
    bits = 8 if not weights.buffer.is_packed or span > 15 else 4 if span > 3 else 2
    if bits == 8 and not is_short:
        return None
    result = Unpacked(INT16 if is_short else weights.dtype, values.size, f"{weights.buffer.name} unpacked")
    unpacking = _unpacking(nest, weights.view.array(values), lowest, bits, View.dense(result, weights.view.shape))
    inputs = [replace(x, view=unpacking.outputs[0].view) if x is weights else x for x in nest.inputs]
    assert nest.term is not None
    term = nest.term.substitute({input_value(number, weights.dtype): input_value(number, result.dtype)})
    return NarrowWeights(nest, replace(nest, inputs=tuple(inputs), term=term), unpacking, tuple(loops), bits, lowest)


def _unpacking(nest: Nest, weights: Array, lowest: int, bits: int, result: View) -> Nest:
    codes = _joined(weights.astype(INT16) - lowest, bits)
    packed = Buffer(UINT8, codes.size, f"{nest.source.output_name} weights", codes.ravel())
    *outer, last = accesses = tuple(map(Access.along, range(weights.ndim)))
    source = Operand(View.dense(packed, codes.shape), (*outer, replace(last, divisor=8 // bits)))
    loops = tuple(Loop(f"d{axis}", extent) for axis, extent in enumerate(weights.shape))
    value = Expr("packed", result.buffer.dtype, (input_value(0, UINT8),))
    return Nest(nest.source, loops, (source,), (Operand(result, accesses),), value)


def _joined(codes: Array, bits: int) -> Array:
    """Neighbours on the last axis share a byte, the first in its low bits."""
    filled = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % (8 // bits))])
    return np.asarray((filled.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1), UINT8)


class Unpacking(Chain):
    engine, splits_sums = "cluster", True

    def __init__(self, narrow: NarrowWeights, user: NestMethod, target: Target) -> None:
        super().__init__(narrow.layer, [Unpack(narrow, user, target), user])
        self.name = f"{user.name}-{'packed' if narrow.is_packed else 'widened'}"
        self.is_compact, self.aligned_loops, self._user = narrow.is_packed, frozenset(narrow.loops), user

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        return self._user.tile_multiples(loop)

    def scratch_bytes(self, extents: Extents) -> Array:
        """The unpacked tile counts as the weights' own."""
        return self._user.scratch_bytes(extents)

    def peak_rate(self) -> float:
        return self._user.peak_rate()


class Unpack(ClusterMethod):
    """Each word of a tile gives several words of weights, its planes. What fills no word comes last, one by one."""

    name = "unpack"

    def __init__(self, narrow: NarrowWeights, user: NestMethod, target: Target) -> None:
        super().__init__(narrow.unpacking, target)
        self._narrow, self._user, self.aligned_loops = narrow, user, frozenset(range(len(narrow.loops)))
        self._dtype, self._per_byte = narrow.unpacking.outputs[0].dtype, 8 // narrow.bits
        self._planes = self._per_byte * self._dtype.itemsize

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        whole = self.plain.loops[-1].extent
        is_even = np.gcd(extents[-1], whole) % self._per_byte == 0
        yield TileRule(is_even | (extents[-1] == whole), "its tiles split bytes of weights")

    def kernel_cycles(self, extents: Extents) -> Array:
        cycles, words = self.fitted[self.name], prod(extents) // (4 * self._per_byte)
        each = cycles["word"] + self._planes * cycles["plane"]
        return np.asarray(-(-words // self.cluster.cores) * each + cycles["call"])

    def start_cycles(self) -> float:
        return self.fitted[self.name]["cold"]

    def peak_rate(self) -> float:
        return self.cluster.cores * 4 / self._dtype.itemsize

    def code(self, call: Call) -> Invocation[CFunction]:
        code, bits, lanes = Writer(Site(call, INT32)), self._narrow.bits, 4 // self._dtype.itemsize
        site, per_word, ones = code.site, 4 * self._per_byte, 0x01010101 if lanes == 4 else 0x00010001
        source, result = (
            site.parameter(site.operand_name(n), pointer(x.memory, x.address(TILE))) for n, x in enumerate(site.tiles)
        )
        all_items = prod(map(site.count, range(len(call.ranges))), start=const(1))
        items, lowest = site.parameter("items", all_items), np.asarray(self._narrow.lowest, self._dtype)
        offsets = site.parameter("offsets", int(np.full(lanes, lowest).view(INT32)[0]))
        with code.core_runs({}, items // per_word, "word") as (_, first, words):
            at = code.pointer(moved(source, first * 4), "input_at")
            to = code.pointer(moved(result, first * (4 * self._planes)), "output_at")
            with code.until(at, moved(at, words * 4)):
                word = code.take(at, 4, INT32, "codes")
                for plane in range(self._planes):
                    codes = (word >> bits * plane) & ((1 << bits) - 1) * ones
                    code.put(to, 4, c_call(f"tc_add{lanes}({{}}, {{}})", codes, offsets), INT32)
        if not code.always(equal(all_items & (per_word - 1), 0)):
            with code.loop(items, start=(items & -per_word) + site.core, step=site.cores, name="item") as item:
                byte = load(source, item // self._per_byte, UINT8).cast(INT32)
                value = (byte >> (item * bits & 7)) & ((1 << bits) - 1)
                code.set(load(result, item * self._dtype.itemsize, self._dtype), value + offsets)
        extents = [np.asarray(loop.extent) for loop in self._narrow.layer.loops]
        for loop, extent in zip(self._narrow.loops, site.largest_extents):
            extents[loop] = extent
        return code.invocation(self.name, {0: lambda tile: self._in_planes(tile, extents)})

    def _in_planes(self, tile: Array, extents: Extents) -> Array:
        bits, per_word = self._narrow.bits, 4 * self._per_byte
        codes = (tile[..., np.newaxis] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(*tile.shape[:-1], -1)
        codes = self._user.arranged(codes[..., : self.plain.loops[-1].extent], extents).ravel()
        whole = len(codes) // per_word * per_word
        words = codes[:whole].reshape(-1, self._planes, per_word // self._planes).swapaxes(1, 2)
        packed = _joined(np.concatenate([words.ravel(), codes[whole:]]), bits)
        return np.pad(packed, (0, tile.size - packed.size))
