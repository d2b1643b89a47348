"""The history's units as arrays, for any kind of metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.designs.units.population import EVERYONE, Population
from armwise.reduce import sampling
from armwise.reduce.metric_rows import MetricRows
from armwise.reduce.sampling import Sampling, by_extremity, by_nearness
from armwise.reduce.summaries import summarize
from armwise.reduce.unit_arrays import UnitArrays, fetch_units
from armwise.reduce.units import Units
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import Expr, all_of, call, count_rows, number, when
from armwise.sql.table import Table
from armwise.stats.cells import Cells
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.power import as_ratio
from armwise.stats.samples import Sample

# Of the units that fit in memory. Every run of a simulation splits each of them among the arms.
_SAMPLED_SHARE = 1 / 4


@dataclass(frozen=True)
class MetricSample:
    """One metric's values in the history."""

    sample: Sample  # a quantile's is the ratio that stands in for it
    values: Floats  # of each unit that has one; for a quantile, of each row, in order
    unit: Indices | None = None  # of each of a quantile's rows
    # Of all units, where `sample` holds only some:
    cells: Cells | None = None
    largest: float | None = None
    is_whole: bool = False  # whether `sample` has copies only since the rows are counts

    @property
    def copies(self) -> Indices:
        """How many of the history's values each of `values` stands for."""
        own = self.sample.denominator != 0 if self.unit is None else self.unit
        return self.sample.weights[own]


def fetch_samples(
    spec: ExperimentSpec, population: Population, only: Mapping[str, Units] | None = None
) -> tuple[dict[str, MetricSample], dict[str, str]]:
    """Each metric's sample of the history, or the reason why it has none.

    `only` gives the units of the metrics that cannot use them all.
    """
    units, fetched, problems = population.units, {}, {}
    for name, metric in spec.metrics.items():
        covariates = population.covariates.get(
            name, units.covariates.usable_for(metric, spec.data.strata)
        )
        own = (only or {}).get(name, units)
        try:
            fetched[name] = fetch_sample(own, name, spec, covariates, exactly=True)
        except NotEstimableError as error:
            problems[name] = str(error)
    return fetched, problems


def fetch_sample(
    units: Units,
    name: str,
    spec: ExperimentSpec,
    covariates: Sequence[str],
    exactly: bool = False,
) -> MetricSample:
    """All units or, of too many, a sample that stands for them all.

    With `exactly`, what a plan states of all units comes from them all even so.
    """
    metric = spec.metrics[name]
    if metric.function:
        raise NotEstimableError("the variance of a statistic of your own is not known")
    if metric.wait:
        units = _with_closed_windows(units, name)
    if metric.quantile_level is not None:
        fetched = _quantile(units, name, metric.quantile_level, covariates, spec.seed)
    else:
        fetched = _ratio(units, name, covariates, spec.seed)
    if fetched.sample.copies is None or not exactly:
        return fetched
    if rows := units.row_values.get(name):
        return replace(fetched, largest=_largest(rows.table, rows.values[0]))
    top, bottom = units.outcomes[name].numerator, units.outcomes[name].bottom
    value = when(all_of([units.outcomes[name].presence_key, bottom.neq(number(0))]), top / bottom)
    cells = summarize(units, [EVERYONE], {name: covariates})[name].cells
    return replace(fetched, cells=cells, largest=_largest(units.table, value))


def _ratio(units: Units, name: str, covariates: Sequence[str], seed: int) -> MetricSample:
    drawn = None
    if _count(units) > sampling.MOST_UNITS:
        stratum, size = _extremity(units, name, covariates), _SAMPLED_SHARE * sampling.MOST_UNITS
        drawn = Sampling.stratified(units.table, stratum, size, seed)
    arrays = fetch_units(units, [EVERYONE], [name], covariates, sampling=drawn)
    own = arrays.outcomes[name]
    top, bottom = (np.where(own.present, part, 0.0) for part in (own.numerator, own.denominator))
    sample = replace(_described(arrays), numerator=top, denominator=bottom, present=own.present)
    if units.weight:
        sample = sample.in_small_groups()
        top, bottom = sample.numerator, sample.denominator
    is_whole = bool(units.weight) and drawn is None
    return MetricSample(sample, top[bottom != 0] / bottom[bottom != 0], is_whole=is_whole)


