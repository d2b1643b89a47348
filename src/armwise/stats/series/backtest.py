"""Choosing a forecast by how each candidate did on days that it had not seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from armwise.stats.moments import Floats, Indices
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.candidates import COMBINED, MODELS, TrainingSeries, UnfitError, predict
from armwise.stats.series.weekly import weekly_outlook

# Until a back-test has errors of its own, these heavy-tailed ones set the width.
_PRESUMED = stdtrit(4, 0.5 + (np.arange(40) + 0.5) / 80)
_ROUNDING = 1e-9
# Seasons move traffic by about this share in a week, however calm the last weeks were.
_SEASONAL_DRIFT = 0.03


@dataclass(frozen=True)
class ErrorScale:
    """The size of a typical error below and above the forecast, on each coming day."""

    below: Floats
    above: Floats
    unforeseen: Floats  # the standard deviation of changes that no back-test has seen

    @classmethod
    def of(cls, past: TrainingSeries, days: int) -> "ErrorScale":
        outlook = weekly_outlook(past.values, max(days, WEEK), past.counts)
        size = np.hypot(outlook.noise, outlook.drift)
        if past.counts:
            # Busy weekdays vary more, and no count is steadier than chance allows for a few.
            share = outlook.value / (outlook.value.mean() or 1.0)
            size = np.maximum(size * np.sqrt(share), 0.5)
        if not size.all():
            size += np.nanstd(past.values) + _ROUNDING * (np.abs(past.clean).max() or 1.0)
        lean = _asymmetry(past)
        weeks = np.arange(1, days + 1) / WEEK
        unforeseen = past.counts * _SEASONAL_DRIFT * outlook.value[:days] * np.sqrt(weeks)
        return cls(size[:days] / lean, size[:days] * lean, unforeseen)

    def widths(self, size: float, alpha: float) -> tuple[Floats, Floats]:
        """The interval's width below and above the forecast, for a quantile of scaled errors."""
        more = ndtri(1 - alpha / 2) * self.unforeseen
        return np.hypot(size * self.below, more), np.hypot(size * self.above, more)

    def measure(self, errors: Floats) -> Floats:
        """Absolute errors over this scale. `errors` are actual values less forecasts."""
        days = len(errors)
        return np.abs(errors) / np.where(errors < 0, self.below[:days], self.above[:days])


def error_quantile(measured: Floats, alpha: float) -> float:
    """The conformal quantile of scaled errors, which all but `alpha` should stay under."""
    presumed = _PRESUMED[:: 1 if len(measured) < len(_PRESUMED) else 2]
    errors = np.concatenate([measured, presumed])
    return float(np.quantile(errors, min((1 - alpha) * (1 + 1 / len(errors)), 1.0)))


def _asymmetry(past: TrainingSeries) -> float:
    """How much larger errors are upward than downward; above 1 for a metric like delays."""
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
class BoundedSeries:
    """A daily series to forecast, and the bounds of its values."""

    values: Floats  # of which two weeks are known, and the last day
    counts: bool
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class ModelScore:
    """A candidate model's accuracy in the back-test."""

    model: str
    error: float | None = None  # mean absolute
    coverage: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class SelectedForecast:
    """The chosen model's forecast and interval, with the back-test behind it."""

    model: str
    value: Floats
    low: Floats
    high: Floats
    scores: tuple[ModelScore, ...]
    rounds: int
    tested: int  # different days
    furthest: int  # days ahead that were tested


@dataclass(frozen=True)
class _BacktestRound:
    """The forecasts that were possible on one day."""

    origin: int
    forecasts: Mapping[str, Floats]
    error_scale: ErrorScale

    def errors(self, model: str, values: Floats) -> tuple[Indices, Floats, Floats]:
        """On each day that `values` knows: the day, the absolute error, and the scaled error."""
        actual = values[self.origin :][: len(self.forecasts[model])]
        errors = actual - self.forecasts[model][: len(actual)]
        known = np.flatnonzero(~np.isnan(errors))
        return self.origin + known, np.abs(errors[known]), self.error_scale.measure(errors)[known]


def choose(
    series: BoundedSeries, days: int, alpha: float, seed: int, progress: Callable[[float], None]
) -> SelectedForecast:
    """Back-test every candidate from rolling origins, and forecast `days` by the best."""
    values, failures, rounds = series.values, dict[str, str](), list[_BacktestRound]()
    origins = [*_origins(values), len(values)]
    for origin in origins:
        ahead = days if origin == len(values) else min(max(days, WEEK), _LONGEST_ROUND)
        rounds.append(_round(series, origin, ahead, seed, failures))
        progress(len(rounds) / len(origins))
    *tests, final = rounds
    scores = tuple(
        ModelScore(model, failure=failures[model])
        if model in failures
        else _score(model, tests, values, alpha)
        for model in (*MODELS, COMBINED)
    )
    model = _best(scores, tests, values)
    value, size = final.forecasts[model], _model_quantile(model, tests, values, alpha)
    below, above = final.error_scale.widths(size, alpha)
    seen = [test.errors(model, values)[0] for test in tests]
    return SelectedForecast(
        model,
        value,
        np.clip(value - below, series.low, series.high),
        np.clip(value + above, series.low, series.high),
        scores,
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


def _round(
    series: BoundedSeries, origin: int, days: int, seed: int, failures: dict[str, str]
) -> _BacktestRound:
    """Forecast from one origin by every model. One that fails once is out of all rounds."""
    past, forecasts = TrainingSeries.of(series.values[:origin], series.counts, seed), {}
    for model in MODELS:
        if model not in failures:
            try:
                forecasts[model] = np.clip(predict(model, past, days), series.low, series.high)
            except UnfitError as error:
                failures[model] = str(error)
    # The median is not led astray by one wild member.
    forecasts[COMBINED] = np.median(list(forecasts.values()), axis=0)
    return _BacktestRound(origin, forecasts, ErrorScale.of(past, days))


def _model_quantile(model: str, tests: list[_BacktestRound], values: Floats, alpha: float) -> float:
    return error_quantile(
        np.concatenate([[], *(test.errors(model, values)[2] for test in tests)]), alpha
    )


def _score(model: str, tests: list[_BacktestRound], values: Floats, alpha: float) -> ModelScore:
    errors, covered = [], []
    for test in tests:
        days, error, _ = test.errors(model, values)
        errors.append(error)
        # Its width rests only on errors that were known before the round began.
        size, ahead = (
            _model_quantile(model, tests, values[: test.origin], alpha),
            days - test.origin,
        )
        below, above = test.error_scale.widths(size, alpha)
        is_low = values[days] < test.forecasts[model][ahead]
        covered.append(error <= np.where(is_low, below[ahead], above[ahead]))
    return ModelScore(
        model, np.concatenate(errors).mean().item(), np.concatenate(covered).mean().item()
    )


def _best(scores: tuple[ModelScore, ...], tests: list[_BacktestRound], values: Floats) -> str:
    """The model with the least error if it clearly beats the combination, which else wins."""
    errors = {item.model: item.error for item in scores if item.error is not None}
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
