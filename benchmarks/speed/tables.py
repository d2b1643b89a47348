"""The benchmark's synthetic tables.

python benchmarks/speed/tables.py NAME ROWS PATH
"""

import sys

import duckdb

# A hash of the row's number stands in for a seeded random number, on any number of threads.
_RANDOM = """
    CREATE MACRO uniform(i, stream) AS hash(256 * i::BIGINT + stream)::DOUBLE / 2 ** 64;
    CREATE MACRO normal(i, stream) AS
        sqrt(-2 * ln(uniform(i, stream))) * cos(2 * pi() * uniform(i, stream + 100));
"""


def users(rows: int) -> str:
    """A row per user, in no order of id, with each column's value before the test too."""
    return f"""
        WITH people AS (
            SELECT i, (uniform(i, 1) < 0.5)::INT AS new, exp(0.5 * normal(i, 2)) AS keen
            FROM range({rows}) AS numbers(i)
        ), visits AS (
            SELECT *, 1 + floor(4 * keen * uniform(i, 3))::INT AS sessions,
                1 + floor(4 * keen * uniform(i, 4))::INT AS sessions_before
            FROM people
        ), sales AS (
            SELECT *, floor((sessions + 1) * uniform(i, 5) * (0.6 + 0.01 * new))::INT AS orders,
                floor((sessions_before + 1) * uniform(i, 6) * 0.6)::INT AS orders_before
            FROM visits
        )
        SELECT i * 2654435761 % 4294967296 AS user, if(new, 'new', 'control') AS arm,
            sessions, orders, round(10 * orders * keen * exp(0.5 * normal(i, 7)), 2) AS revenue,
            sessions_before, orders_before,
            round(10 * orders_before * keen * exp(0.5 * normal(i, 8)), 2) AS revenue_before,
            10 * keen * exp(0.5 * normal(i, 9)) + 0.1 * new AS minutes
        FROM sales
    """


def _switchback(rows: int, regions: int, windows: int, seconds: int) -> str:
    return f"""
        WITH placed AS (
            SELECT i, floor({regions} * uniform(i, 6))::INT AS region,
                i * {windows * seconds} // {rows} AS second
            FROM range({rows}) AS numbers(i)
        ), units AS (
            SELECT *, region * {windows} + second // {seconds} AS unit FROM placed
        ), armed AS (
            SELECT *, (uniform(unit, 1) < 0.5)::INT AS new, normal(i, 2) AS distance,
                uniform(i, 3) AS basket
            FROM units
        )
        SELECT 'region ' || region AS region, TIMESTAMP '2026-03-02' + to_seconds(second) AS "at",
            unit, if(new, 'new', 'control') AS arm, distance, basket,
            30 + 2 * distance + 3 * basket + normal(unit, 4) + 5 * normal(i, 5) - 0.1 * new
                AS minutes
        FROM armed
    """


def deliveries(rows: int) -> str:
    """A switchback of 10,000 units: 50 regions in 200 windows of an hour."""
    return _switchback(rows, 50, 200, 3_600)


def history(rows: int) -> str:
    """2,000 units: 10 regions in 200 windows of an hour."""
    return _switchback(rows, 10, 200, 3_600)


def city(rows: int) -> str:
    """134,400 units: 100 regions in 28 days of half hours."""
    return _switchback(rows, 100, 28 * 48, 1_800)


if __name__ == "__main__":
    name, rows, path = sys.argv[1:]
    duckdb.execute(f"SET enable_progress_bar = false; {_RANDOM}")
    duckdb.sql(globals()[name](int(rows))).write_parquet(path)
