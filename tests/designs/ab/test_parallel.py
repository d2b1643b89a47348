import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import armwise
from armwise.cli.main import main

from support.settings import settings_of
from support.tables import check, same_figures


def visitors(interaction=0.0, units=6_000):
    rng = np.random.default_rng(0)
    layout, discount = (
        rng.choice(["control", "grid"], units),
        rng.choice(["control", "10", "20"], units),
    )
    spend = (
        20 + (layout == "grid") * (1 + interaction * (discount == "20")) + rng.normal(0, 4, units)
    )
    return pd.DataFrame(
        {"user": range(units), "layout": layout, "discount": discount, "spend": spend}
    )


def on(column, **data):
    data = {"unit": "user", "arm": column, **data}
    return armwise.Experiment(
        design="ab", name=column, data=data, metrics={"spend": armwise.mean("spend")}
    )


BOTH = [on("layout"), on("discount")]


def test_each_test_keeps_its_effect_and_the_pair_gets_its_cells():
    table = visitors()
    result = armwise.parallel(BOTH, table)
    same_figures(result.experiments[0].effects[0], on("layout").analyze(table).effects[0])
    (interaction,), means = result.interactions, table.groupby(["layout", "discount"]).spend.mean()
    assert {(c.first_arm, c.second_arm): c.value for c in interaction.cells} == pytest.approx(
        dict(means)
    )
    expected = anova_lm(smf.ols("spend ~ layout * discount", table).fit())["PR(>F)"].iloc[2]
    assert (interaction.df, interaction.p_value) == pytest.approx((2, expected), abs=0.02)
    assert result.experiments[0].decision == "ship"
    assert len(result.to_pandas()) == 6


def test_an_interaction_stops_both_verdicts():
    result = armwise.parallel(BOTH, visitors(interaction=2))
    assert check(result, "interaction").status == "fail"
    assert {one.decision for one in result.experiments} == {"do_not_trust"}


def test_tests_in_separate_tables_meet_on_their_shared_units():
    table = visitors()
    tables = [table[:4_000], table[1_000:].astype({"user": str}).sample(frac=1, random_state=0)]
    (found,) = armwise.parallel(BOTH, tables).interactions
    (expected,) = armwise.parallel(BOTH, table[1_000:4_000]).interactions
    assert (found.units, found.p_value) == pytest.approx((3_000, expected.p_value))
    apart = armwise.parallel(BOTH, [table[:3_000], table[3_000:]])
    assert "share no unit" in check(apart, "interaction").message


def test_arms_that_follow_each_other_are_not_trusted():
    table = visitors().assign(discount=lambda t: t.layout.replace("grid", "10"))
    result = armwise.parallel(BOTH, table)
    assert check(result, "independent_arms").status == "fail"
    assert result.interactions[0].p_value is None


def test_the_command_takes_several_files(tmp_path, capsys):
    visitors(interaction=2).to_csv(tmp_path / "users.csv", index=False)
    files = [tmp_path / f"{name}.toml" for name in ("layout", "discount")]
    for file in files:
        file.write_text(
            f'design = "ab"\n[data]\nsource = "users.csv"\nunit = "user"\narm = "{file.stem}"\n'
            '[metrics.spend]\nmean = "spend"'
        )
    assert main(["analyze", *map(str, files), "--json", "--strict"]) == 1
    assert json.loads(capsys.readouterr().out)["interactions"][0]["second"] == "discount"
    assert main(["analyze", *map(str, files)]) == 0
    assert "spend by layout and discount" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("experiments", "words"),
    [
        ([on("layout")], "Give 2 to 20"),
        ([on("layout")] * 2, "its own name"),
        ([on("layout"), on("discount", unit=None)], "data.unit"),
    ],
)
def test_bad_input_names_its_cause(experiments, words):
    with pytest.raises(armwise.ArmwiseError, match=words):
        armwise.parallel(experiments, visitors())


def test_two_ramps_and_a_trend_are_no_interaction():
    rng, late = np.random.default_rng(0), np.arange(6_000) >= 3_000
    table = visitors().assign(at=np.where(late, "2026-03-05", "2026-03-02"))
    for name in ("layout", "discount"):
        table[name] = np.where(rng.random(6_000) < np.where(late, 0.5, 0.1), "new", "control")
    table["spend"] = 10 + 3 * late + rng.normal(size=6_000)
    ramp = {
        "split": {"control": 9, "new": 1},
        "phases": [{"start": "2026-03-05", "split": {"control": 1, "new": 1}}],
    }
    tests = [settings_of(on(name, time="at")) | ramp for name in ("layout", "discount")]
    result = armwise.parallel([armwise.Experiment(**test) for test in tests], table)
    assert {item.status for item in result.checks} == {"pass"}
    assert np.ptp([cell.value for cell in result.interactions[0].cells]) < 0.2


def test_a_covariate_that_follows_the_other_test_is_not_used_in_the_cells():
    table = visitors()
    later = settings_of(on("discount"))
    later["metrics"]["spend"]["covariates"] = ["last_week"]
    table["last_week"] = table.spend + np.random.default_rng(1).normal(size=len(table))
    (found,) = armwise.parallel([armwise.Experiment(**later), on("layout")], table).interactions[:1]
    means = table.groupby(["discount", "layout"]).spend.mean()
    assert {(c.first_arm, c.second_arm): c.value for c in found.cells} == pytest.approx(dict(means))
