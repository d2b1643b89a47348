"""Retention, funnels, distinct values and ratios of metrics, against plain Python. Synthetic."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import armwise
from armwise import ArmwiseError

from support.logs import DAY, START, STEPS, product
from support.markets import deliveries

SEEN, LOG = product()
END = START + 40 * DAY
ON = {"events": "log"}
PARTS = {
    "revenue": armwise.sum("amount", **ON, within="7d", role="secondary"),
    "views": armwise.count(**ON, where={"event": "view"}, within="7d", role="secondary"),
}


def experiment(metrics, *, table=None, data=None, analysis=None, **settings):
    return armwise.Experiment(
        **{"design": "ab"} | settings,
        data={"unit": "user", "arm": "arm", "time": "seen"} | (data or {}),
        events={"log": {"time": "at"} | (table or {})},
        metrics=metrics,
        analysis={"as_of": END, "path_points": 0} | (analysis or {}),
    )


def analyzed(metrics, seen=SEEN, log=LOG, **settings):
    return experiment(metrics, **settings).analyze(seen, events={"log": log})


def per_user(measure, first, last, log=LOG, seen=SEEN):
    """`measure` of each user's events from `first` up to `last` days after exposure."""
    lag = (log["at"] - log["user"].map(seen.set_index("user")["seen"])) / DAY
    rows = {user: [] for user in seen["user"]}
    for row in log[(lag >= first) & (lag < last)].sort_values("at").itertuples():
        rows[row.user].append(row)
    return np.array([measure(own) for own in rows.values()], float)


def passes(rows, steps=STEPS):
    """By trying every choice of rows, which are in order of time."""
    rows = [row.event for row in rows if row.event in steps]
    return any(chosen == tuple(steps) for chosen in combinations(rows, len(steps)))


def revenue(rows):
    return sum(row.amount for row in rows)


def views(rows):
    return sum(row.event == "view" for row in rows)


def assert_welch(effect, values, arms=SEEN["arm"]):
    new, control = values[arms == "new"], values[arms == "control"]
    test = stats.ttest_ind(new, control, equal_var=False)
    assert effect.control_value == pytest.approx(control.mean())
    assert effect.estimate == pytest.approx(new.mean() - control.mean())
    assert effect.std_error == pytest.approx(effect.estimate / test.statistic)


def funnel(steps=STEPS, **options):
    return armwise.funnel(*({"event": step} for step in steps), **ON, **options)


KINDS = {
    "retained": (armwise.any(**ON, after="7d", within="14d"), bool, 7, 14),
    "late": (armwise.sum("amount", **ON, after="3d"), revenue, 3, 99),
    "items": (
        armwise.distinct("item", **ON, within="7d"),
        lambda rows: len({row.item for row in rows if isinstance(row.item, str)}),
        0,
        7,
    ),
    "days": (
        armwise.active_days(**ON, within="7d"),
        lambda rows: len({row.at.date() for row in rows}),
        0,
        7,
    ),
    "bought": (funnel(within="7d"), passes, 0, 7),
    "twice": (funnel(["buy", "buy"], within="7d"), lambda rows: passes(rows, ["buy"] * 2), 0, 7),
}


@pytest.fixture(scope="module")
def result():
    metrics = {name: metric for name, (metric, *_) in KINDS.items()}
    return analyzed(metrics | PARTS | {"per_view": armwise.ratio_of("revenue", "views")})


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_is_welchs_test_on_what_python_counts(result, name):
    assert_welch(result[name], per_user(*KINDS[name][1:]))


def test_a_ratio_of_metrics_is_the_delta_method(result):
    top, bottom = per_user(revenue, 0, 7), per_user(views, 0, 7)
    values, variance = [], 0
    for arm in ("control", "new"):
        y, n = top[SEEN["arm"] == arm], bottom[SEEN["arm"] == arm]
        values.append(y.sum() / n.sum())
        variance += np.var(y - values[-1] * n, ddof=1) / n.mean() ** 2 / len(n)
    assert result["per_view"].estimate == pytest.approx(values[1] - values[0])
    assert result["per_view"].std_error == pytest.approx(variance**0.5, rel=0.02)


