"""The same data give the same result, whatever holds them and however they were saved."""

import gzip
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import armwise

from support.tables import analyze, effect, refusal, same_figures, shoppers

ARM = "Größe €"
METRIC = armwise.mean("spend", covariates=["before", "country"])
USERS = shoppers(arms=("control", ARM))
USERS.loc[::9, "before"] = np.nan
CLEAN = USERS.to_csv(index=False)


def gives_the_clean_result(source, **options):
    found = effect(source, METRIC, unit="user", **options)
    assert found.arm == ARM
    same_figures(found, effect(USERS, METRIC))


def saved(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def with_spend(spell, **options):
    return USERS.assign(spend=USERS.spend.map(spell)).to_csv(index=False, **options)


def european(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


FRAMES = {
    "pandas, nullable": USERS.convert_dtypes,
    "pandas, objects": lambda: USERS.astype(object),
    "pandas, categories": lambda: USERS.astype({"arm": "category", "country": "category"}),
    "pandas, indexed": lambda: USERS.set_index("user"),
    "pandas, text": lambda: USERS.astype(str),
    "pandas, decimals": lambda: USERS.assign(spend=USERS.spend.map(lambda x: Decimal(str(x)))),
    "pandas, sparse": lambda: USERS.astype({"spend": "Sparse[float]"}),
    "pandas, intervals": lambda: USERS.assign(country=pd.cut(USERS.country.factorize()[0], 3)),
    "polars": lambda: pl.from_pandas(USERS),
    "polars, NaN for blank": lambda: pl.from_pandas(USERS, nan_to_null=False),
    "polars, lazy": lambda: pl.from_pandas(USERS).lazy(),
    "arrow": lambda: pa.table(USERS),
    "arrow, read once": lambda: pa.table(USERS).to_reader(),
    "duckdb": lambda: duckdb.connect().from_df(USERS),
    "shuffled": lambda: USERS.sample(frac=1, random_state=0),
}
FILES = {
    "clean": CLEAN,
    "tabs": USERS.to_csv(index=False, sep="\t"),
    "bars": USERS.to_csv(index=False, sep="|"),
    "decimal commas": "\ufeff" + USERS.to_csv(index=False, sep=";", decimal=","),
    "thousands commas": with_spend("{:,.2f}".format),
    "thousands points": with_spend(european, sep=";"),
    "thousands spaces": with_spend(lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "currency": with_spend("${:,.2f}".format),
    "blanks as NA": USERS.to_csv(index=False, na_rep="NA"),
    "all quoted": USERS.to_csv(index=False, quoting=1),
    "index column": USERS.to_csv(),
    "spaces": CLEAN.replace(",", ", "),
    "header case": CLEAN.replace("user,arm", "USER, Arm ", 1),
    "title": 'Checkout test,,,,,\n"Exported, by hand"\n\n' + CLEAN,
    "separator line": "sep=;\n" + USERS.to_csv(index=False, sep=";"),
    "empty rows": CLEAN.replace("\n7,", "\n,,,,,\n\n  \n7,") + "\n\n",
    "short empty row": CLEAN + ",,\n\x1a",
    "trailing separators": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 50),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": USERS.to_csv(index=False, sep="\t").encode("utf-16"),
    "leading zeros": USERS.assign(user=["0" * n + "7" for n in USERS.user]).to_csv(index=False),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames(kind):
    gives_the_clean_result(FRAMES[kind]())


@pytest.mark.parametrize("kind", FILES)
def test_files_as_people_save_them(kind, tmp_path):
    gives_the_clean_result(saved(tmp_path, FILES[kind]))


def test_gzip_with_glob_characters_in_its_name(tmp_path):
    gives_the_clean_result(saved(tmp_path, gzip.compress(CLEAN.encode()), "it's [v2]*.CSV.GZ"))


def test_a_glob_of_files_whose_columns_are_in_another_order(tmp_path):
    USERS[:100].to_csv(tmp_path / "1.csv", index=False)
    USERS.iloc[100:, ::-1].to_csv(tmp_path / "2.csv", index=False)
    (tmp_path / "_SUCCESS").touch()
    gives_the_clean_result(str(tmp_path / "*"))
    USERS.to_csv(tmp_path / "3.csv", sep=";")
    assert "different separators" in refusal(str(tmp_path / "*"))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_unit_is_the_same_in_files_that_type_its_id_differently(suffix, tmp_path):
    for name, table in {"1": USERS, "2": USERS.astype({"user": float})}.items():
        (table.to_csv if suffix == ".csv" else table.to_parquet)(tmp_path / f"{name}{suffix}")
    gives_the_clean_result(str(tmp_path / "*"))


def test_a_folders_name_does_not_override_a_stored_column(tmp_path):
    (tmp_path / "country=all").mkdir()
    USERS.to_parquet(tmp_path / "country=all" / "t.parquet")
    gives_the_clean_result(tmp_path / "country=all" / "t.parquet")


def test_a_frames_own_categories_are_labels_even_as_numbers():
    coded = USERS.assign(country=pd.Categorical(USERS.country.map({"DE": 7, "NA": 1, "US": 3})))
    as_polars = pl.from_pandas(coded).with_columns(pl.col("country").cast(str).cast(pl.Categorical))
    for source in (coded, pa.table(coded), as_polars):
        gives_the_clean_result(source)


def test_a_lazy_frame_that_fails_is_bad_input():
    assert "Polars cannot produce" in refusal(pl.scan_csv("absent.csv"))


def test_a_glob_of_parquet_files_whose_types_differ(tmp_path):
    whole = USERS.spend == 0
    USERS[whole].astype({"spend": int}).to_parquet(tmp_path / "1.parquet")
    USERS[~whole].iloc[:, ::-1].to_parquet(tmp_path / "2.parquet")
    gives_the_clean_result(str(tmp_path / "*.parquet"))


def test_parquet_partitioned_by_arm(tmp_path):
    pq.write_to_dataset(pa.table(USERS), tmp_path, partition_cols=["arm"])
    gives_the_clean_result(str(tmp_path / "**/*.parquet"))


def test_a_file_that_lacks_a_column_is_not_read_as_blanks(tmp_path):
    USERS.to_parquet(tmp_path / "1.parquet")
    USERS.drop(columns="spend").to_parquet(tmp_path / "2.parquet")
    message = refusal(str(tmp_path / "*.parquet"), armwise.mean("spend", missing="zero"))
    assert '"2.parquet" has no such column' in message


@pytest.mark.parametrize("in_file", [True, False])
def test_a_decimal_after_many_whole_numbers_is_not_rounded(in_file, tmp_path):
    spend = pd.Series([1, 1, 2, 2] * 15_000, dtype=object)
    spend[50_001] = 1.4
    table = pd.DataFrame({"arm": ["control", "new"] * 30_000, "spend": spend})
    source = saved(tmp_path, table.to_csv(index=False)) if in_file else table
    assert effect(source).estimate == pytest.approx(0.4 / 30_000)


@pytest.mark.parametrize("words", [("TRUE", "false"), ("Yes", "no"), ("t", "f")])
def test_true_and_false_in_words(words, tmp_path):
    bought = USERS.orders > 1
    path = saved(tmp_path, USERS.assign(spend=np.where(bought, *words)).to_csv(index=False))
    same_figures(effect(path), effect(USERS.assign(spend=bought)))


def test_negative_amounts_as_accountants_write_them(tmp_path):
    path = saved(tmp_path, with_spend(lambda x: f"({x})" if x > 900 else f"\u2212{x}"))
    same_figures(effect(path), effect(USERS.assign(spend=-USERS.spend)))


@pytest.mark.parametrize(("mark", "separator"), [(",", ","), (".", ";"), (".", ",")])
def test_a_mark_that_may_be_either_needs_a_setting(mark, separator, tmp_path):
    path = saved(tmp_path, with_spend(lambda x: f"{round(x):,}".replace(",", mark), sep=separator))
    assert 'set decimal = "." or decimal = ","' in refusal(path)
    found = effect(path, decimal="," if mark == "." else ".")
    same_figures(found, effect(USERS.assign(spend=USERS.spend.map(round))))


def test_three_decimals_throughout_are_decimals(tmp_path):
    path = saved(tmp_path, with_spend(lambda x: f"{1 + x / 100:.3f}"))
    same_figures(effect(path), effect(pd.read_csv(path)))


@pytest.mark.parametrize(
    "name", ['a "b" c', "x'; DROP TABLE t; --", "50% (net)", "支出", "s1", "a.b"]
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_odd_names_and_labels_stay_text(name, suffix, tmp_path):
    table, path = (
        USERS.rename(columns={"spend": name}).replace({ARM: name}),
        tmp_path / f"t{suffix}",
    )
    (table.to_csv if suffix == ".csv" else table.to_parquet)(path, index=False)
    found = effect(path, armwise.mean(name, covariates=["before", "country"]))
    assert found.arm == name
    same_figures(found, effect(USERS, METRIC))


def test_a_column_is_not_mistaken_for_one_in_other_letter_case(tmp_path):
    table = USERS.rename(columns={"orders": "Spend"})
    table.to_parquet(tmp_path / "t.parquet")
    csv = saved(tmp_path, table.to_csv())
    for source in (table, pl.from_pandas(table), pa.table(table), tmp_path / "t.parquet", csv):
        gives_the_clean_result(source)


def changed_cell(column, value):
    table = USERS.astype({column: object})
    table.loc[300, column] = value
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            changed_cell("spend", "pending"),
            '"spend" should hold numbers, but has text such as "pending"',
        ),
        (changed_cell("spend", "12%"), 'mixes percentages like "12%"'),
        (changed_cell("spend", "inf"), '"spend" has an infinite value'),
        (changed_cell("spend", "NaN"), '"spend" is blank in 1 row'),
        (changed_cell("spend", "1,5"), "spells numbers in different ways"),
        (changed_cell("before", "unknown"), 'categorical = ["before"]'),
        (with_spend(lambda x: f"${x}" if x else "€0"), "mixes the currencies"),
        (CLEAN.replace("spend", "turnover"), '"orders" and "turnover"'),
        (CLEAN.replace("orders", "spend"), "Rename all but one"),
        (CLEAN + "400,control,1,DE,1,1,200.50\n", "Line: 402"),
        (USERS.assign(note="").to_csv(index=False) + "400,control,1,DE,1,1,200.50,\n", "Line: 402"),
        (
            USERS.assign(before=USERS.before.map("{} kg".format)).to_csv(),
            '"before" should hold numbers',
        ),
        (CLEAN + "400,control,1", "Line: 402"),
        (CLEAN + ",,,,,12345\n", "remove totals"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_a_bad_file_names_its_cause(content, words, tmp_path):
    assert words in refusal(saved(tmp_path, content), METRIC)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz", "t.csv", "t.xlsx"])
def test_a_damaged_file_is_refused_by_name(name, tmp_path):
    assert name in refusal(saved(tmp_path, bytes(range(256)) * 9, name))


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert "No file matches" in refusal(tmp_path / "absent.csv")
    assert "is a folder" in refusal(tmp_path)


@pytest.mark.parametrize("source", ["postgresql://me:hunter2@db/x", "host=db password=hunter2"])
def test_a_password_is_not_repeated(source):
    assert "hunter2" not in refusal(source)


def test_an_analysis_leaves_no_file_behind(tmp_path, monkeypatch):
    path = saved(tmp_path, FILES["title"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert analyze(path).units == len(USERS)
    assert list(tmp_path.iterdir()) == [path]
