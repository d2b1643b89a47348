"""Naming rows in a warehouse, as far as that can be tested without one."""

import json
import sys

import pytest

import armwise
from armwise.cli.main import main
from armwise.text import without_passwords

from support import ROOT
from support.tables import refusal, shoppers

EXAMPLES = ROOT / "examples"


def experiment(source):
    return armwise.Experiment(design="ab", data={"source": source})


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"postgres": "x"}, "data.source needs either table"),
        ({"postgres": "x", "table": "t", "query": "SELECT 1"}, "data.source needs either table"),
        ({"postgres": "x", "spark": "y", "table": "t"}, "data.source sets both"),
        ({"postgres": "x", "tabel": "t"}, 'data.source.tabel is not a known key. Did you mean "t'),
        (3, "data.source = 3 is not valid"),
    ],
)
def test_a_source_names_one_table_in_one_engine(source, problem):
    with pytest.raises(armwise.ArmwiseError, match=problem) as error:
        experiment(source)
    assert len(error.value.args) == 1


@pytest.mark.parametrize(
    "source",
    [
        {"postgres": "postgresql://me:hunter2@db/shop"},
        {"postgres": "postgresql://db/shop?password=hunter2&sslpassword=hunter2"},
        {"postgres": r"host=db password='it\'s hunter2'"},
        {"postgres": "host=db password=a&b;c\"d'hunter2 user=me"},
        {"postgres": r"host=db password=my\ hunter2"},
        {"postgres": "postgresql://me:my hunter2@db/shop"},
        {"spark": "sc://db:443/;x-api-key=hunter2"},
        {"spark": "sc://db:443/;use_ssl=true;token=hunter2"},
    ],
)
def test_an_experiment_does_not_show_its_password(source):
    own = experiment(source | {"table": "t"})
    assert "hunter2" not in f"{own!r} {own} {own.data.source}"
    assert "db" in repr(own)


def test_an_experiment_file_keeps_its_quotes_but_not_its_password():
    line = r"""source = { postgres = "host=db password=%s", table = "t" }"""
    for password in (r"a\"b;c", r"'it\\'s mine'"):
        assert without_passwords(line % password) == line % "***"


def test_an_address_with_a_password_is_not_kept_as_a_path():
    with pytest.raises(armwise.ArmwiseError, match="is an address") as error:
        experiment("postgresql://me:hunter2@db/shop")
    assert "hunter2" not in str(error.value)


def test_an_address_is_needed(monkeypatch):
    monkeypatch.delenv("SHOP_DB", raising=False)
    assert "variable SHOP_DB, which is not set" in refusal({"postgres": "$SHOP_DB", "table": "t"})
    assert "does not say where its rows are" in refusal({"table": "t"})


@pytest.mark.parametrize(("extra", "driver"), [("postgres", "psycopg"), ("spark", "pyspark.sql")])
def test_a_missing_extra_says_how_to_install_it(monkeypatch, extra, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules, f"armwise.sql.{extra}", raising=False)
    assert f'pip install ".[{extra}]"' in refusal({extra: "local", "table": "t"})


def test_events_in_a_database_cannot_be_joined_to_a_frame():
    own = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "at"},
        events={"orders": {"source": {"table": "orders"}, "time": "at"}},
        metrics={"orders": {"count": True, "events": "orders"}},
    )
    with pytest.raises(armwise.ArmwiseError, match="the two cannot be joined"):
        own.analyze(shoppers().assign(at="2026-03-02 10:00"))


def test_show_sql_prints_on_standard_error_and_only_when_asked(capsys):
    command = ["analyze", str(EXAMPLES / "checkout.toml"), "--json"]
    assert main([*command, "--show-sql"]) == 0
    out, queries = capsys.readouterr()
    assert json.loads(out)["units"]
    assert "GROUP BY" in queries
    assert main(command) == 0
    assert not capsys.readouterr().err
