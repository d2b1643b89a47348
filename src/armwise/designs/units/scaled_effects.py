"""The figures beside an effect: on all units of a triggered analysis, and on takers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from sqlglot import exp

from armwise.designs.units.population import Population, size_of
from armwise.errors import ArmwiseError
from armwise.reduce.units import Outcome
from armwise.results.analysis import Effect, ScaledEffect
from armwise.sql.expressions import Expr, all_of, call, count_rows, count_where, is_known, number
from armwise.stats import scaled_effects
from armwise.stats.moments import Floats
from armwise.stats.scaled_effects import Baseline, JointEffects, ScaledInference, bounds
from armwise.text import quoted
from armwise.workflows.effects import with_notes

# The design's effects on the named metrics, in any population with its arms.
Fit = Callable[[Population, Sequence[str]], Sequence[Effect]]
Key = tuple[str, str]  # an effect's metric and arm

_ROUNDING = 1e-9


def with_overall(population: Population, effects: Sequence[Effect], fit: Fit) -> Iterator[Effect]:
    """Give each effect among the triggered units its effect on all units."""
    outcomes = population.units.outcomes
    ratios = {name: outcome for name, outcome in outcomes.items() if outcome.denominator}
    baselines = _baselines(population, effects, fit)
    joint = _joint(population, {name: [item.bottom] for name, item in ratios.items()}, fit)
    counts = {name: _triggered(population, name) for name in outcomes}
    for effect in effects:
        key, name = (effect.metric, effect.arm), effect.metric
        if effect.estimate is None or not effect.std_error:
            yield effect
            continue
        if name not in outcomes:
            yield with_notes(effect, "The effect on everyone needs a total, a mean or a ratio.")
            continue
        baseline, rows = baselines[key]
        totals: JointEffects | None = JointEffects(
            np.array([effect.estimate]), np.array([[effect.std_error**2]])
        )
        if name in ratios:
            totals = joint.get(key)
        if totals is None or (name in ratios and not (baseline and rows and rows.value)):
            yield with_notes(effect, "There are too few units for the effect on everyone.")
            continue
        found = scaled_effects.diluted(
            totals, counts[name], _control_part(effect), effect.control_value or 0.0, baseline, rows
        )
        yield replace(effect, overall=_figures(found, effect))


def _baselines(
    population: Population, effects: Sequence[Effect], fit: Fit
) -> dict[Key, tuple[Baseline | None, Baseline | None]]:
    """The control's value among all units and, for a ratio, its denominator per unit.

    A window from the exposure may close before the trigger, and so lack what the effect is a
    share of. There the triggered units count with their own windows, and the others with theirs.
    """
    everyone, outcomes, metrics = (
        population.everyone,
        population.units.outcomes,
        population.spec.metrics,
    )
    # Covariates would hide the part of a baseline's error that all arms share.
    strata = list(population.spec.data.strata)
    everyone = replace(everyone, covariates=dict.fromkeys(outcomes, strata))
    whole = {k: item for k, item in everyone.units.outcomes.items() if not metrics[k].wait}
    windowed = {name: item for name, item in outcomes.items() if name not in whole}
    rows: dict[Key, Baseline | None] = {}
    for own, chosen in ((everyone, whole), (population, windowed)):
        bottoms = {k: _total(item, item.bottom) for k, item in chosen.items() if item.denominator}
        rows |= {key: _baseline(effect) for key, effect in _fitted(own, bottoms, fit).items()}
    found = {k: (_baseline(e), rows.get(k)) for k, e in _fitted(everyone, whole, fit).items()}
    others = {name: _untriggered(population, name) for name in windowed}
    units = size_of(everyone)
    for effect in (effect for effect in effects if effect.metric in windowed):
        key, share = (effect.metric, effect.arm), size_of(population) / units
        value, per_unit, (rest, rest_rows) = _baseline(effect), rows.get(key), others[key[0]]
        if per_unit:
            met_rows, per_unit = share * per_unit.value, per_unit.mixed(rest_rows, share, units)
            share = met_rows / per_unit.value if per_unit.value else 1.0
        found[key] = value and value.mixed(rest, share, units), per_unit
    return found


def _untriggered(population: Population, name: str) -> tuple[Baseline, Baseline]:
    """The same among the units that never triggered, in all arms, since none affects them."""
    assert population.trigger is not None
    units, met = population.everyone.units, population.trigger.met.is_triggered
    outcome = units.outcomes[name]
    table = units.table.where(all_of([is_known(units.arm), exp.not_(met), outcome.presence_key]))
    top, bottom = outcome.numerator, outcome.bottom
    count, *means = table.summarize([count_rows(), call("AVG", top), call("AVG", bottom)])
    if not (count and means[1]):
        return Baseline(0.0, 0.0), Baseline(0.0, 0.0)
    value, rows = means[0] / means[1], means[1]
    residuals = top - number(value) * bottom, bottom - number(rows)
    of_value, of_rows = table.summarize([call("AVG", own * own) for own in residuals])
    return Baseline(value, of_value / count / rows**2), Baseline(rows, of_rows / count)


def _require_takers(population: Population) -> None:
    units = population.units
    if units.received is not None and not units.table.has(
        all_of([is_known(units.arm), units.received > number(0)])
    ):
        raise ArmwiseError(
            f"Nobody took the treatment: {quoted(population.spec.data.received)} is true for no "
            f"{'triggered ' * bool(population.trigger)}unit. Check that column, or remove "
            "data.received."
        )


def with_takers(population: Population, effects: Sequence[Effect], fit: Fit) -> Iterator[Effect]:
    """Give each effect of an offer its effect on those who took the treatment because of it."""
    outcomes, took = population.units.outcomes, population.units.received
    assert took is not None
    _require_takers(population)
    parts = {
        name: [took * item.numerator, took * item.bottom, *[item.bottom] * bool(item.denominator)]
        for name, item in outcomes.items()
    }
    joint = _joint(population, parts, fit)
    # Of a ratio, the first stage counts rows, but the share that is shown counts units.
    ratios = {name: _total(item, took) for name, item in outcomes.items() if item.denominator}
    shares = {key: _change(own) for key, own in _fitted(population, ratios, fit).items()}
    for effect in effects:
        key = effect.metric, effect.arm
        if effect.estimate is None or not effect.std_error:
            yield effect
        elif effect.metric not in outcomes:
            yield with_notes(effect, "The effect on takers needs a total, a mean or a ratio.")
        elif key not in joint:
            yield with_notes(effect, "There are too few units for the effect on takers.")
        elif found := scaled_effects.on_takers(joint[key], shares.get(key)):
            yield replace(effect, on_takers=_figures(found, effect))
        else:
            yield with_notes(effect, "There is no effect on takers: as many take it in both arms.")


def _total(outcome: Outcome, value: Expr) -> Outcome:
    """A value per unit, for the units that the outcome counts."""
    total = Outcome(value, left_out_as=outcome.left_out_as)
    return total if outcome.present is None else total.only(outcome.present)


def _fitted(population: Population, outcomes: Mapping[str, Outcome], fit: Fit) -> dict[Key, Effect]:
    """The effects, with these outcomes in place of the metrics' own."""
    if not outcomes:
        return {}
    covariates = {name: population.covariates[name] for name in outcomes}
    units = replace(population.units, outcomes=outcomes)
    found = fit(replace(population, units=units, covariates=covariates), list(outcomes))
    return {(effect.metric, effect.arm): effect for effect in found}


