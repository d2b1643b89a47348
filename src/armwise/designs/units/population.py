"""The units of an A/B or factorial experiment, or of its history, as an open table."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from sqlglot import exp

from armwise.designs.units.adjustments import (
    predictor_balance,
    stored,
    with_caps,
    with_earlier,
    with_predicted,
)
from armwise.designs.units.event_checks import Doubt
from armwise.designs.units.events import WithEvents, read_event_tables, with_events
from armwise.designs.units.support import require_rows_suffice
from armwise.errors import ArmwiseError
from armwise.io.sources import Column, Source
from armwise.reduce.arms import match_label, planned_shares
from armwise.reduce.counts import as_weighted
from armwise.reduce.event_join import Joined
from armwise.reduce.filters import open_chosen, up_to_as_of
from armwise.reduce.moments import TooManyGroupsError
from armwise.reduce.partition import KeyValues, Partition
from armwise.reduce.rows import Rows, read_rows, wanted_columns
from armwise.reduce.summaries import Summary, summarize, summarize_parts
from armwise.reduce.triggers import Triggers, triggered_units, triggers_in_rows
from armwise.reduce.units import Units, read_units
from armwise.results.analysis import Arm, Check
from armwise.results.figures import percent
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, TableLocation, require_exposures, require_metrics, required
from armwise.spec.support import require_metrics_fit_rows
from armwise.spec.times import in_zone
from armwise.sql.expressions import (
    Expr,
    all_of,
    count_units,
    count_where,
    is_blank,
    is_known,
    number,
    text,
    when,
)
from armwise.sql.table import ColumnType, Projection, Table
from armwise.text import counted, joined, listed, natural_order

EVERYONE = "all"  # the one arm of a history
_MOST_COUNTS = 20_000_000


class SourceNotes(NamedTuple):
    """Which of a table's rows were set aside."""

    on_where: tuple[str, ...]
    on_as_of: tuple[str, ...]


@dataclass(frozen=True)
class Triggered:
    """What the population of a triggered analysis was chosen from."""

    everyone: "Population"  # with windows from the exposure
    met: Triggers
    doubts: tuple[Doubt, ...]  # of arms that differ before the trigger


@dataclass(frozen=True)
class Population:
    """The units of an experiment, with their metrics' cells and their parts."""

    spec: ExperimentSpec
    rows: Rows
    units: Units
    shares: Mapping[str, float]  # of each arm by plan, the control first
    covariates: Mapping[str, list[str]]  # of each metric in `units.outcomes`
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    on_where: tuple[str, ...] = ()  # the notes that concern data.where
    waiting: str | None = None  # the note that no unit's window has closed
    trigger: Triggered | None = None  # with one, `units.exposed` is each unit's first trigger
    joined: tuple[Joined, ...] = ()  # the event tables, for an effect's breakdowns

    # `replace` drops this, so a changed population never shows the figures of the original.
    _part: "_Part | None" = field(default=None, init=False, repr=False, compare=False)

    @property
    def everyone(self) -> "Population":
        """All units, whether or not they met a trigger."""
        return self.trigger.everyone if self.trigger else self

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        """The cells of each metric in `units.outcomes`."""
        pooled = self._part.summaries() if self._part else None
        if pooled is None:
            return summarize(self.units, list(self.shares), self.covariates)
        return pooled

    def by_phase(self) -> Mapping[datetime | None, "Population"]:
        """Each phase that has units, by its start, with its own shares."""
        if not self.spec.phases or not size_of(self):
            return {None: self}
        return self._part.phases if self._part else self._phases

    def by_segment(self, column: str) -> dict[str | None, "Population"]:
        """Each level that has units, the blank last. The column is no covariate within them."""
        label = self.units.covariates.categories[column]
        covariates = {k: [x for x in own if x != column] for k, own in self.covariates.items()}
        keyed = _KeyedReduction(replace(self, covariates=covariates), self.units.table, label)
        return {
            level: keyed.part(is_blank(label) if level is None else label.eq(text(level)), [level])
            for level in sorted(keyed.levels, key=lambda x: (x is None, natural_order(x or "")))
        }

    def cumulative(self, days: Sequence[date]) -> dict[date, "Population"]:
        """The units first exposed by the end of each day. The days are in order."""
        assert self.units.exposed, "only units with calendar times have days"
        if not days:
            return {}
        seconds, zone = self.units.exposed.seconds, self.spec.data.zone
        ends = [datetime.combine(day + timedelta(1), time(), zone).timestamp() for day in days]
        times, stage = Projection("exposed", keep_all=True), exp.case()
        for index, end in enumerate(ends):
            stage = stage.when(times.add(seconds) < number(end), exp.convert(index), copy=False)
        keyed = _KeyedReduction(self, times.of(self.units.table), stage)
        return {
            day: keyed.part(seconds < number(end), range(index + 1))
            for index, (day, end) in enumerate(zip(days, ends, strict=True))
        }

    @cached_property
    def _phases(self) -> Mapping[datetime | None, "Population"]:
        return _KeyedReduction(self, self.units.table).part(exp.true(), [None]).by_phase()


