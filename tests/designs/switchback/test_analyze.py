"""From rows to units, effects and checks."""

import json

import numpy as np
import pandas as pd
import pytest

import armwise

from support.markets import START, deliveries, switchback
from support.settings import settings_of
from support.tables import check, same_figures

ROWS = deliveries(effect=1)
NEW_YORK = {"timezone": "America/New_York"}
METHODS = [
    "adjusted",
    "mlm",
    "cluster",
    "unit",
    "unit-adjusted",
    "wls",
    "gee",
    "block-bootstrap",
    "randomization",
]


def first(rows, method="cluster", metric=None, **settings):
    return switchback(metric, **settings).analyze(rows, method=method).effects[0]


def refusal(rows, **settings):
    with pytest.raises(armwise.ArmwiseError) as caught:
        switchback(**settings).analyze(rows)
    return str(caught.value)


def rearmed(rows, treated):
    return rows.assign(arm=np.where(treated, "new", "control"))


def following(schedule, rows):
    """The rows, each with the arm that a service would have given it."""
    moments = rows["at"].dt.to_pydatetime()
    return rows.assign(arm=list(map(schedule.arm_at, rows.region, moments)))


@pytest.fixture
def scheduled(tmp_path):
    """Settings that name a stored schedule, the schedule, and sparse rows that followed it."""
    path = tmp_path / "schedule.csv"
    plan = switchback(
        start=START, days=9, regions=["NA", "r1", "r2"], split={"control": 1, "new": 1}
    )
    schedule = plan.assign(out=path)
    return {"schedule": path}, schedule, following(schedule, deliveries(rate=2))


def test_all_shows_every_method_and_says_what_it_estimates():
    result = switchback().analyze(ROWS, method="all")
    assert [found.method for found in result.effects] == METHODS
    per_unit = [found.method for found in result.effects if found.estimand.startswith("per unit")]
    assert per_unit == ["mlm", "unit", "unit-adjusted", "gee"]
    assert result.effects[1] == first(ROWS, "mlm")
    assert result.verdict == switchback().analyze(ROWS).verdict
    assert all(method in str(result) for method in METHODS)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_shifting_scaling_and_shuffling_change_nothing_else():
    metric = armwise.mean("minutes", covariates=["distance"])
    moved = ROWS.assign(minutes=1e9 + 60 * ROWS.minutes).sample(frac=1, random_state=0)
    plain, other = (
        switchback(metric).analyze(rows, method="all").effects for rows in (ROWS, moved)
    )
    for expected, found in zip(plain, other, strict=True):
        assert (found.estimate, found.ci_low) == pytest.approx(
            (60 * expected.estimate, 60 * expected.ci_low), rel=1e-5
        )


@pytest.mark.parametrize("method", ["cluster", "unit", "wls", "randomization"])
def test_a_table_of_one_row_per_unit_gives_the_same_answer(method):
    totals = ROWS.groupby(["region", "window", "arm"]).agg(
        at=("at", "min"), minutes=("minutes", "sum"), n=("at", "size")
    )
    found = first(totals.reset_index(), method, armwise.ratio("minutes", "n"))
    same_figures(found, first(ROWS, method), rel=1e-6)


def test_mlm_on_one_row_per_unit_has_no_variances_to_split():
    rows = ROWS.drop_duplicates(["region", "window"])
    found = first(rows, "mlm")
    assert found.estimate == pytest.approx(rows.groupby("arm").minutes.mean().diff().new)
    assert found.icc is None


def test_a_unit_variance_of_zero_is_a_result():
    rows = ROWS.assign(
        minutes=ROWS.minutes - 0.9 * ROWS.groupby(["region", "window"]).minutes.transform("mean")
    )
    found = first(rows, "mlm")
    assert (found.unit_variance, found.icc) == (0, 0)
    assert found.estimate == pytest.approx(first(rows).estimate)


@pytest.mark.parametrize("covariate", ["distance", "with_blanks", "prediction", "band"])
def test_covariates_shorten_the_default(covariate):
    unit_level = ROWS.groupby(["region", "window"]).minutes.transform("mean") - (ROWS.arm == "new")
    rows = ROWS.assign(
        with_blanks=ROWS.distance.mask(ROWS.index % 10 == 0),
        prediction=unit_level + np.sin(ROWS.window * ROWS.region.factorize()[0]),
        band=pd.qcut(ROWS.distance, 6),
    )
    found = first(rows, "adjusted", armwise.mean("minutes", covariates=[covariate]))
    assert found.std_error < 0.95 * first(rows, "adjusted").std_error
    assert found.estimate == pytest.approx(1, abs=3 * found.std_error)


