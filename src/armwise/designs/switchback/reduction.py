"""Reducing a table's rows to the moments of each region in each window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.neighbours import read_neighbours
from armwise.designs.switchback.placement import AMBIGUOUS, BURNT, MEASURED, OUTSIDE, Placement
from armwise.designs.switchback.stats.panel import PanelOutcome, Reach, SliceSums, per_row, per_unit
from armwise.designs.switchback.stats.slices import default_carryover, slices_per_window
from armwise.designs.switchback.timed_rows import TimedRows
from armwise.errors import ArmwiseError
from armwise.io.clock import DAY
from armwise.reduce.activity import Activity
from armwise.reduce.caps import capped
from armwise.reduce.covariates import Covariates, level_indicators
from armwise.reduce.moments import Grouped, MetricVariables, Request, plans_for, reduce_to_moments
from armwise.reduce.predictions import Folding, Task, every_column, with_predictions
from armwise.reduce.rows import Numbers, Rows
from armwise.reduce.units import Units, read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import Expr, call, is_blank, number, text, when
from armwise.stats.cells import NUMERATOR
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, Mask, Moments
from armwise.text import counted, quoted
from armwise.workflows.duplicates import WindowCopies, among_windows

_MOST_UNKNOWN = 0.1
_MOST_GROUPS = 8_000_000


@dataclass(frozen=True)
class MetricMoments:
    """One metric's moments in every unit."""

    moments: Moments  # of each unit: numerator, denominator, covariates
    offset: float
    covariates: tuple[str, ...]  # the name behind each covariate variable
    is_total: bool  # a sum or a count per unit, not a ratio over rows
    slices: SliceSums | None = None  # None where a unit's rows are not spread over its window

    @property
    def is_binary(self) -> bool:
        """Whether the rows vary just as ones and zeros with their mean would."""
        overall = self.moments.pool()
        level = overall.mean[0, NUMERATOR] + self.offset
        expected = overall.count[0] * level * (1 - level)
        return bool(expected > 0 and np.isclose(overall.squares[0, NUMERATOR], expected, 1e-9, 0))

    def only(self, units: Mask) -> "MetricMoments":
        """The moments with the other units emptied."""
        moments = self.moments.take(units).pool(np.flatnonzero(units), len(units))
        return replace(self, moments=moments, slices=self.slices and self.slices.only(units))

    def pooled(self, unit: Indices) -> "MetricMoments":
        """Add up the units that share a new number."""
        slices = self.slices and self.slices.pooled(unit)
        return replace(self, moments=self.moments.pool(unit), slices=slices)