@dataclass(frozen=True)
class _Part:
    """What a part of a population takes from the keyed queries of the whole."""

    reduction: "_KeyedReduction"
    index: int | None  # among the pooled parts; None where it is empty or spans phases
    closed: Mapping[str, int]  # the units whose window has closed, by metric
    phases: dict[datetime | None, Population] = field(default_factory=dict)

    def summaries(self) -> Mapping[str, Summary] | None:
        if self.index is None or self.reduction.summaries is None:
            return None
        return self.reduction.summaries[self.index]


class _KeyedReduction:
    """Counts and cells by phase and by one more key, from which all parts are pooled."""

    def __init__(self, whole: Population, table: Table, key: Expr | None = None) -> None:
        units, columns = whole.units, Projection("part", keep_all=True)
        self._whole, self._has_key = whole, key is not None
        self._phase = phase_number(whole.spec, whole) if whole.spec.phases else None
        self._keys = tuple(columns.add(own) for own in (self._phase, key) if own is not None)
        self._table = columns.of(table)
        self._parts: list[list[KeyValues]] = []
        measures = [count_units(units.weight), *map(count_where, units.closed.values())]
        found = self._table.fetch(measures, [units.arm, *self._keys], _MOST_COUNTS)
        # For each combination of the keys: by arm, the units and those with each window closed.
        self._counts: dict[KeyValues, dict[str | None, list[int]]] = {}
        for arm, *row in zip(*(array.tolist() for array in found), strict=True):
            values, counts = tuple(row[: len(self._keys)]), row[len(self._keys) :]
            self._counts.setdefault(values, {})[arm] = counts

    @property
    def levels(self) -> set[Any]:
        """The key's values among the units that have an arm."""
        return {values[-1] for values, by_arm in self._counts.items() if set(by_arm) - {None}}

    @cached_property
    def summaries(self) -> list[dict[str, Summary]] | None:
        """Of every part; None if the cells are so many that each part needs its own query."""
        whole, partition = self._whole, Partition(self._keys, self._parts)
        units = replace(whole.units, table=self._table)
        try:
            return summarize_parts(units, list(whole.shares), whole.covariates, partition)
        except TooManyGroupsError:
            return None

    def part(self, condition: Expr, levels: Collection[Any]) -> Population:
        """The units that meet the condition, which are those with these levels of the key."""
        whole = self._whole
        own = [values for values in self._counts if not self._has_key or values[-1] in levels]
        part, link = self._restricted(condition, own, whole.shares, self._phase is None)
        for index, start in enumerate(phase_starts(whole.spec)):
            within = [values for values in own if values[0] == index]
            if self._phase is not None and any(set(self._counts[x]) - {None} for x in within):
                shares = phase_shares(whole.spec, whole.shares, index)
                both = all_of([condition, self._phase.eq(index)])
                phase, inner = self._restricted(both, within, shares, True)
                link.phases[start] = inner.phases[start] = phase
        return part

    def _restricted(
        self, condition: Expr, own: list[KeyValues], shares: Mapping[str, float], is_pooled: bool
    ) -> tuple[Population, _Part]:
        units, per_arm, crossing = self._whole.units, Counter[str](), 0
        closed = dict.fromkeys(units.closed, 0)
        for arm, (count, *ended) in (row for x in own for row in self._counts[x].items()):
            if arm is None:
                crossing += count
                continue
            per_arm[arm] += count
            for name, more in zip(units.closed, ended, strict=True):
                closed[name] += int(more)
        row_values = {
            name: replace(rows, table=rows.table.where(condition)) if rows.id is None else rows
            for name, rows in units.row_values.items()
        }
        table = units.table.where(condition)
        units = replace(
            units, table=table, per_arm=dict(per_arm), crossing=crossing, row_values=row_values
        )
        link = _Part(self, len(self._parts) if is_pooled and own else None, closed)
        if link.index is not None:
            self._parts.append(own)
        part = replace(self._whole, units=units, shares=shares)
        object.__setattr__(part, "_part", link)
        return part, link


