"""A PostgreSQL server and a Spark session of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PASSWORD = "hunter2"
# Neither UTC nor any experiment's zone, so that a query which leans on the session's zone fails.
SESSION_ZONE = "America/Los_Angeles"
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
SMALL_SPARK = {
    "spark.sql.shuffle.partitions": "1",
    "spark.default.parallelism": "1",
    "spark.sql.session.timeZone": SESSION_ZONE,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.driver.bindAddress": "127.0.0.1",
    # On tiny tables, compiling takes longer than it saves.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "1024",
    "spark.broadcast.compress": "false",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def postgres_server():
    """Yields its address. Text sorts as in English there, where "a" comes before "B"."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    assert found[0], "PostgreSQL is not installed. Run make test-engines."
    programs, port = Path(found[0]).parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with TemporaryDirectory(prefix="armwise-postgres-") as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        login = ["-U", "tester", "--pwfile=password", "-A", "scram-sha-256"]
        language = ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        run("initdb", "--no-sync", *login, *language)
        options = f"-h 127.0.0.1 -p {port} -k '' -F -c TimeZone={SESSION_ZONE}"
        run("pg_ctl", "-l", "log", "-o", options, "--wait", "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "--wait", "stop")


@contextmanager
def spark_session(folder):
    """Yields a session, and the address at which it also answers Spark Connect."""
    from pyspark.sql import SparkSession

    os.environ.update(LOOPBACK)
    port = free_port()
    settings = SMALL_SPARK | {
        "spark.sql.warehouse.dir": str(folder),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    try:
        yield session, f"sc://127.0.0.1:{port}"
    finally:
        session.stop()