@dataclass(frozen=True)
class UnitSummaries:
    """All that is kept of the rows. A unit is a region in a window."""

    grid: Grid
    active: Mask  # the units within the span of the data
    rows: Floats  # measured in each unit
    logged: Floats  # (units, labels): those rows by their arm in the table
    labels: list[str | None]
    metrics: Mapping[str, MetricMoments]
    unscheduled: int  # rows within the schedule's span that fall in no unit
    unknown_regions: tuple[str, ...]  # regions of the data that the grid lacks
    notes: tuple[str, ...]
    activity: Activity  # of the whole table, in the test or not
    predictors: Mapping[str, MetricMoments] = field(default_factory=dict)  # for their balance check
    copies: tuple[WindowCopies, ...] = ()
    reach: Reach = field(default_factory=Reach)

    def outcome(self, metric: str, known: Mask) -> PanelOutcome:
        """A metric's outcome in every unit. `known` marks the units whose arm is known."""
        item, layout, active = self.metrics[metric], self.grid.layout, self.active
        if not item.is_total:
            outcome = per_row(item.moments, item.offset, layout, active, item.slices)
            return replace(outcome, reach=self.reach)
        # Windows that are always empty, such as nights, do no harm; those empty by chance do.
        place = layout.region * (layout.slot.max() + 1) + layout.slot
        unknown = np.count_nonzero(active & (np.bincount(place, known)[place] > 0) & ~known)
        if unknown > _MOST_UNKNOWN * known.sum():
            raise NotEstimableError(
                f"There is no estimate: {unknown:,} windows have no rows, so their arm is unknown. "
                "Set switchback.schedule to count them as zero."
            )
        # A unit whose every outcome was dropped is unknown, not zero.
        included = active & known & ((item.moments.count > 0) | (self.rows == 0))
        outcome = per_unit(item.moments, item.offset, layout, active, included, item.slices)
        return replace(outcome, reach=self.reach)

    def merged(self, group: Indices) -> tuple["UnitSummaries", Indices]:
        """Pool each group of regions into one. Also gives each old unit's new number."""
        grid, unit = self.grid.merged(group)
        logged = np.zeros((len(grid.start), len(self.labels)))
        np.add.at(logged, unit, self.logged)
        metrics, predictors = (
            {name: item.pooled(unit) for name, item in each.items()}
            for each in (self.metrics, self.predictors)
        )
        active = np.bincount(unit, self.active) > 0
        changes = {"active": active, "rows": logged.sum(axis=1), "logged": logged}
        copies = tuple(own.pooled(unit) for own in self.copies)
        merged = replace(self, grid=grid, metrics=metrics, predictors=predictors, copies=copies)
        reach = replace(self.reach, neighbours=group[self.reach.neighbours])
        return replace(merged, reach=reach, **changes), unit

    def only(self, units: Mask) -> "UnitSummaries":
        """The summaries as if the other units had not been run."""
        metrics, predictors = (
            {name: item.only(units) for name, item in each.items()}
            for each in (self.metrics, self.predictors)
        )
        kept = replace(self, rows=self.rows * units, logged=self.logged * units[:, None])
        return replace(kept, active=self.active & units, metrics=metrics, predictors=predictors)

    def without_outages(self, spec: ExperimentSpec) -> "UnitSummaries":
        """Drop the windows that an outage reaches, and those from before their region joined."""
        out = self.grid.left_out(spec)
        if not (self.active & out).any():
            return self
        if not self.rows[~out].any():
            raise ArmwiseError("planning.outages reaches every window with rows. Correct it.")
        lost = (self.active & out & self.grid.has_joined).sum()
        notes = [f"Left out: {counted(lost, 'unit')} in planning.outages."] if lost else []
        return replace(self.only(~out), notes=(*self.notes, *notes))

    def with_neighbours(self, spec: ExperimentSpec, home: Path) -> "UnitSummaries":
        """Let each arm reach the regions that switchback.neighbours pairs with its own."""
        if not spec.switchback.neighbours:
            return self
        pairs = read_neighbours(spec.switchback.neighbours, home, spec.data, self.grid.regions)
        return replace(self, reach=replace(self.reach, neighbours=pairs))

    def with_regions_ranked(self, together: bool) -> "UnitSummaries":
        """Order the regions by their data, or pool them if they switch `together`."""
        region = self.grid.region
        return self.merged(self.ranks(region) * (not together))[0]

    def ranks(self, group: Indices, *details: Indices) -> Indices:
        """Rank groups of units by their data, so that seeded draws do not depend on names."""
        facts = np.column_stack([self.grid.span, *details, self.rows.astype(np.intp)])
        in_order = facts[np.lexsort([*facts.T[::-1], group])]
        own = np.split(in_order, np.cumsum(np.bincount(group))[:-1])
        # With a row per unit, only outcomes tell groups apart.
        spread = next(iter(self.metrics.values())).moments.pool(group).squares[:, NUMERATOR]
        return np.argsort(sorted(range(len(own)), key=lambda i: (own[i].T.tolist(), spread[i])))


def reach_of(spec: ExperimentSpec, window: float) -> Reach:
    """The carryover to allow for after windows of so many seconds."""
    stated, burn_in = spec.planning.carryover, spec.switchback.burn_in.total_seconds()
    usual = 0.0 if burn_in else default_carryover(window)
    return Reach(usual if stated is None else stated.total_seconds(), burn_in)


