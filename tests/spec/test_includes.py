"""Shared definitions give what the same keys give in one file. Synthetic data."""

import html

import pandas as pd
import pytest

import armwise

from support import ROOT
from support.tables import effect, same_figures, shoppers

USERS = shoppers(200).assign(
    seen=lambda own: pd.Timestamp("2026-03-02") + own.user * pd.Timedelta("1min")
)
SHARED = """
[data]
source = "users.csv"
unit = "user"
arm = "arm"
time = "seen"

[events.orders]
source = { query = "SELECT user, seen, spend AS amount FROM 'users.csv'" }
time = "seen"

[events.unused]
source = "absent.csv"

[metrics.revenue]
sum = "amount"
events = "orders"
role = "guardrail"
margin = 1.0
mde = 5.0

[metrics.orders]
count = true
events = "orders"

[metrics.basket]
ratio_of = ["revenue", "orders"]

[metrics.unused]
summ = "nothing"
"""
OWN = 'design = "ab"\ninclude = ["../team/metrics.toml"]\n'


@pytest.fixture
def load(tmp_path):
    for name in ("team", "tests"):
        (tmp_path / name).mkdir()
    USERS.to_csv(tmp_path / "team" / "users.csv", index=False)

    def loaded(own, shared=SHARED, **others):
        for name, text in (others | {"metrics": shared}).items():
            (tmp_path / "team" / f"{name}.toml").write_text(text)
        (tmp_path / "tests" / "own.toml").write_text(OWN + own)
        return armwise.load(tmp_path / "tests" / "own.toml")

    return loaded


def test_only_what_is_named_is_used_and_the_page_shows_it(load):
    experiment = load('[metrics.revenue]\nrole = "primary"')
    assert (list(experiment.metrics), list(experiment.events)) == (["revenue"], ["orders"])
    result = experiment.analyze()
    same_figures(result.effects[0], effect(USERS))
    page = html.unescape(result._repr_html_())
    assert all(
        part in page for part in ("../team/metrics.toml", 'sum = "amount"', "analyze own.toml<")
    )
    assert "absent.csv" not in page


def test_in_python_too(load, tmp_path):
    load("")
    metrics = {"revenue": {"role": "primary"}, "orders": armwise.mean("orders")}
    experiment = armwise.Experiment(
        design="ab", include=[tmp_path / "team" / "metrics.toml"], metrics=metrics
    )
    assert metrics["revenue"] == {"role": "primary"}
    found = experiment.analyze().effects
    assert [own.estimate for own in found] == pytest.approx(
        [effect(USERS, armwise.mean(name)).estimate for name in ("spend", "orders")]
    )


def test_own_keys_win_over_those_that_they_exclude(load):
    own = '[data]\nsource = "mine.csv"\n[metrics.revenue]\nmean = "amount"\nrelative_mde = 0.1'
    experiment = load(own)
    metric = experiment.metrics["revenue"]
    assert (metric.kind, metric.mde, metric.margin) == ("mean", None, 1.0)
    assert (experiment.data.source, experiment.data.unit) == ("mine.csv", "user")


def test_the_parts_of_a_ratio_have_no_say(load):
    roles = {name: own.role for name, own in load("[metrics.basket]").metrics.items()}
    assert roles == {"basket": "primary", "revenue": "secondary", "orders": "secondary"}


def test_later_files_win_and_one_that_is_reached_twice_does_not(load):
    base = 'include = ["base.toml"]\n'
    files = {"base": SHARED, "a": base + "[metrics.revenue]\nmde = 7.0", "b": base}
    assert (
        load("[metrics.revenue]", 'include = ["a.toml", "b.toml"]', **files).metrics["revenue"].mde
        == 7
    )


@pytest.mark.parametrize(
    ("own", "shared", "problem"),
    [
        ("[metrics.unused]", SHARED, r'^In "../team/metrics.toml", metrics.unused.summ is not'),
        ("[metrics.revenue]\nmde = -1", SHARED, r'^In "own.toml", metrics.revenue.mde'),
        ("[metrics.revenue]", SHARED.replace('"amount"', '"sum"'), r'^In "../team/metrics.toml"'),
        ("[metrics.revenu]", SHARED, r'"own.toml", metrics.revenu .*Did you mean "revenue"'),
        ("", "[analysis]\nalpha = 0.5", r'^In "../team/metrics.toml", analysis cannot be shared'),
        ("", '[metrics]\nsum = "a"', r"belong under \[metrics.NAME\]"),
        ("", "[data", r"metrics.toml\" is not valid TOML"),
        ("", 'include = ["gone.toml"]', r'^In "metrics.toml", include names "gone.toml"'),
        ("", 'include = "a.toml"', "must list files"),
        ("", 'include = ["../tests/own.toml"]', 'cycle: "own.toml" includes "metrics.toml", which'),
    ],
    ids=range(10),
)
def test_an_error_names_the_file_at_fault(load, own, shared, problem):
    with pytest.raises(armwise.ArmwiseError, match=problem):
        load(own, shared).analyze()


def test_no_output_replaces_an_included_table(load, tmp_path):
    experiment = load('name = "a"\n[data]\nsource = "mine.csv"\n[metrics.revenue]')
    with pytest.raises(armwise.ArmwiseError, match=r"read by events\.orders"):
        experiment.assign(range(9), out=tmp_path / "team" / "users.csv", force=True)


@pytest.mark.parametrize("name", ["checkout", "reminders", "coupons"])
def test_the_bundled_experiments_agree_with_pandas(name):
    folder, day = ROOT / "examples" / "team", pd.Timedelta("1D")
    users = pd.read_csv(folder / "exposures.csv.gz", parse_dates=["seen_at"], index_col="user_id")
    log = pd.read_csv(folder / "events.csv.gz", parse_dates=["at"])
    users = users[users.experiment == name]
    if name == "coupons":
        opened = log[log.event == "opened_coupons"].groupby("user_id")["at"].min()
        users = users.loc[opened.index].assign(seen_at=opened)
    log["day"] = (log["at"] - log.user_id.map(users.seen_at)) // day
    hits = log[(log.event == "view") & (log.day == 7)]
    if name != "reminders":
        week = log[log.day.between(0, 6)]
        hits = week[week.event == "buy"]
    if name == "checkout":
        hits = hits[hits["at"] - pd.Timedelta("170s") > hits.user_id.map(users.seen_at)]
    rates = pd.Series(users.index.isin(hits.user_id), users.index).groupby(users.variant).mean()
    result = armwise.load(folder / f"{name}.toml").analyze()
    assert result.decision == "ship"
    assert result.effects[0].estimate == pytest.approx(rates.iloc[1] - rates["control"])
