"""A test whose split changed: arms are compared within each phase, never across two."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from armwise.results.analysis import Effect
from armwise.results.figures import has_lift
from armwise.stats.moments import Floats
from armwise.stats.readings import Reading, weighted_sum
from armwise.text import counted
from armwise.workflows.interim import InterimAnalysis

_MANY = 1e9  # degrees of freedom, for a method that has none


def combined(phases: Sequence[Sequence[Effect]], look: InterimAnalysis) -> list[Effect]:
    if len(phases) == 1:
        return list(phases[0])
    return [_combined(alike, look) for alike in zip(*phases, strict=True)]


def _combined(alike: Sequence[Effect], look: InterimAnalysis) -> Effect:
    """Weights come from the arms' sizes alone, so the outcomes cannot tilt them."""
    whole = replace(
        Effect(**{field.name: getattr(alike[0], field.name) for field in fields(Effect)}),
        control_units=sum(effect.control_units for effect in alike),
        arm_units=sum(effect.arm_units for effect in alike),
    )
    varying = [effect for effect in alike if look.reading(effect)]
    if not varying:
        return whole
    # A phase without a single conversion still shows a difference: none.
    parts = [*varying, *(effect for effect in alike if effect.finding == "constant")]
    sizes = np.array([1 / (1 / part.arm_units + 1 / part.control_units) for part in parts])
    control = float(np.average(_each(parts, "control_value"), weights=sizes))
    weights, alpha = (sizes / sizes.sum())[: len(varying)], look.spec.analysis.alpha
    variances, dfs = (weights * _each(varying, "std_error")) ** 2, _each(varying, "df")
    dfs[np.isnan(dfs)] = _MANY
    df = float(1 / np.sum((variances / variances.sum()) ** 2 / dfs))

    figures = np.array([_each(varying, key) for key in ("estimate", "ci_low", "ci_high")]).T
    readings = [
        Reading.of(middle, low, high, alpha, own)
        for (middle, low, high), own in zip(figures.tolist(), dfs, strict=True)
    ]
    reading = weighted_sum(readings, weights.tolist())
    ci_low, ci_high = reading.interval(alpha, df)
    main, lift_low, lift_high = varying[weights.argmax()], None, None
    if control and has_lift(main):
        lifts = [
            _lift_reading(part, own, control, alpha, own_df)
            for part, own, own_df in zip(varying, readings, dfs, strict=True)
        ]
        lift_low, lift_high = weighted_sum(lifts, weights.tolist()).interval(alpha, df)
    notes = [main.note] if main.note else []
    if unused := sum(e.arm_units + e.control_units for e in alike if e not in parts):
        notes.append(f"Phases with {counted(unused, 'unit')} are too small to add anything.")
    saved = _each(varying, "traffic_saved")
    return replace(
        whole,
        control_value=control,
        arm_value=control + reading.estimate,
        estimate=reading.estimate,
        std_error=math.sqrt(variances.sum()),
        df=df if df < _MANY / 2 else None,
        ci_low=ci_low,
        ci_high=ci_high,
        p_value=reading.p_value(df),
        lift=reading.estimate / abs(control) if control else None,
        lift_low=lift_low,
        lift_high=lift_high,
        traffic_saved=None if np.isnan(saved).all() else float(np.nan_to_num(saved) @ weights),
        finding=main.finding,
        note=" ".join(notes) or None,
    )


def _lift_reading(
    part: Effect, reading: Reading, control: float, alpha: float, df: float
) -> Reading:
    """A phase's share of the overall lift; from its change, if it is too small for a lift."""
    scale = abs(part.control_value or 0.0) / abs(control)
    if part.lift is None or part.lift_low is None or part.lift_high is None:
        return Reading(*(figure / abs(control) for figure in vars(reading).values()))
    return Reading.of(scale * part.lift, scale * part.lift_low, scale * part.lift_high, alpha, df)


def _each(effects: Sequence[Effect], key: str) -> Floats:
    return np.array([getattr(effect, key) for effect in effects], dtype=float)
