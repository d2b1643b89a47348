import pandas as pd
import pytest

import armwise

from support.tables import analyze as analyze_rows
from support.tables import effect, same_figures, shoppers


def summary_of(table, column="spend"):
    figures = table.groupby("arm")[column].agg(units="size", mean="mean", variance="var")
    return figures.reset_index().assign(metric=column)


def analyze(summary, metric=None, method="adjusted", split=None, **data):
    metrics = {"m": metric or armwise.mean("spend")}
    experiment = armwise.Experiment(design="ab", data=data, split=split, metrics=metrics)
    return experiment.analyze(summary=summary, method=method)


@pytest.mark.parametrize("method", ["adjusted", "welch"])
def test_a_summary_gives_what_its_rows_give(method, tmp_path):
    table = shoppers()
    summary_of(table).to_csv(tmp_path / "totals.csv", sep=";", decimal=",", index=False)
    (found,) = analyze(tmp_path / "totals.csv", method=method).effects
    same_figures(found, effect(table, method=method))


def test_a_rate_keeps_its_correction_for_skew():
    table = shoppers(4_000, arms=["control"] * 9 + ["new"]).assign(spend=lambda t: t.orders > 5)
    result = analyze(summary_of(table), split={"control": 9, "new": 1})
    same_figures(result.effects[0], effect(table), rel=1e-3)
    assert result.notes == ()


def test_unknown_skew_is_said_where_it_matters():
    table = shoppers(arms=["control"] * 9 + ["new"])
    assert "does not show skew" in analyze(summary_of(table)).notes[0]


@pytest.mark.parametrize("days", [[1, 2.5], ["2026-03-02", "2026-03-03"]])
def test_running_totals_give_the_latest_result_and_a_path(days):
    table = shoppers()
    totals = [summary_of(table).assign(day=days[1]), summary_of(table[:200]).assign(day=days[0])]
    (found,) = analyze(pd.concat(totals), time="day").effects
    assert [point.estimate for point in found.path] == pytest.approx(
        [effect(table[:200]).estimate, found.estimate]
    )
    assert found.arm_units == 200


def test_a_blank_variance_gives_no_estimate():
    (found,) = analyze(summary_of(shoppers()).assign(variance=[1.0, None])).effects
    assert (found.estimate, found.note) == (None, "There is no estimate: the summary has a blank.")


TOTALS = summary_of(shoppers())


@pytest.mark.parametrize(
    ("summary", "options", "words"),
    [
        (TOTALS.assign(variance=-1.0), {}, "not negative"),
        (TOTALS.assign(units=0), {}, "has no units"),
        (TOTALS.assign(units=10.5), {}, "Give a whole number"),
        (TOTALS.drop(columns="variance"), {}, 'names "variance"'),
        (pd.concat([TOTALS] * 2), {}, "comes more than once"),
        (pd.concat([TOTALS.assign(t=1), TOTALS.assign(t=2, units=50)]), {"time": "t"}, "running"),
        (TOTALS, {"metric": armwise.mean("spent")}, 'Did you mean "spend"?'),
        (TOTALS, {"metric": armwise.ratio("spend", "orders")}, "metrics.m.ratio needs rows"),
        (TOTALS, {"metric": armwise.mean("spend", covariates=["x"])}, "covariates needs rows"),
        (TOTALS, {"method": "bootstrap"}, "not a method for summaries"),
    ],
)
def test_bad_input_names_its_cause(summary, options, words):
    with pytest.raises(armwise.ArmwiseError) as caught:
        analyze(summary, **options)
    assert words in str(caught.value)


def test_many_effects_get_shorter_paths(monkeypatch):
    monkeypatch.setattr("armwise.workflows.analyze._EFFECTS_IN_ALL", 10)
    table = shoppers(arms=("control", "a", "b"))
    totals = pd.concat(summary_of(table[: 40 * day]).assign(day=day) for day in range(1, 11))
    dated = table.assign(at=pd.Timestamp("2026-03-02") + pd.to_timedelta(table.user, "h"))
    for result in (analyze(totals, time="day"), analyze_rows(dated, time="at")):
        assert [len(found.path) for found in result.effects] == [5, 5]
