"""What a cell is read as, and which lines of a file are rows."""

import csv
import gzip
import json
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import xlsxwriter

import armwise
from armwise.io.clock import as_instants
from armwise.io.labels import as_ids
from armwise.io.numbers import as_numbers
from armwise.io.sources import open_source
from armwise.io.times import as_times

from support.tables import analyze, shoppers

ZONE = "Europe/Berlin"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_file(content, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(content.encode(encoding))
    return name


def cells(values, separator=","):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("k", "x"), *enumerate(values)])
    return "t.csv"


def workbook(values):
    with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["k", *range(len(values))])
        sheet.write_column(0, 1, ["x", *values])
        if "#DIV/0!" in values:
            sheet.write_formula(1 + values.index("#DIV/0!"), 1, "=1/0", None, "#DIV/0!")
    return "t.xlsx"


def read(path, how, name="x"):
    with open_source(path, {name: "key"}, ZONE, Path()) as source:
        value = how(source, source.columns[name])
        return source.table.fetch([value], most=10**6)[0].tolist()


def numbers(path, decimal=None):
    return read(path, lambda source, column: as_numbers(source, column, decimal))


def ids(path, name="x"):
    return read(path, lambda _, column: as_ids(column), name)


def times(path, dates=None):
    def seconds(source, column):
        found = as_times(source.table, column, dates)
        return as_instants(source.table, found, ZoneInfo(ZONE), "x").seconds

    return [f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}" for at in read(path, seconds)]


def refused(words):
    return pytest.raises(armwise.ArmwiseError, match=words)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1'234.5", "1\u2019000", "1\u2009234"], [1234.5, 1000, 1234]),
        (["12,3 %", "-7%", "0", ""], [0.123, -0.07, 0, None]),
        (["R$ 1.234,50", "-R$ 3", "(R$ 4)"], [1234.5, -3, -4]),
        (["12,50 EUR", "3- EUR", "\u20135 EUR"], [12.5, -3, -5]),
        ([" $ 1,234.50 ", " $ -   ", " $-   ", " $ (4.00)"], [1234.5, 0, 0, -4]),
        ([" 2,50 € ", " -   € "], [2.5, 0]),
        (["WAHR", " falsch", "On", "n/a"], [1, 0, 1, None]),
    ],
)
def test_numbers(written, meant):
    assert numbers(cells(written)) == meant


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["5 € 3", "2", "5 € 3"], '"5 € 3" in 2 rows'),
        (["5", "-"], 'such as "-"'),
        (["US$5", "R$5"], "mixes the currencies"),
        (["5%", "0.05"], "mixes percentages"),
    ],
)
def test_what_is_no_number(written, words):
    with refused(words):
        numbers(cells(written))


def test_decimal_commas_in_one_table_leave_a_programs_numbers_alone():
    assert numbers(cells(["1.234", "2.5"]), ",") == [1.234, 2.5]
    assert numbers(workbook([1.234, 980]), ",") == [1.234, 980]
    assert numbers(workbook(["1.234", 980]), ",") == [1234, 980]
    for value, meant in ((1.234, 1.234), ("1.234", 1234)):
        assert numbers(text_file(json.dumps({"x": value}), "t.jsonl"), ",") == [meant]
    with refused('has "2.5", but data.decimal is ","'):
        numbers(cells(["1.234", "2.5"], ";"), ",")


