"""A test whose split changed: arms are compared within each phase, never across two."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from armwise.common.look import Look
from armwise.results.records import Effect
from armwise.stats.readings import Reading, weighted_sum
from armwise.text import counted


def combined(phases: Sequence[Sequence[Effect]], look: Look) -> list[Effect]:
    if len(phases) == 1:
        return list(phases[0])
    return [_combined(alike, look) for alike in zip(*phases, strict=True)]


def _combined(alike: Sequence[Effect], look: Look) -> Effect:
    """Weights come from the arms' sizes alone, so the outcomes cannot tilt them."""
    parts = [effect for effect in alike if look.reading(effect)]
    if not parts:
        return max(alike, key=lambda effect: effect.arm_units)
    sizes = np.array([1 / (1 / part.arm_units + 1 / part.control_units) for part in parts])
    weights, alpha = sizes / sizes.sum(), look.spec.analysis.alpha

    def each(key: str) -> Any:
        return np.array([getattr(part, key) for part in parts], dtype=float)

    def known(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    reading = weighted_sum(list(filter(None, map(look.reading, parts))), weights.tolist())
    control = float(weights @ each("control_value"))
    lift, lift_low, lift_high = reading.estimate / abs(control) if control else None, None, None
    lifts = np.array([each("lift"), each("lift_low"), each("lift_high")]).T
    if lift is not None and np.isfinite(lifts).all():
        shares = weights * np.abs(each("control_value")) / abs(control)
        in_parts = [Reading.of(middle, low, high, alpha) for middle, low, high in lifts]
        lift_low, lift_high = weighted_sum(in_parts, shares.tolist()).interval(alpha)
    notes = list(dict.fromkeys(part.note for part in parts if part.note))
    if left_out := sum(e.arm_units + e.control_units for e in alike if e not in parts):
        notes.append(f"Left out: {counted(left_out, 'unit')} in phases that give no estimate.")
    ci_low, ci_high = reading.interval(alpha)
    return replace(
        Effect(**{field.name: getattr(parts[0], field.name) for field in fields(Effect)}),
        control_units=int(each("control_units").sum()),
        arm_units=int(each("arm_units").sum()),
        control_value=control,
        arm_value=control + reading.estimate,
        estimate=reading.estimate,
        std_error=known(math.hypot(*weights * each("std_error"))),
        df=known(1 / (weights**2 @ (1 / each("df")))),
        ci_low=ci_low,
        ci_high=ci_high,
        p_value=reading.p_value,
        lift=lift,
        lift_low=lift_low,
        lift_high=lift_high,
        traffic_saved=known(weights @ each("traffic_saved")),
        note=" ".join(notes) or None,
    )