def test_a_constant_metric_and_a_constant_covariate_get_notes():
    metrics = {"a": armwise.mean("tenth"), "b": armwise.mean("minutes", covariates=["tenth"])}
    constant, other = switchback(metrics=metrics).analyze(ROWS.assign(tenth=0.1)).effects
    assert (constant.estimate, constant.finding) == (None, "constant")
    assert '"tenth"' in other.note
    same_figures(other, first(ROWS, "adjusted"))


def test_burn_in_and_burn_out_leave_out_the_edges_of_every_window():
    minute = (ROWS["at"] - START).dt.total_seconds() % 7_200 / 60
    same_figures(
        first(ROWS, burn_in="30m", burn_out="15m"), first(ROWS[(minute >= 30) & (minute < 105)])
    )


def test_one_region_needs_no_column():
    rows = ROWS.query("region == 'NA'")
    found = first(rows.drop(columns="region"), "adjusted", data={"region": None})
    same_figures(found, first(rows, "adjusted"))


def test_start_and_days_bound_the_test():
    result = switchback(start="2026-05-05", days=3).analyze(ROWS, method="cluster")
    same_figures(result.effects[0], first(ROWS.query("12 <= window < 48")))
    assert "from before or after the test" in result.notes[0]


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: at.dt.tz_localize("America/New_York").dt.tz_convert("Asia/Kolkata"),
        lambda at: at.dt.tz_localize("America/New_York").astype(str),
        lambda at: at.dt.tz_localize("America/New_York").dt.as_unit("ms").astype("int64"),
        lambda at: at.dt.strftime("%Y/%m/%d %I:%M:%S %p"),
        lambda at: at.dt.tz_localize("America/New_York").dt.strftime("%Y-%m-%d %H:%M:%S %z"),
        lambda at: at.dt.strftime("%m/%d/%Y, %I:%M%p"),
        lambda at: at.dt.strftime("%d %b %Y %H:%M"),
        lambda at: at.dt.strftime("%d.%m.%Y %H:%M"),
    ],
    ids=[
        "zoned",
        "offsets",
        "epoch",
        "PM",
        "spaced offset",
        "month first",
        "month names",
        "day first",
    ],
)
def test_times_in_any_spelling(spell):
    rows = deliveries(days=11)
    same_figures(first(rows.assign(at=spell(rows["at"])), data=NEW_YORK), first(rows))


def test_a_twelve_hour_clock_needs_its_am_and_pm():
    def spelled(rows, clock):
        return rows.assign(at=rows["at"].dt.strftime(f"%Y-%m-%d {clock}"))

    assert "lost its AM and PM" in refusal(spelled(ROWS, "%I:%M:%S"))
    mornings = ROWS[ROWS["at"].dt.hour.between(1, 12)]
    for clock in ("%I:%M:%S %p", "%H:%M:%S+00:00"):
        same_figures(first(spelled(mornings, clock)), first(mornings))


def test_the_repeated_hour_is_two_windows_if_times_have_offsets_and_left_out_if_not():
    rows = deliveries(days=3, hours=1)
    at = rows["at"] - START + pd.Timestamp("2026-10-31", tz="America/New_York")
    expected = first(rows, window="1h")
    same_figures(first(rows.assign(at=at), window="1h", data=NEW_YORK), expected)
    result = switchback(window="1h", data=NEW_YORK).analyze(
        rows.assign(at=at.dt.tz_localize(None)), method="cluster"
    )
    same_figures(result.effects[0], first(rows.query("window not in (25, 26)"), window="1h"))
    assert "clocks repeated" in result.notes[0]


