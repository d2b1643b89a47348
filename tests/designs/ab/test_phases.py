import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.designs.ab.estimators import estimates_from
from armwise.reduce.summaries import Summary
from armwise.workflows.phases import combined

from support.arrays import Sample, cells_of
from support.tables import analyze, check, effect, same_figures

RAMP = {
    "split": {"control": 9, "new": 1},
    "phases": [{"start": "2026-03-05", "split": {"control": 1, "new": 1}}],
    "time": "at",
    "analysis": {"path_points": 0},
}


def ramped(seed=0, units=3_000):
    """The effect is 1, and later users spend far more."""
    rng, day = np.random.default_rng(seed), np.arange(units) * 6 // units
    treated = rng.random(units) < np.where(day < 3, 0.1, 0.5)
    return pd.DataFrame(
        {
            "at": pd.Timestamp("2026-03-02") + pd.to_timedelta(day, "D"),
            "arm": np.where(treated, "new", "control"),
            "late": day >= 3,
            "spend": 10 + treated + 5 * (day >= 3) + rng.exponential(3, units),
        }
    )


@pytest.mark.parametrize("method", ["adjusted", "welch"])
def test_phases_are_weighted_as_a_regression_with_phase_effects_would(method):
    table = ramped()
    result = analyze(table, method=method, **RAMP)
    terms = np.column_stack([table.arm == "new", table.late, ~table.late]).astype(float)
    (found,) = result.effects
    assert found.estimate == pytest.approx(np.linalg.lstsq(terms, table.spend)[0][0])
    assert found.lift_low < found.lift < found.lift_high
    assert [phase.effects[0].estimate for phase in result.phases] == pytest.approx(
        [effect(part).estimate for _, part in table.groupby("late")]
    )
    assert {item.status for item in result.checks} == {"pass"}
    assert "spend by phase" in str(analyze(table, metrics={"spend": armwise.mean("spend")}, **RAMP))


def test_the_combined_interval_covers():
    covered = []
    for seed in range(400):
        phases = []
        for _, part in ramped(seed, 600).groupby("late"):
            cells = cells_of(Sample((part.arm == "new").to_numpy(int), part.spend.to_numpy()))
            phases += estimates_from(Summary(cells, cells), ["a", "b"], "adjusted")
        low, high = combined(phases, 0.05).inference.interval(0.05)
        covered.append(low < 1 < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_a_change_that_the_file_does_not_state_fails_even_if_the_totals_fit():
    result = analyze(ramped(), split={"control": 7, "new": 3}, time="at")
    assert (check(result, "sample_ratio").status, result.decision) == ("pass", "do_not_trust")
    assert "changed around 2026-03-05" in result.verdict


def test_each_phase_is_checked_against_its_own_split():
    phases = [{"start": "2026-03-05", "split": {"control": 1, "new": 2}}]
    found = check(analyze(ramped(), **RAMP | {"phases": phases}), "sample_ratio")
    assert found.status == "fail"
    assert found.message.startswith("From 2026-03-05")


def test_a_covariate_that_drifts_between_phases_is_no_imbalance():
    table = ramped().assign(before=lambda t: t.late + np.arange(len(t)) % 5)
    result = analyze(table, armwise.mean("spend", covariates=["before"]), **RAMP)
    assert check(result, "covariate_balance").status == "pass"


def test_a_phase_of_four_units_changes_next_to_nothing():
    table = ramped()
    early = table[~table.late]
    late = table[table.late].groupby("arm").head(2)
    options = RAMP | {"analysis": {"sequential": True, "path_points": 0}}
    figures = ("ci_low", "ci_high", "lift_low")
    same_figures(
        effect(pd.concat([early, late]), **options), effect(early, **options), 0.1, figures
    )


def test_a_phase_without_conversions_keeps_its_weight():
    table = ramped()
    table["spend"] = table.late * (table.spend > 20) * 1.0
    terms = np.column_stack([table.arm == "new", table.late, ~table.late]).astype(float)
    expected = np.linalg.lstsq(terms, table.spend)[0][0]
    assert effect(table, **RAMP).estimate == pytest.approx(expected)
