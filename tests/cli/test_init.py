"""What init guesses for A/B and factorial tables, and what it refuses to guess."""

import itertools
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armwise
from armwise.cli.init.draft import Section
from armwise.cli.init.evidence import clear_control, is_before
from armwise.cli.init.first_file import write_first_file
from armwise.cli.main import main

from support.first_tables import START, fill_in, initialised, keys, users


def analysed(written):
    return armwise.load(written.file).analyze()


def test_the_randomised_column_is_told_from_other_categories(tmp_path):
    rng, size = np.random.default_rng(1), 6_000
    loyal = np.arange(size) % 2
    frame = pd.DataFrame(
        {
            "loyal": loyal,  # even, but tied to basket
            "basket": rng.normal(30 + 5 * loyal, 8).round(2),
            "tier": rng.choice(["gold", "basic"], size, p=[0.2, 0.8]),  # unrelated, but uneven
            "gender": rng.choice(["f", "m"], size),  # both, but a trait
            "mailing": rng.choice(["Shoes", "No mail", "Hats"], size),
        }
    )
    frame["spend"] = rng.gamma(2, 5, size).round(2) + 3 * (frame.mailing == "Hats")
    written = initialised(frame, tmp_path)
    assert (written.design, written.settings["data"]["arm"]) == ("ab", "mailing")
    assert keys(written.to_fill) == ["data.control"]
    assert written.settings["metrics"] == {"spend": {"mean": "spend", "better": "higher"}}
    with pytest.raises(armwise.ArmwiseError, match="FILL IN"):
        analysed(written)
    fill_in(written, "No mail")
    means = frame.groupby("mailing").spend.mean()
    assert analysed(written).effects[0].estimate == pytest.approx(means["Hats"] - means["No mail"])


@pytest.mark.parametrize(
    ("column", "labels", "control"),
    [
        ("variant", ["Control", "holdout", "b"], "Control"),
        ("variant", ["ctrl_group", "b"], "ctrl_group"),
        ("flag", ["on", "off"], "off"),
        ("is_treated", ["0", "1"], "0"),
        ("is_control", ["false", "true"], "true"),
        ("variant", ["0", "1"], None),
        ("variant", ["A", "B"], None),
        ("variant", ["control_1", "control_2", "b"], None),
        ("variant", ["no control", "b"], None),
        ("not_treated", ["0", "1"], None),
    ],
)
def test_only_clear_names_give_the_control(column, labels, control):
    assert clear_control(column, labels) == control


def test_only_plain_names_mean_before_the_test():
    plain = ["spend_before", "preSpend", "pre_period_orders", "visits before test"]
    unclear = ["price_before_tax", "pre_tax", "previous_page", "premium", "history"]
    assert [name for name in plain + unclear if is_before(name, ["spend"])] == plain


def test_covariates_that_the_test_may_have_changed_stay_off(tmp_path):
    frame, rng = users(500).loc[np.repeat(np.arange(500), 3)], np.random.default_rng(2)
    frame["spend_before"] = np.repeat(rng.gamma(2, 10, 500).round(2), 3)
    frame["orders_before"] = rng.poisson(3, 1_500) + np.tile([0, 1, 2], 500)  # a running total
    frame["depth"] = rng.poisson(5, 1_500)
    frame["scrolled"] = rng.poisson(5 + 2 * (frame.variant == "new"))
    written = initialised(frame, tmp_path)
    assert written.settings["metrics"]["revenue"]["covariates"] == ["spend_before"]
    assert '# covariates = ["spend_before", "orders_before", "depth"]' in text_of(written)


def text_of(written):
    return Path(written.file).read_text("utf-8")


@pytest.mark.parametrize("name", ["user_id", "Kunde", "storeID"])
def test_the_unit_is_found_when_it_has_several_rows(name, tmp_path):
    frame = users(300).loc[np.repeat(np.arange(300), 5)].rename(columns={"user_id": name})
    frame.insert(0, "order_id", np.arange(len(frame)))
    written = initialised(frame, tmp_path)
    assert written.settings["data"]["unit"] == name
    assert analysed(written).units == 300


