"""Checks that a trigger picks the same units in every arm, and all that the change reaches."""

from dataclasses import replace

import numpy as np
from sqlglot import exp

from armwise.designs.units.event_checks import Doubt, imbalance_of
from armwise.designs.units.population import Population, Triggered
from armwise.designs.units.scaled_effects import Fit
from armwise.results.analysis import Check, status_of
from armwise.results.figures import p_phrase, with_interval
from armwise.text import quoted
from armwise.workflows.checks import bonferroni


def trigger_ratio(population: Population) -> Check | None:
    """Test for a sample ratio mismatch among the triggered units, given each arm's size."""
    arms, met, phases = (
        list(population.shares),
        population.by_phase(),
        population.everyone.by_phase(),
    )

    def sizes(own: Population | None) -> list[int]:
        return [own.units.per_arm.get(arm, 0) if own else 0 for arm in arms]

    found = np.array([sizes(met.get(start)) for start in phases], float)
    worst = imbalance_of(found, np.array(list(map(sizes, phases.values())), float), 1)
    if worst is None:
        return None
    status = status_of(worst.p_value)
    message = f"A like share of every arm met the trigger ({p_phrase(worst.p_value)})."
    if status != "pass":
        message = (
            f"The arms differ in who met the trigger: {worst.words(arms)}, so they hold different "
            "kinds of unit. Trigger on a step before the change that every arm logs alike, or "
            "remove [trigger]."
        )
    return Check("trigger_ratio", status, message, worst.p_value)


def trigger_coverage(trigger: Triggered, fit: Fit) -> Check:
    """Test that the arms are alike before the trigger, and among the units that never met it."""
    everyone, doubts = trigger.everyone, list(trigger.doubts)
    table = everyone.units.table.where(exp.not_(trigger.met.is_triggered))
    per_arm = table.tally(everyone.units.arm, most=len(everyone.shares) + 1)
    per_arm.pop(None, None)
    rest = replace(everyone, units=replace(everyone.units, table=table, per_arm=per_arm))
    effects = fit(rest, list(everyone.units.outcomes)) if per_arm else ()
    if tested := [effect for effect in effects if effect.p_value is not None]:
        worst = min(tested, key=lambda effect: effect.p_value or 0.0)
        p_value = bonferroni(worst.p_value or 0.0, len(tested))
        if (status := status_of(p_value)) != "pass":
            message = (
                f"Among the units that never met the trigger, {worst.metric} differs in "
                f"{quoted(worst.arm)} by {with_interval(worst)} ({p_phrase(p_value)}), which the "
                "result leaves out. Widen the trigger to all that the change reaches, or remove it."
            )
            doubts.append(Doubt(message, status))
    if not doubts:
        message = "No effect shows before the trigger, or in the units that never met it."
        return Check("trigger_coverage", "pass", message)
    doubts.sort(key=lambda doubt: doubt.status != "fail")
    return Check("trigger_coverage", doubts[0].status, " ".join(own.message for own in doubts))
