"""What the history says of choices that were not made: other covariates, and the other cap."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from armwise.designs.units.population import open_history
from armwise.designs.units.samples import observe
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.numbers import as_numbers
from armwise.io.sources import Column, Source, column_names
from armwise.reduce.filters import open_chosen
from armwise.reduce.rows import wanted_columns
from armwise.results.plan import CandidateCovariate
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import FrozenMap
from armwise.spec.inputs import Inputs
from armwise.spec.metric import Metric
from armwise.sql.expressions import call, count_distinct, count_rows, count_where
from armwise.sql.table import ColumnType, Projection
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Mask
from armwise.stats.power import noise_of
from armwise.stats.samples import Sample
from armwise.text import loose

USUAL_CAP = 0.99
_MOST_COLUMNS, _MOST_LABELS, _MOST_NAMED = 30, 50, 5
_LEAST_REMOVED = 0.01
# Nothing known before a test predicts its outcome this well.
_COPY = 0.98
_BY_CHANCE, _STRAY_SHARE = 1e-6, 0.002
_TWIN = "{}, with the other cap"


@dataclass(frozen=True)
class Alternatives:
    candidates: dict[str, tuple[CandidateCovariate, ...]] = field(
        default_factory=dict
    )  # the best first
    other_cap: dict[str, float] = field(default_factory=dict)  # the variance, over the present one
    other_skewness: dict[str, float] = field(default_factory=dict)  # with that other cap
    notes: tuple[str, ...] = ()


def alternatives_of(inputs: Inputs) -> Alternatives:
    """Advice must not cost the user the plan, so a column that cannot be read ends only this."""
    try:
        where = inputs.history
        header = column_names(
            where.source, wanted_columns(inputs.spec, {}), where.folder, where.key
        )
        # A table without names is a stream, which may not bear a second reading.
        return _tried(inputs, unused_columns(inputs, header)) if header else Alternatives()
    except ArmwiseError as error:
        return Alternatives(notes=(f"No other covariates or caps were tried. {error.args[0]}",))
    except MemoryError:  # a cap's exact quantile cannot spill to disk
        return Alternatives(notes=("No other covariates or caps were tried, for lack of memory.",))


def _tried(inputs: Inputs, columns: list[str]) -> Alternatives:
    spec = inputs.spec
    metrics = {name: item for name, item in spec.metrics.items() if not item.statistic}
    twins = {
        _TWIN.format(name): item.model_copy(update={"cap": None if item.cap else USUAL_CAP})
        for name, item in metrics.items()
        if item.cap or (item.role == "primary" and (item.mean or item.is_total))
    }
    features = spec.personalization.model_copy(update={"features": tuple(columns)})
    wider = spec.model_copy(
        update={"metrics": FrozenMap(metrics | twins), "personalization": features}
    )
    found = Alternatives()
    if not (metrics and (columns or twins)):
        return found
    with open_history(replace(inputs, spec=wider)) as population:
        units = population.units

        def sample_of(name: str, metric: Metric, more: list[str]) -> Sample:
            own = population.covariates.get(name, units.covariates.usable_for(metric, spec))
            return observe(units, name, wider, [*own, *more]).sample

        for name, metric in metrics.items():
            try:
                sample = sample_of(name, metric, columns)
                present = sample.covariates - set(columns)
                variance = noise_of(sample.adjusted_for(present)).variance
                found.candidates[name] = _ranked(sample, present, columns, variance)
                if twin := twins.get(_TWIN.format(name)):
                    other = noise_of(sample_of(_TWIN.format(name), twin, []))
                    found.other_cap[name] = other.variance / variance
                    found.other_skewness[name] = other.skewness
            except NotEstimableError:
                continue
    return found


def _ranked(
    sample: Sample, present: set[str], columns: list[str], variance: float
) -> tuple[CandidateCovariate, ...]:
    found = []
    for name in columns:
        try:
            left = noise_of(sample.adjusted_for(present | {name})).variance
        except NotEstimableError:
            continue
        if _LEAST_REMOVED <= 1 - left / variance < _COPY and not _mirrors_zeros(sample, name):
            found.append(CandidateCovariate(column=name, variance_removed=1 - left / variance))
    return tuple(sorted(found, key=lambda item: -item.variance_removed)[:_MOST_NAMED])


def _mirrors_zeros(sample: Sample, name: str) -> bool:
    """Whether a column gives the outcome away, as orders do by being zero whenever spend is."""
    has_value = sample.numerator[sample.present] != 0
    if name in sample.numeric and sample.numeric[name].size:
        own = np.nan_to_num(sample.numeric[name][sample.present, 0]) != 0
    elif name in sample.categories:
        level = sample.categories[name][sample.present]
        own = level != np.bincount(level[~has_value], minlength=1).argmax()
    else:
        return False
    return _implies(has_value, own) or _implies(own, has_value)


def _implies(cause: Mask, result: Mask) -> bool:
    """Whether `result` holds wherever `cause` does, beyond what chance would allow."""
    events = int(cause.sum())
    is_chance = result.mean() ** events > _BY_CHANCE
    return bool(not is_chance and (cause & ~result).sum() <= _STRAY_SHARE * events)


def unused_columns(inputs: Inputs, header: list[str]) -> list[str]:
    """Those that hold one number or one of a few labels for each unit."""
    spec, where = inputs.spec, inputs.history
    wanted = wanted_columns(spec, {})
    described = {loose(name) for name in (*spec.features, *spec.data.categorical)} - {
        loose(name) for name in spec.covariates
    }
    taken = {loose(name) for name in (*wanted, *spec.factors, spec.data.arm or "", "")} - described
    spellings = [loose(name) for name in header]
    names = [
        name
        for name, spelling in zip(header, spellings, strict=True)
        if spelling not in taken and spellings.count(spelling) == 1 and not _is_named_as_id(name)
    ][:_MOST_COLUMNS]
    if not names:
        return []
    wanted |= dict.fromkeys(names, where.key)
    with open_chosen(where.source, wanted, spec.data, where.folder, where.key) as (source, _):
        return [name for name in names if _describes_units(source, source.columns[name], spec)]


def _is_named_as_id(name: str) -> bool:
    return bool(re.search(r"(?i:(^|[\W_])(u?u?id|key|index)$|^unnamed)|[a-z]I[dD]$", name))


def _describes_units(source: Source, column: Column, spec: ExperimentSpec) -> bool:
    if column.kind in (ColumnType.TIME, ColumnType.INSTANT, ColumnType.OTHER):
        return False
    table = source.table
    try:
        value = as_numbers(source, column, spec.data.decimal)
    except ArmwiseError as error:
        value = as_labels(column)
        if getattr(error, "mostly_numbers", False):
            return False
        if table.summarize([count_distinct(value)])[0] > _MOST_LABELS:
            return False
    if spec.data.unit is None:
        return True
    # A column that changes within a unit is one of its rows' outcomes.
    by_unit = Projection("screen")
    changes = by_unit.add(call("MIN", value).neq(call("MAX", value)))
    units = by_unit.of(table, by=[source.columns[spec.data.unit].value])
    changing, count = units.summarize([count_where(changes), count_rows()])
    return bool(changing <= _LEAST_REMOVED * count)
