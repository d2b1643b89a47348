"""Types, encodings and rights that only warehouses have."""

from uuid import UUID

import numpy as np
import pandas as pd
import psycopg
import pytest

import armwise

from support.servers import PASSWORD
from support.stores import assert_agree, in_postgres, in_spark
from support.tables import analyze, refusal, shoppers

USERS = shoppers()


def execute(address, statement):
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute(statement)


def retyped(address, table, **types):
    source = in_postgres(address, table)
    for name, kind in types.items():
        base = kind.split()[0]
        change = f'ALTER "{name}" TYPE {kind} USING "{name}"::{base}'
        execute(address, f"ALTER TABLE {source['table']} {change}")
    return source


@pytest.fixture(params=["citext", "text COLLATE any_case", "spark"])
def put(request, tmp_path):
    """Stores a table, with the named columns in a type that ignores letter case."""
    if request.param == "spark":
        session = request.getfixturevalue("spark")

        def collated(table, *names):
            frame = session.table(in_spark(session, tmp_path, table)["table"])
            own = (f"`{n}` COLLATE UTF8_LCASE AS `{n}`" if n in names else f"`{n}`" for n in table)
            return frame.selectExpr(*own)

        return collated
    address = request.getfixturevalue("postgres")
    execute(
        address,
        """CREATE EXTENSION IF NOT EXISTS citext;
        CREATE COLLATION IF NOT EXISTS any_case
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false)""",
    )
    return lambda table, *names: retyped(address, table, **dict.fromkeys(names, request.param))


def test_ids_and_arms_keep_the_equality_of_their_column(put):
    clean = USERS.assign(user="Ann" + (USERS.user % 100).astype(str))
    mixed = clean.copy()
    mixed.loc[300:, ["user", "arm"]] = clean.loc[300:, ["user", "arm"]].map(str.upper)
    found = analyze(put(mixed, "user", "arm"), unit="user").to_dict()
    assert found["units"] == 100
    assert_agree(found, analyze(clean, unit="user").to_dict())


@pytest.mark.parametrize("in_events", [["user"], []], ids=["alike", "plain"])
def test_events_match_ids_as_the_unit_column_compares_them(put, in_events):
    seen = USERS.assign(user="Ann" + USERS.user.astype(str), at=pd.Timestamp("2026-04-13"))
    orders = seen[seen.orders > 0].assign(at=pd.Timestamp("2026-04-13 12:00"))
    shouted = orders.assign(user=orders.user.where(orders.orders > 1, orders.user.str.upper()))
    experiment = armwise.Experiment(
        design="ab",
        data={"arm": "arm", "unit": "user", "time": "at"},
        events={"orders": {"time": "at"}},
        metrics={"spend": armwise.sum("spend", events="orders")},
    )
    found = experiment.analyze(put(seen, "user"), events={"orders": put(shouted, *in_events)})
    assert_agree(found.to_dict(), experiment.analyze(seen, events={"orders": orders}).to_dict())


def test_equal_numerics_are_one_label(postgres):
    tier = np.resize(["1.5", "1.50", "2", "2.000", "20"], len(USERS))
    source = retyped(postgres, USERS.assign(tier=tier), tier="numeric")
    expected = analyze(USERS.assign(tier=tier.astype(float)), segments=["tier"])
    assert_agree(analyze(source, segments=["tier"]).to_dict(), expected.to_dict())


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_instants_as_labels_are_in_the_experiments_zone(agreed, zone):
    # Both sides of the hour that the session's zone repeats.
    times = ["2026-11-01 08:30:00.00Z", "2026-11-01 09:30:00.00Z", "2026-06-01 00:00:00.25Z", None]
    table = USERS.assign(at=pd.to_datetime(np.repeat(times, 100)))
    found = agreed(lambda put: analyze(put(table), segments=["at"], timezone=zone))
    first = "2026-06-01 00:00:00.25+00" if zone == "UTC" else "2026-05-31 21:30:00.25-02:30"
    assert found["segments"][0]["level"] == first
    assert len(found["segments"]) == 4


def test_spellings_of_a_label_are_one_segment(agreed):
    table = USERS.assign(city=np.resize(["Paris", "PARIS", "Paris", "Lyon", " lyon"], len(USERS)))
    found = agreed(lambda put: analyze(put(table), segments=["city"]))
    assert [segment["level"] for segment in found["segments"]] == ["Lyon", "Paris"]


def test_binary_uuids_get_the_arms_of_arm_for(store, tmp_path):
    ids = [UUID(bytes=np.random.default_rng(seed).bytes(16)) for seed in range(30)]
    experiment = armwise.Experiment(design="ab", name="shop", data={"unit": "user"})
    source = store(pd.DataFrame({"user": [own.bytes for own in ids]}))
    experiment.assign(source, out=tmp_path / "arms.csv")
    arms = dict(pd.read_csv(tmp_path / "arms.csv").to_numpy())
    assert arms == {str(own): experiment.arm_for(own) for own in ids}


@pytest.mark.parametrize(
    ("encoding", "currency", "city"),
    [("LATIN1", "£", "Città"), ("WIN1252", "€", "Città"), ("KOI8R", "$", "Омск")],
)
def test_a_database_in_another_encoding(postgres, encoding, currency, city):
    name = encoding.lower()
    settings = f"ENCODING '{encoding}' TEMPLATE template0 LOCALE 'C' LOCALE_PROVIDER libc"
    execute(postgres, f"CREATE DATABASE {name} {settings}")
    table = USERS.assign(
        spend=USERS.spend.map(f"{currency}{{:,.2f}}".format),
        country=USERS.country.replace("DE", city),
        at="Mon, 13.04.2026 10:00",
    )
    source = in_postgres(f"{postgres.removesuffix('postgres')}{name}", table)
    options = {"segments": ["country"], "time": "at", "dates": "day-first"}
    assert_agree(analyze(source, **options).to_dict(), analyze(table, **options).to_dict())
    elsewhere = armwise.mean("spend", where={"country": ["US", "Łódź"]})
    assert "No row can hold it" in refusal(source, elsewhere)


def test_a_role_needs_only_the_columns_in_use(postgres):
    source = in_postgres(postgres, USERS)
    execute(
        postgres,
        f"""CREATE ROLE analyst LOGIN PASSWORD '{PASSWORD}';
        GRANT SELECT (arm, spend, before) ON {source["table"]} TO analyst""",
    )
    source["postgres"] = postgres.replace("tester", "analyst")
    assert_agree(analyze(source).to_dict(), analyze(USERS).to_dict())
    assert "or on the columns in use" in refusal(source, armwise.mean("orders"))
    # A plan looks through the other columns for covariates.
    experiment = armwise.Experiment(design="ab", metrics={"spend": armwise.mean("spend")})
    expected = experiment.plan(USERS[["arm", "before", "spend"]])
    assert_agree(experiment.plan(source).to_dict(), expected.to_dict())
