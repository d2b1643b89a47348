"""What the history looks like: each metric's distribution, and the traffic's days."""

import numpy as np

from armwise.planning.samples import Observed
from armwise.planning.traffic import Calendar
from armwise.results.plan import Candidate, Day, Distribution
from armwise.stats.noise import residuals
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.steps import find_steps
from armwise.stats.series.weekly import FEWEST_DAYS

_BINS = 20


def distribution_of(
    name: str, observed: Observed, candidates: tuple[Candidate, ...]
) -> Distribution:
    values, squares = observed.values, np.sort(residuals(observed.sample) ** 2)
    p1, median, p99 = np.quantile(values, [0.01, 0.5, 0.99])
    # The end bins take in the tails, which would otherwise leave all the others in one.
    ends = (p1, p99) if p99 - p1 > 1e-9 * abs(p99) else (values.min() - 0.5, values.max() + 0.5)
    counts, edges = np.histogram(np.clip(values, *ends), _BINS, ends)
    return Distribution(
        metric=name,
        units=int(observed.sample.present.sum()),
        mean=float(values.mean()),
        std_dev=float(values.std()),
        zeros=float(np.mean(values == 0)),
        median=float(median),
        p99=float(p99),
        largest=float(values.max()),
        tail_share=float(squares[-max(len(squares) // 100, 1) :].sum() / squares.sum()),
        bin_edges=tuple(edges.tolist()),
        bin_units=tuple(counts.tolist()),
        candidates=candidates,
    )


def days_of(calendar: Calendar) -> tuple[tuple[float, ...], tuple[Day, ...]]:
    """Each weekday's traffic against the average day's, Monday first; and every day."""
    if calendar.whole_days < FEWEST_DAYS:
        return (), ()
    active, scale = calendar.active, find_steps(calendar.active).scale
    found = find_anomalies(active * scale)
    weekday = (np.arange(len(active)) + calendar.days.first.weekday()) % WEEK
    usual = np.bincount(weekday, found.cleaned(active * scale)) / np.bincount(weekday)
    days = (
        Day(
            date=calendar.days.date_of(index).isoformat(),
            units=None if np.isnan(units) else int(units),
            expected=float(found.expected[index] / scale[index]),
            anomalous=bool(found.is_anomalous[index]),
        )
        for index, units in enumerate(active)
    )
    return tuple((usual / usual.mean()).tolist()), tuple(days)