def _joint(
    population: Population, others: Mapping[str, Sequence[Expr]], fit: Fit
) -> dict[Key, JointEffects]:
    """Each contrast's effects on a metric's numerator and on `others`, with their covariance.

    An estimate is linear in its outcome and its variance quadratic, so fits of sums of outcomes
    give the covariances, whatever the design, its covariates and its phases. Each sum holds the
    numerator, since an outcome that is constant within arms has no fit of its own.
    """
    outcomes = {name: population.units.outcomes[name] for name in others}
    plain = _fitted(population, {k: _total(v, v.numerator) for k, v in outcomes.items()}, fit)
    terms = {name: [outcomes[name].numerator, *own] for name, own in others.items()}
    scales = {name: _scales(population, outcomes[name], own) for name, own in terms.items()}
    size = max(map(len, terms.values()), default=1)
    pairs = list(combinations_with_replacement(range(size), 2))[1:]
    fits = {(0, 0): plain}
    for first, second in pairs:
        sums = {}
        for name, own in terms.items():
            if second < len(own):
                added = [own[at] * number(scales[name][at]) for at in (first, second) if at]
                sums[name] = _total(outcomes[name], sum(added, own[0]))
        fits[first, second] = _fitted(population, sums, fit)
    found = {}
    for key in plain:
        own_fits = {pair: effects[key] for pair, effects in fits.items() if key in effects}
        if all(effect.std_error for effect in own_fits.values()):
            found[key] = _solved(own_fits, scales[key[0]])
    return found