def test_the_unit_is_the_cluster_whose_users_share_an_arm(tmp_path):
    frame = users(1_200).assign(school=lambda f: "s" + (f.user_id % 30).astype(str))
    frame["variant"] = np.where(frame.user_id % 2, "new", "control")
    assert initialised(frame, tmp_path).settings["data"]["unit"] == "school"


def test_a_large_table_is_judged_whole_where_the_sample_could_mislead(tmp_path):
    frame = users(150_000)
    frame = pd.concat([frame, frame.tail(3)], ignore_index=True)
    frame.loc[77, "revenue"] = np.nan
    written = initialised(frame, tmp_path, "table.parquet")
    assert "150,000 of them share 150,003 rows" in written.to_check[0].message
    assert "blank in 1 row" in written.to_fill[0].message


def test_users_in_every_arm_leave_the_unit_to_be_named(tmp_path):
    written = initialised(users().assign(user_id=lambda f: f.user_id % 200), tmp_path)
    assert keys(written.to_fill) == ["data.unit"]


def test_blank_amounts_need_an_answer_and_blank_delays_are_dropped_openly(tmp_path):
    frame = users().assign(latency=lambda f: f.revenue[::-1].to_numpy(), orders=2.0)
    frame.loc[::3, ["revenue", "latency", "orders"]] = np.nan
    written = initialised(frame, tmp_path)
    assert keys(written.to_fill) == ["metrics.revenue.missing"]
    assert {"metrics.latency.missing", "metrics.orders.mean"} <= set(keys(written.to_check))
    assert list(written.settings["metrics"]) == ["revenue", "latency"]
    fill_in(written, "zero")
    expected = frame[frame.variant == "control"].revenue.fillna(0).mean()
    assert analysed(written).effects[0].control_value == pytest.approx(expected)


def test_a_plainly_unequal_plan_is_written_and_lost_units_are_not_hidden(tmp_path):
    planned = initialised(users(5_000, shares=[0.9, 0.1]), tmp_path)
    assert planned.settings["split"] == {"control": 90, "new": 10}
    assert "split.control" in keys(planned.to_check)
    lost = initialised(users(5_000, shares=[0.55, 0.45]), tmp_path, "lost.csv")
    assert "split" not in lost.settings
    assert "split.control" in keys(lost.to_check)
    assert analysed(lost).decision == "do_not_trust"


def test_totals_per_day_become_a_ratio(tmp_path):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"variant": ["control", "new"] * 20, "users": rng.poisson(900, 40)})
    frame["conversions"] = rng.binomial(frame.users, 0.1)
    metric = initialised(frame, tmp_path).settings["metrics"]["conversions"]
    assert metric["ratio"] == ["conversions", "users"]


def factorial(size=3_600):
    rng = np.random.default_rng(4)
    return pd.DataFrame(
        {
            "size": rng.choice(["low", "medium", "high"], size),
            "tone": rng.choice(["urgent", "plain"], size),
            "member": rng.random(size) < 0.2,
            "profit": rng.normal(size=size).round(2),
        }
    )


LEVELS = {"size": ["low", "medium", "high"], "tone": ["plain", "urgent"]}


@pytest.mark.parametrize("control", [None, "control", ""])
def test_factors_are_found_with_or_without_a_control(control, tmp_path):
    frame = factorial()
    if control is not None:
        frame.loc[:999, ["size", "tone"]] = control
        frame["treatment"] = (frame.index > 999).astype(int)
    written = initialised(frame, tmp_path)
    assert written.settings["factors"] == LEVELS
    assert len(analysed(written).arms) == 6 + (control is not None)


