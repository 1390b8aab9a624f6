"""Sizes that depend on the data: a static capacity, and a run-time count of how much of it is in use.

An operator that is declared with a count rule runs on the whole capacity and passes the count on. Any other gets the
exact size that the sample inputs give, which specialises the plan on them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilec.frontend.primitives import compute, concatenate
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import where
from tilec.ir.dtypes import INT64, Scalar


@dataclass(frozen=True)
class Counted:
    """The first `count` positions of `axis` in `padded`. The rest hold anything."""

    padded: Tensor
    axis: int
    count: Tensor  # An int32 scalar.

    def exact(self) -> Tensor:
        return self.padded.slice(self.axis, 0, self.count.item())

    def zero_padded(self) -> Tensor:
        """Safe to use as indices."""
        return self.padded_with(0)

    def padded_with(self, fill: Scalar) -> Tensor:
        x = self.padded
        return compute(x.shape, lambda *i: where(i[self.axis] < self.count.at(), x.at(*i), fill), dtype=x.dtype)

    def shape(self) -> Tensor:
        extents = [constant([extent], INT64) for extent in self.padded.shape]
        extents[self.axis] = self.count.cast(INT64).reshape((1,))
        return concatenate(extents, 0)


def counted(padded: Tensor, axis: int, count: Tensor) -> Tensor | Counted:
    if padded.shape[axis] == 0:
        return padded
    value = Counted(padded, axis, count)
    return value.exact() if count.is_constant else value


def exact(value: Any) -> Any:
    return value.exact() if isinstance(value, Counted) else value


def padded(value: Any) -> Any:
    return value.padded if isinstance(value, Counted) else value


@dataclass(frozen=True)
class CountedCall:
    """A node as its count rule sees it. `x` is the first Counted among its inputs.

    Any others share its count, unless the rule `mixes_counts`.
    """

    x: Counted
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    run: Callable[[list[Any]], Any]

    @property
    def counts_only_first(self) -> bool:
        return self.inputs[0] is self.x and not any(isinstance(value, Counted) for value in self.inputs[1:])

    def axes(self, position: int) -> Sequence[int]:
        """Older opsets hold them in an attribute, and newer ones in the input at `position`."""
        given = self.inputs[position] if position < len(self.inputs) else None
        return given.ints() if isinstance(given, Tensor) else self.keywords.get("axes", ())

    def counted_along(self, axis: int, inputs: Sequence[Any] | None = None) -> tuple[Counted, ...]:
        """Run the operator on the whole capacity of its inputs, or of `inputs`. The count goes to `axis`."""
        result = self.run([padded(value) for value in inputs or self.inputs])
        return tuple(Counted(item, axis, self.x.count) for item in (result if isinstance(result, tuple) else [result]))


CountRule = Callable[[CountedCall], Any]  # Gives the node's results, or None where the count cannot pass.
_MIXING_RULES: set[CountRule] = set()


def mixes_counts(rule: CountRule) -> CountRule:
    """Marks a rule that also takes inputs whose counts differ."""
    _MIXING_RULES.add(rule)
    return rule


def run_counted(
    rule: CountRule | None, inputs: Sequence[Any], keywords: Mapping[str, Any], run: Callable[[list[Any]], Any]
) -> Any:
    """The result of `run`, an operator, on inputs of which some may be Counted."""
    found = [value for value in inputs if isinstance(value, Counted)]
    applies = found and (rule in _MIXING_RULES or all(value.count is found[0].count for value in found))
    result = rule(CountedCall(found[0], inputs, keywords, run)) if rule and applies else None
    return run([exact(value) for value in inputs]) if result is None else result