@contextmanager
def open_experiment(inputs: Inputs) -> Iterator[Population]:
    """Open an experiment whose arms are the labels in data.arm."""
    spec = inputs.spec
    required(inputs.source.source, "data.source")
    name = required(spec.data.arm, "data.arm")
    with open_source(inputs, {name: "data.arm"}) as (source, notes):
        arm = source.columns[name]
        rows = read_rows(source, spec, arm)
        yield _population(inputs, rows, planned_shares(spec, rows.per_arm, arm.name), notes)


@contextmanager
def open_history(inputs: Inputs, where: TableLocation | None = None) -> Iterator[Population]:
    """Open rows without arms; by default those of data.history."""
    with open_source(inputs, {}, where or inputs.history) as (source, notes):
        rows = read_rows(source, inputs.spec, Column("arm", text(EVERYONE), ColumnType.TEXT))
        yield _population(inputs, rows, {EVERYONE: 1.0}, notes, is_history=True)


@contextmanager
def open_source(
    inputs: Inputs, arm_columns: Mapping[str, str], where: TableLocation | None = None
) -> Iterator[tuple[Source, SourceNotes]]:
    """Open a table, with notes. `arm_columns` maps each to the key that names it."""
    spec, where = inputs.spec, where or inputs.source
    source, wanted = required(where.source, where.key), wanted_columns(spec, arm_columns)
    require_metrics(spec)
    require_rows_suffice(spec)
    require_exposures(spec)
    require_metrics_fit_rows(spec)
    with open_chosen(source, wanted, spec.data, where.folder, where.key) as (chosen, notes):
        opened, on_as_of = (
            (chosen, ()) if where.key == "data.history" else up_to_as_of(chosen, spec)
        )
        yield opened, SourceNotes(notes, on_as_of)


def read_population(
    inputs: Inputs,
    source: Source,
    arm: Column,
    shares: Mapping[str, float],
    notes: SourceNotes,
    levels: Sequence[Expr] = (),
) -> Population:
    """Reduce an open table to its units, once a design has read their arms and shares."""
    return _population(inputs, read_rows(source, inputs.spec, arm, levels), shares, notes)


def require_closed_windows(population: Population) -> None:
    """For the commands that, unlike an analysis, have nothing to say without an outcome."""
    if population.waiting:
        raise ArmwiseError(population.waiting)


def require_unit_totals(units: Units, names: Sequence[str]) -> None:
    """Refuse a payback on metrics that are not totals per unit."""
    for name in names:
        if units.outcomes[name].denominator:
            raise ArmwiseError(
                f"Payback needs each unit's total, but metrics.{name} is a mean over several rows "
                "or events of a unit. Make it a sum, of a column that holds each amount once."
            )


def _population(
    inputs: Inputs,
    rows: Rows,
    shares: Mapping[str, float],
    notes: SourceNotes,
    is_history: bool = False,
) -> Population:
    spec, rows = inputs.spec, as_weighted(rows, inputs.spec)
    units = read_units(rows, spec.data, spec.metrics)
    tables = read_event_tables(inputs, rows, units, is_history)
    if spec.trigger is None:
        return _adjusted(spec, rows, with_events(spec, tables, units), shares, notes)
    met = (
        tables.triggers(units) if spec.trigger.events else triggers_in_rows(rows, units, spec.data)
    )
    if not met.units.table.has(all_of([met.is_triggered, is_known(units.arm)])):
        where = (
            f"events.{spec.trigger.events} from its exposure on"
            if spec.trigger.events
            else "its own"
        )
        raise ArmwiseError(
            f"No unit met the trigger: none has a matching row of {where}. Check trigger.where, "
            "and that the ids and the times are those of this experiment."
        )
    logged = with_events(spec, tables, met.units)
    everyone = _adjusted(spec, rows, logged, shares, notes)
    events = with_events(spec, tables, triggered_units(met, rows, spec.data, spec.metrics), True)
    found = _adjusted(spec, rows, replace(events, checks=logged.checks), shares, notes)
    trigger = Triggered(everyone, met, events.before_trigger)
    return replace(found, notes=(*_on_trigger(found, everyone), *found.notes), trigger=trigger)


