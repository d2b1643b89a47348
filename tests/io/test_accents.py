"""An é is one label, whether it is stored as one character or as an e and an accent."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import armwise

from support.tables import effect, refusal, same_figures, shoppers

ONE, TWO = "caf\u00e9", "cafe\u0301"
USERS = shoppers(arms=("control", ONE)).replace({"DE": ONE})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("stated", [ONE, TWO])
def test_arms_covariates_and_filters(suffix, stated, tmp_path):
    mixed = pd.concat([USERS[:200], USERS[200:].replace({ONE: TWO})])
    (mixed.to_csv if suffix == ".csv" else mixed.to_parquet)(path := tmp_path / f"t{suffix}")
    for options in ({"covariates": ["country"]}, {"where": {"country": stated}}):
        metric = armwise.mean("spend", **options)
        same_figures(effect(path, metric, split={"control": 1, stated: 1}), effect(USERS, metric))


def test_events_find_their_unit_in_either_form():
    users = USERS.assign(user=[ONE, *map(str, USERS.user[1:])], at=pd.Timestamp("2026-03-02"))
    experiment = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "at"},
        events={"orders": {"time": "at"}},
        metrics={"m": armwise.sum("before", events="orders")},
    )
    found, expected = (
        experiment.analyze(users, events={"orders": orders}).effects[0]
        for orders in (users.replace({ONE: TWO}), users)
    )
    same_figures(found, expected)


def test_an_id_keeps_its_form_and_may_not_come_in_two():
    experiment = armwise.Experiment(design="ab", name="experiment", data={"unit": "user"})
    ids = [f"{TWO}{n}" for n in range(40)]
    table = experiment.assign(pd.DataFrame({"user": ids})).to_pandas()
    assert dict(zip(table.user, table.arm, strict=True)) == {x: experiment.arm_for(x) for x in ids}
    with pytest.raises(armwise.ArmwiseError, match="two Unicode forms"):
        experiment.assign([ONE, TWO])
    users = USERS.assign(user=np.array([ONE, TWO, *map(str, USERS.user[2:])]))
    assert "two Unicode forms" in refusal(users, unit="user")


def test_written_tables_are_recognised_and_extended(tmp_path):
    split, out = {"control": 1, TWO: 1}, tmp_path / "units.csv"
    for count in (10, 20):
        assigned = armwise.Experiment(design="ab", name="experiment", split=split).assign(
            range(count), out=out
        )
    assert assigned.units == len(pd.read_csv(out)) == 20
    for days in (1, 2):
        settings = {"window": "2h", "start": date(2086, 3, 2), "days": days, "regions": [TWO]}
        experiment = armwise.Experiment(
            design="switchback",
            name="experiment",
            data={"region": "city"},
            split=split,
            switchback=settings,
        )
        experiment.assign(out=tmp_path / "schedule.csv")
    assert len(pd.read_csv(tmp_path / "schedule.csv")) == 24
