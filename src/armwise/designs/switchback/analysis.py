"""A switchback, from its table to its verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np

from armwise.designs.switchback import checks
from armwise.designs.switchback.chart_data import units_seen
from armwise.designs.switchback.checks import few_windows_decide, predictor_balance
from armwise.designs.switchback.data import SwitchbackData, read_switchback
from armwise.designs.switchback.effects import estimated, unestimated, with_plain_values
from armwise.designs.switchback.estimators import WEIGHTING, Methods, measure_of
from armwise.designs.switchback.grid import Grid, day_starts
from armwise.designs.switchback.reduction import UnitSummaries
from armwise.designs.switchback.result import SwitchbackResult
from armwise.designs.switchback.stats import randomizer
from armwise.designs.switchback.stats.randomizer import FEWEST_UNITS
from armwise.io.clock import DAY, HOUR
from armwise.reduce.activity import Activity
from armwise.reduce.filters import stated_as_of
from armwise.results.analysis import Arm, Check, SwitchbackEffect
from armwise.results.figures import as_total
from armwise.results.verdict import Verdict, decide
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_choice
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK
from armwise.text import counted, listed
from armwise.workflows.cumulative_effects import Stages, evenly, with_paths
from armwise.workflows.effects import DEFAULT, declined, with_notes
from armwise.workflows.interim import InterimAnalysis, corrected

# Each point refits the model, so there is a path only where it is of use: under sequential looks.
_POINTS = 7
# A test has ended if it lacks no more than this share of a day's rows, or so few that chance
# explains it: the rows that were due after a table's last exceed five once in 150 times.
_NEGLIGIBLE_SHARE, _BY_CHANCE = 0.02, 5
_TIMES_FEWER = 10  # than usual, at which rows are a trickle
_COMPARED = 7  # earlier days or weeks


def look_at(spec: ExperimentSpec, observed: UnitSummaries) -> InterimAnalysis:
    grid, units = observed.grid, int(observed.active.sum())
    if (end := planned_end(spec, grid)) is None:
        return InterimAnalysis.at(spec, units)
    has_ended, origin = _reaches(spec, observed.activity, grid, end), grid.origin.timestamp()
    if spec.analysis.planned_units:
        return InterimAnalysis.at(spec, units, has_ended=has_ended)
    now = min(grid.end[observed.active].max(), end)
    if not has_ended:  # the window that holds the last row may have only begun
        now = min(now, max(np.ceil(observed.activity.end / HOUR) * HOUR, origin + HOUR))
    return InterimAnalysis.at(spec, (now - origin) / DAY, (end - origin) / DAY, has_ended)


def planned_end(spec: ExperimentSpec, grid: Grid) -> float | None:
    """By switchback.days and analysis.planned_units, whichever is later; else by the schedule."""
    settings, units, ends = spec.switchback, spec.analysis.planned_units, []
    if settings.days:
        ends.append(day_starts(grid.origin, settings.days)[-1])
    if units and units <= len(grid.end):
        ends.append(np.sort(grid.end)[units - 1])
    elif units:
        origin = grid.origin.timestamp()
        ends.append(origin + (grid.end.max() - origin) * units / len(grid.end))
    if not settings.schedule:
        return float(max(ends)) if ends else None
    # A schedule may close for the night, but one that stops days short is still to be extended.
    end, closing = max(ends, default=np.inf), grid.end.max()
    return float(min(end, closing) if not ends or end - closing < DAY else end)


def _reaches(spec: ExperimentSpec, hours: Activity, grid: Grid, end: float) -> bool:
    """Whether the rows run to `end`, or stop only for hours that are quiet on other days too."""
    # A table with a row per region and period has no chance in its numbers of rows.
    is_regular = np.unique(hours.rows, return_counts=True)[1].max() >= 0.9 * len(hours.rows)
    last_start = grid.start[grid.start < end].max(initial=-np.inf)
    is_by_window = is_regular and len(hours.rows) <= grid.span.max() + 1 and grid.end.max() >= end
    if is_by_window and hours.end >= last_start:
        return True
    is_cut = (stated_as_of(spec) or end) < end - 60
    total = np.cumsum(hours.rows)
    daily = total[-1] / max((hours.end - hours.first[0]) / DAY, 1)
    allowed = max(_NEGLIGIBLE_SHARE * daily, 0.5 if is_regular or is_cut else _BY_CHANCE)
    # Each late hour is tried as the true last one, since the few rows after it may be misdated.
    later = total[-1] - total
    tried = np.flatnonzero((hours.last < end) & (later <= total[-1] / _TIMES_FEWER))
    if not tried.size:
        return True
    usual = _usual_rows(hours, hours.last[tried], end, grid)
    return bool((usual <= allowed + _TIMES_FEWER * later[tried]).all())


def _usual_rows(hours: Activity, starts: Floats, end: float, grid: Grid) -> Floats:
    """The rows between each start and `end` in earlier weeks, or failing those, on earlier days."""
    total, tick = np.cumsum(hours.rows), 1e-3
    times = np.column_stack([hours.first - tick, hours.last]).ravel()
    so_far = np.column_stack([total - hours.rows, total]).ravel()
    usual: Floats = total[-1] * (end - starts) / max(hours.end - hours.first[0], HOUR)
    if end - hours.end > WEEK * DAY:
        return usual
    closing = datetime.fromtimestamp(end, grid.origin.tzinfo)
    for period in (1, WEEK):
        earlier = (closing - timedelta(days=period * back) for back in range(1, _COMPARED + 1))
        ends = np.array([moment.timestamp() for moment in earlier])[:, None]
        begins = ends - (end - starts)
        rows = np.interp(ends - tick, times, so_far) - np.interp(begins, times, so_far)
        known = (begins >= hours.first[0] - tick) & (ends <= starts + tick)
        if (some := known.any(axis=0)).any():
            usual[some] = np.nanmedian(np.where(known, rows, np.nan)[:, some], axis=0)
    return usual


def earlier_trials(
    trial: SwitchbackData, look: InterimAnalysis
) -> Iterator[tuple[date, SwitchbackData, InterimAnalysis]]:
    points, observed = look.stated.analysis.path_points, trial.summaries
    if points is None:
        points = _POINTS if look.is_sequential else 0
    day, first = observed.grid.layout.day, observed.grid.origin.toordinal()
    days = [date.fromordinal(first + number) for number in np.unique(day[observed.active])]
    for last in evenly(days, points):
        kept = day <= last.toordinal() - first
        so_far = observed.only(kept)
        then = replace(trial, summaries=so_far, arms=np.where(kept, trial.arms, -1))
        yield last, then, look.earlier(min(look_at(look.stated, so_far).size, look.size))


ByMethod = dict[str, list[SwitchbackEffect]]


def analyze(inputs: Inputs, method: str) -> SwitchbackResult:
    spec = inputs.spec
    require_choice(method, [*WEIGHTING, "all"], "a switchback method")
    trial, alpha = read_switchback(inputs), spec.analysis.alpha
    observed, look = trial.summaries, look_at(spec, trial.summaries)
    period = randomizer.period_of(observed.grid.layout, trial.arms, len(trial.shares))
    shown = list(WEIGHTING) if method == "all" else [method]
    # The checks always rest on the default, whichever method is shown.
    by_method: ByMethod = {name: [] for name in (DEFAULT, *shown)}
    fitted: dict[str, Methods] = {}
    for name in spec.metrics:
        effects, methods = _effects_on(look.spec, trial, name, list(by_method), not period)
        fitted |= {name: methods} if methods else {}
        for key, found in effects.items():
            by_method[key] += found
    results = {key: _judged(effects, look) for key, effects in by_method.items()}
    if not period:
        results[shown[0]] = with_paths(results[shown[0]], _stages(trial, look, shown[0]))

    counted_units = np.bincount(trial.arms[observed.active & (trial.arms >= 0)])
    planned = [
        Arm(arm=label, units=int(units), planned_share=share)
        for (label, share), units in zip(trial.shares.items(), counted_units, strict=True)
    ]

    def redo(fewer: SwitchbackData) -> Sequence[SwitchbackEffect]:
        return _judged(_effects(fewer, look, shown[0]), look)

    carryover = checks.carryover(trial, fitted, results[DEFAULT])
    possible_checks = (
        checks.unit_ratio(spec, trial, planned),
        checks.schedule(spec, trial, period),
        carryover,
        checks.repeated_rows(trial),
        None if period else checks.volume(spec, trial),
        None if period else checks.selection(spec, trial),
        None if period else checks.covariate_balance(spec, trial, fitted),
        None if period else predictor_balance(spec, trial),
        few_windows_decide(spec, trial, fitted, results[shown[0]], redo),
    )
    health = tuple(check for check in possible_checks if check)
    verdict = _verdict(results[shown[0]], results[DEFAULT], health, alpha)

    # A window without rows is a unit of a sum or a count, but not of a mean.
    analysed = observed.rows > 0
    for item in fitted.values():
        analysed |= item.measure.panel.size > 0
    units = np.bincount(trial.arms[analysed])
    order = {name: index for index, name in enumerate(spec.metrics)}
    return SwitchbackResult(
        **look.heading(method, verdict),
        rows=int(observed.rows.sum()),
        units=int(units.sum()),
        control=planned[0].arm,
        arms=tuple(
            replace(arm, units=int(count)) for arm, count in zip(planned, units, strict=True)
        ),
        effects=tuple(
            sorted((e for key in shown for e in results[key]), key=lambda e: order[e.metric])
        ),
        checks=health,
        notes=(*_notes(spec, trial, carryover is None and bool(fitted)), *look.notes),
        seen=units_seen(spec, trial),
    )


def _judged(
    effects: Sequence[SwitchbackEffect], look: InterimAnalysis
) -> tuple[SwitchbackEffect, ...]:
    def with_total_seen(effect: SwitchbackEffect) -> SwitchbackEffect:
        total = effect.with_carryover
        return replace(
            effect, with_carryover=total and replace(total, p_value=look.p_value(total.p_value))
        )

    return look.judged(list(map(with_total_seen, effects)))


def _stages(trial: SwitchbackData, look: InterimAnalysis, method: str) -> Stages:
    earlier = earlier_trials(trial, look)
    return {day: (then, _effects(so_far, then, method)) for day, so_far, then in earlier}


def _effects(trial: SwitchbackData, look: InterimAnalysis, method: str) -> list[SwitchbackEffect]:
    found = (_effects_on(look.spec, trial, name, [method], True) for name in look.spec.metrics)
    return [effect for by_method, _ in found for effect in by_method[method]]


def _effects_on(
    spec: ExperimentSpec, trial: SwitchbackData, name: str, wanted: list[str], is_random: bool
) -> tuple[ByMethod, Methods | None]:
    metric, known = spec.metrics[name], trial.arms >= 0
    effects = {
        method: [unestimated(name, metric, arm, method) for arm in list(trial.shares)[1:]]
        for method in wanted
    }
    try:
        methods = Methods(
            spec, measure_of(trial.summaries, name, metric, known), known, trial.randomizer
        )
        run = methods.measure.with_arms(trial.arms[None], len(trial.shares))
        effects = {key: with_plain_values(found, methods, run) for key, found in effects.items()}
        if not trial.randomizer.has_enough(run.arms, methods.measure.panel.filled)[0]:
            raise NotEstimableError(
                f"There is no estimate: an arm has under {FEWEST_UNITS} units with a value."
            )
    except NotEstimableError as error:
        return {
            key: [declined(effect, error) for effect in found] for key, found in effects.items()
        }, None
    if not is_random:
        return {key: list(map(_without_inference, found)) for key, found in effects.items()}, None
    names, kept = trial.summaries.metrics[name].covariates, methods.measure.kept
    used = {owner for owner, is_kept in zip(names, kept, strict=True) if is_kept}
    unused = [owner for owner in spec.covariates_of(metric) if owner not in used]
    note = (
        f"Left out as constant or repeating other covariates: {listed(unused)}." if unused else None
    )
    return {
        key: [with_notes(e, note) for e in estimated(found, methods, run)]
        for key, found in effects.items()
    }, methods


def _without_inference(effect: SwitchbackEffect) -> SwitchbackEffect:
    note = "This is the plain difference. Without a random schedule it has no error or p-value."
    return replace(
        effect, estimate=(effect.arm_value or 0.0) - (effect.control_value or 0.0), note=note
    )


def _verdict(
    effects: Sequence[SwitchbackEffect],
    defaults: Sequence[SwitchbackEffect],
    health: Sequence[Check],
    alpha: float,
) -> Verdict:
    """Where there is carryover, a launch brings more or less than the same-window effect."""
    if all(check.status == "pass" for check in health if check.name == "carryover"):
        return decide(effects, health, alpha)
    others = [check for check in health if check.name != "carryover"]
    totals = corrected([as_total(effect) for effect in defaults], alpha)
    verdict = decide(totals, health, alpha)
    if verdict.decision != "do_not_trust":
        return replace(verdict, words=f"{verdict.words} The changes here include carryover.")
    on_totals = decide(totals, others, alpha)
    if on_totals.decision == "do_not_trust":
        return verdict
    return replace(verdict, words=f"{verdict.words} Judged with carryover added: {on_totals.words}")


def _notes(
    spec: ExperimentSpec, trial: SwitchbackData, carryover_untested: bool
) -> tuple[str, ...]:
    notes = list(trial.summaries.notes)
    unknown = int((trial.summaries.active & (trial.arms < 0)).sum())
    if unknown and any(metric.is_total for metric in spec.metrics.values()):
        notes.append(
            f"Sums and counts leave out {counted(unknown, 'unit')} without rows, whose arm is "
            "unknown. Set switchback.schedule to count them as zero."
        )
    if carryover_untested:
        notes.append("There are too few adjacent units to test for carryover.")
    return tuple(notes)
