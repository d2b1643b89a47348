"""Testing the model against the arms that it did not need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from armwise.common.checks import bonferroni
from armwise.common.look import Look
from armwise.data.summaries import Summary
from armwise.factorial.terms import Terms
from armwise.results.factorial import Gap, Validation
from armwise.results.figures import amount, p_phrase
from armwise.results.records import Check, Status, status_of
from armwise.stats.fractions.model import Model
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.policies.fit import Fit, fit
from armwise.stats.policies.lack_of_fit import ArmValues, detectable_gap, explained_by, misfit
from armwise.stats.policies.regression import confounded, is_confounded
from armwise.text import joined, quoted

_MOST_SUSPECTS = 3
# Pairs of factors times arms; beyond this the search for a culprit would take too long.
_LARGEST_SEARCH = 50_000


@dataclass(frozen=True)
class Tested:
    validation: Validation
    arms: list[int]  # those with a value
    values: ArmValues
    rows: Floats  # their terms, and what the blocks absorb


def validate(
    terms: Terms, summaries: Mapping[str, Summary], fits: Mapping[str, Fit], look: Look
) -> list[Tested]:
    """The metrics that can be tested: those for which the model leaves some arm to spare."""
    tests = (_test(name, terms, summaries[name], model, look) for name, model in fits.items())
    return list(filter(None, tests))


def deciding(tests: Sequence[Validation], look: Look) -> list[Validation]:
    """Those on which a check rests: secondary metrics count only if there are no others."""
    main = [test for test in tests if look.stated.metrics[test.metric].role != "secondary"]
    return main or list(tests)


def model_status(p_value: float, look: Look) -> Status:
    """Stricter than other checks, but only as far as this look can afford."""
    status, alpha = status_of(p_value), look.stated.analysis.alpha
    return "warn" if status == "pass" and look.p_value(p_value) < alpha else status


def held_out_check(tests: Sequence[Tested], terms: Terms, look: Look) -> Check | None:
    chosen = deciding([test.validation for test in tests], look)
    if not chosen:
        return None
    worst = min(chosen, key=lambda test: test.p_value)
    p_value = bonferroni(worst.p_value, len(chosen))
    status, p = model_status(p_value, look), p_phrase(p_value)
    arms = (
        "All arms, held-out ones too," if terms.held_out.any() else "No arm was held out, but all"
    )
    if status == "pass":
        message = f"{arms} lie where the model puts them ({p})."
        if gap := chosen[0].detectable_gap:
            message += (
                f" An arm off by {amount(gap, gap)} in {chosen[0].metric} would have shown "
                f"{look.stated.analysis.power:.0%} of the time."
            )
        return Check("held_out", status, message, p_value, worst.df)
    suspects = _suspects(next(test for test in tests if test.validation is worst), terms)
    message = (
        f"The arms' values of {worst.metric} do not fit the model ({p}), so factors "
        f"{'may ' * (status == 'warn')}interact."
    )
    if suspects:
        others = suspects[1:_MOST_SUSPECTS] + ["others"] * (len(suspects) > _MOST_SUSPECTS)
        message += f" The likeliest pair is {suspects[0]}"
        message += f", though {joined(others, 'or')} would fit as well" if others else ""
        message += ". Declare it in factorial.interactions, and confirm with a new test."
    return Check("held_out", status, message, p_value, worst.df)


def gaps_between(
    terms: Terms, arms: Sequence[int], predicted: Floats, observed: Floats
) -> list[tuple[int, int, Gap]]:
    """Each held-out arm against each fitted one, with their positions among `arms`."""
    held_out = terms.held_out[list(arms)]
    return [
        (
            out,
            other,
            Gap(
                arm=terms.arms[arms[out]].name,
                against=terms.arms[arms[other]].name,
                predicted=float(predicted[out] - predicted[other]),
                observed=float(observed[out] - observed[other]),
            ),
        )
        for out in np.flatnonzero(held_out).tolist()
        for other in np.flatnonzero(~held_out & ~terms.is_control[list(arms)]).tolist()
    ]


def _test(name: str, terms: Terms, summary: Summary, model: Fit, look: Look) -> Tested | None:
    cells = summary.cells
    arms = [arm for arm in np.unique(cells.arm).tolist() if cells.units(arm) > 1]
    if len(arms) <= np.linalg.matrix_rank(terms.of_arms[arms]):
        return None
    each = np.eye(len(terms.arms))[:, arms]
    # A contrast that is confounded with blocks says nothing for or against the model.
    lost = confounded(cells, each)
    rows = np.hstack([terms.of_arms[arms], lost.T])
    if len(arms) <= np.linalg.matrix_rank(rows, 1e-8):
        return None
    try:
        own = fit(cells, each)
    except NotEstimableError:
        return None
    values = ArmValues.of(own)
    test, settings, spread = misfit(values, rows), look.stated.analysis, own.covariance
    predicted = terms.of_arms[arms] @ model.coefficients
    gaps = tuple(
        replace(gap, std_error=_error_of_gap(spread, one, other))
        for one, other, gap in gaps_between(terms, arms, predicted, values.value)
        if not is_confounded(each[arms[one]] - each[arms[other]], lost)
    )
    probes = np.flatnonzero(terms.held_out[arms]).tolist() or [len(arms) - 1]
    validation = Validation(
        metric=name,
        p_value=test.p_value,
        df=test.df,
        detectable_gap=detectable_gap(values, rows, probes[0], settings.alpha, settings.power),
        gaps=gaps,
    )
    return Tested(validation, arms, values, rows)


def _error_of_gap(covariance: Floats, one: int, other: int) -> float:
    variance = covariance[one, one] + covariance[other, other] - 2 * covariance[one, other]
    return float(np.sqrt(max(variance, 0)))


def _suspects(test: Tested, terms: Terms) -> list[str]:
    """The pairs of factors whose interaction explains the lack of fit best, or nearly."""
    model, names = terms.space.model, list(terms.spec.factors)
    pairs = [pair for pair in combinations(range(len(names)), 2) if pair not in model.terms]
    if len(pairs) * len(test.arms) > _LARGEST_SEARCH:
        return []
    runs = np.array([terms.arms[arm].run or (0,) * len(names) for arm in test.arms])
    scores = {}
    for pair in pairs:
        extra = Model(tuple(model.levels[f] for f in pair), ((0, 1),)).matrix(runs[:, pair])
        scores[pair] = explained_by(test.values, test.rows, extra)
    best = min(scores.values(), default=0.0)
    # A pair whose p-value is within a factor of 20 of the best cannot be ruled out.
    likely = sorted((p for p in pairs if scores[p] < min(best + 3, -3)), key=lambda p: scores[p])
    return [f"[{quoted(names[a])}, {quoted(names[b])}]" for a, b in likely]
