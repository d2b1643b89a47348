"""The history's units as arrays, for any kind of metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.common.units import EVERYONE, Population
from armwise.data.sql import call, number
from armwise.data.unit_arrays import UnitArrays, fetch_units
from armwise.data.units import Units
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.noise import as_ratio
from armwise.stats.samples import Sample


@dataclass(frozen=True)
class Observed:
    sample: Sample  # a quantile's is the ratio that stands in for it
    values: Floats  # of each unit that has one; for a quantile, of each row, in order
    unit: Indices | None = None  # of each of a quantile's rows


def observe_all(
    spec: ExperimentSpec, population: Population, only: Mapping[str, Units] | None = None
) -> tuple[dict[str, Observed], dict[str, str]]:
    """The metrics that the history can speak for, and why it cannot for the others.

    `only` gives the units of the metrics that cannot use them all.
    """
    units, observed, problems = population.units, {}, {}
    for name, metric in spec.metrics.items():
        covariates = population.covariates.get(name, units.covariates.usable_for(metric, spec))
        try:
            observed[name] = observe((only or {}).get(name, units), name, metric, covariates)
        except NotEstimableError as error:
            problems[name] = str(error)
    return observed, problems


def observe(units: Units, name: str, metric: Metric, covariates: Sequence[str]) -> Observed:
    if metric.statistic:
        raise NotEstimableError("the variance of a statistic of your own is not known")
    if metric.within:
        units = _with_closed_windows(units, name)
    if metric.q is not None:
        return _quantile(units, name, metric.q, covariates)
    arrays = fetch_units(units, [EVERYONE], [name], covariates)
    own = arrays.outcomes[name]
    top, bottom = (np.where(own.present, part, 0.0) for part in (own.numerator, own.denominator))
    sample = replace(_described(arrays), numerator=top, denominator=bottom, present=own.present)
    return Observed(sample, top[bottom != 0] / bottom[bottom != 0])


def _with_closed_windows(units: Units, name: str) -> Units:
    """A plan waits for windows to close, so those still open in the history cost it nothing."""
    assert units.exposed is not None
    if name in units.outcomes:
        counted = units.outcomes[name].presence_key
    else:
        rows = units.row_values[name]
        assert units.id is not None
        assert rows.id is not None
        counted = units.id.isin(query=rows.table.query([rows.id]))
    (latest,) = units.table.where(counted).summarize([call("MAX", units.exposed.seconds)])
    return units.over(units.table.where(units.exposed.seconds <= number(latest or 0)))


def _described(arrays: UnitArrays) -> Sample:
    nothing = np.zeros(len(arrays.arm))
    levels = {name: labels.level for name, labels in arrays.categories.items()}
    return Sample(nothing, nothing, nothing == 0, arrays.numeric, levels)


def _quantile(units: Units, name: str, q: float, covariates: Sequence[str]) -> Observed:
    rows = units.row_values[name]
    if rows.id is None:
        own = replace(units, table=rows.table)
        arrays = fetch_units(own, [EVERYONE], [], covariates, extra=rows.values)
        values, unit = np.asarray(arrays.extra[0], dtype=float), np.arange(len(arrays.arm))
        # The units without a value take traffic too. Their covariates play no part.
        padded = np.resize(unit, units.per_arm[EVERYONE]) if len(unit) else unit
        present = np.arange(len(padded)) < len(unit)
        described = replace(_described(arrays).take(padded), present=present)
    else:
        arrays = fetch_units(units, [EVERYONE], [], covariates, with_id=True)
        named = [rows.id.as_("unit"), rows.values[0].as_("value")]
        ids, values = map(np.asarray, rows.table.engine.fetch(rows.table.query(named)))
        position = {unit: index for index, unit in enumerate(np.asarray(arrays.id).tolist())}
        unit = np.array([position.get(one, -1) for one in ids.tolist()], dtype=np.intp)
        values, unit, described = values[unit >= 0], unit[unit >= 0], _described(arrays)
    order = np.lexsort((unit, values))
    values, unit = values[order].astype(float), unit[order]
    return Observed(as_ratio(described, unit, values, q), values, unit)
