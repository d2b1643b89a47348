"""Describing the history in a plan: each metric's distribution, and the traffic by day."""

import numpy as np

from armwise.results.plan import CandidateCovariate, Day, MetricDistribution
from armwise.stats.moments import Floats, Indices
from armwise.stats.power import in_order, quantile_of, residuals
from armwise.stats.samples import Sample
from armwise.stats.series.anomalies import WEEK, find_anomalies, find_steps
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.workflows.plan.traffic import (
    Calendar,
)

_BINS = 20


def distribution_of(
    name: str,
    sample: Sample,
    values: Floats,
    copies: Indices,
    largest: float | None,
    candidates: tuple[CandidateCovariate, ...],
) -> MetricDistribution:
    """`largest` is that of the whole history, where `values` are a sample with `copies` each."""
    ranked, mean = in_order(values, copies), np.average(values, weights=copies)
    p1, median, p99 = (quantile_of(ranked, q) for q in (0.01, 0.5, 0.99))
    # The end bins take in the tails, which would otherwise leave all the others in one.
    ends = (p1, p99) if p99 - p1 > 1e-9 * abs(p99) else (values.min() - 0.5, values.max() + 0.5)
    counts, edges = np.histogram(np.clip(values, *ends), _BINS, ends, weights=copies)
    return MetricDistribution(
        metric=name,
        units=int(sample.weights @ sample.present),
        mean=float(mean),
        std_dev=float(np.average((values - mean) ** 2, weights=copies) ** 0.5),
        zeros=float(np.average(values == 0, weights=copies)),
        median=float(median),
        p99=float(p99),
        largest=float(values.max() if largest is None else largest),
        tail_share=_tail_share(sample),
        bin_edges=tuple(edges.tolist()),
        bin_units=tuple(counts.tolist()),
        candidates=candidates,
    )


def _tail_share(sample: Sample) -> float:
    pulls, weights = residuals(sample)
    squares = in_order(pulls**2, weights)
    in_tail = np.clip(squares.ends - squares.rows + max(squares.rows // 100, 1), 0, squares.counts)
    return float(squares.values @ in_tail / (squares.values @ squares.counts))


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
