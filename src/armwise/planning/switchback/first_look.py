"""What a switchback's history looks like, unit by unit and day by day."""

import math
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from armwise.planning.first_look import days_of, distribution_of
from armwise.planning.samples import Observed
from armwise.planning.switchback.bench import Bench
from armwise.planning.switchback.designs import Design
from armwise.planning.switchback.history import Past
from armwise.planning.switchback.levers import Alternatives, Tried
from armwise.planning.switchback.questions import WindowQuestion
from armwise.results.plan import Distribution, History
from armwise.results.switchback_plan import Stretch
from armwise.stats.samples import Sample
from armwise.stats.windows.precision import pooled

_HEAVY_TAIL = 0.4  # of the variance, in 1% of units


def history_of(past: Past, bench: Bench, design: Design, names: list[str], tried: Tried) -> History:
    cut = bench.slices.cut(design)

    def distributions() -> Iterator[Distribution]:
        for name in names:
            measure = bench.measure(name, cut)
            size = measure.panel.size[measure.panel.filled]
            total = measure.total[measure.panel.filled] + measure.level * size
            # Totals were centred for the estimator, which leaves rounding where there were zeros.
            total[np.abs(total) < 1e-9 * abs(measure.level) * size] = 0
            observed = Observed(Sample(total, size, size > 0), total / size)
            found = tried.metrics.get(name, Alternatives())
            yield distribution_of(name, observed, found.candidates)

    weekdays, daily = days_of(past.calendar)
    return History(
        rows=int(cut.observed.rows.sum()),
        units=int(cut.observed.active.sum()),
        days=bench.slices.period.days,
        metrics=tuple(distributions()),
        weekdays=weekdays,
        daily=daily,
    )


def tails(history: History, names: list[str]) -> Iterator[str]:
    for one in history.metrics:
        if one.metric in names and one.tail_share > _HEAVY_TAIL:
            yield (
                f"1% of units hold {one.tail_share:.0%} of the variance of {one.metric}. One "
                "extreme row can take such a test far outside the ranges; a cap gives a surer plan."
            )


def stretches_of(
    bench: Bench, design: Design, question: WindowQuestion, days: int
) -> Iterator[Stretch]:
    weeks, first = bench.lengths(question.name, design).weeks, bench.slices.period.origin.date()
    for stretch, own in weeks.items():
        factor = own.variance / pooled(list(weeks.values())).variance
        yield Stretch(
            start=(first + timedelta(days=stretch[0])).isoformat(),
            end=(first + timedelta(days=stretch[-1])).isoformat(),
            std_error=question.std_error(days) * math.sqrt(factor),
        )