def test_before_is_the_same_metric_on_earlier_events():
    """Each kind is adjusted as it would be by a column that Python computed."""
    names = ("retained", "items", "days", "bought")
    past = {name: per_user(KINDS[name][1], -5, 0) for name in names}
    past |= {"top": per_user(revenue, -5, 0), "bottom": per_user(views, -5, 0)}
    metrics = {name: KINDS[name][0].replace(before="5d") for name in names}
    metrics |= {f"{name}_by_column": KINDS[name][0].replace(covariates=[name]) for name in names}
    metrics["ratio"] = armwise.ratio_of(*PARTS, before="5d")
    metrics["ratio_by_column"] = armwise.ratio_of(*PARTS, covariates=["top", "bottom"])
    found = analyzed(metrics | PARTS, SEEN.assign(**past))
    assert found["items"].traffic_saved > 0.1
    for name in (*names, "ratio"):
        own, other = found[name], found[f"{name}_by_column"]
        assert (own.estimate, own.std_error) == pytest.approx((other.estimate, other.std_error))


def test_open_windows_leave_out_their_units_in_a_ratio_and_under_peeking():
    as_of = START + 12 * DAY
    metrics = PARTS | {"ratio": armwise.ratio_of(*PARTS), "late": KINDS["late"][0]}
    found = analyzed(metrics, analysis={"as_of": as_of, "planned_units": 600})
    for name, days in (("ratio", 7), ("late", 3)):
        closed = (SEEN["seen"] + days * DAY <= as_of).sum()
        assert found[name].arm_units + found[name].control_units == closed
    assert found.sequential


def test_active_days_are_those_of_the_experiments_zone():
    seen, log = (SEEN.copy(), LOG.copy())
    seen["seen"], log["at"] = seen["seen"].dt.tz_localize("UTC"), log["at"].dt.tz_localize("UTC")
    found = analyzed({"m": KINDS["days"][0]}, seen, log, data={"timezone": "America/Denver"})
    days = per_user(
        lambda own: len({x.at.tz_convert("America/Denver").date() for x in own}), 0, 7, log, seen
    )
    assert_welch(found["m"], days)


def test_a_funnel_has_each_steps_rate_and_where_the_arms_part(result):
    steps, is_new = result["bought"].steps, SEEN["arm"] == "new"
    reached = [per_user(lambda rows, n=n: passes(rows, STEPS[:n]), 0, 7) for n in (1, 2, 3)]
    assert [step.step for step in steps] == STEPS
    assert [step.arm_value for step in steps] == pytest.approx([x[is_new].mean() for x in reached])
    assert steps[1].control_rate == pytest.approx(
        reached[1][~is_new].sum() / reached[0][~is_new].sum()
    )
    assert [step.arms_part for step in steps] == [False, True, False]
    assert 'The arms part at step 2, "cart"' in " ".join(str(result).split())
    assert len(result.to_pandas("steps")) == 5


def test_equal_times_are_in_order_but_one_event_is_never_two_steps():
    seen = SEEN[:40]
    log = pd.concat([seen.assign(event=event, at=seen["seen"]) for event in ("cart", "view")])
    metrics = {"both": funnel(["view", "cart"]), "again": funnel(["view", "cart", "view"])}
    found = analyzed(metrics, seen, log[["user", "at", "event"]])
    assert (found["both"].control_value, found["again"].control_value) == (1, 0)


def test_an_id_counts_once_at_its_earliest_time_under_each_filter():
    log = LOG.assign(id=[f"e{at}" for at in range(len(LOG))])
    log.loc[::50, "id"] = None  # each of these counts
    known = log[log["id"].notna()]
    resent = known[::3].assign(at=known["at"] + 2 * DAY, amount=99.0)
    # A view that has a purchase's id does not take its place.
    shared = known[known["event"] == "buy"].assign(event="hover", at=known["at"] - DAY)
    metrics = {"m": PARTS["revenue"].replace(where={"event": "buy"}), "f": KINDS["twice"][0]}
    found = analyzed(metrics, log=pd.concat([resent, log, shared]), table={"id": "id"})
    assert_welch(found["m"], per_user(revenue, 0, 7))
    assert_welch(found["f"], per_user(*KINDS["twice"][1:]))