@pytest.mark.parametrize(
    "written",
    [
        *("4/13/26 2:05 PM", "13-Apr-26 14:05", "13 April 2026 14:05:00.000", "2026.04.13 14:05"),
        *("Monday, April 13, 2026 at 2:05\u202fPM", "2026-04-13 14:05:00,000", "4/13/2026 2:05pm"),
        *("202604131405", "20260413140500", "46125.58681", "1776081900", "1776081900000000"),
        *("20260413T120500Z", "Mon, 13 Apr 2026 12:05:00 GMT", "13/Apr/2026:07:05:00 -0500"),
        *("2026-04-13 12:05:00 +0000 UTC", "2026-04-13T17:35:00+05:30[Asia/Kolkata]"),
        *("Mon Apr 13 2026 13:05:00 GMT+0100 (British Summer Time)", "2026-04-13 12:05 PM UTC"),
        "2026-04-13 08:05:00 America/New_York",
    ],
)
def test_times(written):
    assert times(cells([written])) == ["2026-04-13 12:05:00"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["13/04/26"], "or even the year"),
        (["03/04/2026"], 'set dates = "day-first"'),
        (["13/04/26", "31/04/26"], '"31/04/26"'),
        (["2026-04-13 14:05:00 02:00"], "cannot be read"),
        (["2026-04-13 14:05 BST"], "cannot be read"),
        (["1.77609E+12", "1.7761E+12"], "lost digits"),
        (["2026-04-13", "9999-12-31"], "year (9999|10000)"),
    ],
)
def test_what_is_no_certain_time(written, words):
    with refused(words):
        times(cells(written))


def test_the_setting_orders_a_date():
    assert times(cells(["03/04/26 12:00"]), "day-first") == ["2026-04-03 10:00:00"]
    assert times(cells(["03/04/26 12:00"]), "month-first") == ["2026-03-04 11:00:00"]


def test_a_skipped_or_repeated_hour_is_read_by_the_clock_before_the_change():
    found = times(cells(["2026-03-29 02:30", "2026-10-25 02:30"]))
    assert found == ["2026-03-29 01:30:00", "2026-10-25 00:30:00"]


def test_events_in_their_own_zone_may_not_mix_local_times_and_offsets():
    rows = pd.DataFrame({"k": range(4), "arm": ["control", "new"] * 2, "at": "2026-04-13 10:00"})
    source = cells(["2026-04-13 12:00Z", "2026-04-13 12:00"])
    experiment = armwise.Experiment(
        design="ab",
        data={"unit": "k", "arm": "arm", "time": "at"},
        events={"e": {"source": source, "time": "x", "timezone": ZONE}},
        metrics={"n": {"count": True, "events": "e"}},
    )
    with refused('others like "2026-04-13 12:00" without'):
        experiment.analyze(rows)


def test_a_workbooks_cells():
    assert times(workbook([datetime(2026, 3, 4, 12)])) == ["2026-03-04 11:00:00"]
    assert ids(workbook([7, "007", 123456789012345])) == ["7", "007", "123456789012345"]
    with refused('"#DIV/0!" in 1 row'):
        numbers(workbook([1, "#DIV/0!"]))
    with refused("lost digits"):
        armwise.Experiment(design="ab", name="experiment", data={"unit": "x"}).assign(
            workbook([1234567890123450])
        )


def test_ids_as_exports_protect_them():
    assert ids(cells(['="007"', " 7.0 ", "'=1", "a'"])) == ["007", "7", "=1", "a'"]


def test_a_row_is_empty_only_if_all_its_cells_are():
    assert numbers(text_file("k,x\n1,1\n2,\n , \n\n3,2\n")) == [1, None, 2]


@pytest.mark.parametrize("name", ["k", "x"])
def test_files_that_were_joined_with_their_headers(name):
    assert ids(text_file("\ufeffk,x\n1,1\n\ufeffk,x\n2,2\n"), name) == ["1", "2"]


