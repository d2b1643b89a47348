"""Nothing is lost: not to an output, a full disk, Ctrl-C or a spreadsheet."""

import csv
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sqlglot import parse_one

import armwise
from armwise.cli.main import main
from armwise.io.writing import write_batches
from armwise.sql.duck import DuckDB, embedded

from support.settings import changed
from support.tables import analyze, shoppers

RISKY = ["=1+1", "+up", "-down", "@all", "'=x", "'-5", "-5", "'plain"]
OLD_PAGE = '<meta name="generator" content="armwise">'
FILE = """design = "ab"
name = "test"
[data]
unit = "user"
arm = "arm"
source = "rows.csv"
history = "logs/**/*.csv"
[events.orders]
source = "*_orders.csv"
time = "at"
[metrics.spend]
mean = "spend"
mde = 50
[personalization]
features = ["before"]
models = ["linear"]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "test [2]"
    (folder / "logs" / "a" / "b").mkdir(parents=True)
    (folder / "temporary").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tempfile.tempdir", str(folder / "temporary"))
    for name in ("rows.csv", "users.csv", "logs/a/old.csv"):
        shoppers().to_csv(name, index=False)
    Path("test.toml").write_text(FILE)
    return folder


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def switchback(seed=0, regions=("A", "B"), **settings):
    windows = {"window": "2h", "start": "2026-05-04", "days": 2, "regions": regions} | settings
    data, metrics = {"region": "region", "time": "at"}, {"y": armwise.mean("y")}
    return armwise.Experiment(
        design="switchback",
        name="experiment",
        seed=seed,
        data=data,
        switchback=windows,
        metrics=metrics,
    )


def factorial(factors=None, **settings):
    factors = factors or {"a": ["x", "y"], "b": ["x", "y"]}
    return armwise.Experiment(
        design="factorial",
        name="experiment",
        data={"unit": "user"},
        factors=factors,
        factorial=settings,
    )


@pytest.mark.parametrize(
    "out",
    [
        *("rows.csv", "logs/../rows.csv", "users.csv", "soft.csv", "hard.csv", "hard_old.csv"),
        *("logs/new.csv", "logs/a/b/new.csv", "linked/new.csv", "may_orders.csv", "dangling.csv"),
    ],
)
def test_no_output_replaces_an_input_or_joins_a_glob(out, capsys):
    Path("soft.csv").symlink_to("rows.csv")
    Path("linked").symlink_to("logs/a")
    Path("dangling.csv").symlink_to("logs/new.csv")
    Path("hard.csv").hardlink_to("users.csv")
    Path("hard_old.csv").hardlink_to("logs/a/old.csv")
    before = contents()
    assert main(["assign", "test.toml", "--units", "users.csv", "--out", out, "--force"]) == 2
    assert "holds the experiment's data" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("option", [("--out", "link.csv"), ("--report", "link.html")])
def test_no_output_replaces_the_experiment_file(option):
    Path(option[1]).symlink_to("test.toml")
    assert main(["assign", "test.toml", "--units", "users.csv", "--force", *option]) == 2
    assert Path("test.toml").read_text() == FILE


def test_units_never_replace_the_arms_table():
    experiment = factorial(table="arms.csv")
    experiment.assign(out="arms.csv")
    with pytest.raises(armwise.ArmwiseError, match=r"is factorial\.table"):
        experiment.assign("users.csv", out="logs/../arms.csv", force=True)


@pytest.mark.parametrize("name", ["design.csv", "design.parquet"])
@pytest.mark.parametrize(
    ("first", "second"),
    [(switchback(), switchback(seed=1)), (factorial(), factorial({"a": ["x", "y", "z"]}))],
)
def test_another_design_replaces_one_only_by_force(first, second, name):
    first.assign(out=name)
    first.assign(out=name)
    before = contents()
    with pytest.raises(armwise.ArmwiseError, match="--force"):
        second.assign(out=name)
    assert contents() == before
    second.assign(out=name, force=True)
    assert contents() != before


def writers():
    """Every kind of table, by a function that writes it to a path."""
    experiment = changed(armwise.load("test.toml"), events={})
    learned = experiment.policy()
    return {
        "units": lambda out: experiment.assign("users.csv", out=out),
        "schedule": lambda out: switchback().assign(out=out),
        "arms": lambda out: factorial().assign(out=out),
        "policy": lambda out: experiment.policy(out=out),
        "recommend": lambda out: learned.recommend(out=out),
    }


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_replaces_only_an_earlier_one_of_its_kind(suffix):
    as_csv, kinds = suffix == ".csv", writers()
    for kind, write in kinds.items():
        Path(kind + suffix).touch()
        write(kind + suffix)
        write(kind + suffix)
        noted = (pd.read_csv if as_csv else pd.read_parquet)(kind + suffix).assign(note="mine")
        (noted.to_csv if as_csv else noted.to_parquet)(f"noted_{kind}{suffix}", index=False)
    Path(f"diary{suffix}").write_bytes(b"Dear diary\xff\0")
    before = contents()
    for kind, write in kinds.items():
        alike = {"policy", "recommend"} if kind in ("policy", "recommend") else {kind}
        for other in [*sorted(set(kinds) - alike), "diary"]:
            with pytest.raises(armwise.ArmwiseError, match="exists"):
                write(other + suffix)
        with pytest.raises(armwise.ArmwiseError, match='would be lost: "note"'):
            write(f"noted_{kind}{suffix}")
    assert contents() == before


def test_a_page_replaces_only_a_page_by_armwise(monkeypatch, capsys):
    schedule = switchback().assign()
    factorial().assign().report("page.html")
    assert "Schedule" in schedule.report("page.html").read_text().title()
    Path("index.html").write_text("<!doctype html><p>How we use armwise")
    before = contents()
    with pytest.raises(armwise.ArmwiseError, match="not a page by armwise"):
        schedule.report("index.html")
    monkeypatch.setattr("duckdb.connect", None)
    assert main(["simulate", "test.toml", "--report", "index.html"]) == 2
    assert "not a page by armwise" in capsys.readouterr().err
    assert contents() == before


def test_a_replaced_file_keeps_its_link_and_its_permissions():
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    switchback().assign(out="link.csv", force=True)
    assert Path("link.csv").is_symlink()
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600
    assert Path("private.csv").read_text().startswith("region,")


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("assign test.toml --units many.csv --out old.csv --force", 'write "old.csv"'),
        ("assign test.toml --units many.csv --out new.parquet", 'write "new.parquet"'),
        ("assign test.toml --units users.csv --report old.html", 'write "old.html"'),
        ("assign test.toml --units titled.csv", "in the temporary folder"),
        ("init users.csv", "Cannot write"),
        ("demo logs", "Cannot write"),
    ],
)
def test_a_full_disk_loses_nothing(command, words, capsys):
    ids = "".join(f"{n}\n" for n in range(5000))
    texts = {"many.csv": f"user\n{ids}", "titled.csv": f"May\nuser\n{ids}"}
    for name, text in (texts | {"old.csv": "old", "old.html": OLD_PAGE}).items():
        Path(name).write_text(text)
    before = contents()
    with room_for(5000):
        status = main(command.split())
    assert status == 2
    assert words in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "assign test.toml --units users.csv --out {}.csv",
        "policy test.toml --out {}.csv",
        "policy test.toml --confirm {}.toml",
        "simulate test.toml --report {}.html",
        "init users.csv --out {}.toml",
    ],
)
@pytest.mark.parametrize("stem", ["new", "nowhere/new", "rows.csv/new", "x" * 300])
def test_a_place_that_cannot_be_written_is_found_before_any_work(
    command, stem, monkeypatch, capsys
):
    monkeypatch.setattr("duckdb.connect", None)
    with room_for(1000 if stem == "new" else 1 << 30):
        status = main(command.format(stem).split())
    assert status == 2
    assert "Cannot write" in capsys.readouterr().err


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell starts its background jobs with that signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_an_endless_query():
    endless = parse_one("SELECT SUM(HASH(i)) FROM range(1000000000000000) AS t(i)", "duckdb")
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt), embedded("UTC") as engine:
        engine.fetch(endless)
    assert not any(Path("temporary").iterdir())


@pytest.mark.parametrize(
    "command", ["assign test.toml --units users.csv --out rows2.csv --force", "demo logs"]
)
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_leaves_all_as_it_was(command, ending, monkeypatch, request):
    def write(self, query, path, as_parquet):
        path.write_text("half")
        signal.raise_signal(ending)

    hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, hangup))

    Path("rows2.csv").write_text("old")
    before = contents()
    monkeypatch.setattr(DuckDB, "write", write)
    with pytest.raises(SystemExit, match=str(128 + ending)):
        main(command.split())
    assert contents() == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_simulation_quietly(folder, ending):
    before = contents()
    words = ["--show-sql", "simulate", "test.toml", "--runs", "50000", "--report", "page.html"]
    with subprocess.Popen(
        [sys.executable, "-m", "armwise", *words],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder / "temporary")},
    ) as process:
        process.stderr.readline()
        process.send_signal(ending)
        printed = process.stderr.read()
    assert process.returncode == 128 + ending
    assert "Traceback" not in printed
    assert "error:" not in printed
    assert contents() == before


def test_ctrl_c_during_the_first_imports_ends_quietly():
    code = """
