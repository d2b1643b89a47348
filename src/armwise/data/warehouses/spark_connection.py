"""Finding or starting a Spark session, and saying why that or a query failed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError, Py4JNetworkError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from armwise.data.warehouses.sessions import EngineError
from armwise.errors import ArmwiseError
from armwise.text import quoted, without_passwords

ACTIVE = "active"
FAILURES = (PySparkException, Py4JError, OSError, EOFError)
# Spark's defaults. Under other values a query would mean something else.
_REQUIRED = {
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.orderByOrdinal": "true",
}
_LOST = re.compile(
    r"UNAVAILABLE|RETRIES_EXCEEDED|NO_ACTIVE_SESSION|SESSION_(?:CLOSED|CHANGED|NOT_FOUND)"
    r"|stopped SparkContext|SparkContext (?:was|has been) shut ?down|No active or default Spark"
)


@contextmanager
def session_at(address: Any) -> Iterator[Any]:
    """Only a session that starts here is stopped here, and none has its settings changed."""
    with reported(None, "start", "Check the address, and that Java 17 or later is installed."):
        session, is_own = _session(address) if isinstance(address, str) else (address, False)
    try:
        with reported(None, "be reached", "Check the address, and that the session is running."):
            _require_usable(session)
        yield session
    finally:
        with suppress(*FAILURES):
            if is_own:
                session.stop()


def running_session() -> Any:
    with suppress(PySparkException):
        return SparkSession.active()
    return None


def _session(address: str) -> tuple[Any, bool]:
    if address.startswith("sc://"):
        return _remote(address), True
    running = running_session()
    if running is None and address == ACTIVE:
        raise ArmwiseError(
            'spark = "active" needs a running SparkSession. Start one first, or give a master '
            'such as "local[*]" or a Spark Connect address such as "sc://host:15002".'
        )
    if running is None:
        builder = SparkSession.builder.master(address).appName("armwise")
        return builder.config("spark.ui.showConsoleProgress", "false").getOrCreate(), True
    if address not in (ACTIVE, master := running.conf.get("spark.master", None)):
        raise ArmwiseError(
            f"Spark is already running here on {quoted(master)}, so it cannot start on "
            f'{quoted(address)}. Stop that session, or use it with spark = "active".'
        )
    return running, False


def _remote(address: str) -> Any:
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.session import SparkSession as RemoteSession

    try:
        channel = DefaultChannelBuilder(address)
    except (PySparkException, ValueError):
        # The complaint may quote the token.
        raise EngineError(
            "The Spark Connect address is not valid. Write it like sc://host:15002/;token=..."
        ) from None
    # Unlike the builder, this leaves the process's default session as it is.
    session = RemoteSession(channel)
    # By default a server that is down is tried for over ten minutes.
    (policy,) = session.client.get_retry_policies()
    policy.max_retries = 4
    return session


def _require_usable(session: Any) -> None:
    if int(session.version.partition(".")[0]) < 4:
        raise ArmwiseError(f"This is Spark {session.version}. Use Spark 4.0 or later.")
    for name, value in _REQUIRED.items():
        if session.conf.get(name, value).lower() != value:
            raise ArmwiseError(
                f"This Spark session changes {name}, under which armwise's queries would be "
                f"misread. Set it to {value}, its default."
            )


@contextmanager
def reported(
    session: Any,
    doing: str = "run the analysis",
    remedy: str = "Check the table or the query in Spark.",
) -> Iterator[None]:
    """`session` is None until there has been a connection to lose."""
    try:
        yield
    except Exception as error:
        # PySpark fails in many ways once its context has been stopped.
        if _is_stopped(session):
            raise _lost("the session was stopped") from None
        if not isinstance(error, FAILURES):
            raise
        message = str(error.java_exception if isinstance(error, Py4JJavaError) else error)
        details = re.search(r'details = "(.*)"', message)
        cause = details[1] if details else message.strip().partition("\n")[0]
        cause = without_passwords(re.split(r" SQLSTATE|; line \d", cause)[0]).rstrip(". ")[:300]
        is_gone = isinstance(error, ConnectionError | EOFError | Py4JNetworkError)
        if session is not None and (is_gone or type(error) is Py4JError or _LOST.search(message)):
            raise _lost(cause) from None
        raise EngineError(f"Spark cannot {doing}: {cause}. {remedy}") from None


def _is_stopped(session: Any) -> bool:
    """Only a Spark Connect session can be asked, and its errors say so themselves."""
    context = getattr(session, "__dict__", {}).get("_sc")
    return context is not None and context._jsc is None


def _lost(cause: str) -> EngineError:
    return EngineError(
        f"The connection to Spark was lost: {cause}. There is no result, and nothing was "
        "changed. Start the session again, and then the command."
    )