def summarize_units(
    spec: ExperimentSpec, table: TimedRows, grid: Grid, *, whole_windows: bool = False
) -> UnitSummaries:
    """Reduce rows to the moments of each unit of the grid.

    `whole_windows` is for a history: no burn-in or burn-out, and no note on rows beyond the grid.
    """
    if table.instants.dates_only and np.median(grid.end - grid.start) < 0.9 * DAY:
        raise ArmwiseError(
            f"Column {quoted(spec.data.time)} holds dates without times, so its rows cannot be "
            "placed in windows shorter than a day. Set data.time to a column with times."
        )
    burns = (spec.switchback.burn_in.total_seconds(), spec.switchback.burn_out.total_seconds())
    window = float(np.median(grid.end - grid.start))
    parts = slices_per_window(window, len(grid.start))
    cuts = (0, 0, 1) if whole_windows else (*burns, parts)
    placement = Placement(table, grid, bool(spec.data.region), *cuts)
    counts, metrics, predictors, notes = _reduce(spec, table.rows, placement, len(grid.start))
    (unit, fate), region_of = placement.locate(counts), placement.region_of
    size, arm, used = counts.moments.count, counts.keys[-1], fate == MEASURED
    if not used.any():
        raise ArmwiseError(_why_no_rows(table, grid, fate))
    logged = np.zeros((len(grid.start), len(arm.levels)))
    np.add.at(logged, (unit[used], arm.level[used]), size[used])
    rows = logged.sum(axis=1)
    by_slice = placement.by_slice(counts.take(used), unit[used], size[used])
    # A table with a row per window dates them all alike, and tells nothing of the time within.
    if np.count_nonzero(by_slice.any(axis=0)) == 1:
        metrics = {name: replace(item, slices=None) for name, item in metrics.items()}

    # Windows before the first row or after the last have not been run, so they are not zeros.
    active = (grid.end > grid.start[rows > 0].min()) & (grid.start < grid.end[rows > 0].max())
    beyond = 0 if whole_windows else table.rows.count - table.strays - size.sum()
    windows = (grid.region, grid.start, grid.end)
    has_arms = table.rows.per_arm or spec.switchback.schedule
    copies = among_windows(spec, table.rows, table.instants, region_of, windows) if has_arms else ()
    return UnitSummaries(
        grid=grid,
        active=active,
        rows=rows,
        logged=logged,
        labels=arm.levels,
        metrics=metrics,
        unscheduled=int(size[fate == OUTSIDE].sum()),
        unknown_regions=tuple(sorted(set(table.labels) - set(region_of)))
        if spec.data.region
        else (),
        notes=(*table.notes, *_notes(beyond, size[fate == AMBIGUOUS].sum()), *notes),
        activity=table.activity,
        copies=copies,
        predictors=predictors,
        reach=reach_of(spec, window),
    )


def _reduce(
    spec: ExperimentSpec, rows: Rows, placement: Placement, count: int
) -> tuple[Grouped, dict[str, MetricMoments], dict[str, MetricMoments], list[str]]:
    """In one scan: rows by logged arm, and each metric's and predictor's moments in `count` units.

    A predictor is reduced as the one covariate of a metric that has it. The notes come last.
    """
    own = replace(
        read_units(rows, spec.data, spec.metrics, by_rows=True),
        covariates=Covariates(_as_numeric(rows), {}),
    )
    units, notes = _capped_and_predicted(
        own.over(placement.table), rows, placement.is_measured, placement.folding, spec
    )
    usable = {
        name: units.covariates.usable_for(item, spec.data.strata)
        for name, item in spec.metrics.items()
    }
    owners = {name: owner for owner, metric in spec.metrics.items() for name in metric.predictors}
    # Rough centres come sooner from the rows before their join, unless predictions were added.
    units, table = (units if owners else units.over(rows.table)), units.table
    of_metrics, of_predictors = plans_for(units, usable), {}
    if owners:
        owned = replace(units, outcomes={name: units.outcomes[owners[name]] for name in owners})
        of_predictors = plans_for(owned, {name: [name] for name in owners})
    requests = [Request((), (*placement.keys, rows.arm), third=False)] + [
        Request(plan.variables, (*placement.keys, plan.outcome.presence_key), third=False)
        for plan in (*of_metrics.values(), *of_predictors.values())
    ]
    answers = iter(reduce_to_moments(table, requests, _MOST_GROUPS))

    def pooled(plan: MetricVariables, metric: str) -> MetricMoments:
        grouped = next(answers)
        unit, fate = placement.locate(grouped)
        kept = (fate == MEASURED) & (grouped.keys[-1].per_group() > 0)
        grouped, unit = grouped.take(kept), unit[kept]
        rows, means = grouped.moments.count, grouped.moments.mean
        sums = (placement.by_slice(grouped, unit, x) for x in (rows, rows[:, None] * means))
        slices = SliceSums(next(sums), next(sums), placement.exposure)
        names, is_total = tuple(name for name, _ in plan.numeric), spec.metrics[metric].is_total
        return MetricMoments(
            grouped.moments.pool(unit, count), plan.offset, names, is_total, slices
        )

    counts = next(answers)
    metrics = {name: pooled(plan, name) for name, plan in of_metrics.items()}
    predictors = {name: pooled(plan, owners[name]) for name, plan in of_predictors.items()}
    return counts, metrics, predictors, notes


