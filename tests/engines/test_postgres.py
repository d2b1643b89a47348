"""How PostgreSQL is reached, and that it is only read."""

import json
import time
from pathlib import Path

import psycopg
import pytest

import armwise
from armwise.cli.main import main
from armwise.io.sources import open_source
from armwise.sql.expressions import call
from armwise.sql.postgres import Postgres

from support.servers import PASSWORD, free_port
from support.stores import assert_agree, in_postgres
from support.tables import analyze, refusal, shoppers

USERS = shoppers()


@pytest.fixture
def source(postgres):
    return in_postgres(postgres, USERS)


def execute(address, statement):
    with psycopg.connect(address, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def after_first_fetch(monkeypatch, action):
    fetch, pending = Postgres.fetch, [action]

    def interrupted(self, query):
        found = fetch(self, query)
        while pending:
            pending.pop()()
        return found

    monkeypatch.setattr(Postgres, "fetch", interrupted)


@pytest.mark.parametrize("from_environment", [True, False])
def test_the_command_shows_no_password(source, from_environment, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SHOP_DB", source["postgres"])
    file, page = tmp_path / "shop.toml", tmp_path / "shop.html"
    file.write_text(f'''design = "ab"
[data]
arm = "arm"
[data.source]
postgres = "{"$SHOP_DB" if from_environment else source["postgres"]}"
query = """SELECT * FROM {source["table"]} WHERE country LIKE '%S' -- one market"""
[metrics.spend]
mean = "spend"
''')
    assert main(["analyze", str(file), "--json", "--show-sql", "--report", str(page)]) == 0
    out, queries = capsys.readouterr()
    assert json.loads(out)["units"] == (USERS["country"] == "US").sum()
    assert "LIKE '%S'" in queries
    assert PASSWORD not in out + queries + page.read_text("utf-8")


@pytest.mark.parametrize(
    ("password", "problem"),
    [
        ("wrong-secret", "password authentication failed"),
        ("my@secret", "address is not valid"),
        ("secret/1", "address is not valid"),
        ("5%secret", "address is not valid"),
    ],
)
def test_a_wrong_password_is_not_repeated(source, password, problem):
    with pytest.raises(armwise.ArmwiseError, match=problem) as error:
        analyze(source | {"postgres": source["postgres"].replace(PASSWORD, password)})
    assert "secret" not in repr(error.value)


@pytest.mark.parametrize("address", ["postgresql://127.0.0.1:secret/shop", "host=127.0.0..1"])
def test_an_address_without_its_host_is_not_repeated(address):
    message = refusal({"postgres": address, "table": "t"})
    assert "address is not valid" in message
    assert "secret" not in message


def test_what_cannot_be_found_is_named(source):
    closed = f"postgresql://127.0.0.1:{free_port()}/shop"
    assert "Cannot connect to PostgreSQL" in refusal(source | {"postgres": closed})
    assert 'relation "absent" does not exist' in refusal(source | {"table": "absent"})
    assert "is not a table's name" in refusal(source | {"table": "SELECT * FROM t"})
    assert 'Did you mean "spend"?' in refusal(source, armwise.mean("spent"))


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM {0} RETURNING *",
        "WITH gone AS (DELETE FROM {0} RETURNING *) SELECT * FROM gone",
        "SELECT * FROM {0}; COMMIT; DELETE FROM {0}",
        "SELECT arm, nextval('{0}_numbers') AS spend FROM {0}",
    ],
)
def test_a_query_cannot_write(source, query):
    address, table = source.values()
    execute(address, f"CREATE SEQUENCE {table}_numbers")
    assert "armwise only reads" in refusal({"postgres": address, "query": query.format(table)})
    assert execute(address, f"SELECT COUNT(*) FROM {table}") == [(len(USERS),)]
    assert execute(address, f"SELECT is_called FROM {table}_numbers") == [(False,)]


def test_a_role_that_may_only_select_reads_enums_and_uuids(source):
    address, table = source.values()
    execute(
        address,
        f"""CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}';
        REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC;
        CREATE TYPE role_arm AS ENUM ('new', 'control');
        CREATE VIEW "Odd view" AS SELECT md5(("user" % 100)::text)::uuid AS id, arm::role_arm,
            spend::numeric FROM {table};
        GRANT SELECT ON "Odd view" TO reader""",
    )
    view = {"postgres": address.replace("tester", "reader"), "table": 'public."Odd view"'}
    expected = analyze(USERS[["arm", "spend"]].assign(id=USERS["user"] % 100), unit="id")
    assert_agree(analyze(view, unit="id").to_dict(), expected.to_dict())
    assert "Have SELECT on it granted" in refusal(view | {"table": table})


def test_rows_that_change_meanwhile_are_not_seen(source, monkeypatch):
    address, table = source.values()
    after_first_fetch(monkeypatch, lambda: execute(address, f"UPDATE {table} SET spend = 0"))
    assert_agree(analyze(source).to_dict(), analyze(USERS).to_dict())
    assert execute(address, f"SELECT MAX(spend) FROM {table}") == [(0,)]


