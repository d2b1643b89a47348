"""The models that compete to forecast a series. Their libraries are imported on use."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from armwise.stats.moments import Floats, Indices
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.weekly import weekly_outlook

NAIVE, COMBINED = "seasonal_naive", "combined"
_LONGEST = 26 * WEEK  # older days cost time, and say little about the coming ones
_MOST_EXAMPLES = 800
_BITS_DROPPED = 18  # which leaves ten digits


class UnfitError(Exception):
    """A candidate has no forecast; the message says why."""


@dataclass(frozen=True)
class TrainingSeries:
    """What a model may learn from."""

    values: Floats
    clean: Floats  # with usual values on anomalous and unknown days
    counts: bool
    seed: int

    @classmethod
    def of(cls, values: Floats, counts: bool, seed: int) -> "TrainingSeries":
        values = values[np.flatnonzero(~np.isnan(values))[-_LONGEST:][0] :]
        # A sum's last digits follow the order of its rows, and the fits would magnify them.
        step = np.spacing(np.nanmax(np.abs(values))) * 2**_BITS_DROPPED
        values = np.round(values / step) * step
        return cls(values, find_anomalies(values, counts).cleaned(values), counts, seed)


def predict(name: str, past: TrainingSeries, days: int) -> Floats:
    """Forecast `days` by the named model, or raise `UnfitError`."""
    model, fewest = MODELS[name]
    if (~np.isnan(past.values)).sum() < fewest:
        raise UnfitError(f"the history is too short to learn from {fewest} days and be tested")
    if name != NAIVE and not np.ptp(past.clean):
        return np.full(days, past.clean[-1])
    try:
        # Recorded and dropped, since statsmodels turns its own warnings on when it is imported.
        with warnings.catch_warnings(record=True), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            forecast = np.asarray(model(past, days), dtype=float)
    except Exception as error:  # the libraries raise many kinds
        raise UnfitError(f"the fit failed with {type(error).__name__}") from error
    if not np.isfinite(forecast).all():
        raise UnfitError("the fit did not converge")
    return forecast


def _seasonal_naive(past: TrainingSeries, days: int) -> Floats:
    """The latest known value of each weekday."""
    latest = past.clean[-WEEK:].copy()
    for day in np.flatnonzero(~np.isnan(past.values)):
        latest[(day - len(past.values)) % WEEK] = past.values[day]
    return np.resize(latest, days)


def _weekly_level(past: TrainingSeries, days: int) -> Floats:
    return weekly_outlook(past.values, days, past.counts).value


def _exponential_smoothing(past: TrainingSeries, days: int) -> Any:
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    centre, scale = past.clean.mean(), past.clean.std()
    model = ExponentialSmoothing(
        (past.clean - centre) / scale,
        trend="add",
        damped_trend=True,
        seasonal="add",
        seasonal_periods=WEEK,
        initialization_method="estimated",
    )
    return centre + scale * model.fit(damping_trend=0.9, use_brute=False).forecast(days)


def _sarimax(past: TrainingSeries, days: int) -> Any:
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    centre, scale = past.clean.mean(), past.clean.std()
    model = SARIMAX(
        (past.clean - centre) / scale,
        order=(1, 0, 1),
        seasonal_order=(0, 1, 1, WEEK),
        concentrate_scale=True,
    )
    fitted = model.fit([0.7, -0.4, -0.7], disp=False, maxiter=15, cov_type="none")
    return centre + scale * fitted.forecast(days)


def _gradient_boosting(past: TrainingSeries, days: int) -> Floats:
    from sklearn.ensemble import GradientBoostingRegressor

    trees = GradientBoostingRegressor(
        n_estimators=30, min_samples_leaf=20, subsample=0.6, random_state=past.seed % 2**32
    )
    return _on_lags(trees, past, days)


def _random_forest(past: TrainingSeries, days: int) -> Floats:
    from sklearn.ensemble import RandomForestRegressor

    trees = RandomForestRegressor(
        30, min_samples_leaf=15, max_features=0.5, random_state=past.seed % 2**32
    )
    return _on_lags(trees, past, days)


def _on_lags(trees: Any, past: TrainingSeries, days: int) -> Floats:
    """Forecast each day's departure from its weekday's mean, since trees cannot extrapolate."""
    clean, size = past.clean / past.clean.std(), len(past.clean)
    origin, step = np.mgrid[WEEK:size, 0 : min(days, 4 * WEEK)].reshape(2, -1)
    seen = np.flatnonzero(origin + step < size)
    seen = np.random.default_rng(past.seed).permutation(seen)[:_MOST_EXAMPLES]
    usual, lags = _lags(clean, origin[seen], step[seen])
    trees.fit(lags, clean[origin[seen] + step[seen]] - usual)
    usual, lags = _lags(clean, np.full(days, size), np.arange(days))
    return np.asarray((usual + trees.predict(lags)) * past.clean.std())


def _lags(clean: Floats, origin: Indices, step: Indices) -> tuple[Floats, Floats]:
    """The weekday's mean and the lag features, for the day `step` after `origin`."""
    back = origin[:, None] - np.arange(4 * WEEK, 0, -1)
    month = np.where(back >= 0, clean[np.maximum(back, 0)], np.nan).reshape(-1, 4, WEEK)
    weekdays, row = np.nanmean(month, axis=1), np.arange(len(origin))
    latest, usual = month[:, -1] - weekdays, weekdays[row, step % WEEK]
    lags = [latest[row, step % WEEK], latest[:, -1], latest.mean(axis=1)]
    return usual, np.column_stack([*lags, usual - weekdays.mean(axis=1), step])


# Each model, and the fewest days that it learns from.
MODELS: dict[str, tuple[Callable[[TrainingSeries, int], Any], int]] = {
    NAIVE: (_seasonal_naive, 1),
    "weekly_level": (_weekly_level, 1),
    "exponential_smoothing": (_exponential_smoothing, 2 * WEEK),
    "sarimax": (_sarimax, 2 * WEEK),
    "gradient_boosting": (_gradient_boosting, 2 * WEEK),
    "random_forest": (_random_forest, 2 * WEEK),
}