def notes_on_samples(fetched: Mapping[str, MetricSample]) -> list[str]:
    return [
        f"For {name}, a sample of {len(own.sample):,} units stands for the history's "
        f"{own.sample.units:,}. It holds the extreme ones, and each counts as often as its kind."
        for name, own in fetched.items()
        if own.sample.copies is not None and not own.is_whole
    ]


def _largest(table: Table, value: Expr) -> float | None:
    # Without the mean, DuckDB would answer from a Parquet footer, which cannot rule out NaN.
    largest: float | None = table.summarize([call("MAX", value), call("AVG", value)])[0]
    return largest


def _count(units: Units) -> int:
    return int(units.table.summarize([count_rows()])[0])


def _extremity(units: Units, name: str, covariates: Sequence[str]) -> Expr:
    parts = [part.value for one in covariates for part in units.covariates.numeric.get(one, ())]
    return by_extremity(units.table, units.outcomes[name], parts)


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
    latest = _largest(units.table.where(counted), units.exposed.seconds)
    return units.over(units.table.where(units.exposed.seconds <= number(latest or 0)))


def _described(arrays: UnitArrays) -> Sample:
    nothing = np.zeros(len(arrays.arm))
    levels = {name: labels.level for name, labels in arrays.categories.items()}
    return Sample(nothing, nothing, nothing == 0, arrays.numeric, levels, arrays.copies)


def _quantile(
    units: Units, name: str, q: float, covariates: Sequence[str], seed: int
) -> MetricSample:
    rows, drawn = units.row_values[name], None
    count = rows.table.summarize([count_rows()])[0]
    if count and max(count, units.per_arm[EVERYONE]) > sampling.MOST_UNITS:
        units, drawn = _near_quantile(units, name, q, covariates, count, seed)
    if rows.id is None:
        own = replace(units, table=rows.table)
        arrays = fetch_units(own, [EVERYONE], [], covariates, extra=rows.values, sampling=drawn)
        values, unit = np.asarray(arrays.extra[0], dtype=float), np.arange(len(arrays.arm))
        described = _with_blank_units(_described(arrays), units.per_arm[EVERYONE] - count)
    else:
        assert units.id is not None
        arrays = fetch_units(units, [EVERYONE], [], covariates, with_id=True, sampling=drawn)
        kept = drawn.keeps(units.id, drawn.stratum) if drawn else None
        chosen = units.table.query([units.id], kept)
        named = [rows.id.as_("unit"), rows.values[0].as_("value")]
        query = rows.table.query(named, rows.id.isin(query=chosen))
        ids, values = map(np.asarray, rows.table.engine.fetch(query))
        position = {unit: index for index, unit in enumerate(np.asarray(arrays.id).tolist())}
        unit = np.array([position[one] for one in ids.tolist()], dtype=np.intp)
        described = _described(arrays)
    order = np.lexsort((unit, values))
    values, unit = values[order].astype(float), unit[order]
    return MetricSample(as_ratio(described, unit, values, q), values, unit)


def _near_quantile(
    units: Units, name: str, q: float, covariates: Sequence[str], count: int, seed: int
) -> tuple[Units, Sampling | None]:
    """The units with the columns that their strata need, and the sampling by those."""
    share = max(_SAMPLED_SHARE * min(units.per_arm[EVERYONE] / count, 1), sampling.LEAST_SHARE)
    if _count(units) <= share * sampling.MOST_UNITS:
        return units, None
    rows = MetricRows.of(units, units.row_values[name])
    cuts = rows.cuts(q, [EVERYONE])
    shares, distance = rows.distances(rows.shares(units, name, q, cuts, [EVERYONE]), cuts[0])
    stratum = by_nearness(_extremity(shares, name, covariates), distance)
    return shares, Sampling.stratified(shares.table, stratum, share * sampling.MOST_UNITS, seed)


def _with_blank_units(sample: Sample, blank: int) -> Sample:
    """The units without a value take traffic too. Their covariates play no part."""
    size = len(sample)
    if not (size and blank):
        return sample
    if sample.copies is None:
        padded = sample.take(np.arange(size + blank) % size)
    else:
        padded = sample.take(np.arange(size + 1) % size, np.append(sample.copies, blank))
    return replace(padded, present=np.arange(len(padded)) < size)
