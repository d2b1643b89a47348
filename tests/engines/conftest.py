"""These tests run by `make test-engines`, and fail if an engine is missing."""

from functools import partial

import pytest

from support import servers, stores


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as address:
        yield address


@pytest.fixture(scope="session")
def spark_and_address(tmp_path_factory):
    with servers.spark_session(tmp_path_factory.mktemp("warehouse")) as found:
        yield found


@pytest.fixture
def spark(spark_and_address):
    return spark_and_address[0]


@pytest.fixture(params=["postgres", "spark"])
def store(request, tmp_path):
    """Puts a table in a warehouse, and returns the source that names it."""
    engine = request.getfixturevalue(request.param)
    if request.param == "postgres":
        return partial(stores.in_postgres, engine)
    return partial(stores.in_spark, engine, tmp_path)


@pytest.fixture
def agreed(store, tmp_path):
    """Runs a test's body on DuckDB and on a warehouse, and returns the document of both."""

    def run(body, bound=1e-9):
        expected = body(partial(stores.in_file, tmp_path)).to_dict()
        found = body(store).to_dict()
        stores.assert_agree(found, expected, bound)
        return found

    return run
