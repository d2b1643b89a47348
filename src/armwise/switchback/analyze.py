"""A switchback, from its table to its verdict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armwise.common.corrections import corrected
from armwise.common.effects import DEFAULT, declined, with_notes
from armwise.common.inputs import Inputs
from armwise.common.look import Look
from armwise.common.paths import Stages, with_paths
from armwise.common.requirements import require_choice
from armwise.results.figures import as_total
from armwise.results.records import Arm, Check, SwitchbackEffect
from armwise.results.switchback import SwitchbackAnalysis
from armwise.results.verdict import Verdict, decide
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.windows import patterns
from armwise.stats.windows.randomizer import FEWEST_UNITS
from armwise.switchback import checks
from armwise.switchback.effects import estimated, unestimated, with_plain_values
from armwise.switchback.methods import WEIGHTING, Methods, measure_of
from armwise.switchback.outliers import few_windows_decide
from armwise.switchback.predictors import predictor_balance
from armwise.switchback.progress import earlier_trials, look_at
from armwise.switchback.seen import units_seen
from armwise.switchback.trial import Trial, read_trial
from armwise.text import counted, listed

ByMethod = dict[str, list[SwitchbackEffect]]


def analyze(inputs: Inputs, method: str) -> SwitchbackAnalysis:
    spec = inputs.spec
    require_choice(method, [*WEIGHTING, "all"], "a switchback method")
    trial, alpha = read_trial(inputs), spec.analysis.alpha
    observed, look = trial.observed, look_at(spec, trial.observed)
    period = patterns.period_of(observed.grid.layout, trial.arms, len(trial.shares))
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

    def redo(fewer: Trial) -> Sequence[SwitchbackEffect]:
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
    return SwitchbackAnalysis(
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


def _judged(effects: Sequence[SwitchbackEffect], look: Look) -> tuple[SwitchbackEffect, ...]:
    def with_total_seen(effect: SwitchbackEffect) -> SwitchbackEffect:
        total = effect.with_carryover
        return replace(
            effect, with_carryover=total and replace(total, p_value=look.p_value(total.p_value))
        )

    return look.judged(list(map(with_total_seen, effects)))


def _stages(trial: Trial, look: Look, method: str) -> Stages:
    earlier = earlier_trials(trial, look)
    return {day: (then, _effects(so_far, then, method)) for day, so_far, then in earlier}


def _effects(trial: Trial, look: Look, method: str) -> list[SwitchbackEffect]:
    found = (_effects_on(look.spec, trial, name, [method], True) for name in look.spec.metrics)
    return [effect for by_method, _ in found for effect in by_method[method]]


def _effects_on(
    spec: ExperimentSpec, trial: Trial, name: str, wanted: list[str], is_random: bool
) -> tuple[ByMethod, Methods | None]:
    metric, known = spec.metrics[name], trial.arms >= 0
    effects = {
        method: [unestimated(name, metric, arm, method) for arm in list(trial.shares)[1:]]
        for method in wanted
    }
    try:
        methods = Methods(
            spec, measure_of(trial.observed, name, metric, known), known, trial.randomizer
        )
        run = methods.measure.under(trial.arms[None], len(trial.shares))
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
    names, kept = trial.observed.metrics[name].covariates, methods.measure.kept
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


def _notes(spec: ExperimentSpec, trial: Trial, carryover_untested: bool) -> tuple[str, ...]:
    notes = list(trial.observed.notes)
    unknown = int((trial.observed.active & (trial.arms < 0)).sum())
    if unknown and any(metric.is_total for metric in spec.metrics.values()):
        notes.append(
            f"Sums and counts leave out {counted(unknown, 'unit')} without rows, whose arm is "
            "unknown. Set switchback.schedule to count them as zero."
        )
    if carryover_untested:
        notes.append("There are too few adjacent units to test for carryover.")
    return tuple(notes)