@pytest.mark.parametrize(
    "content",
    [
        "k,x\n1,5\nTotal,5\n",
        ",k,x\n,1,5\n,SUM,5\n",
        "x\n5\n(1 row)",
        "k,x\n1,5\nSubtotal,5\n2,1\nSubtotal,1\nTotal,6\n",
    ],
)
def test_totals_are_refused_whichever_columns_are_read(content):
    with refused("Remove totals"):
        numbers(text_file(content))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "content",
    [
        'k,x,note\n1,1,"big\n2,2,\n3,3,12"\n4,4,\n',
        'k,x,note\n1,1,"\n2,2,"',
        'k;x;note\n"1;1;a\n\n2";2;b\n3;3;c\n',
        'May\nk\tnote\tx\n1\t"a\t1\n2\tb"\t2\n',
        'k,x,"note\n1,1,a"\n2,2,b\n',
        'x\n"1\n2"\n3\n',
        'k, x, note\n1, 1, "big\n2, 2, a\n3, 3, 12"\n4, 4, b\n',
        'k,x,note\n1, 1, "big, red\n  \n2, 2, 12"\n3, 3, b\n',
        'k, x\n1, "a\n2, b"\n',
        'k; x; note\n"1; 1; a\n2"; 2; b\n3; 3; c\n',
        'k | x | note\n1 | 1 | "a\n2 | 2 | b"\n',
        'k,x,note\n1,1,"big\n2, 2,12"\n3,3,\n',
    ],
)
def test_stray_quotes_do_not_swallow_rows(content, end):
    with refused("Remove stray quotes"):
        ids(text_file(content.replace("\n", end)))


def test_a_cell_of_prose_may_span_lines():
    content = 'k,x,note\n1,1,"Good\nfast, cheap, kind"\n2,2,"1,200\nmiles"\n'
    assert numbers(text_file(content)) == [1, 2]
    assert ids(workbook(["a\n1,b"])) == ["a\n1,b"]


def test_gzip_hides_neither_stray_quotes_nor_damage():
    Path("t.csv.gz").write_bytes(gzip.compress(b'k,x\n1,"a\n2,b"\n'))
    with refused("Remove stray quotes"):
        ids("t.csv.gz")
    stored = gzip.compress(b"k,x\n" + b"1,1\n" * 300_000 + b"2,222\n", compresslevel=0)
    Path("t.csv.gz").write_bytes(stored.replace(b"2,222", b"2,999"))
    with refused("CRC check failed"):
        numbers("t.csv.gz")


@pytest.mark.parametrize("name", ["t.xls", "t.xlsb", "t.ods"])
def test_workbooks_whose_errors_would_be_blanks_are_refused(name):
    with refused("or xlsx files. Save it as"):
        numbers(Path(workbook([1])).rename(name))


def planned(values, label=None):
    total = "" if label is None else f"{label},{sum(values):.2f}\n"
    history = text_file("k,x\n" + "".join(f"a,{value:.2f}\n" for value in values) + total)
    metrics = {"x": armwise.mean("x", mde=1)}
    return armwise.Experiment(design="ab", data={"history": history}, metrics=metrics).plan()


@pytest.mark.parametrize(("label", "sign"), [("", 1), ("All users", -1)])
def test_a_total_without_a_known_label_shows_by_its_figure(label, sign):
    with refused("is the sum of all the other rows"):
        planned([sign * n / 7 for n in range(-5, 40)], label)


@pytest.mark.parametrize("label", ["", "All stores"])
@pytest.mark.parametrize(
    "values", [[0] * 2000 + [1] * 17, [950.25, 12.5, 40, 7], [-3, -4.5, 1, -9]]
)
def test_a_last_row_that_sums_only_a_few_is_a_total(values, label):
    with refused(f"{sum(values):g} is the sum of all the other rows"):
        planned(values, label)


@pytest.mark.parametrize(("suffix", "title"), [(".csv", ""), (".gz", ""), (".gz", "Sales\n")])
def test_each_file_of_a_glob_may_end_in_a_total(suffix, title):
    for name, scale in (("may", 1), ("june", 3)):
        rows = [*zip("abcde", range(1, 6), strict=True), ("", 15)]
        lines = "".join(f"{store};{scale * n},00 €\n" for store, n in rows)
        content = f"{title}k;x\n{lines};\n".encode()
        Path(name + suffix).write_bytes(gzip.compress(content) if suffix == ".gz" else content)
    metrics = {"x": armwise.mean("x", mde=1)}
    with refused("45 is the sum"):
        armwise.Experiment(design="ab", data={"history": "*"}, metrics=metrics).plan()


