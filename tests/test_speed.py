"""What keeps armwise fast, counted in imports and scans. `make bench` measures the times."""

import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import armwise
from armwise.reduce import extremes

from support import ROOT
from support.tables import analyze, check, same_figures, shoppers


def test_small_analyses_import_no_heavy_library():
    code = """
import sys
from armwise import load
print(load("examples/checkout.toml").analyze(), load("examples/promo.toml").analyze())
print(load("examples/flights.toml").simulate(runs=20, methods="adjusted,mlm,cluster"))
assert not {"sklearn", "statsmodels", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


def stored(frame, path, writer):
    """With NaN as a value, which pandas would store as null."""
    table = pa.table({name: frame[name].to_numpy() for name in frame})
    if writer == "arrow":
        parquet.write_table(table, path, row_group_size=300)
    else:
        duckdb.from_arrow(table).write_parquet(str(path))
    return path


@pytest.mark.parametrize("writer", ["arrow", "duckdb"])
def test_a_parquet_footer_hides_neither_nan_nor_infinity(tmp_path, writer):
    users = shoppers(1_000)
    users.loc[[5, 700], "spend"] = np.nan
    file, metric = (
        stored(users, tmp_path / "a.parquet", writer),
        armwise.mean("spend", missing="drop"),
    )
    with pytest.raises(armwise.ArmwiseError, match="blank in 2 rows"):
        analyze(file, armwise.mean("spend"))
    same_figures(analyze(file, metric).effects[0], analyze(users.dropna(), metric).effects[0])
    file = stored(users.fillna({"spend": np.inf}), tmp_path / "b.parquet", writer)
    with pytest.raises(armwise.ArmwiseError, match="infinite value, inf, in 2 rows"):
        analyze(file, metric)


@pytest.mark.parametrize("metric", [armwise.mean("spend"), armwise.ratio("spend", "orders")])
@pytest.mark.parametrize(("value", "status"), [(15, "pass"), (1e5, "warn"), (-1e5, "warn")])
def test_outliers_are_scanned_for_only_where_the_ranges_allow_one(
    monkeypatch, metric, value, status
):
    rng, scanned, scan = np.random.default_rng(0), [], extremes._extremes
    users = shoppers(2_000).assign(
        spend=rng.uniform(10, 20, 2_000), orders=rng.integers(1, 4, 2_000)
    )
    users.loc[0, "spend"] = value

    def noted(*arguments):
        scanned.append(arguments)
        return scan(*arguments)

    monkeypatch.setattr(extremes, "_extremes", noted)
    assert check(analyze(users, metric), "outliers").status == status
    assert bool(scanned) == (status == "warn")
