"""The simulations skip the engine, and still score what `analyze` reports."""

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.stats.adjusted import adjusted
from armwise.stats.contrasts import contrasts
from armwise.stats.model_tests import Outcomes

from support import promotions
from support.arrays import Sample, cells_of
from support.calibrate import ab, factorial, parallel, payback, switchback
from support.calibrate.scoring import ALPHA
from support.markets import START
from support.markets import switchback as switchback_experiment
from support.tables import check, effect


def table_and_metric(sample, **options):
    covariates = {f"x{i}": values for i, values in enumerate(sample.numeric)}
    covariates |= {f"c{i}": pd.Categorical(values) for i, values in enumerate(sample.levels)}
    table = pd.DataFrame({"arm": sample.arm, "a": sample.numerator, **covariates})
    if sample.denominator is None:
        return table, armwise.mean("a", covariates=list(covariates), **options)
    metric = armwise.ratio("a", "b", covariates=list(covariates), **options)
    return table.assign(b=sample.denominator), metric


def ends(found):
    return found.ci_low, found.ci_high


@pytest.mark.parametrize(
    ("setting", "cap"),
    [*((setting, None) for setting in ab.HARD), *ab.CAPPED],
    ids=lambda item: getattr(item, "title", None),
)
def test_ab(setting, cap):
    sample = setting.draw(np.random.default_rng(1), setting.lift)
    found = effect(*table_and_metric(sample, cap=cap), control=0)
    sample = ab.capped(sample, ab.caps_of(sample, cap)) if cap else sample
    direct = adjusted(cells_of(sample), 1, 0).difference
    assert ends(found) == pytest.approx(direct.interval(ALPHA), rel=1e-7)
    assert (found.lift_low, found.lift_high) == pytest.approx(direct.lift_interval(ALPHA), rel=1e-6)
    assert found.p_value == pytest.approx(direct.p_value, rel=1e-6)
    assert (found.p_value < ALPHA) != (found.ci_low <= 0 <= found.ci_high)


@pytest.mark.parametrize("setting", parallel.SETTINGS[2::3], ids=lambda setting: setting.title)
def test_parallel(setting):
    sample = parallel.crossed(setting, np.random.default_rng(1), np.array([0, 0.1, 0.1, 0.3]))
    table, metric = table_and_metric(sample)
    table = table.assign(user=table.index, first=sample.arm // 2, second=sample.arm % 2)
    tests = [
        armwise.Experiment(
            design="ab",
            name=name,
            data={"unit": "user", "arm": name, "control": 0},
            metrics={"m": metric},
        )
        for name in ("first", "second")
    ]
    (found,) = armwise.parallel(tests, table).interactions
    p_value, values = parallel.interaction_of(sample)
    assert found.p_value == pytest.approx(p_value, rel=1e-6)
    for cell, value in zip(found.cells, values, strict=True):
        assert ends(cell) == pytest.approx(value.interval(ALPHA), rel=1e-6)


@pytest.mark.parametrize(
    "what",
    [
        "An effect by load, balanced in windows",
        "A ratio, and a covariate that is 30% blank",
        "A sum with heavy tails",
        "Many empty windows, very unequal units",
        "Carryover",
        "Twice the volume at rush hours",
    ],
)
def test_switchback(what):
    market, rng = (switchback.MARKETS | switchback.RETUNED)[what], np.random.default_rng(1)
    whole, (arms,) = market.draw(rng, True), market.randomizer.draw(rng, 1)
    rows, grid = market.seen(whole, arms), market.grid
    table = pd.DataFrame(
        {
            "region": np.array(grid.regions)[grid.region[rows.unit]],
            "at": START
            + pd.to_timedelta(grid.start[rows.unit] - grid.start[0] + 7_200 * rows.when, "s"),
            "arm": np.array(["control", "new"])[arms[rows.unit]],
            **{"a": rows.top, "b": rows.bottom, "x": rows.covariate},
        }
    )
    metric = armwise.ratio("a", "b", covariates=[] if market.blanks is None else ["x"])
    (found,) = (
        switchback_experiment(
            armwise.sum("a") if market.outcome == "total" else metric,
            split={"control": 1 - market.share, "new": market.share},
            balance=market.balance,
        )
        .analyze(table)
        .effects
    )
    default, measure, known = market.tuned(rows)
    run = measure.with_arms(np.where(known, arms, -1)[None], 2)
    direct = default.effects(run, seed=0)[0]
    assert ends(found) == pytest.approx(np.ravel(direct.interval(ALPHA)), rel=1e-4)
    # The simulations take coverage from the p-value of the true effect.
    for end in ends(found):
        inside, outside = (found.estimate + (end - found.estimate) * by for by in (0.99, 1.01))
        assert direct.p_value(inside) >= ALPHA > direct.p_value(outside)
    if market.effect != "volume":
        shared = switchback.runs_of(market, whole, market.tuned(whole), arms[None])
        size, level = measure.panel.size, market.tuned(whole)[1].level - measure.level
        assert shared.total + level * size == pytest.approx(run.total)


def analyze_factorial(folder, arm, columns, metrics, **options):
    table = pd.DataFrame({"arm": [f"arm{number + 1}" for number in arm], **columns})
    arms = str(promotions.arms_table(folder))
    return promotions.analyze(table, metrics, {"arm": "arm"}, table=arms, **options)


def test_factorial(tmp_path):
    setting = promotions.SETTINGS[4]
    arm, top, bottom, features = setting.sample(np.random.default_rng(1), promotions.EFFECTS)
    named = dict(zip("xyz", features.T, strict=True))
    metrics = {"m": armwise.mean("a", covariates=["x"])}
    found = analyze_factorial(tmp_path, arm, {"a": top, **named}, metrics, features=list(named))
    cells = cells_of(Sample(arm, top, bottom, [named["x"]]))
    model = factorial.model_of(cells)
    directs = contrasts(model, np.eye(6)[1:], promotions.TERMS[0])
    for own, direct in zip(found.effects, directs, strict=True):
        assert ends(own) == pytest.approx(direct.interval(ALPHA))
    winners = factorial.winners_interval(*factorial.winner_of(model)[1:])
    assert ends(found.winner.effects[0]) == pytest.approx(winners)
    rng = np.random.default_rng(0)
    held_out, _, varies = factorial.check_p_values(cells, Outcomes(arm, top, bottom), features, rng)
    assert check(found, "held_out").p_value == pytest.approx(held_out)
    # `analyze` clips each feature's outer 0.5%.
    assert check(found, "heterogeneity").p_value == pytest.approx(varies, abs=0.03)


def test_payback(tmp_path):
    offer = payback.Offer(promotions.SETTINGS[4], is_redeemed=True)
    arm, cost, margin, before = sample = offer.sample(np.random.default_rng(1), True)
    found = analyze_factorial(
        tmp_path,
        arm,
        {"cost": cost, "margin": margin, "x": before},
        {
            "margin": armwise.mean("margin", covariates=["x"]),
            "cost": armwise.mean("cost", role="secondary"),
        },
        sections={"payback": {"cost": "cost", "margin": "margin", "days": payback.DAYS}},
    )
    _, direct = payback.winners_payback(payback.paybacks_of(*sample))
    assert vars(found.winner.payback) == pytest.approx(vars(direct))