def test_a_row_may_equal_the_rest_by_chance():
    assert planned([0] * 200 + [9] + [1] * 9).sizes
    rows = text_file("arm,spend\n" + "control,1\nnew,0\nnew,1\ncontrol,0\n" * 3 + "new,6\n")
    assert analyze(rows).units == 13
    assert planned([-1, 1] * 50 + [1, 1]).sizes


def test_many_words_are_refused_by_the_first_of_them():
    with refused('such as "u0" in 5,000 rows or more'):
        numbers(cells(f"u{n}" for n in range(6_000)))
    assert numbers(cells(f"${n}" for n in range(6_000))) == list(range(6_000))


def test_total_may_be_a_label():
    assert numbers(text_file("k,x\ntotal,1\npartial,2\ntotal,3\n")) == [1, 2, 3]


def test_a_name_that_wraps_in_its_cell():
    assert ids(text_file('k,"user\nid"\n1,a\n'), "user_id") == ["a"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("title", ["", "May\n"])
def test_the_first_accent_may_come_late(encoding, title):
    path = text_file(f"{title}k,x\n" + f"{'k' * 2000},a\n" * 600 + "k,é\n", encoding=encoding)
    assert ids(path)[-1] == "é"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("cell", ["1.5 €", "Zürich São", "£$%§±¤¶", "1\xa0500", "plain"])
def test_symbols_do_not_mislead_the_decoding(encoding, cell):
    rows = "".join(f"{row},{cell}\n" for row in range(200))
    assert set(ids(text_file(f"k,x\n{rows}", encoding=encoding))) == {cell}


def test_a_letter_may_straddle_the_bytes_that_tell_the_encoding():
    for pad in ("", "k"):
        assert ids(text_file(f"k{pad},é\n" + f"kk,{'é' * 2000}\n" * 300), "é")[-1] == "é" * 2000


def test_one_late_byte_does_not_change_how_the_rest_is_read():
    Path("t.csv").write_bytes(("k,x\n" + f"{'k' * 2000},é\n" * 600).encode() + b"k,\xe9\n")
    with refused("Save it again as UTF-8"):
        ids("t.csv")


@pytest.mark.parametrize("blank", ["undefined", "(not set)", "#REF!", "NULL"])
def test_a_placeholder_is_no_unit_to_analyse_or_assign(blank):
    rows = shoppers().astype({"user": str}).replace({"user": {"1": blank, "3": blank}})
    rows.to_csv("t.csv", index=False)
    with refused("stands for a blank"):
        analyze("t.csv", unit="user")
    with refused("stands for a blank"):
        armwise.Experiment(design="ab", name="experiment", data={"unit": "user"}).assign("t.csv")


def test_json_keys_that_differ_in_case_are_not_mistaken_for_each_other():
    with refused("more than one letter case"):
        numbers(text_file('{"X": 1, "x": 2}', "t.jsonl"))


def test_an_arms_table_saved_by_a_german_spreadsheet():
    table = "arm;off;share;held_out\na;0,05;1,125;FALSCH\nb;0,1;3,375;FALSCH\n"
    settings = {"factors": {"off": ["0.05", "0.1"]}, "factorial": {"table": text_file(table)}}
    arms = armwise.Experiment(design="factorial", data={"decimal": ","}, **settings).assign().arms
    assert [(arm.levels["off"], arm.share) for arm in arms] == [("0.05", 0.25), ("0.1", 0.75)]


def test_an_experiment_file_saved_on_windows():
    experiment = armwise.load(text_file('\ufeffdesign = "ab"\r\nname = "Größe"\r\n', "t.toml"))
    assert experiment.name == "Größe"
    assert "Größe" in experiment.assign(["a"]).report("t.html").read_text("utf-8")
