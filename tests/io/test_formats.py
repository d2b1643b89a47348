"""Workbooks and JSON give what the same table gives as a frame."""

import json

import pandas as pd
import pytest

import armwise
from armwise.cli.main import main

from support.tables import analyze, effect, refusal, same_figures, shoppers

USERS = shoppers().assign(
    spend=lambda t: t.spend.where(t.user > 300, t.spend.round()) + (t.user > 390) * 1e-11,
    user=lambda t: t.user.map(lambda n: f"{n // 2:0{3 + n % 2}}"),
    at=pd.Timestamp("2026-03-02") + pd.to_timedelta(range(400), "h"),
)
METRIC, DATA = armwise.mean("spend", covariates=["country"]), {"unit": "user", "time": "at"}


def agrees(path):
    found, expected = (effect(table, METRIC, **DATA) for table in (path, USERS))
    same_figures(found, expected, rel=1e-12)
    assert [point.units for point in found.path] == [point.units for point in expected.path]


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "test.xlsx") as book:
        pd.DataFrame({"notes": ["spend is in euros"]}).to_excel(book, sheet_name="About")
        USERS.to_excel(book, sheet_name="Users", index=False, startrow=2, startcol=1)
        book.sheets["Users"].write(0, 0, "Checkout test, March")
    agrees(tmp_path / "test.xlsx")


def test_two_sheets_with_the_columns_are_ambiguous(tmp_path):
    with pd.ExcelWriter(tmp_path / "test.xlsx") as book:
        for month in ("March", "April"):
            USERS.to_excel(book, sheet_name=month)
    assert 'the sheet "March" or "April"' in refusal(tmp_path / "test.xlsx")


@pytest.mark.parametrize("name", ["test.jsonl", "test.ndjson.gz", "test.json"])
def test_json(name, tmp_path):
    options = {"orient": "records", "date_format": "iso", "double_precision": 15}
    USERS.to_json(tmp_path / name, lines=name != "test.json", **options)
    agrees(tmp_path / name)


def test_a_key_that_appears_late_is_a_column(tmp_path):
    rows = [{"arm": arm} for arm in ["control", "new"] * 15_000]
    rows += [{"arm": arm, "spend": n} for n, arm in enumerate(["control", "new"] * 10)]
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = analyze(tmp_path / "test.jsonl", armwise.mean("spend", missing="drop"))
    assert (result.units, result.effects[0].estimate) == (30_020, pytest.approx(1))


@pytest.mark.parametrize("name", ["test.xlsx", "test.jsonl"])
def test_a_broken_file_is_named(name, tmp_path):
    (tmp_path / name).write_text('{"arm": "control"}\n{"arm": ')
    assert name in refusal(tmp_path / name)


def test_init_reads_a_workbook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shoppers().to_excel("test.xlsx", index=False, startrow=1)
    assert (main(["init", "test.xlsx"]), main(["analyze", "test.toml"])) == (0, 0)


@pytest.mark.parametrize("style", ["%d-%b-%y", "%B %d, %Y", "%Y%m%d"])
def test_init_knows_dates_in_the_forms_that_analyze_reads(style, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shoppers().assign(date=USERS["at"].dt.strftime(style)).to_csv("test.csv", index=False)
    assert main(["init", "test.csv"]) == 0
    assert armwise.load("test.toml").data.time == "date"