def end_connection(address):
    own = "FROM pg_stat_activity WHERE application_name = 'armwise'"
    execute(address, f"SELECT pg_terminate_backend(pid, 5000) {own}")


def test_a_lost_connection_gives_no_result(source, monkeypatch):
    after_first_fetch(monkeypatch, lambda: end_connection(source["postgres"]))
    assert "The connection to PostgreSQL was lost" in refusal(source)


def test_a_connection_lost_between_batches_gives_no_result_or_file(source, monkeypatch, tmp_path):
    stream = Postgres.stream

    def interrupted(self, query, rows):
        batches = stream(self, query, 50)
        yield next(batches)
        end_connection(source["postgres"])
        yield from batches

    monkeypatch.setattr(Postgres, "stream", interrupted)
    assert "The connection to PostgreSQL was lost" in refusal(source, method="bootstrap")
    metrics = {"spend": {"mean": "spend", "covariates": ["before"]}}
    experiment = armwise.Experiment(design="ab", data={"arm": "arm"}, metrics=metrics)
    with pytest.raises(armwise.ArmwiseError, match="The connection to PostgreSQL was lost"):
        experiment.policy(USERS, models="linear", score=source, out=tmp_path / "new.csv")
    assert not list(tmp_path.iterdir())


def test_a_failure_in_an_optional_step_fails_the_plan(source):
    # Only the search for better covariates reads the faulty column.
    query = f"SELECT spend, 1 / (orders - orders) AS spend_before FROM {source['table']}"
    experiment = armwise.Experiment(
        design="ab",
        data={"history": {"postgres": source["postgres"], "query": query}},
        metrics={"spend": {"mean": "spend", "mde": 100}},
    )
    with pytest.raises(armwise.ArmwiseError, match="division by zero"):
        experiment.plan()


def test_what_postgres_cannot_compute_is_refused(postgres):
    spend = [1, -1, *(USERS["spend"][2:] * 1e-200)]
    tiny = in_postgres(postgres, USERS.assign(spend=spend))
    assert "Rescale" in refusal(tiny)
    for cell, problem in [("2026-02-30 10:00", "Correct that time"), ("2 March 2026", "Write ti")]:
        assert problem in refusal(in_postgres(postgres, USERS.assign(at=cell)), time="at")


def test_events_are_beside_the_exposures_or_refused(postgres):
    exposures = USERS.assign(at="2026-03-02 10:00:00")
    orders = exposures.assign(at="2026-03-02 11:00:00")[::3]
    experiment = armwise.Experiment(
        design="ab",
        data={
            "source": in_postgres(postgres, exposures),
            "unit": "user",
            "arm": "arm",
            "time": "at",
        },
        events={
            "orders": {"source": {"table": in_postgres(postgres, orders)["table"]}, "time": "at"}
        },
        metrics={"orders": {"count": True, "events": "orders"}},
    )
    expected = experiment.analyze(exposures, events={"orders": orders})
    assert_agree(experiment.analyze().to_dict(), expected.to_dict())
    for elsewhere in (orders, {"postgres": f"{postgres}2", "table": "orders"}):
        with pytest.raises(armwise.ArmwiseError, match="the two cannot be joined"):
            experiment.analyze(events={"orders": elsewhere})


def test_more_sums_than_a_query_may_have_columns(source):
    with open_source(source, {"user": "a", "country": "b"}, "UTC", Path()) as rows:
        user, country = (own.value for own in rows.columns.values())
        sums = [call("SUM", user + number) for number in range(1_700)]
        labels, *found = rows.table.fetch(sums, by=[country], most=2)
    groups = USERS.groupby("country").user.agg(["sum", "size"]).loc[labels]
    for number in (0, 1_699):
        assert found[number].tolist() == (groups["sum"] + number * groups["size"]).tolist()


def test_an_analysis_in_split_queries_agrees(source, monkeypatch):
    monkeypatch.setattr("armwise.sql.postgres._MOST_SELECTED", 12)
    metric = armwise.ratio("spend", "orders", covariates=["before", "country"])
    assert_agree(analyze(source, metric).to_dict(), analyze(USERS, metric).to_dict())


def test_an_idle_timeout_is_not_taken_for_a_lost_connection(postgres, source, monkeypatch):
    def until_ended():
        while execute(postgres, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'idle'"):
            time.sleep(0.1)

    after_first_fetch(monkeypatch, until_ended)
    options = "application_name=idle&options=-cidle_in_transaction_session_timeout%3D1000"
    problem = refusal(source | {"postgres": f"{postgres}?{options}"})
    assert "Raise idle_in_transaction_session_timeout" in problem


def test_a_conflict_on_a_standby_has_its_remedy(postgres, source):
    """The server raises a standby's error, though it is none."""
    error = "RAISE 'canceling statement due to conflict with recovery' USING ERRCODE = '40001'"
    function = f"conflict() RETURNS int LANGUAGE plpgsql AS $$BEGIN {error}; END$$"
    execute(postgres, f"CREATE FUNCTION {function}")
    query = f"SELECT arm, conflict() AS spend FROM {source['table']}"
    assert "hot_standby_feedback" in refusal({"postgres": postgres, "query": query})
