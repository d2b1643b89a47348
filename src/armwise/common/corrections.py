"""Correcting effects for their number, and reading what each then shows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from armwise.results.findings import finding_of
from armwise.results.records import Effect
from armwise.stats.multiplicity import benjamini_hochberg, holm

AnyEffect = TypeVar("AnyEffect", bound=Effect)

_CORRECTIONS: dict[str, Callable[[Sequence[float]], list[float]]] = {
    "primary": holm,
    "secondary": benjamini_hochberg,
    "guardrail": list,
}


def corrected(effects: Sequence[AnyEffect], alpha: float) -> tuple[AnyEffect, ...]:
    """The effects with their p-values corrected within each role, and their findings."""
    done = list(effects)
    for role, correct in _CORRECTIONS.items():
        family = {
            index: effect.p_value
            for index, effect in enumerate(effects)
            if effect.role == role and effect.p_value is not None
        }
        for index, p_adjusted in zip(family, correct(list(family.values())), strict=True):
            effect = replace(effects[index], p_adjusted=p_adjusted)
            done[index] = replace(effect, finding=finding_of(effect, alpha))
    return tuple(done)
