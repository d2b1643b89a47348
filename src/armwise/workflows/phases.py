"""Combining the phases of a test whose split changed: arms are compared only within a phase."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from armwise.stats.inference import Inference
from armwise.stats.moments import Floats
from armwise.stats.split_normal import SplitNormal, weighted_sum
from armwise.text import counted
from armwise.workflows.effects import Estimate

_MANY = 1e9  # degrees of freedom, for a method that has none


@dataclass(frozen=True)
class _Value:
    value: float


@dataclass(frozen=True)
class WeightedInference:
    """A weighted sum of independent inferences, which keeps the asymmetry of their intervals."""

    parts: Sequence[Inference]
    weights: Floats
    control: _Value
    level: float  # of the interval that the p-value agrees with

    @property
    def treated(self) -> _Value:
        return _Value(self.control.value + self.estimate)

    @property
    def estimate(self) -> float:
        return float(self.weights @ [part.estimate for part in self.parts])

    @property
    def std_error(self) -> float:
        return math.sqrt(self._variances.sum())

    @property
    def df(self) -> float | None:
        return self._df if self._df < _MANY / 2 else None

    @property
    def p_value(self) -> float:
        return self._sum(self._errors(self.level)).p_value(self._df)

    def interval(self, alpha: float) -> tuple[float, float]:
        return self._sum(self._errors(alpha)).interval(alpha, self._df)

    def lift_interval(self, alpha: float) -> tuple[float | None, float | None]:
        base = abs(self.control.value)
        if not base or None in self.parts[int(self.weights.argmax())].lift_interval(alpha):
            return None, None
        lifts = []
        for part, error, df in zip(self.parts, self._errors(alpha), self._dfs, strict=True):
            (low, high), scale = part.lift_interval(alpha), abs(part.control.value) / base
            if low is None or high is None:  # a phase too small for a lift adds its change
                lifts.append(SplitNormal(*(figure / base for figure in vars(error).values())))
            else:
                lifts.append(
                    SplitNormal.of(part.estimate / base, scale * low, scale * high, alpha, df)
                )
        return self._sum(lifts).interval(alpha, self._df)

    def _errors(self, alpha: float) -> list[SplitNormal]:
        pairs = zip(self.parts, self._dfs, strict=True)
        return [
            SplitNormal.of(part.estimate, *part.interval(alpha), alpha, df) for part, df in pairs
        ]

    def _sum(self, errors: Sequence[SplitNormal]) -> SplitNormal:
        return weighted_sum(errors, self.weights.tolist())

    @cached_property
    def _variances(self) -> Floats:
        return np.asarray((self.weights * [part.std_error for part in self.parts]) ** 2)

    @property
    def _dfs(self) -> list[float]:
        return [part.df or _MANY for part in self.parts]

    @cached_property
    def _df(self) -> float:
        return float(1 / np.sum((self._variances / self._variances.sum()) ** 2 / self._dfs))


def combined(phases: Sequence[Estimate], level: float) -> Estimate:
    """One contrast over all phases. Weights come from the arms' sizes, never from outcomes."""
    if len(phases) == 1:
        return phases[0]
    units = [sum(one.units[side] for one in phases) for side in (0, 1)]
    varying = [one for one in phases if one.inference]
    if not varying:
        return replace(phases[0], units=units)
    # A phase without a single conversion still shows a difference: none.
    constant = [one for one in phases if one.is_constant]
    inferences = [one.inference for one in varying if one.inference]
    controls = [one.control.value for one in inferences] + [one.values[1] for one in constant]
    sizes = np.array([1 / (1 / one.units[0] + 1 / one.units[1]) for one in varying + constant])
    control = float(np.average(np.array(controls, float), weights=sizes))
    weights = (sizes / sizes.sum())[: len(varying)]
    saved = np.array([one.variance_removed for one in varying], float)
    unused = sum(units) - sum(sum(one.units) for one in varying + constant)
    note = f"Phases with {counted(unused, 'unit')} are too small to add anything."
    return Estimate(
        arm=phases[0].arm,
        inference=WeightedInference(inferences, weights, _Value(control), level),
        units=units,
        method=phases[0].method,
        variance_removed=None if np.isnan(saved).all() else float(np.nan_to_num(saved) @ weights),
        notes=varying[weights.argmax()].notes + (note,) * bool(unused),
    )