class TestWithASchedule:
    def test_rows_need_no_arm(self, scheduled):
        settings, _, rows = scheduled
        result = switchback(data={"arm": None}, window=None, days=7, **settings).analyze(
            rows.drop(columns="arm"), method="cluster"
        )
        same_figures(result.effects[0], first(rows))
        assert check(result, "schedule").status == "pass"

    @pytest.mark.parametrize(("wrong", "status"), [(2, "warn"), (50, "fail")])
    def test_mismatches_are_counted_and_analysed_as_scheduled(self, scheduled, wrong, status):
        settings, _, rows = scheduled
        logged = rearmed(rows, (rows.arm == "new") ^ (rows.index < wrong))
        result = switchback(days=7, **settings).analyze(logged, method="cluster")
        same_figures(result.effects[0], first(rows))
        assert check(result, "schedule").status == status
        assert f"{wrong} rows" in check(result, "schedule").message

    @pytest.mark.parametrize(
        ("metric", "total"), [(armwise.count(), "size"), (armwise.sum("minutes"), "sum")]
    )
    def test_a_window_without_rows_is_zero_but_one_not_yet_run_is_not(
        self, scheduled, metric, total
    ):
        settings, schedule, rows = scheduled
        units = schedule.to_pandas()[: 3 * 84].assign(window=np.arange(3 * 84) // 3)
        totals = rows.groupby(["region", "window"]).minutes.agg(total).rename("total")
        means = units.join(totals, on=["region", "window"]).fillna(0).groupby("arm").total.mean()
        result = switchback(metric, **settings).analyze(rows, method="unit")
        assert result.effects[0].estimate == pytest.approx(means.new - means.control)
        assert result.units == 3 * 84 > len(totals)
        unscheduled = switchback(metric).analyze(rows).effects[0]
        assert unscheduled.estimate is None
        assert "Set switchback.schedule" in unscheduled.note

    def test_intervals_may_be_irregular_and_leave_gaps(self, tmp_path):
        rng, parts = np.random.default_rng(0), []
        for region in ("NA", "r1", "r2"):
            edges = START + pd.to_timedelta(np.cumsum([0, *rng.integers(3_000, 30_000, 60)]), "s")
            arms = rng.choice(["control", "new"], 60)
            parts.append(
                pd.DataFrame(
                    {"Region": region.upper(), "start": edges[:-1], "end": edges[1:], "arm": arms}
                )
            )
        schedule = pd.concat(parts, ignore_index=True).drop(index=[5, 70])
        schedule.to_csv(tmp_path / "s.csv", sep=";")
        rows = ROWS.drop(columns="arm").assign(Region=ROWS.region.str.upper()).reset_index()
        placed = rows.merge(schedule.reset_index(names="unit")).query("start <= `at` < end")
        result = switchback(data={"arm": None}, schedule=tmp_path / "s.csv").analyze(
            ROWS, method="all"
        )
        by_unit = placed.groupby(["arm", "unit"]).minutes.mean().groupby("arm").mean()
        assert result.effects[3].estimate == pytest.approx(by_unit.new - by_unit.control)
        assert f"{len(rows) - len(placed)} rows" in check(result, "schedule").message
        assert all(found.p_value is not None for found in result.effects)

    def test_overlapping_intervals_are_refused(self, scheduled):
        settings, _, rows = scheduled
        with settings["schedule"].open("a") as file:
            file.write("r1,2026-05-04T01:00:00+00:00,2026-05-04T03:00:00+00:00,new\n")
        assert 'from 2026-05-04 01:00 in "r1" overlaps' in refusal(rows, **settings)


@pytest.mark.parametrize(
    "settings", [{"window": "4h"}, {"start": "2026-05-04T01:00"}, {"data": {"region": None}}]
)
def test_a_unit_with_both_arms_points_at_the_window_start_and_zone(settings):
    message = refusal(ROWS, **settings)
    assert all(key in message for key in ("switchback.window", "switchback.start", "data.timezone"))


def test_too_few_units_are_refused():
    assert "at least 4 in every arm" in refusal(ROWS.query("window < 2"))


def test_a_window_shorter_than_the_real_one_fails_the_schedule_check():
    found = check(switchback(window="1h").analyze(ROWS), "schedule")
    assert found.status == "fail"
    assert "switchback.window" in found.message


@pytest.mark.parametrize(("joint", "units"), [({"r1": "NA", "r2": "NA"}, 84), ({"r1": "NA"}, 168)])
def test_regions_that_switch_together_are_one_unit(joint, units):
    leader = ROWS.region.replace(joint)
    coins = np.random.default_rng(1).random((3, 84)) < 0.5
    rows = rearmed(ROWS, coins[leader.factorize()[0], ROWS.window])
    result = switchback().analyze(rows)
    assert result.units == units
    same_figures(result.effects[0], first(rows.assign(region=leader), "adjusted"))


@pytest.mark.parametrize("method", ["adjusted", "mlm"])
@pytest.mark.parametrize(
    "pattern",
    ["window % 2", "(window + (region == 'r1')) % 2", "window % 12 // 6", "region == 'r1'"],
)
def test_a_schedule_that_is_not_random_gets_no_p_value(pattern, method):
    result = switchback().analyze(rearmed(ROWS, ROWS.eval(pattern)), method=method)
    found = result.effects[0]
    assert (found.std_error, found.ci_low, found.p_value) == (None, None, None)
    assert result.decision == "do_not_trust"
    assert "not random" in result.verdict


@pytest.mark.parametrize(
    ("drawn", "stated", "words", "status"),
    [
        ("window", None, "within windows", "pass"),
        ("region-day", None, "each region's day", "pass"),
        ("none", None, "coin flips", "pass"),
        ("window", "none", "within windows", "warn"),
        ("none", "window", "coin flips", "warn"),
    ],
)
def test_the_balance_is_read_from_the_arms(drawn, stated, words, status):
    schedule = switchback(start=START, days=7, regions=["NA", "r1", "r2"], balance=drawn).assign()
    found = check(
        switchback(balance=stated).analyze(following(schedule, deliveries(rate=3))), "schedule"
    )
    assert (found.status, words in found.message) == (status, True)


def test_sample_ratio_counts_units_and_volume_counts_rows():
    result = switchback().analyze(pd.concat([ROWS, ROWS.query("arm == 'new'")]))
    assert [check(result, name).status for name in ("sample_ratio", "volume")] == ["pass", "warn"]
    assert (
        check(switchback(split={"control": 4, "new": 1}).analyze(ROWS), "sample_ratio").status
        == "fail"
    )


def test_a_covariate_that_the_test_changed_fails_the_balance_check():
    rows = ROWS.assign(distance=ROWS.distance + (ROWS.arm == "new"))
    result = switchback(armwise.mean("minutes", covariates=["distance"])).analyze(rows)
    assert check(result, "covariate_balance").status == "fail"


def test_units_with_a_numerator_but_no_denominator_count_toward_a_ratio_of_totals():
    rows, metric = ROWS.assign(orders=ROWS.index % 12 == 0), armwise.ratio("minutes", "orders")
    totals = rows.groupby("arm")[["minutes", "orders"]].sum()
    for method in ("cluster", "wls", "block-bootstrap"):
        expected = (totals.minutes / totals.orders).diff().new
        assert first(rows, method, metric).estimate == pytest.approx(expected)
    assert "no denominator" in first(rows, "mlm", metric).note


def test_an_effect_on_volume_does_not_fail_the_balance_check():
    rows = ROWS.assign(peak=ROWS.window % 12 > 8)
    rows = pd.concat([rows, *[rows.query("peak and arm == 'new'")] * 3])
    result = switchback(armwise.mean("minutes", covariates=["peak", "distance"])).analyze(rows)
    assert check(result, "covariate_balance").status == "pass"


def test_regions_that_nearly_always_switch_together_fail_the_schedule_check():
    coins = np.random.default_rng(1).random(84) < 0.5
    rows = rearmed(ROWS, coins[ROWS.window] ^ (ROWS.window == ROWS.region.factorize()[0]))
    assert "not drawn apart" in switchback().analyze(rows).verdict


def test_a_small_alpha_still_has_an_interval():
    settings = settings_of(switchback()) | {"analysis": {"alpha": 0.0001}}
    result = armwise.Experiment(**settings).analyze(deliveries(effect=5))
    assert 0 < result.effects[0].ci_low < 5 < result.effects[0].ci_high


def test_rare_levels_do_not_wreck_the_bootstrap():
    rows = ROWS.assign(tag=np.where(ROWS.index % 250, "usual", "rare " + ROWS.index.astype(str)))
    found = first(rows, "block-bootstrap", armwise.mean("minutes", covariates=["tag"]))
    assert found.std_error == pytest.approx(first(rows, "block-bootstrap").std_error, rel=0.1)


def test_a_stray_date_is_left_out():
    stray = ROWS[:1].assign(at=pd.Timestamp("2000-01-01"))
    result = switchback(armwise.count()).analyze(pd.concat([ROWS, stray]))
    same_figures(result.effects[0], first(ROWS, "adjusted", armwise.count()))
    assert "1 row dated long before" in result.notes[0]


def test_a_region_in_two_spellings_is_one():
    respelled = ROWS.assign(region=ROWS.region.mask(ROWS.index % 2 == 0, ROWS.region.str.upper()))
    same_figures(first(respelled), first(ROWS))
    assert switchback().simulate(respelled, runs=2, methods="unit").units == 252


def test_zoned_nanoseconds_in_parquet_are_instants(tmp_path):
    at = ROWS["at"].dt.tz_localize("America/New_York").dt.as_unit("ns")
    ROWS.assign(at=at).to_parquet(tmp_path / "rows.parquet")
    found = first(tmp_path / "rows.parquet", start=START, days=7, data=NEW_YORK)
    same_figures(found, first(ROWS))


@pytest.mark.parametrize(
    ("at", "settings", "words"),
    [
        (ROWS["at"].dt.date, {}, "dates without times"),
        (ROWS["at"].astype(str) + " BST", {}, "with an offset"),
        (ROWS["at"].dt.strftime("%d/%m/%Y %H:%M"), {}, "day or the month first"),
        (ROWS["at"].dt.strftime("%d/%m/%y %H:%M"), {}, "or even the year"),
        (ROWS.window, {}, "in the year 1970"),
        (ROWS["at"], {"start": "2027-01-01"}, "the rows run from 2026-05-04"),
        (ROWS["at"], {"regions": ["Paris"]}, 'the test is in "Paris"'),
    ],
)
def test_rows_that_cannot_be_placed_name_the_cause(at, settings, words):
    assert words in refusal(ROWS.assign(at=at), **settings)
