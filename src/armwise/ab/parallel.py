"""Several A/B tests on the same units: each one's result, and whether they interact."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import combinations

from armwise.ab.analyze import analyze_population, require_method
from armwise.ab.crossed import Crossed, Test, cross, interactions_in
from armwise.common.checks import bonferroni
from armwise.common.inputs import Inputs
from armwise.common.subsets import look_at
from armwise.common.units import open_experiment
from armwise.errors import ArmwiseError
from armwise.results.figures import p_phrase
from armwise.results.parallel import Interaction, Together
from armwise.results.records import Analysis, Check, status_of
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.balance import ChiSquared, independence
from armwise.stats.multiplicity import holm
from armwise.text import listed, quoted

_MOST_TESTS = 20


@dataclass(frozen=True)
class _Pair:
    names: tuple[str, str]
    crossed: Crossed
    interactions: list[Interaction]


def analyze_together(experiments: Sequence[Inputs], method: str) -> Together:
    specs = [inputs.spec for inputs in experiments]
    _require_parallel(specs)
    require_method(method)
    with ExitStack() as stack:
        opened = [(one.spec, stack.enter_context(open_experiment(one))) for one in experiments]
        analyses = [analyze_population(spec, population, method) for spec, population in opened]
        pairs = [_pair(first, second) for first, second in combinations(opened, 2)]

    p_values = [i.p_value for pair in pairs for i in pair.interactions if i.p_value is not None]
    adjusted = iter(holm(p_values))
    for pair in pairs:
        pair.interactions[:] = [
            one if one.p_value is None else replace(one, p_adjusted=next(adjusted))
            for one in pair.interactions
        ]
    checks = {pair.names: list(_checks(pair, len(pairs))) for pair in pairs}
    analyses = [
        _with_checks(one, [c for names, own in checks.items() if one.name in names for c in own])
        for one in analyses
    ]
    return Together(
        verdict=" ".join(f"{analysis.name}: {analysis.verdict}" for analysis in analyses),
        experiments=tuple(analyses),
        interactions=tuple(one for pair in pairs for one in pair.interactions),
        checks=tuple(check for own in checks.values() for check in own),
    )


def _require_parallel(specs: Sequence[ExperimentSpec]) -> None:
    if not 2 <= len(specs) <= _MOST_TESTS:
        raise ArmwiseError(f"Give 2 to {_MOST_TESTS} experiments to analyse together.")
    names = [spec.name for spec in specs]
    for spec in specs:
        if names.count(spec.name) > 1:
            raise ArmwiseError(
                f"Two experiments are called {quoted(spec.name)}. Give each its own name."
            )
        if spec.design != "ab" or not spec.data.unit:
            raise ArmwiseError(
                f"{quoted(spec.name)} cannot be matched with other tests. Each must have "
                'design = "ab", and in data.unit the ids that they share.'
            )


def _pair(first: Test, second: Test) -> _Pair:
    """Each metric is read from the first test that has it."""
    names, known = (first[0].name, second[0].name), []
    interactions: list[Interaction] = []
    crossed = cross(first, second, is_first=True)
    for spec, population in (first, second):
        new = [name for name in population.units.outcomes if spec.metrics[name] not in known]
        known += [spec.metrics[name] for name in new]
        if new and crossed.counts.any():
            own = crossed if spec is first[0] else cross(second, first, is_first=False)
            interactions += interactions_in(own, names, new, look_at(spec, population))
    return _Pair(names, crossed, interactions)


def _checks(pair: _Pair, pairs: int) -> Iterator[Check]:
    both, counts = listed(pair.names), pair.crossed.counts
    if not counts.any():
        message = (
            f"{both} share no unit. That is right if a layer keeps them apart; otherwise their "
            "ids are spelled differently."
        )
        yield Check("interaction", "warn", message)
        return
    if tests := list(filter(None, map(independence, counts))):
        test = ChiSquared(sum(one.statistic for one in tests), sum(one.df for one in tests))
        p_value = bonferroni(test.p_value, pairs)
        status, p = status_of(p_value), p_phrase(p_value)
        message = f"The arms of {both} were drawn independently ({p})."
        if status != "pass":
            message = (
                f"A unit's arm in {quoted(pair.names[0])} tells of its arm in "
                f"{quoted(pair.names[1])} ({p}), so each test's effect holds some of the other's. "
                "Assign each test with its own name."
            )
        yield Check("independent_arms", status, message, p_value, test.df)
    tested = [one for one in pair.interactions if one.p_adjusted is not None]
    if not tested:
        yield Check("interaction", "warn", f"No metric allows a test of whether {both} interact.")
        return
    worst = min(tested, key=lambda one: one.p_adjusted or 0.0)
    p_value = worst.p_adjusted or 0.0
    status, p = status_of(p_value), p_phrase(p_value)
    message = f"{both} do not clearly interact ({p})."
    if status != "pass":
        message = (
            f"{both} interact on {worst.metric} ({p}): the effect of one depends on the arm of "
            "the other. Decide on both at once, from the table of their cells."
        )
    yield Check("interaction", status, message, p_value, worst.df)


def _with_checks(analysis: Analysis, more: Sequence[Check]) -> Analysis:
    checks = (*analysis.checks, *more)
    verdict = decide(analysis.effects, checks, analysis.alpha)
    return replace(
        analysis,
        checks=checks,
        verdict=verdict.words,
        decision=verdict.decision,
        decisions=verdict.by_arm,
    )
