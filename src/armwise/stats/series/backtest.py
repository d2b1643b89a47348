"""Choosing a forecast by how each candidate did on days that it had not seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from armwise.stats.moments import Floats, Indices
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.candidates import COMBINED, MODELS, Past, UnfitError, predict
from armwise.stats.series.weekly import weekly_outlook

# Until a back-test has errors of its own, these heavy-tailed ones set the width.
_PRESUMED = stdtrit(4, 0.5 + (np.arange(40) + 0.5) / 80)
_ROUNDING = 1e-9
# Seasons move traffic by about this share in a week, however calm the last weeks were.
_SEASONAL_DRIFT = 0.03


@dataclass(frozen=True)
class Yardstick:
    """The size of a typical error below and above the forecast, on each coming day."""

    below: Floats
    above: Floats
    unforeseen: Floats  # the standard deviation of changes that no back-test has seen

    @classmethod
    def of(cls, past: Past, days: int) -> "Yardstick":
        outlook = weekly_outlook(past.values, max(days, WEEK), past.counts)
        size = np.hypot(outlook.noise, outlook.drift)
        if past.counts:
            # Busy weekdays vary more, and no count is steadier than chance allows for a few.
            share = outlook.value / (outlook.value.mean() or 1.0)
            size = np.maximum(size * np.sqrt(share), 0.5)
        if not size.all():
            size += np.nanstd(past.values) + _ROUNDING * (np.abs(past.clean).max() or 1.0)
        lean = _lean(past)
        weeks = np.arange(1, days + 1) / WEEK
        unforeseen = past.counts * _SEASONAL_DRIFT * outlook.value[:days] * np.sqrt(weeks)
        return cls(size[:days] / lean, size[:days] * lean, unforeseen)

    def widths(self, size: float, alpha: float) -> tuple[Floats, Floats]:
        """How far an interval of `size` yardsticks reaches below and above the forecast."""
        more = ndtri(1 - alpha / 2) * self.unforeseen
        return np.hypot(size * self.below, more), np.hypot(size * self.above, more)

    def measure(self, errors: Floats) -> Floats:
        """Actual values less forecasts, in yardsticks."""
        days = len(errors)
        return np.abs(errors) / np.where(errors < 0, self.below[:days], self.above[:days])


def reach(measured: Floats, alpha: float) -> float:
    """The yardsticks within which all but `alpha` of the coming errors should fall."""
    presumed = _PRESUMED[:: 1 if len(measured) < len(_PRESUMED) else 2]
    errors = np.concatenate([measured, presumed])
    return float(np.quantile(errors, min((1 - alpha) * (1 + 1 / len(errors)), 1.0)))


def _lean(past: Past) -> float:
    """Above 1 where bad days are high ones, as for delays; below 1 where they are low."""
    residuals = past.values - find_anomalies(past.values, past.counts).expected
    residuals = residuals[~np.isnan(residuals)]
    down, up = np.quantile(residuals, [0.05, 0.95]) * [-1, 1]
    if min(down, up) <= 0:
        return 1.0
    trust = len(residuals) / (len(residuals) + 4 * WEEK)
    return float(np.clip(up / down, 1 / 4, 4) ** (trust / 2))


_MOST_ROUNDS = 8
_LONGEST_ROUND = 8 * WEEK
_CLEARLY = 3.0  # standard errors by which a single model must beat the combination
_FEWEST_WEEKS = 4  # in which that can show


@dataclass(frozen=True)
class Series:
    values: Floats  # of which two weeks are known, and the last day
    counts: bool
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class Standing:
    model: str
    error: float | None = None  # mean absolute
    coverage: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Choice:
    model: str
    value: Floats
    low: Floats
    high: Floats
    standings: tuple[Standing, ...]
    rounds: int
    tested: int  # different days
    furthest: int  # days ahead that were tested


@dataclass(frozen=True)
class _Round:
    """The forecasts that were possible on one day."""

    origin: int
    forecasts: Mapping[str, Floats]
    yardstick: Yardstick

    def errors(self, model: str, values: Floats) -> tuple[Indices, Floats, Floats]:
        """On the days that `values` knows: the day, the error, and the error in yardsticks."""
        actual = values[self.origin :][: len(self.forecasts[model])]
        errors = actual - self.forecasts[model][: len(actual)]
        known = np.flatnonzero(~np.isnan(errors))
        return self.origin + known, np.abs(errors[known]), self.yardstick.measure(errors)[known]


def choose(
    series: Series, days: int, alpha: float, seed: int, progress: Callable[[float], None]
) -> Choice:
    values, failures, rounds = series.values, dict[str, str](), list[_Round]()
    origins = [*_origins(values), len(values)]
    for origin in origins:
        ahead = days if origin == len(values) else min(max(days, WEEK), _LONGEST_ROUND)
        rounds.append(_round(series, origin, ahead, seed, failures))
        progress(len(rounds) / len(origins))
    *tests, final = rounds
    standings = tuple(
        Standing(model, failure=failures[model])
        if model in failures
        else _standing(model, tests, values, alpha)
        for model in (*MODELS, COMBINED)
    )
    model = _best(standings, tests, values)
    value, size = final.forecasts[model], _reach(model, tests, values, alpha)
    below, above = final.yardstick.widths(size, alpha)
    seen = [test.errors(model, values)[0] for test in tests]
    return Choice(
        model,
        value,
        np.clip(value - below, series.low, series.high),
        np.clip(value + above, series.low, series.high),
        standings,
        len(tests),
        len(np.unique(np.concatenate(seen))),
        max(int(day[-1]) - test.origin + 1 for test, day in zip(tests, seen, strict=True)),
    )


def _origins(values: Floats) -> list[int]:
    """The first day of each round. Rounds lie up to 10 days apart, to start on every weekday."""
    known = np.flatnonzero(~np.isnan(values))
    earliest = 2 * WEEK if len(known) >= 3 * WEEK else WEEK
    latest = len(known) - WEEK // 2
    step = int(np.clip((latest - earliest) // (_MOST_ROUNDS - 1), 2, 10))
    return [int(known[day]) for day in range(latest, earliest - 1, -step)[:_MOST_ROUNDS]][::-1]


def _round(series: Series, origin: int, days: int, seed: int, failures: dict[str, str]) -> _Round:
    """A model that fails once is out, so that all that remain are judged on the same days."""
    past, forecasts = Past.of(series.values[:origin], series.counts, seed), {}
    for model in MODELS:
        if model not in failures:
            try:
                forecasts[model] = np.clip(predict(model, past, days), series.low, series.high)
            except UnfitError as error:
                failures[model] = str(error)
    # The median is not led astray by one wild member.
    forecasts[COMBINED] = np.median(list(forecasts.values()), axis=0)
    return _Round(origin, forecasts, Yardstick.of(past, days))


def _reach(model: str, tests: list[_Round], values: Floats, alpha: float) -> float:
    return reach(np.concatenate([[], *(test.errors(model, values)[2] for test in tests)]), alpha)


def _standing(model: str, tests: list[_Round], values: Floats, alpha: float) -> Standing:
    errors, covered = [], []
    for test in tests:
        days, error, _ = test.errors(model, values)
        errors.append(error)
        # Its width rests only on errors that were known before the round began.
        size, ahead = _reach(model, tests, values[: test.origin], alpha), days - test.origin
        below, above = test.yardstick.widths(size, alpha)
        is_low = values[days] < test.forecasts[model][ahead]
        covered.append(error <= np.where(is_low, below[ahead], above[ahead]))
    return Standing(
        model, np.concatenate(errors).mean().item(), np.concatenate(covered).mean().item()
    )


def _best(standings: tuple[Standing, ...], tests: list[_Round], values: Floats) -> str:
    """The lowest error of a short back-test is mostly luck, so the combination is the default."""
    errors = {item.model: item.error for item in standings if item.error is not None}
    leader = min(errors, key=errors.__getitem__)
    days = np.concatenate([test.errors(leader, values)[0] for test in tests])
    gain = np.concatenate(
        [test.errors(COMBINED, values)[1] - test.errors(leader, values)[1] for test in tests]
    )
    # Rounds overlap and neighbouring days err alike, so a calendar week counts once.
    _, week = np.unique((len(values) - 1 - days) // WEEK, return_inverse=True)
    gains = np.bincount(week, gain) / np.bincount(week)
    if len(gains) < _FEWEST_WEEKS:
        return COMBINED
    is_clear = gains.mean() > _CLEARLY * gains.std(ddof=1) / np.sqrt(len(gains))
    return leader if is_clear else COMBINED
