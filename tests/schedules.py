"""Plans that between them use every part of a schedule, and ways to damage them."""

from dataclasses import fields, replace
from enum import Enum
from functools import cache

import numpy as np

import tilec
from tests.models import model, two_convs
from tilec.ir.schedule import Barrier, Begin, Call, Digit, Move, Rerun, Span, Stage, Tile, Trigger, Wait

PARTS = Stage | Rerun | Begin | Move | Wait | Barrier | Call | Tile | Span | Digit | Trigger


def _concat():
    text = """(float[16,12] x) => (float[16,16] y) {
        a = MatMul (x, w1)
        b = MatMul (x, w2)
        c = Concat <axis = 1> (a, b)
        y = MatMul (c, w3)
    }"""
    return model(text, w1=(12, 8), w2=(12, 8), w3=(16, 16))


def _scan():
    text = """(float[8,6] first, float[5,8,6] x) => (float[8,6] last, float[5,8,6] y) {
        last, y = Scan <num_scan_inputs = 1, body = step (float[8,6] h, float[8,6] v) => (float[8,6] g, float[8,6] z) {
            a = MatMul (h, w)
            g = Add (a, v)
            z = Tanh (g)
        }> (first, x)
    }"""
    return model(text, w=(6, 6))


def _branch():
    text = """(float[8,6] x) => (float[8,6] y) {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater (total, zero)
        y = If (positive) <
            then_branch = yes () => (float[8,6] a) { a = MatMul (x, w) },
            else_branch = no () => (float[8,6] b) { b = Tanh (x) }
        >
    }"""
    return model(text, w=(6, 6), zero=np.array(0, np.float32))


def _matmul():
    return model("(float[10,24] x) => (float[10,12] y) { y = MatMul (x, w) }", w=(24, 12))


def _mlp():
    text = "(float[10,8] x) => (float[10,8] y) { a = MatMul (x, w1) b = MatMul (a, w2) y = MatMul (b, w3) }"
    return model(text, w1=(8, 24), w2=(24, 24), w3=(24, 8))


def _in_place():
    text = """(float[12,9] x) => (float[12,3] y, int64[12,3] places) {
        a = Tanh (x)
        y, places = TopK (a, k)
    }"""
    return model(text, k=np.array([3]))


PLANS = {
    "plain": (two_convs, {"l1": "16k", "no_fuse": True, "buffering": "double", "tile": "conv2:h=4,w=24,c=8,k=8"}),
    "fused": (two_convs, {"l1": "16k", "objective": "traffic"}),
    "l3": (two_convs, {"l1": "2k", "l2": "6k", "buffering": "double", "no_fuse": True}),
    "prefetch": (_mlp, {"l1": "16k"}),
    "split sums": (_matmul, {"l1": "4k", "tile": "matmul1:m=4,n=6,k=8", "buffering": "single"}),
    "concat": (_concat, {"l1": "1k", "no_fuse": True}),
    "loop": (_scan, {"l1": "300"}),
    "in place": (_in_place, {"l1": "200"}),
    "branch": (_branch, {"l1": "300"}),
}


@cache
def plan_of(name):
    make, flags = PLANS[name]
    return tilec.plan(make(), **flags)


def parts_of(item, kind=PARTS):
    """Each part of that kind in a schedule's body, or in any other part, once."""
    found = {}

    def visit(item):
        if isinstance(item, tuple):
            for inner in item:
                visit(inner)
        elif isinstance(item, PARTS) and item not in found:
            found[item] = None
            visit(tuple(getattr(item, field.name) for field in fields(item)))

    visit(item)
    return [part for part in found if isinstance(part, kind)]


def changed(schedule, change):
    """With `change(old, new)` in the place of every part, where `new` has the changes inside it. None drops a part."""
    seen = {}

    def visit(item):
        if isinstance(item, tuple):
            return tuple(result for result in map(visit, item) if result is not None)
        if not isinstance(item, PARTS):
            return item
        if id(item) not in seen:
            inner = {f.name: visit(getattr(item, f.name)) for f in fields(item)}
            untouched = all(value == getattr(item, name) for name, value in inner.items())
            seen[id(item)] = change(item, item if untouched else replace(item, **inner))
        return seen[id(item)]

    return replace(schedule, body=visit(schedule.body))


def with_part(schedule, part, **changes):
    """Changes all parts that equal `part`, so that a span moves in a call and in its tiles alike."""
    return changed(schedule, lambda old, new: replace(new, **changes) if old == part else new)


def without_part(schedule, part):
    return changed(schedule, lambda old, new: None if old is part else new)


class Mutator:
    """Changes one field of one part, or the schedule's own list of stages."""

    _POSITIVE = ("tiles", "period", "count", "divisor", "slots", "max_bytes", "max_row_bytes", "max_stride_bytes")

    def __init__(self, schedule, seed):
        self._schedule, self._random = schedule, np.random.default_rng(seed)
        self._parts = parts_of(schedule.body)

    def _pick(self, choices):
        return choices[self._random.integers(len(choices))]

    def mutant(self):
        """A schedule, and what was done to it."""
        kind = self._pick([*dict.fromkeys(map(type, self._parts)), None])
        if kind is None:
            return replace(self._schedule, body=self._rearranged(self._schedule.body)), "the stages"
        part = self._pick([part for part in self._parts if type(part) is kind])
        name = self._pick(
            [f.name for f in fields(part) if f.name not in ("name", "method", "layer", "buffer", "counter")]
        )
        same = self._pick([lambda old: old is part, lambda old: old == part])
        values = []

        def change(old, new):
            if same(old) and not values:
                values.append(self._other(name, getattr(new, name)))
            return replace(new, **{name: values[0]}) if same(old) else new

        schedule = changed(self._schedule, change)
        return schedule, f"{name} of {part!r:.300} set to {values[0]!r:.300}"

    def _other(self, name, value):
        if isinstance(value, bool):
            return not value
        if isinstance(value, Enum):
            return self._pick(list(type(value)))
        if isinstance(value, int):
            number = self._pick([value + 1, value - 1, value + 4, value - 4, value * 2, value // 2, 0])
            return max(number, 1) if name in self._POSITIVE else number
        if isinstance(value, Tile) and name in ("condition", "partial", "scratch") and self._pick([True, False]):
            return None
        if isinstance(value, PARTS):
            return self._pick([part for part in self._parts if type(part) is type(value)])
        if not isinstance(value, tuple) or not value:
            return value
        if isinstance(value[0], tuple):  # Pairs of a digit or counter and its factor.
            place = self._random.integers(len(value))
            pair = value[place][0], self._other(name, value[place][1])
            return (*value[:place], pair, *value[place + 1 :])
        if name in ("head", "body", "prologue", "epilogue"):
            return self._rearranged(value)
        place = self._random.integers(len(value))
        return (*value[:place], self._other(name, value[place]), *value[place + 1 :])

    def _rearranged(self, items):
        """With one item dropped, moved or repeated."""
        items, action = list(items), self._pick(["drop", "move", "repeat"])
        place = self._random.integers(len(items))
        item = items[place] if action == "repeat" else items.pop(place)
        if action != "drop":
            items.insert(self._random.integers(len(items) + 1), item)
        return tuple(items)
