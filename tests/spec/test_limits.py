"""Past a limit the refusal is clear, in a process that has 2 GB of address space."""

import json
import os
import subprocess
import sys
from datetime import date

import duckdb
import pytest

from armwise.spec.file import as_toml

from support.odd_cases import merged

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")

# One process runs every case, as imports take longer than most refusals.
CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from armwise.cli.main import main
found = {}
for name, words in json.load(sys.stdin).items():
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        found[name] = main(words), printed.getvalue()
print(json.dumps(found))
"""
SYNTHETIC = """
SELECT i AS id, 'u' || i AS name, hash(i) % 100 AS y, ['a', 'b'][1 + i % 2] AS f, i % 4 AS city,
    i % 997 AS shop, i % 991 AS street, i % 983 AS brand,
    TIMESTAMP '2026-03-02' + to_seconds(i * 2) AS "at",
    ['control', 'new'][1 + (hash(i // 3600, city) % 2)::INT] AS arm
FROM range(1000000) AS numbers(i)
"""
COMMON = {
    "data": {"source": "rows.parquet", "history": "rows.parquet", "time": "at"},
    "metrics": {"m": {"mean": "y", "mde": 1.0}},
    "analysis": {"path_points": 0},
}
DESIGNS = {
    "ab": {"data": {"arm": "arm"}},
    "switchback": {"data": {"arm": "arm", "region": "city"}, "switchback": {"window": "2h"}},
    "factorial": {"factors": {"f": ["a", "b"]}},
}


def data(**keys):
    return {"data": keys}


def metric(**keys):
    return {"metrics": {"m": keys}}


def many(count, value):
    return {f"n{index}": value for index in range(count)}


LABELS = "has 1,000,000 different labels; the limit is"
ID_AS_LABELS = data(categorical="id")
SECONDS = {"switchback": {"window": "1s", "days": 365, "start": date(2026, 3, 2), "regions": [0]}}
FULL = {"factors": many(39, ["a", "b"]), "factorial": {"array": "full"}}
FEW = data(source="few.parquet", history="few.parquet")
# The design, the command, what differs from the usual file, and part of the message.
REFUSED = {
    "id as arm": ("ab", "analyze", data(arm="name"), '"name" has more than 1,024 different'),
    "id as arm in a forecast": ("ab", "forecast", data(arm="id", history=None), "more than 1,024"),
    "id as segment": ("ab", "analyze", data(segments="name"), f'column "name" {LABELS} 100.'),
    "id as stratum": ("ab", "plan", data(strata="id"), f'stratum column "id" {LABELS} 1,000.'),
    "id as stratum of a list": (
        "ab",
        "assign --units rows.parquet",
        data(unit="name", strata="id"),
        LABELS,
    ),
    "id as covariate": ("ab", "simulate", ID_AS_LABELS | metric(covariates="id"), LABELS),
    "id as feature": (
        "factorial",
        "policy",
        ID_AS_LABELS | {"factorial": {"features": "id"}},
        LABELS,
    ),
    "id as region": ("switchback", "analyze", data(region="id"), "more than 2,000 different"),
    "id as factor": ("factorial", "analyze", {"factors": {"id": [0, 1]}}, "lists only"),
    "labels in all": ("ab", "analyze", data(strata=["shop", "street", "brand"]), "2,971 labels"),
    "combinations": ("ab", "analyze", data(strata=["shop", "street"]), "200,000 combinations"),
    "40 factors in full": ("factorial", "assign", FULL, "1,099,511,627,776 policies"),
    "a billion held out": ("factorial", "assign", {"factorial": {"held_out": 10**9}}, "1,024 arms"),
    **{
        f"{command} by the second": ("switchback", command, FEW | SECONDS, "Use a longer window")
        for command in ("assign", "analyze", "plan", "simulate")
    },
    "year 9999": ("ab", "forecast", data(history="9999.csv"), "in the year 9999"),
    "year 1970": ("ab", "forecast", data(history="1970.csv"), "in the year 1970"),
    "runs": ("ab", "simulate --runs 1000000000", {}, "from 2 to 100,000."),
    "runs as a power": ("switchback", "simulate --runs 1e9", {}, "100,000"),
    "simulated units": ("ab", "simulate --units 1000000000", {}, "from 2 to "),
    "planned days": ("ab", "plan --days 1000000", {}, "from 1 to 730."),
    "forecast days": ("ab", "forecast --days 1000000", {}, "from 1 to 366."),
    "resamples": ("ab", "analyze", {"bootstrap": {"resamples": 10**9}}, "at most 100,000."),
    "tiny mde": ("ab", "plan", FEW | metric(mde=1e-12), "too small to reach"),
    "absurd mde": ("ab", "plan", metric(mde=1e-300), "Use a size from 1e-50"),
    "metrics": ("ab", "analyze", {"metrics": many(500, {"mean": "y"})}, "has 501 metrics"),
    "listed arms": ("ab", "plan", {"split": many(1_025, 1)}, "has 1,025 arms"),
    "listed regions": (
        "switchback",
        "assign",
        {"switchback": {"regions": list(range(2_001))}},
        "has 2,001 regions",
    ),
}
ORDINARY = {design: (design, "analyze", {}, "verdict") for design in DESIGNS}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with duckdb.connect() as connection:
        rows = connection.sql(SYNTHETIC)
        rows.write_parquet(str(folder / "rows.parquet"))
        few = rows.filter("id % 997 = 0").df()
    few.to_parquet(folder / "few.parquet")
    for placeholder in ("1970-01-01", "9999-12-31"):
        times = [f"{placeholder} 00:00:00", *few["at"].astype(str)[1:]]
        few.assign(at=times).to_csv(folder / f"{placeholder[:4]}.csv")
    commands = {}
    for name, (design, command, settings, _) in (ORDINARY | REFUSED).items():
        usual = merged({"design": design, "name": "test"} | COMMON, DESIGNS[design])
        (folder / f"{name}.toml").write_text(as_toml(merged(usual, settings)))
        commands[name] = [*command.split(), f"{name}.toml", "--json"]
    child = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(commands),
        cwd=folder,
        # The allocator reserves 64 MB for each thread, and so for each core of a large machine.
        env=os.environ | {"MALLOC_ARENA_MAX": "4"},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


@pytest.mark.parametrize("name", ORDINARY)
def test_a_million_rows_are_analysed(outcomes, name):
    status, printed = outcomes[name]
    assert status == 0, printed
    assert json.loads(printed)["rows"] == 1_000_000


@pytest.mark.parametrize("name", REFUSED)
def test_the_refusal_is_clear(outcomes, name):
    status, printed = outcomes[name]
    assert status == 2
    assert REFUSED[name][-1] in printed
    assert len(printed) < 400
