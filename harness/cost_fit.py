"""Fits the cluster's cycle constants to measured stages. Every prediction comes from the planner's own cost code.

It is least squares on the logarithm of predicted over measured cycles. Each constant is pulled towards its present
value, so one that the data say little about stays.
"""

from dataclasses import replace

import numpy as np

from tilec.planner.scoring import Scorer
from tilec.planner.solver import Choice

_PULL = 0.25  # A constant that moves by 40% counts as much as a typical stage that is 10% off.
_OUTLIER = 0.1  # A larger error counts linearly: a stage can suffer from what the model does not know.
_TYPICAL_CYCLES = 10_000
_ROUNDS, _STEPS = 2, 30


class Measured:
    """The stages of one replayed plan, with their simulated cycles."""

    def __init__(self, planned, cycles):
        self._planned, self._options, self.cycles = planned, list(planned.choice.options), np.array(cycles)
        self._runs = np.array([planned.timeline.runs[option.group.last] for option in self._options])
        self.methods = [
            [part.name for method in option.group.methods for part in method.parts] for option in self._options
        ]

    def predicted(self, table=None):
        """As of the latest `settle`, but the stages that read the constants of `table` are scored again."""
        options = [
            self._scored(option) if table == "shared" or table in methods else option
            for option, methods in zip(self._options, self.methods)
        ]
        return np.array(Choice(tuple(options)).cycles) * self._runs

    def settle(self):
        """To be called when the constants have changed for good."""
        self._options = list(map(self._scored, self._options))

    def _scored(self, option):
        sizes = np.array(option.tiling.sizes, np.int64).reshape(-1, 1)
        scorer = Scorer(option.group, sizes, self._planned.schedule.target, self._planned.timeline.alignment)
        return replace(option, tiling=replace(option.tiling, cost=scorer.costs([option.tiling.style])[0].pick(0)))


def _predicted(plans, table=None):
    return np.concatenate([plan.predicted(table) for plan in plans])


def _slopes(plans, fitted, keys):
    """The cycles that each stage gains for each unit of each constant."""
    base, columns = _predicted(plans), []
    for table, key in keys:
        value = fitted[table][key]
        fitted[table][key] = value * 1.1
        columns.append((_predicted(plans, table) - base) / (value * 0.1))
        fitted[table][key] = value
    return np.transpose(columns)


def _solved(base, slopes, measured, values, prior):
    """Gauss-Newton, for predictions that are linear in the constants. Logarithms keep those positive."""
    importance, logs = (measured / _TYPICAL_CYCLES) ** 0.25, np.log(values)
    for _ in range(_STEPS):
        predicted = np.maximum(base + slopes @ (np.exp(logs) - values), 1)
        errors = np.log(predicted / measured)
        weights = importance * np.sqrt(_OUTLIER / np.maximum(np.abs(errors), _OUTLIER))
        rows = np.vstack([slopes * np.exp(logs) * (weights / predicted)[:, None], _PULL * np.eye(len(logs))])
        residuals = np.concatenate([weights * errors, _PULL * (logs - np.log(prior))])
        logs = logs - np.clip(np.linalg.lstsq(rows, residuals)[0], -0.5, 0.5) / 2
    return np.exp(logs)


def fit(plans, fitted, keys):
    """Changes the constants that `keys` name, as (table, key), in `fitted`, where the plans' cost code reads them."""
    measured = np.concatenate([plan.cycles for plan in plans])
    values = prior = np.array([fitted[table][key] for table, key in keys])
    for _ in range(_ROUNDS):  # A prediction is linear only until another part of its stage sets the pace.
        values = _solved(_predicted(plans), _slopes(plans, fitted, keys), measured, values, prior)
        for (table, key), value in zip(keys, values):
            fitted[table][key] = float(f"{value:.3g}")
        values = np.array([fitted[table][key] for table, key in keys])
        for plan in plans:
            plan.settle()