def test_an_arms_table_beside_the_data_gives_the_factors(tmp_path):
    arms = pd.DataFrame(itertools.product(*LEVELS.values()), columns=list(LEVELS))
    arms = arms.assign(arm=[f"arm{i}" for i in range(1, 7)], share=1, held_out=False)
    arms.to_csv(tmp_path / "arms.csv", index=False)
    written = initialised(users(arms=arms.arm.tolist()), tmp_path)
    assert written.settings["factors"] == LEVELS
    assert analysed(written).design == "factorial"


def test_an_exposure_log_takes_its_metrics_from_the_events_beside_it(tmp_path):
    frame = users(400).assign(seen=START)
    exposures = frame.drop(columns="revenue")
    assert "events.orders.source" in keys(initialised(exposures, tmp_path, "alone.csv").to_fill)
    orders = frame[["user_id", "revenue"]].assign(created_at=START + pd.Timedelta("1h"))
    orders.to_csv(tmp_path / "sales.csv", index=False)
    effect = analysed(initialised(exposures, tmp_path)).effects[0]
    assert effect.control_value == pytest.approx(frame[frame.variant == "control"].revenue.mean())


def test_a_table_without_arms_is_history_to_plan_from(tmp_path):
    frame = users().drop(columns="variant").assign(platform=["ios", "web"] * 750)
    written = initialised(frame, tmp_path)
    assert written.command == "plan"
    assert written.settings["data"] == {"history": "table.csv", "unit": "user_id"}
    assert armwise.load(written.file).plan().units > 0


@pytest.mark.parametrize(
    "options",
    [{"sep": ";", "decimal": ","}, {"index": True}, {"sep": "\t", "encoding": "utf-16"}],
)
def test_messy_files_and_odd_names_give_a_file_that_runs(options, tmp_path):
    odd = 'revenue "net" \\ [€] # x.y'
    frame = users(200, arms=("control", 'ü"\\\x7f')).rename(columns={"revenue": odd})
    frame = frame.assign(a=frame[odd] / 8, b=frame[odd] / 4, c=frame[odd] / 2)
    effect = analysed(initialised(frame, tmp_path, "my [1].csv", **options)).effects[0]
    assert effect.control_value == pytest.approx(frame[frame.variant == "control"][odd].mean())


@given(st.text(min_size=1), st.text())
def test_any_name_or_label_is_valid_toml(name, label):
    section = Section(("metrics", name))
    section.guess(name, [label], label)
    section.offer("other", label, name)
    assert tomllib.loads("\n".join(section.text())) == {"metrics": {name: {name: [label]}}}


def test_row_order_does_not_change_the_file(tmp_path):
    frame = factorial(60_000)
    first = initialised(frame, tmp_path, "one.parquet")
    second = initialised(frame[::-1], tmp_path, "two.parquet")
    assert text_of(first) == text_of(second).replace('"two', '"one')


def test_the_command_writes_relative_paths_and_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("files").mkdir()
    users(100).to_csv("test.csv.gz", index=False)
    assert main(["init", "test.csv.gz", "--out", "files/a.toml", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["settings"]["data"]["source"] == "../test.csv.gz"
    pointer = re.match(r"#:schema (.*)", Path("files/a.toml").read_text())[1]
    assert "design" in json.loads(Path("files", pointer).read_text())["properties"]
    Path("test.toml").write_text("mine")
    assert main(["init", "test.csv.gz"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert Path("test.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"user,arm,y\n", "no rows"),
        (b"1,0,2.5\n2,1,3.5\n", "no header"),
        (b"arm,units,mean,variance\na,10,1,2\nb,10,1,2\n", "summaries"),
        (b"user,arm,y\n1,a,2\n2,b,3,4\n3,a,1\n", "Cannot read"),
    ],
)
def test_an_unusable_table_is_explained_and_leaves_no_file(content, message, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(armwise.ArmwiseError, match=message):
        write_first_file(str(tmp_path / "t.csv"), tmp_path / "t.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