def _scales(population: Population, outcome: Outcome, terms: Sequence[Expr]) -> Floats:
    """Weights that give the terms a like size, so that rounding loses none of them in a sum."""
    table = population.units.table.where(outcome.presence_key)
    sizes = np.array(table.summarize([call("AVG", call("ABS", term)) for term in terms]), float)
    sizes = np.where(sizes > 0, sizes, 1.0)
    return np.asarray(sizes[0] / sizes)


def _solved(fits: Mapping[tuple[int, int], Effect], scales: Floats) -> JointEffects:
    weights = np.zeros((len(fits), len(scales)))
    for row, pair in zip(weights, fits, strict=True):
        np.add.at(row, list(pair), 1)
    weights[:, 0] = 1
    estimates, errors = np.array([(e.estimate, e.std_error) for e in fits.values()], float).T
    values = np.linalg.lstsq(weights, estimates)[0]
    values[np.abs(values) < _ROUNDING * errors[0]] = 0
    first, second = np.triu_indices(len(scales))
    products = weights[:, first] * weights[:, second] * np.where(first == second, 1, 2)
    covariance = np.zeros((len(scales), len(scales)))
    covariance[first, second] = covariance[second, first] = np.linalg.solve(products, errors**2)
    return JointEffects(values / scales, covariance / np.outer(scales, scales))


def _triggered(population: Population, name: str) -> tuple[int, int]:
    """The triggered units and all units; of those with a value, if blanks are left out."""

    def count(own: Population) -> int:
        units = own.units
        present = units.outcomes[name].present
        # A unit whose window is still open has triggered all the same.
        if present is None or not own.spec.metrics[name].reads_own_rows:
            return size_of(own)
        return int(units.table.summarize([count_where(all_of([is_known(units.arm), present]))])[0])

    return count(population), count(population.everyone)


def _control_part(effect: Effect) -> float:
    return effect.arm_units / (effect.arm_units + effect.control_units)


def _baseline(effect: Effect) -> Baseline | None:
    if effect.control_value is None:
        return None
    return Baseline(effect.control_value, (effect.std_error or 0.0) ** 2 * _control_part(effect))


def _change(effect: Effect) -> float | None:
    """The estimate, also where the arms are each constant."""
    if effect.arm_value is None or effect.control_value is None:
        return None
    return effect.arm_value - effect.control_value


def _figures(found: ScaledInference, effect: Effect) -> ScaledEffect:
    """The intervals reach as many errors as the effect's own: skew and peeking carry over."""
    change = lift = None
    if effect.ci_low is not None and effect.ci_high is not None:
        assert effect.estimate is not None
        assert effect.std_error
        below, above = effect.estimate - effect.ci_low, effect.ci_high - effect.estimate
        scores = below / effect.std_error, above / effect.std_error
        change = bounds(found.change, scores)
        lift = change and found.lift and bounds(found.lift, scores)
    (ci_low, ci_high), (lift_low, lift_high) = change or (None, None), lift or (None, None)
    return ScaledEffect(
        share=found.share,
        control_value=found.control_value,
        estimate=found.estimate,
        std_error=found.std_error,
        ci_low=ci_low,
        ci_high=ci_high,
        lift=found.lift.top / found.lift.bottom if found.lift else None,
        lift_low=lift_low,
        lift_high=lift_high,
    )