def _on_trigger(triggered: Population, everyone: Population) -> Iterator[str]:
    rows, count, share = triggered.rows, size_of(triggered), size_of(triggered) / size_of(everyone)
    yield (
        f"Only the units that met the trigger count: {count:,} of "
        f"{counted(size_of(everyone), 'unit')} ({percent(share, share)})."
    )
    own = [name for name, metric in triggered.spec.metrics.items() if metric.reads_own_rows]
    if own and rows.repeats and (rows.trigger is None or rows.time is None):
        yield f"In {joined(own)}, a triggered unit's rows from before the trigger count too."


def _adjusted(
    spec: ExperimentSpec,
    rows: Rows,
    events: WithEvents,
    shares: Mapping[str, float],
    on_source: SourceNotes,
) -> Population:
    """The units with their caps and their derived covariates."""
    units, on_caps = with_caps(events.units, spec)
    units = stored(with_earlier(units, events.earlier, spec), spec)
    units, on_models = with_predicted(units, spec)
    outcomes = {name: units.outcomes[name] for name in spec.metrics if name in units.outcomes}
    covariates = {
        name: units.covariates.usable_for(spec.metrics[name], spec.data.strata) for name in outcomes
    }
    checks = (*events.checks, *filter(None, [predictor_balance(units, list(shares), spec)]))
    notes = (*on_source.on_where, *on_source.on_as_of, *rows.notes, *units.covariates.notes)
    notes += (*events.notes, *on_caps, *on_models)
    units = replace(units, outcomes=outcomes)
    return Population(
        spec,
        rows,
        units,
        shares,
        covariates,
        checks,
        notes,
        on_source.on_where,
        events.waiting,
        joined=events.joined,
    )


def size_of(population: Population) -> int:
    """The number of units that have one arm."""
    return sum(population.units.per_arm.values())


def measured_size(population: Population, metrics: Iterable[str]) -> int:
    """The fewest units whose window has closed, in any of these metrics."""
    units, part = population.units, population._part
    if part:
        return min([size_of(population), *(part.closed[x] for x in metrics if x in part.closed)])
    closed = [units.closed[name] for name in metrics if name in units.closed]
    counts = [count_where(all_of([is_known(units.arm), condition])) for condition in closed]
    return int(min([size_of(population), *units.table.summarize(counts)]))


def arms_of(population: Population) -> tuple[Arm, ...]:
    """Each arm's units and planned share, the control first."""
    return tuple(
        Arm(arm=label, units=population.units.per_arm.get(label, 0), planned_share=share)
        for label, share in population.shares.items()
    )


def phase_starts(spec: ExperimentSpec) -> list[datetime | None]:
    """The start of each phase; None for the first."""
    return [None, *(in_zone(phase.start, spec.data.zone) for phase in spec.phases)]


def phase_number(spec: ExperimentSpec, population: Population) -> Expr:
    """Each unit's phase, counted from 0. Its exposure decides that, even with a trigger."""
    phase, exposed = exp.convert(0), population.everyone.units.exposed
    for index, start in enumerate(filter(None, phase_starts(spec)), 1):
        if exposed is None:
            raise ArmwiseError("[[phases]] need each unit's date. Set data.time to that column.")
        phase = when(exposed.seconds >= number(start.timestamp()), exp.convert(index), phase)
    return phase


def phase_shares(
    spec: ExperimentSpec, first: Mapping[str, float], phase: int
) -> Mapping[str, float]:
    """Each arm's planned share in a phase; `first` are those of phase 0."""
    if not phase:
        return first
    split = spec.phases[phase - 1].split
    if unplanned := [arm for arm in first if not match_label(arm, split)]:
        raise ArmwiseError(
            f"The data hold {listed(unplanned)}, but [[phases]] list only {listed(split)}. "
            "Give every arm its share in every phase."
        )
    return {arm: split[match_label(arm, split) or ""] / sum(split.values()) for arm in first}
