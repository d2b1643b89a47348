"""Intervals whose shape comes from a series' own noise, and whose size from earlier errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.candidates import Past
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