def test_the_duplicates_check_names_the_key_that_mends_it():
    log = LOG.assign(id=range(len(LOG)))
    log = pd.concat([log, log[log["user"].isin(SEEN["user"][SEEN["arm"] == "new"])]])
    assert "events.log.id" in analyzed(PARTS, log=log).verdict
    assert analyzed(PARTS, log=log, table={"id": "id"}).decision != "do_not_trust"


def test_periods_have_the_same_units_and_show_novelty():
    in_new = LOG["user"].map(SEEN.set_index("user")["arm"]) == "new"
    lag = (LOG["at"] - LOG["user"].map(SEEN.set_index("user")["seen"])) / DAY
    burst = LOG[in_new & (lag >= 0) & (lag < 2)]
    log, as_of = pd.concat([LOG, burst.assign(at=burst["at"] + DAY / 999)]), START + 14 * DAY
    metrics = {"m": armwise.count(**ON, where={"event": "view"})}
    found = analyzed(metrics, log=log, analysis={"as_of": as_of, "path_points": 1})
    periods = found["m"].since_exposure
    followed = (SEEN["seen"] + periods[-1].to_day * DAY <= as_of).to_numpy()
    assert len(periods) > 3
    assert len(SEEN) > followed.sum() >= len(SEEN) / 2
    for period in periods:
        values, arms = (
            per_user(views, period.from_day, period.to_day, log)[followed],
            SEEN["arm"][followed],
        )
        assert period.units == followed.sum()
        assert period.estimate == pytest.approx(
            values[arms == "new"].mean() - values[arms == "control"].mean()
        )
    assert found["m"].novelty_p_value < 0.001
    assert "the lift changes with time" in " ".join(str(found).split())
    assert "m by days since exposure (new)" in [own.title for own in found.document().charts]


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_relative_margin_is_judged_by_the_lifts_own_interval(better):
    metric = PARTS["views"].replace(role="guardrail", better=better)
    plain = analyzed({"m": metric})["m"]
    lift, change = (
        (plain.lift_low, plain.ci_low) if better == "higher" else (plain.lift_high, plain.ci_high)
    )
    # Dividing the interval by the control's value would give another limit.
    assert abs(change / plain.control_value / lift - 1) > 0.01
    margins = {
        name: metric.replace(relative_margin=abs(lift) * x)
        for name, x in (("a", 1.001), ("b", 0.999))
    }
    found = analyzed(margins)
    assert (found["a"].finding, found["b"].finding) == ("within_margin", "unclear")
    assert "%" in found.verdict.split("its margin of")[1].split()[0]


