"""How Spark is reached, and that a user's session is left as it was."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pyspark.errors import AnalysisException

import armwise
from armwise.io.sources import open_source
from armwise.sql.spark import Spark

from support.servers import LOOPBACK, SMALL_SPARK, free_port
from support.stores import assert_agree, in_file, in_spark
from support.tables import analyze, refusal, shoppers

USERS = shoppers()
# The checks read unused columns too, so a table of these two is compared with its like.
IN_USE = USERS[["arm", "spend"]]


@pytest.fixture
def table(spark, tmp_path):
    return in_spark(spark, tmp_path, USERS)["table"]


def test_a_frame_keeps_its_cache_and_its_session_its_settings(spark, tmp_path):
    def state():
        cached = spark.sparkContext._jsc.getPersistentRDDs().size()
        views = spark.sql("SHOW VIEWS").collect()
        return spark.conf.getAll, cached, views, frame.storageLevel.useMemory

    # Exactly the columns in use, in their order, so that armwise's own plan would be the same.
    frame = spark.read.parquet(in_file(tmp_path, IN_USE)).cache()
    frame.count()
    before = state()
    assert_agree(analyze(frame).to_dict(), analyze(IN_USE).to_dict())
    assert "no such column" in refusal(frame, armwise.mean("absent"))
    assert state() == before
    frame.unpersist()


def test_a_query_in_a_given_session_without_ansi_mode(spark, tmp_path):
    own = spark.newSession()
    own.conf.set("spark.sql.ansi.enabled", "false")
    name = in_spark(own, tmp_path, USERS)["table"]
    query = f"SELECT arm COLLATE UTF8_LCASE AS arm, string(spend) AS spend FROM {name};"
    assert_agree(analyze({"spark": own, "query": query}).to_dict(), analyze(IN_USE).to_dict())
    own.conf.set("spark.sql.groupByOrdinal", "false")
    assert "changes spark.sql.groupByOrdinal" in refusal({"spark": own, "query": query})


def test_a_query_cannot_write(spark, table):
    assert "Spark cannot read" in refusal({"spark": spark, "query": f"DROP VIEW {table}"})
    assert spark.catalog.tableExists(table)


def test_what_cannot_be_found_is_named(spark, table):
    assert "`absent` cannot be found" in refusal({"spark": "active", "table": "absent"})
    assert "already running" in refusal({"spark": "local[7]", "table": table})
    assert "A session is no table" in refusal(spark)


def test_events_in_another_session_cannot_be_joined(spark, tmp_path):
    path = in_file(tmp_path, USERS.assign(at=1.8e9))
    experiment = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "at"},
        events={"orders": {"time": "absent"}},
        metrics={"orders": {"count": True, "events": "orders"}},
    )
    beside = {"spark": "active", "query": f"SELECT * FROM parquet.`{path}`"}
    apart = spark.newSession().read.parquet(path)
    for events, problem in [(beside, "no such column"), (apart, "cannot be joined")]:
        with pytest.raises(armwise.ArmwiseError, match=problem):
            experiment.analyze(spark.read.parquet(path), events={"orders": events})


def test_spark_connect_and_losing_it(spark_and_address, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE", spark_and_address[1])
    source = {"spark": "${LAKE}", "query": f"SELECT * FROM parquet.`{in_file(tmp_path, USERS)}`"}
    assert_agree(analyze(source).to_dict(), analyze(USERS).to_dict())

    fetch = Spark.fetch

    def released(self, query):
        self._session.client.release_session()
        return fetch(self, query)

    monkeypatch.setattr(Spark, "fetch", released)
    assert "The connection to Spark was lost" in refusal(source)


def test_batches_keep_their_order_over_partitions_and_leave_no_cache(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("armwise.sql.table._VALUES_AT_ONCE", 150)
    own = spark.newSession()
    own.conf.set("spark.sql.shuffle.partitions", "3")
    metrics = {"spend": {"mean": "spend", "covariates": ["before"]}}
    data = {"arm": "arm", "unit": "user"}
    policy = armwise.Experiment(design="ab", data=data, metrics=metrics).policy(
        USERS, models="linear"
    )
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    found = policy.recommend(own.read.parquet(in_file(tmp_path, USERS[::-1])))
    assert found.to_pandas().equals(policy.recommend(USERS).to_pandas())
    assert spark.sparkContext._jsc.getPersistentRDDs().size() == cached


def test_a_session_lost_between_batches_gives_no_result(spark_and_address, tmp_path, monkeypatch):
    stream = Spark.stream

    def released(self, query, rows):
        batches = stream(self, query, 50)
        yield next(batches)
        self._session.client.release_session()
        yield from batches

    monkeypatch.setattr(Spark, "stream", released)
    query = f"SELECT * FROM parquet.`{in_file(tmp_path, USERS)}`"
    source = {"spark": spark_and_address[1], "query": query}
    assert "The connection to Spark was lost" in refusal(source, method="bootstrap")


def test_a_day_that_does_not_exist_is_refused_as_in_a_file(spark, tmp_path):
    table = USERS.assign(at="2026-02-30 10:00")
    assert refusal(in_spark(spark, tmp_path, table), time="at") == refusal(table, time="at")


def test_a_task_that_fails_gives_no_result(spark):
    query = "SELECT 'control' AS arm, 1 / (id - 3) AS spend FROM range(5)"
    assert "DIVIDE_BY_ZERO" in refusal({"spark": spark, "query": query})


@pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")
def test_a_spark_connect_server_that_is_down():
    address = f"sc://127.0.0.1:{free_port()}/;token=hunter2"
    message = refusal({"spark": address, "table": "t"})
    assert "Spark cannot be reached" in message
    assert "hunter2" not in message


def test_the_command_on_a_cluster_of_separate_workers(tmp_path):
    for part in (USERS[:150], USERS[150:]):
        in_file(tmp_path, part)
    file = tmp_path / "shop.toml"
    file.write_text(f"""design = "ab"
[data]
unit = "user"
arm = "arm"
[data.source]
spark = "local-cluster[2,1,1024]"
query = "SELECT * FROM parquet.`{tmp_path}/*.parquet`"
[metrics.spend]
mean = "spend"
covariates = ["before"]
""")
    settings = SMALL_SPARK | {
        "spark.default.parallelism": "2",
        "spark.executor.extraJavaOptions": SMALL_SPARK["spark.driver.extraJavaOptions"],
        "spark.scheduler.minRegisteredResourcesRatio": "1",
    }
    lines = (f"{name} {value}\n" for name, value in settings.items())
    (tmp_path / "spark-defaults.conf").write_text("".join(lines))
    places = {"SPARK_CONF_DIR": str(tmp_path), "SPARK_SCALA_VERSION": "2.13"}
    done = subprocess.run(
        [sys.executable, "-m", "armwise", "analyze", file, "--json"],
        env=os.environ | LOOPBACK | places,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert_agree(json.loads(done.stdout), armwise.load(file).analyze(USERS).to_dict())


def test_a_session_that_may_not_cache_gives_the_same_results(spark, table, monkeypatch):
    def refuse(*_):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported")

    monkeypatch.setattr(type(spark.table(table)), "persist", refuse)
    source = {"spark": spark, "table": table}
    assert_agree(analyze(source).to_dict(), analyze(USERS).to_dict())
    with open_source(source, {"user": "data.unit"}, "UTC", Path()) as rows:
        user = rows.columns["user"].value
        batches = list(rows.table.engine.stream(rows.table.query([user]).order_by(user), 150))
    assert [own for (batch,) in batches for own in batch] == USERS.user.tolist()
