"""How each metric's level and variance change with the length of the test."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from armwise.designs.units.population import open_history
from armwise.designs.units.samples import observe
from armwise.designs.units.traffic import LONGEST, Calendar
from armwise.errors import ArmwiseError
from armwise.io.clock import local
from armwise.reduce.daily import midnight
from armwise.reduce.rows import Rows
from armwise.reduce.units import Units, read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import FrozenMap
from armwise.spec.inputs import Inputs
from armwise.spec.metric import Metric
from armwise.sql.expressions import number
from armwise.stats.durations import Lengths, Span, by_traffic, by_trend
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.power import Noise, noise_of
from armwise.stats.series.anomalies import WEEK


def lengths_of_rows(
    spec: ExperimentSpec, rows: Rows, calendar: Calendar, reach: Floats
) -> dict[str, Lengths]:
    """For the metrics of the history's own rows, which a unit gathers as it returns."""
    metrics = {name: item for name, item in spec.metrics.items() if not item.events}
    if not (metrics and rows.repeats):
        return {}
    own, start = _with_only(spec, metrics), _moment(calendar, 0)

    def spans(days: int) -> dict[str, Span]:
        table = rows.table.where(calendar.instants.between(start, _moment(calendar, days)))
        return _spans(own, read_units(replace(rows, table=table), own), _covered(calendar, days))

    return {
        name: by_trend(found, LONGEST, is_rate=True)
        if metrics[name].any
        else by_traffic(found, reach, is_total=metrics[name].is_total)
        for name, found in _by_metric([spans(days) for days in _cuts(calendar)]).items()
    }


def lengths_of_events(
    inputs: Inputs, calendar: Calendar, measured: Mapping[str, Noise]
) -> dict[str, Lengths]:
    """For the event metrics without a window, which count from exposure until the test ends."""
    spec = inputs.spec
    metrics = {name: spec.metrics[name] for name in measured}
    metrics = {name: item for name, item in metrics.items() if item.events and not item.within}

    def spans(days: int) -> dict[str, Span]:
        end = _moment(calendar, days)
        analysis = spec.analysis.model_copy(update={"as_of": local(end, calendar.days.zone)})
        own = _with_only(spec, metrics).model_copy(update={"analysis": analysis})
        with open_history(replace(inputs, spec=own)) as population:
            units = population.units
            assert units.exposed is not None
            exposed = units.table.where(units.exposed.seconds < number(end))
            return _spans(own, units.over(exposed), _covered(calendar, days))

    try:
        found = _by_metric([spans(days) for days in _cuts(calendar)[-3:]]) if metrics else {}
    except ArmwiseError:  # such as a stream that can be read only once; a note says what is lost
        return {}
    lengths = {}
    for name, own in found.items():
        # The events may run on after the last exposure, and then so did `measured`.
        level, variance = by_trend(own, LONGEST, is_rate=bool(metrics[name].any))
        whole, last = measured[name], own[-1]
        scale = last.level / whole.level if whole.level else 1.0
        lengths[name] = level * scale, variance * last.variance * last.left / whole.variance
    return lengths


def _with_only(spec: ExperimentSpec, metrics: Mapping[str, Metric]) -> ExperimentSpec:
    return spec.model_copy(update={"metrics": FrozenMap(metrics)})


def _cuts(calendar: Calendar) -> list[int]:
    """The history's whole length, half of it in whole weeks, half of that, and so on."""
    cuts = [calendar.span.stop - calendar.span.start]
    while cuts[0] >= 2 * WEEK:
        cuts.insert(0, cuts[0] // (2 * WEEK) * WEEK)
    # A span that adds only an outage tells nothing new.
    covered = [0.0, *(_covered(calendar, days) for days in cuts)]
    kept = [days for days, (a, b) in zip(cuts, pairwise(covered), strict=True) if b - a >= 1]
    return kept or cuts[-1:]


def _covered(calendar: Calendar, days: int) -> float:
    """The length of the history's first days, less their outages."""
    return float(calendar.covered[calendar.span][:days].sum())


def _moment(calendar: Calendar, days: int) -> float:
    return midnight(calendar.days.date_of(calendar.span.start + days), calendar.days.zone)


def _spans(spec: ExperimentSpec, units: Units, days: float) -> dict[str, Span]:
    spans = {}
    for name, metric in spec.metrics.items():
        try:
            sample = observe(units, name, spec, units.covariates.usable_for(metric, spec)).sample
            plain = noise_of(sample.adjusted_for(set()))
            left = noise_of(sample).variance / plain.variance if sample.covariates else 1.0
        except NotEstimableError:
            continue
        spans[name] = Span(days, sample.units, plain.level, plain.variance, left)
    return spans


def _by_metric(cuts: list[dict[str, Span]]) -> dict[str, list[Span]]:
    """Of the metrics that have the longest span and another."""
    spans = {name: [cut[name] for cut in cuts if name in cut] for name in cuts[-1]}
    return {name: own for name, own in spans.items() if len(own) > 1}