def test_a_plan_for_a_relative_margin_has_the_textbook_size():
    metric = armwise.mean("y", role="guardrail", relative_margin=0.1, baseline=10.0, std_dev=20.0)
    plan = armwise.Experiment(design="ab", metrics={"m": metric}).plan()
    per_arm = (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 * 400 * (1 + 0.9**2)
    assert plan.units == pytest.approx(2 * per_arm, rel=0.005)


def test_segments_and_factors_split_every_kind(result):
    metrics = {name: KINDS[name][0] for name in ("items", "bought")} | PARTS
    metrics["per_view"] = armwise.ratio_of(*PARTS)
    seen = SEEN.assign(side=np.resize(["a", "b"], len(SEEN)))
    level = analyzed(metrics, seen, data={"segments": ["side"]}).segments[0]
    alone = analyzed(metrics, seen[::2])
    assert [e.estimate for e in level.effects] == pytest.approx([e.estimate for e in alone.effects])
    factors = {"page": ["control", "new"], "side": ["a", "b"]}
    crossed = analyzed(
        metrics,
        seen.rename(columns={"arm": "page"}),
        design="factorial",
        factors=factors,
        data={"arm": None},
        analysis={"path_points": 1},
    )
    for name in ("items", "bought", "per_view"):
        own = result[name]
        assert crossed[name, "new"].estimate == pytest.approx(own.estimate, abs=own.std_error / 4)
    assert [step.arms_part for step in crossed["bought", "new"].steps] == [False, True, False]
    assert len(crossed["items", "new"].since_exposure) == 7


def test_plan_and_simulate_measure_the_new_kinds(result):
    metrics = {name: KINDS[name][0].replace(relative_mde=0.2) for name in ("days", "bought")}
    metrics |= PARTS | {"per_view": armwise.ratio_of(*PARTS, relative_mde=0.2)}
    test, history = experiment(metrics), SEEN.drop(columns="arm")
    plan = test.plan(history, events={"log": LOG}, units=len(SEEN))
    for size in plan.sizes:
        error = 2 * size.std_dev / len(SEEN) ** 0.5
        assert error == pytest.approx(result[size.metric].std_error, rel=0.1)
    with pytest.raises(ArmwiseError, match="window stays open for 7 days"):
        test.plan(history, events={"log": LOG}, days=7)
    found = test.simulate(history, events={"log": LOG}, runs=200, methods="adjusted")
    assert {own.metric for own in found.methods} >= {"days", "bought", "per_view"}
    assert max(own.false_positive_rate for own in found.methods) < 0.05 + 3 * 0.0155


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ({"funnel": [{"event": "view"}, {"event": "pay"}]}, r'Step 2 of metrics.m.funnel .*"buy"'),
        ({"funnel": [{"event": "view"}]}, "2 to 10 steps"),
        ({"funnel": ["view", "buy"]}, "is not a filter"),
        ({"any": True, "after": "7d", "within": "7d"}, "its window is empty"),
        ({"distinct": "item", "events": None}, "reads an event table"),
        ({"distinct": "iten"}, '"iten"'),
        ({"ratio_of": ["revenue", "view"], "events": None}, 'Did you mean "views"'),
        ({"ratio_of": ["revenue", "m"], "events": None}, "no total per unit"),
        ({"ratio_of": ["revenue", "views"]}, "reads no rows itself"),
        ({"count": True, "relative_margin": 0.1}, "only a guardrail"),
        ({"count": True, "relative_margin": 0.1, "margin": 1}, "Keep one"),
    ],
)
def test_bad_metrics_are_refused(metric, words):
    with pytest.raises(ArmwiseError, match=words):
        analyzed(PARTS | {"m": ON | metric})


def test_an_id_that_units_share_is_refused():
    with pytest.raises(ArmwiseError, match="does not identify an event"):
        analyzed(PARTS, log=LOG.assign(n=LOG.groupby("user").cumcount()), table={"id": "n"})


def test_a_policy_and_a_switchback_heed_a_relative_margin():
    def margins(metric, *shares):
        return {str(x): metric.replace(role="guardrail", relative_margin=x) for x in shares}

    metrics = {"bought": KINDS["bought"][0]} | margins(PARTS["views"], 0.001, 0.5)
    test = experiment(metrics, personalization={"features": ["x"], "models": ["linear"]})
    gains = test.policy(SEEN.assign(x=SEEN["user"] % 7), events={"log": LOG}).gains
    found = {
        own.metric: own for own in gains if (own.rule, own.against) == ("best_single", "baseline")
    }
    assert (found["0.001"].finding, found["0.5"].finding) == ("unclear", "within_margin")
    assert found["0.5"].margin == pytest.approx(per_user(views, 0, 7).mean() / 2, rel=0.1)

    switchback = armwise.Experiment(
        design="switchback",
        data={"time": "at", "arm": "arm", "region": "region"},
        switchback={"window": "6h"},
        metrics=margins(armwise.mean("distance"), 0.0001, 0.5),
        analysis={"path_points": 0},
    ).analyze(deliveries(days=10, hours=6, rate=3))
    assert [own.finding for own in switchback.effects] == ["unclear", "within_margin"]