def _capped_and_predicted(
    units: Units, rows: Rows, measured: Expr, folding: Folding, spec: ExperimentSpec
) -> tuple[Units, list[str]]:
    """Cap the rows' outcomes and add predictions. Only `measured` rows set caps or train models."""
    outcomes, tasks, notes = dict(units.outcomes), {}, []
    for name, metric in spec.metrics.items():
        if metric.cap:
            outcomes[name], note = capped(
                units.table.where(measured), outcomes[name], name, metric, "row"
            )
            notes.append(note)
        if metric.predictors:
            names = dict.fromkeys([*metric.predictors, *spec.covariates_of(metric)])
            tasks[name] = Task(
                outcomes[name],
                [rows.covariates[item].value for item in names if item in rows.covariates],
                [rows.categories[item] for item in names if item in rows.categories],
            )
    units = replace(units, outcomes=outcomes)
    if not tasks:
        return units, notes
    order = every_column(units.table, last=rows.arm)
    found = with_predictions(units.table, tasks, measured, order, spec.seed, "row", folding)
    return found.added_to(units, spec.metrics), [*notes, *found.notes]


def _as_numeric(rows: Rows) -> Mapping[str, tuple[Numbers, ...]]:
    """Blanks and categories as indicators, since a unit holds rows of several levels."""
    numeric: dict[str, tuple[Numbers, ...]] = {}
    for name, numbers in rows.covariates.items():
        blank = Numbers(when(is_blank(numbers.value), number(1), number(0)))
        numeric[name] = (numbers, blank) if numbers.blanks else (numbers,)
    for name, label in rows.categories.items():
        levels = level_indicators(rows.table, call("COALESCE", label, text("")))
        numeric[name] = tuple(map(Numbers, levels))
    return numeric


def _why_no_rows(table: TimedRows, grid: Grid, fate: Indices) -> str:
    if (fate == BURNT).any():
        return (
            "Every row falls in a burn-in or a burn-out. Shorten those; a table with one row "
            "per window must have them applied already."
        )
    instants = (table.instants.first, table.instants.last, grid.start.min(), grid.end.max())
    first, last, start, end = (
        f"{datetime.fromtimestamp(x, grid.origin.tzinfo):%Y-%m-%d %H:%M}" for x in instants
    )
    return (
        f"No row falls in a window: the rows run from {first} to {last}, and the windows from "
        f"{start} to {end}. Check switchback.start, the schedule and data.timezone."
    )


def _notes(before_or_after: float, ambiguous: float) -> tuple[str, ...]:
    reasons: Sequence[tuple[float, str]] = [
        (before_or_after, "from before or after the test"),
        (ambiguous, "from the hour that the clocks repeated, whose times have no offset"),
    ]
    return tuple(f"Left out: {counted(rows, 'row')} {why}." for rows, why in reasons if rows)
