"""The harms that a policy shares with others, which the noise of its own levels could hide."""

from collections.abc import Sequence

import numpy as np

from armwise.common.look import Look
from armwise.factorial.terms import Terms
from armwise.results.factorial import FactorEffect
from armwise.stats.moments import Floats, Mask
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import Fit


def with_finding(terms: Terms, effects: Sequence[FactorEffect], *findings: str) -> Mask:
    """Which of the terms have one of these findings, among one metric's effects."""
    found = {effect.arm for effect in effects if effect.finding in findings}
    chosen = [bool(setting) and terms.label(setting) in found for setting in terms.settings]
    return np.pad(chosen, (0, len(terms.baseline) - len(chosen)))


def shares_a_harm(
    terms: Terms, fit: Fit | None, effects: Sequence[FactorEffect], rows: Floats, look: Look
) -> Mask:
    """Whether each policy holds a harmful level, or is one of a kind that harms on average.

    A policy's kind is all that agree with it in the factors that clearly matter to the metric.
    """
    holds = (rows - terms.baseline)[:, with_finding(terms, effects, "worse")].any(axis=1)
    if fit is None or not terms.is_control.any():
        return np.asarray(holds)
    # A level that differs only by chance must not excuse the policies on its good side.
    alpha = look.stated.analysis.alpha
    sure = [effect for effect in effects if (effect.p_value or 0.0) * len(effects) < alpha]
    clear = with_finding(terms, sure, "worse", "better")
    matter = {
        factor
        for s, is_clear in zip(terms.settings, clear, strict=False)
        if is_clear
        for factor, _ in s
    }
    own = [any(factor in matter for factor, _ in setting) for setting in terms.settings]
    kinds, kind = np.unique(
        np.where([*own, True], rows, terms.average), axis=0, return_inverse=True
    )
    first = effects[0]
    harmful = [
        change is not None
        and first.direction * change.estimate < -(first.margin or 0.0)
        and look.p_value(change.p_value) < alpha
        for change in contrasts(fit, kinds - terms.reference, terms.reference)
    ]
    return np.asarray(holds | np.array(harmful)[kind.ravel()])
