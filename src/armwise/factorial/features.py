"""The checks that need each unit's features: the model within groups, and heterogeneity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.common.checks import bonferroni
from armwise.common.inputs import Inputs
from armwise.common.look import Look
from armwise.common.subsets import size_of
from armwise.common.units import Population, open_history
from armwise.data.features import Column, Raw, columns_for, encoded, features_in
from armwise.data.sampling import Sampling
from armwise.data.unit_arrays import UnitArrays, fetch_units
from armwise.factorial.effects import ANY_POLICY
from armwise.factorial.terms import Terms
from armwise.factorial.validation import deciding, gaps_between, model_status
from armwise.results.factorial import Validation
from armwise.results.figures import p_phrase
from armwise.results.records import Check, status_of
from armwise.stats.learning.sample import Table
from armwise.stats.moments import Floats, Mask
from armwise.stats.policies.groups import Outcomes, compare_in_groups, out_of_fold, slopes
from armwise.stats.policies.heterogeneity import heterogeneity
from armwise.text import listed, quoted

# The joint test needs some units for each product of a feature and a level, and time.
_UNITS_PER_PRODUCT, _MOST_PRODUCTS = 20, 1_500


@dataclass(frozen=True)
class ByFeatures:
    validation: tuple[Validation, ...]
    checks: tuple[Check | None, ...] = ()
    notes: tuple[str, ...] = ()


def by_features(
    inputs: Inputs,
    population: Population,
    terms: Terms,
    metrics: Sequence[str],
    tests: Sequence[Validation],
    look: Look,
) -> ByFeatures:
    """`metrics` are those that have an estimate."""
    spec = look.stated
    names = spec.features or (spec.covariates if terms.held_out.any() else ())
    metrics = [name for name in metrics if spec.metrics[name].role == "primary"] or metrics[:1]
    if not names or not metrics:
        return ByFeatures(tuple(tests))
    arrays = _units(population, metrics, names, spec.seed)
    features = features_in(arrays)
    columns = columns_for(features)
    matrix = encoded(columns, features, len(arrays.arm))
    grouped = {test.metric: test for test in tests}
    to_group = [name for name in metrics if name in grouped]
    trained = _trained_on_history(inputs, names, features, columns, to_group)
    for name in to_group:
        grouped[name] = _in_groups(grouped[name], arrays, matrix, trained.get(name), terms, look)
    validation = tuple(grouped.values())
    checks = [_groups_check(validation, look)]
    if spec.features:
        checks.append(
            _heterogeneity_check(arrays, matrix, [column.feature for column in columns], terms)
        )
    note = (
        f"The checks by users' features use a random {len(arrays.arm):,} of the "
        f"{size_of(population):,} units. Effects use them all."
    )
    is_sample = arrays.copies is not None and any(checks)
    return ByFeatures(validation, tuple(checks), (note,) if is_sample else ())


def _units(
    population: Population, metrics: Sequence[str], names: Sequence[str], seed: int
) -> UnitArrays:
    sampling = Sampling.uniform(size_of(population), seed)
    return fetch_units(population.units, list(population.shares), metrics, names, sampling=sampling)


def _outcomes(arrays: UnitArrays, metric: str) -> tuple[Outcomes, Mask]:
    values = arrays.outcomes[metric]
    outcomes = Outcomes(arrays.arm, values.numerator, values.denominator)
    return outcomes.take(values.present), values.present


def _trained_on_history(
    inputs: Inputs,
    names: Sequence[str],
    features: Mapping[str, Raw],
    columns: Sequence[Column],
    metrics: Sequence[str],
) -> Mapping[str, Floats]:
    if inputs.history.source is None or not metrics:
        return {}
    with open_history(inputs) as history:
        arrays = _units(history, metrics, names, inputs.spec.seed)
    past = features_in(arrays)
    if any(type(past.get(name)) is not type(values) for name, values in features.items()):
        # The history holds some feature as labels and the test as numbers, or the reverse.
        return {}
    matrix = encoded(columns, past, len(arrays.arm))
    known = {name: _outcomes(arrays, name) for name in metrics}
    return {
        name: slopes(matrix[present], outcomes.linear)
        for name, (outcomes, present) in known.items()
        if outcomes.denominator.sum()
    }


def _in_groups(
    test: Validation,
    arrays: UnitArrays,
    matrix: Table,
    trained: Floats | None,
    terms: Terms,
    look: Look,
) -> Validation:
    outcomes, present = _outcomes(arrays, test.metric)
    random, own = np.random.default_rng([look.stated.seed, 12]), matrix[present]
    predicted = out_of_fold(own, outcomes.linear, random) if trained is None else own @ trained
    groups = look.stated.factorial.groups
    found = compare_in_groups(outcomes, predicted, terms.of_arms, terms.held_out, groups, random)
    if found is None:
        return test
    slope, error, p_value = found.slope or (None, None, None)
    arms = range(len(terms.arms))
    return replace(
        test,
        groups=found.groups,
        groups_p_value=found.misfit.p_value,
        groups_df=found.misfit.df,
        group_gaps=tuple(
            replace(gap, group=group)
            for group, pair in enumerate(zip(found.predicted, found.observed, strict=True), 1)
            if np.isfinite(pair).all()
            for *_, gap in gaps_between(terms, arms, *pair)
        ),
        slope=slope,
        slope_error=error,
        slope_p_value=p_value,
    )


def _groups_check(tests: Sequence[Validation], look: Look) -> Check | None:
    chosen = deciding([test for test in tests if test.groups], look)
    if not chosen:
        return None
    worst = min(chosen, key=lambda test: test.groups_p_value or 0.0)
    p_value = bonferroni(worst.groups_p_value or 0.0, len(chosen))
    status, p = model_status(p_value, look), p_phrase(p_value)
    groups = f"{worst.groups} groups of users, formed by their predicted {worst.metric}"
    message = f"The model fits within {groups} ({p})."
    if status != "pass":
        message = f"The model does not fit within {groups} ({p})."
    return Check("held_out_groups", status, message, p_value, worst.groups_df)


def _heterogeneity_check(
    arrays: UnitArrays, matrix: Table, owners: Sequence[str], terms: Terms
) -> Check | None:
    named = {at: terms.label(own) for at, own in enumerate(terms.settings) if len(own) == 1}
    named |= {-1: ANY_POLICY} if terms.is_control.any() else {}
    levels, tests, fewest = list(named), {}, len(owners)
    for name in arrays.outcomes:
        outcomes, present = _outcomes(arrays, name)
        used = ~terms.held_out[outcomes.arm]
        width = min(used.sum() // _UNITS_PER_PRODUCT, _MOST_PRODUCTS) // len(levels)
        own, fewest = matrix[present][used][:, :width], min(fewest, int(width))
        if own.size and (
            found := heterogeneity(outcomes.take(used), terms.of_arms[:, levels], own)
        ):
            tests[name] = found
    if not tests:
        return None
    name, worst = min(tests.items(), key=lambda item: item[1].test.p_value)
    p_value = bonferroni(worst.test.p_value, len(tests))
    p, df = p_phrase(p_value), worst.test.df
    if status_of(p_value) == "pass":
        message = f"No factor's effect clearly changes with the features ({p})."
        if untested := dict.fromkeys(owners[fewest:]):
            message += f" There are too many to test all: {listed(untested)} were left out."
        return Check("heterogeneity", "pass", message, p_value, df)
    level, feature = np.unravel_index(np.abs(worst.scores).argmax(), worst.scores.shape)
    message = (
        f"Effects on {name} differ among users ({p}), most of all that of "
        f"{named[levels[level]]}, with {quoted(owners[int(feature)])}. "
        "Run armwise policy to find who should get what."
    )
    return Check("heterogeneity", "warn", message, p_value, df)
