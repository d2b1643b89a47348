"""Effects within blocks, against OLS with a level for each block. All data are synthetic."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

import armwise
from armwise.stats.contrasts import contrasts
from armwise.stats.samples import Reducer, Sample
from armwise.stats.term_regression import fit

from support import tables


def plots(replicates, block, copies=1, seed=0):
    """A 2x2x2 design in which N adds 4, and `block` divides each replicate."""
    rng = np.random.default_rng(seed)
    runs = list(product(range(replicates), *[(0, 1)] * 3)) * copies
    table = pd.DataFrame(runs, columns=["replicate", *"NPK"])
    table["block"] = table.replicate * 4 + block(table)
    level = rng.normal(50, 8, replicates * 4)[table.block]
    return table.assign(y=level + 4 * table.N + rng.normal(size=len(table)))


def halves(table):
    return (table.N + table.P + table.K) % 2


def analyze(table):
    return armwise.Experiment(
        design="factorial",
        data={"strata": ["block"]},
        factors={key: ["0", "1"] for key in "NPK"},
        metrics={"m": armwise.mean("y")},
    ).analyze(table)


def agrees_with_ols(effect, table, formula, term):
    expected = ols(f"y ~ {formula} + C(block)", table).fit(cov_type="HC2")
    assert effect.estimate == pytest.approx(expected.params[term], abs=1e-8)
    assert effect.std_error == pytest.approx(expected.bse[term], rel=1e-3)


@pytest.mark.parametrize(
    "table",
    [plots(6, halves), plots(1, halves, copies=30), plots(12, halves).drop([0, 9, 20, 21, 50])],
    ids=["small", "large", "unbalanced"],
)
def test_effects_are_estimated_within_incomplete_blocks(table):
    result = analyze(table)
    for effect in result.effects:
        agrees_with_ols(effect, table, "N + P + K", effect.factor)
    assert {check.status for check in result.checks} == {"pass"}
    assert tables.check(result, "held_out").df == 3


def test_an_effect_that_is_confounded_with_blocks_is_declined():
    table = plots(6, lambda table: table.K)
    result = analyze(table)
    n, _, k = result.effects
    agrees_with_ols(n, table, "N + P", "N")
    assert k.estimate is None
    assert "confounded" in k.note
    assert result.winner is None


def test_blocks_far_apart_leave_the_errors_alone():
    table = plots(6, halves)
    far = analyze(table.assign(y=table.y + 1e9 * (table.block == 4)))
    tables.same_figures(far.effects[0], analyze(table).effects[0], 1e-5, ["estimate", "std_error"])


def two_arms(seed, blocks=40, effect=1.0):
    """Blocks of three, where the higher ones give the new arm two units and the lower ones one."""
    rng = np.random.default_rng(seed)
    block = np.arange(3 * blocks) // 3
    new = np.arange(3 * blocks) % 3 <= (block >= blocks / 2)
    y = block + effect * new + rng.normal(size=len(block))
    return pd.DataFrame({"block": block, "new": 1 * new, "y": y}).assign(
        arm=np.where(new, "new", "control")
    )


def test_two_arms_are_compared_within_small_unbalanced_strata():
    table = two_arms(0)
    found = tables.effect(table, armwise.mean("y"), strata=["block"])
    agrees_with_ols(found, table, "new", "new")


def test_two_arms_that_share_no_stratum_have_no_estimate():
    table = two_arms(0).assign(block=lambda table: table.block * 2 + table.new)
    assert "confounded" in tables.effect(table, armwise.mean("y"), strata=["block"]).note


def test_intervals_within_small_blocks_cover():
    rng, runs, covered = np.random.default_rng(0), 400, 0
    table = two_arms(0, blocks=12)
    arm, block = table.new.to_numpy(), table.block.to_numpy()
    for _ in range(runs):
        y = 5.0 * block + arm + rng.normal(size=len(arm))
        sample = Sample(y, np.ones(len(y)), np.ones(len(y), bool), categories={"block": block})
        cells = Reducer(sample).cells(np.arange(len(y)), arm).with_blocks(["block"])
        (found,) = contrasts(fit(cells, np.eye(2)), np.array([[-1.0, 1]]), np.array([1.0, 0]))
        low, high = found.interval(0.05)
        covered += low < 1 < high
    assert 0.92 <= covered / runs <= 0.98