import runpy, signal, sys
sys.addaudithook(
    lambda event, what: event == "import"
    and what[0].partition(".")[0] in ("cyclopts", "numpy", "pydantic")
    and signal.raise_signal(signal.SIGINT)
)
runpy.run_module("armwise", run_name="__main__")
"""
    child = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (child.returncode, child.stderr) == (130, b"")


def is_safe(name):
    with Path(name).open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    return not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells - {"-5"})


def test_risky_regions_read_back_from_a_schedule():
    experiment = switchback(regions=RISKY, schedule="schedule.csv")
    windows = experiment.assign(out="schedule.csv").schedule
    assert is_safe("schedule.csv")
    rows = pd.DataFrame([(w.region, w.start, w.arm == "control") for w in windows])
    rows = rows.set_axis(["region", "at", "y"], axis=1)
    rows["y"] += np.random.default_rng(0).normal(0, 1e-3, len(rows))
    result = experiment.analyze(rows, method="cluster")
    assert (result.units, result.effects[0].estimate) == (len(rows), pytest.approx(-1, abs=0.01))


def test_risky_factors_and_levels_read_back_from_an_arms_table():
    experiment = factorial({"=price": RISKY[:4], "-b": RISKY[4:]}, table="arms.csv")
    drawn = experiment.assign(out="arms.csv")
    assert is_safe("arms.csv")
    stored = experiment.assign()
    assert stored.construction == "stored"
    assert [arm.levels for arm in stored.arms] == [arm.levels for arm in drawn.arms]


def test_risky_ids_and_arms_read_back_as_units_and_as_rows():
    split, data = {"control": 1, "=new": 1}, {"unit": "@id"}
    experiment = armwise.Experiment(design="ab", name="experiment", data=data, split=split)
    ids = [f"{label}{n or ''}" for label in RISKY[:-2] for n in range(5)]
    first = experiment.assign(ids, out="assigned.csv").to_pandas()
    assert is_safe("assigned.csv")
    assert experiment.assign("assigned.csv").to_pandas().equals(first)
    assert sorted(first["@id"]) == sorted(ids)
    (found,) = analyze("assigned.csv", armwise.count(), unit="@id").effects
    assert found.arm == "=new"


def test_batches_keep_their_order_and_a_label_may_be_blank_throughout_one():
    labels = ([None, None], ["\tx", "\ry"], ["007"])
    batches = ({"label": np.array(own, object), "n": np.arange(len(own))} for own in labels)
    assert write_batches(batches, Path("out.csv")) == 5
    assert is_safe("out.csv")
    table = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert table.label.tolist() == ["", "", "'\tx", "'\ry", "007"]


@pytest.mark.parametrize(
    "write",
    [
        lambda n: armwise.load("test.toml").assign(range(50 * n, 50 * n + 50), out="out.csv"),
        lambda n: switchback(seed=n).assign(out="out.csv"),
        lambda n: factorial({"a": ["x", f"y{n}"], "b": ["x", "y"]}).assign(out="out.csv"),
    ],
    ids=["units", "schedule", "arms"],
)
def test_of_rival_writers_one_succeeds_and_its_table_stays(write):
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(write, n) for n in range(3)]
    (winner,) = [n for n, run in enumerate(runs) if not run.exception()]
    assert sum("exists" in str(run.exception()) for run in runs) == 2
    written = Path("out.csv").read_text()
    Path("out.csv").unlink()
    write(winner)
    assert Path("out.csv").read_text() == written
