"""Health checks of a switchback."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from armwise.designs.switchback.data import SwitchbackData
from armwise.designs.switchback.estimators import Methods
from armwise.designs.switchback.intervals import predictor_owners
from armwise.designs.switchback.stats import randomizer
from armwise.designs.switchback.stats.design_based import DesignBasedModel
from armwise.designs.switchback.stats.panel import per_unit
from armwise.designs.units.adjustments import as_predictor_check
from armwise.reduce.arms import match_label
from armwise.results import figures
from armwise.results.analysis import Arm, Check, Effect, Status, SwitchbackEffect, status_of
from armwise.results.figures import p_phrase, percent
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.balance import REFERENCE, count_extreme
from armwise.stats.copies import Copies
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Mask, Moments
from armwise.text import counted, listed, quoted
from armwise.workflows import duplicates
from armwise.workflows.checks import JUDGE_BY_TOTALS, bonferroni, covariate_check, sample_ratio
from armwise.workflows.outliers import outliers_check

Problem = tuple[Status, str]

_MOST_MISMATCHED = 0.01
_UNLIKE_CHANCE = 1e-4
_DRAWS = {
    "none": "coin flips",
    "window": "a draw balanced within windows",
    "region-day": "a draw balanced within each region's day",
}


def unit_ratio(spec: ExperimentSpec, trial: SwitchbackData, arms: Sequence[Arm]) -> Check:
    check = sample_ratio(arms, split_is_stated=spec.split is not None)
    if check.status == "pass" or (trial.arms[trial.summaries.active] >= 0).all():
        return check
    empty = "Windows without rows count only if switchback.schedule gives their arm."
    return replace(check, message=f"{check.message} {empty}")


def schedule(spec: ExperimentSpec, trial: SwitchbackData, period: int | None) -> Check:
    """Whether the arms look drawn at random, and the rows followed the schedule."""
    problems = [*_problems_of_draw(spec, trial, period), *_problems_of_rows(trial)]
    if problems:
        status: Status = "fail" if any(status == "fail" for status, _ in problems) else "warn"
        return Check("schedule", status, " ".join(message for _, message in problems))
    compared = spec.switchback.schedule and spec.data.arm
    followed = " Every row logged its scheduled arm." if compared else ""
    return Check("schedule", "pass", f"The arms fit {_DRAWS[trial.balance]}.{followed}")


def _problems_of_draw(
    spec: ExperimentSpec, trial: SwitchbackData, period: int | None
) -> Iterator[Problem]:
    grid = trial.summaries.grid
    rate, usual, p_value = randomizer.switching(trial.randomizer, grid.layout, trial.arms)
    if period:
        pattern = f"repeat every {period} windows" if rate else "never switch"
        pattern = "strictly alternate" if rate == 1 else pattern
        yield (
            "fail",
            (
                f"The arms {pattern}, so the schedule is not random, and a pattern in the metric "
                "can pass for an effect. Draw a schedule with armwise assign."
            ),
        )
    elif pair := randomizer.nearly_joint(grid.region, grid.span, trial.arms):
        yield (
            "fail",
            (
                f"{listed(grid.regions[index] for index in pair[:2])} share their arm in "
                f"{percent(pair[2])} of windows, so they were not drawn apart. Give the planned "
                "arms as switchback.schedule, or remove the windows that were overridden."
            ),
        )
    elif p_value < _UNLIKE_CHANCE:
        advice = "Is switchback.window the real window?" if rate < usual else "It is not random."
        yield (
            "fail",
            (
                f"The schedule changes arm after {percent(rate)} of windows, where a random draw "
                f"gives {percent(usual)}. {advice}"
            ),
        )
    elif spec.switchback.balance not in (None, trial.balance):
        yield (
            "warn",
            (
                f"switchback.balance is {quoted(spec.switchback.balance)}, but the arms show "
                f"{_DRAWS[trial.balance]}, and are analysed as that."
            ),
        )


def _problems_of_rows(trial: SwitchbackData) -> Iterator[Problem]:
    observed = trial.summaries
    rows = observed.rows.sum() + observed.unscheduled

    def some(count: int) -> str:
        return f"{counted(count, 'row')} ({percent(count / rows, count / rows)})"

    if trial.mismatches:
        unknown = [x for x in observed.labels if x and not match_label(x, trial.shares)]
        advice = (
            f"The schedule has no arm {listed(unknown, 'or')}."
            if unknown
            else "Check data.timezone."
        )
        words = "logged another arm than the scheduled one, and count as scheduled."
        status: Status = "fail" if trial.mismatches > _MOST_MISMATCHED * rows else "warn"
        yield status, f"{some(trial.mismatches)} {words} {advice}"
    if observed.unscheduled:
        where = (
            f" The test has no region {listed(observed.foreign, 'or')}." if observed.foreign else ""
        )
        yield "warn", f"Left out: {some(observed.unscheduled)} in no window of their region.{where}"
    per_region = np.bincount(observed.grid.region, observed.rows)
    if silent := [observed.grid.regions[index] for index in np.flatnonzero(per_region == 0)]:
        yield "warn", f"No row comes from {listed(silent, 'or')}."


def carryover(
    trial: SwitchbackData, methods: Mapping[str, Methods], defaults: Sequence[SwitchbackEffect]
) -> Check | None:
    """Whether an arm still acts in the window after its own."""
    labels, tests = list(trial.shares)[1:], []
    totals = {(effect.metric, effect.arm): effect for effect in defaults if effect.with_carryover}
    for name, item in methods.items():
        if item.default.sees_carryover:
            run = item.measure.with_arms(trial.arms[None], len(trial.shares))
            for label, fit in zip(labels, item.default.carryover(run, item.spec.seed), strict=True):
                if (name, label) in totals and np.isfinite(p_value := fit.p_value()[0]):
                    tests.append((float(p_value), float(fit.value[0]), totals[name, label]))
    if not tests:
        return None
    smallest, size, effect = min(tests, key=lambda test: test[0])
    p_value = bonferroni(smallest, len(tests))
    status, p = status_of(p_value), p_phrase(p_value)
    if status == "pass":
        return Check("carryover", status, f"No arm clearly acts on the next window ({p}).", p_value)
    total = figures.as_total(effect)
    message = (
        f"{quoted(effect.arm)} changes {effect.metric} by {figures.change(effect, size)} in the "
        f"window after its own ({p}). With that added, its effect is "
        f"{figures.with_interval(total)}. Longer windows or a burn_in would keep the arms apart."
    )
    return Check("carryover", status, message, p_value)


def volume(spec: ExperimentSpec, trial: SwitchbackData) -> Check:
    """Whether an arm changes the number of rows. That is a finding, so it only warns."""
    found = _change_in_rows(spec, trial, trial.summaries.rows)
    if found is None:
        return Check("volume", "pass", "Every unit has the same number of rows.")
    p_value, arm, change = found
    if status_of(p_value) == "pass":
        message = f"The arms have about as many rows per unit ({p_phrase(p_value)})."
        return Check("volume", "pass", message, p_value)
    message = (
        f"{quoted(list(trial.shares)[arm])} changes the rows per unit by "
        f"{percent(change, sign='+')} ({p_phrase(p_value)}). An effect per row includes that "
        "change in the mix of rows."
    )
    return Check("volume", "warn", message, p_value)


def selection(spec: ExperimentSpec, trial: SwitchbackData) -> Check | None:
    """Whether an arm changes how many rows meet the filter of a mean or a ratio."""
    rows = {
        name: trial.summaries.metrics[name].moments.count
        for name, metric in spec.metrics.items()
        if metric.where and not metric.is_total
    }
    tests = {name: own for name in rows if (own := _change_in_rows(spec, trial, rows[name]))}
    if not tests:
        return None
    name, (smallest, arm, _) = min(tests.items(), key=lambda item: item[1])
    p_value = bonferroni(smallest, len(tests))
    if status_of(p_value) == "pass":
        message = f"Filters keep about as many rows in every arm ({p_phrase(p_value)})."
        return Check("selection", "pass", message, p_value)
    treated, control = (
        f"{rows[name][trial.arms == at].sum():,.0f} of "
        f"{trial.summaries.rows[trial.arms == at].sum():,.0f} rows in "
        f"{quoted(list(trial.shares)[at])}"
        for at in (arm, 0)
    )
    message = (
        f"{name} rests on {treated}, but {control} ({p_phrase(p_value)}), so it compares "
        f"different kinds of row. {JUDGE_BY_TOTALS}"
    )
    return Check("selection", "warn", message, p_value)


def repeated_rows(trial: SwitchbackData) -> Check | None:
    checks = []
    for found in trial.summaries.copies:
        counts, detail = found.counts, found.detail
        used = (counts[:, 0] > 0) & (trial.arms >= 0)
        rows, distinct, repeated = counts[used].T
        copies = Copies(trial.arms[used], np.ones(len(rows)), rows, distinct, repeated, detail)
        checks.append(duplicates.check_of("the table", copies, list(trial.shares)))
    return duplicates.combine(checks or [duplicates.check_of("the table", None, [])])[0]


def _change_in_rows(
    spec: ExperimentSpec, trial: SwitchbackData, rows: Floats
) -> tuple[float, int, float] | None:
    """The p-value, the arm that differs most clearly, and its relative change."""
    observed, known = trial.summaries, trial.arms >= 0
    units = len(known)
    ones = Moments(rows, np.ones((units, 2)), np.zeros((units, 2, 2)), None)
    try:
        measure = per_unit(
            ones, 0.0, observed.grid.layout, observed.active, observed.active & known
        )
    except NotEstimableError:
        return None
    test = DesignBasedModel(measure, known, trial.randomizer, without=("window", "neighbours"))
    fits = test.effects(measure.with_arms(trial.arms[None], len(trial.shares)), spec.seed)
    p_values = np.nan_to_num([fit.p_value()[0] for fit in fits], nan=1.0)
    worst = int(p_values.argmin())
    usual = rows[observed.active & (trial.arms == 0)].mean() or 1.0
    return bonferroni(float(p_values[worst]), len(fits)), worst + 1, fits[worst].value[0] / usual


def covariate_balance(
    spec: ExperimentSpec, trial: SwitchbackData, methods: Mapping[str, Methods]
) -> Check | None:
    """A randomisation test of each covariate, as if it were the outcome."""
    if not spec.covariates:
        return None
    tests: dict[tuple[str, int, int], float] = {}
    for name, item in methods.items():
        panel, owners = item.measure.panel, trial.summaries.metrics[name].covariates
        columns = np.flatnonzero(item.measure.kept)
        # Weighted by rows, a whole unit's covariate would only mirror an effect on volume.
        for chosen, size in [
            (panel.varies_within, panel.size),
            (~panel.varies_within, np.sign(panel.size)),
        ]:
            for arm, p_values in enumerate(_balance_p_values(item, trial, chosen, size)):
                for column, p_value in zip(columns[chosen], p_values, strict=True):
                    key = owners[column], column - owners.index(owners[column]), arm
                    if np.isfinite(p_value):
                        tests.setdefault(key, float(p_value))
    return covariate_check([(owner, p_value, None) for (owner, *_), p_value in tests.items()])


def _balance_p_values(
    methods: Methods, trial: SwitchbackData, chosen: Mask, size: Floats
) -> list[Floats]:
    """For each arm, the p-value of each chosen covariate. Each covariate stands in for a run."""
    if not chosen.any():
        return []
    measure, panel = methods.measure, methods.measure.panel
    bare = replace(measure, panel=replace(panel, size=size).with_covariates(chosen & False))
    test = DesignBasedModel(bare, methods.known, trial.randomizer, without=None)
    runs = measure.with_arms(np.tile(trial.arms, (chosen.sum(), 1)), len(trial.shares))
    runs = replace(runs, total=panel.covariates.T[chosen] * size)
    return [fit.p_value() for fit in test.effects(runs, methods.spec.seed)]


def few_windows_decide(
    spec: ExperimentSpec,
    trial: SwitchbackData,
    fitted: Mapping[str, Methods],
    effects: Sequence[Effect],
    redo: Callable[[SwitchbackData], Sequence[Effect]],
) -> Check | None:
    """`redo` gives the corrected effects of another trial, in the order of `effects`."""
    if not fitted or np.count_nonzero(trial.summaries.rows) < REFERENCE:
        return None
    metrics, counts = dict(trial.summaries.metrics), {}
    for name, methods in fitted.items():
        # A window may stand out only against what the other windows predict for it.
        for totals in (methods.measure.total, methods.default.unexplained):
            # An empty window has no rows to leave out.
            distance = np.abs(totals) * (trial.summaries.rows > 0)
            furthest = np.argsort(-distance, kind="stable")[:REFERENCE]
            # Rare conversions are far from the mean, so a window must be far beyond a single one.
            largest = np.maximum(distance[furthest], metrics[name].is_binary)
            if few := count_extreme(largest, distance @ distance, int((distance > 0).sum())):
                counts[name] = few
                kept = ~np.isin(np.arange(len(distance)), furthest[:few])
                metrics[name] = metrics[name].only(kept)
                break
    fewer = replace(trial, summaries=replace(trial.summaries, metrics=metrics))
    # A cap is on rows, and so does nothing for a count of them or for ones and zeros.
    can_cap = not any(spec.metrics[name].is_count or metrics[name].is_binary for name in counts)
    return outliers_check(spec, counts, effects, lambda: redo(fewer), can_cap)


def predictor_balance(spec: ExperimentSpec, trial: SwitchbackData) -> Check | None:
    """Each predictor is tested as the only covariate of a metric that has it."""
    metrics = {
        name: spec.metrics[owner].model_copy(update={"covariates": (name,)})
        for name, owner in predictor_owners(spec).items()
    }
    if not metrics:
        return None
    spec, known = spec.model_copy(update={"metrics": metrics}), trial.arms >= 0
    observed, methods = replace(trial.summaries, metrics=trial.summaries.predictors), {}
    for name in metrics:
        with suppress(NotEstimableError):
            measure = observed.outcome(name, known)
            methods[name] = Methods(spec, measure, known, trial.randomizer)
    check = covariate_balance(spec, replace(trial, summaries=observed), methods)
    return check and as_predictor_check(check)
