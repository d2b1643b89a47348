"""What a page says, and how it is written."""

import html
import io
import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from datetime import datetime, timedelta

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import armwise
from armwise.cli.main import main

from support import gallery, markets, tables


def words(page):
    page = re.sub(r"(?s)<style.*?</style>|</?strong>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def files_in(page):
    return [html.unescape(text) for text in re.findall(r"(?s)<pre>(.*?)</pre>", page)]


def chart(kind, title):
    from armwise.render.charts.canvas import as_figure

    (found,) = (one for one in gallery.result(kind).document().charts if one.title == title)
    return as_figure(found).axes[0]


@pytest.fixture
def examples(tmp_path, monkeypatch):
    shutil.copytree(gallery.EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_page_has_every_figure_that_the_terminal_has():
    result, figure = gallery.result("detailed"), r"[+-]?\d[\d,]*(?:\.\d+)?%?"
    page = words(re.sub(r"(?s)<svg.*?</svg>", "", result._repr_html_()))
    assert not Counter(re.findall(figure, str(result))) - Counter(re.findall(figure, page))
    assert result.verdict in page


def test_failed_checks_follow_the_verdict_and_labels_stay_text():
    result = gallery.result("odd_labels")
    page = result._repr_html_()
    failed = next(check.message for check in result.checks if check.status == "fail")
    order = ["Do not trust", failed, "At a glance", "Method and notes", "To reproduce this"]
    positions = [words(page).index(part) for part in order]
    assert positions == sorted(positions)
    assert "<script" not in page
    drawn = {html.unescape(text) for text in re.findall(r"<text[^>]*>([^<]*)</text>", page)}
    assert {gallery.SCRIPT, gallery.MONEY, gallery.FOREIGN} <= drawn


@pytest.mark.parametrize("kind", gallery.KINDS)
def test_charts_join_their_tables_and_every_table_is_tidy(kind):
    result = gallery.result(kind)
    bare = [s.title for s in result.document().full_sections()[1:] if s.charts() and not s.blocks]
    assert bare == ["The schedule"] * (kind == "switchback")
    assert len(result.to_pandas())
    for name in result._tables:
        cells = result.to_pandas(name).to_numpy().ravel()
        assert not any(isinstance(cell, list | dict) for cell in cells), name


def test_nested_tables_carry_their_labels():
    result = gallery.result("detailed")
    segments = result.to_pandas("segments").set_index(["segment_level", "metric"])
    own = result.segments[1]
    assert segments.estimate[own.level, "spend"] == own.effects[0].estimate
    paths = result.to_pandas("paths").query("metric == 'bought'")
    assert list(paths.ci_low) == [point.ci_low for point in result.effects[1].path]
    assert paths.date.iloc[-1] == datetime(2026, 3, 15)
    policies = gallery.result("factorial").to_pandas("policies")
    assert len(policies) == 24 * 4
    assert {"rank", "levels_timing", "payback_days", "metric", "estimate"} <= set(policies)
    with pytest.raises(armwise.ArmwiseError, match='Did you mean "checks"'):
        result.to_pandas("check")


def test_marks_stand_where_the_figures_say():
    effect = gallery.result("ab").effects[2]
    drawn = [list(line.get_xdata()) for line in chart("ab", "Change in support_contacts").lines]
    assert drawn == [[effect.margin], [effect.ci_low, effect.ci_high], [effect.estimate]]


def test_an_open_interval_has_an_arrow_and_a_missing_one_no_mark():
    from armwise.render.charts import Intervals, Row

    figure = Figure()
    Intervals([Row("open", None, 3, np.inf), Row("missing", None)], "Days").draw(figure)
    line, arrow = figure.axes[0].lines
    assert line.get_xdata()[0] == 3 < arrow.get_xdata()[0]
    assert arrow.get_marker() == ">"


def test_plots_leave_matplotlib_as_it_was():
    with mpl.rc_context({"font.size": 30, "text.usetex": False}):
        before = mpl.rcParams.copy()
        figures = gallery.result("odd_labels").plot()
        assert all(mpl.rcParams._get(key) == before._get(key) for key in before)
    assert figures[0].get_label() == "Every metric's change"
    assert isinstance(figures[0], Figure)
    figures[0].savefig(io.BytesIO(), format="png")
    assert "<svg" in figures[1]._repr_svg_()


def test_drawing_is_imported_on_use_and_pyplot_never():
    code = (
        "import armwise, sys; r = armwise.load('examples/flights.toml').assign(); print(r);"
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules);"
        "r._repr_html_(); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=gallery.EXAMPLES.parent, check=True)


def test_a_switchback_keeps_its_units_for_the_page_alone():
    rows, result = markets.deliveries(effect=-2), gallery.result("switchback")
    units = rows.groupby(["region", "window"]).agg(arm=("arm", "first"), y=("minutes", "mean"))
    assert [window.arm for window in result.seen.schedule] == list(units.arm)
    (outcomes,) = result.seen.metrics
    edges = np.array([-np.inf, *outcomes.bin_edges[1:-1], np.inf])
    for arm, counts in zip(("control", "new"), outcomes.bin_units, strict=True):
        assert list(counts) == list(np.histogram(units.y[units.arm == arm], edges)[0])
    assert "seen" not in result.to_dict()


def test_a_simulation_draws_its_runs_on_one_scale():
    runs = gallery.result("simulation").methods[0].histograms.null_p_values
    heights = chart("simulation", "Distribution of p-values").patches[0].get_data().values
    assert heights == pytest.approx(np.array(runs) / 200)
    drawn = [one.get_data() for one in chart("simulation", "Distribution of estimates").patches]
    areas = [one.values @ np.diff(one.edges) for one in drawn]
    # A fill and an outline each. The first method may also have the most or fewest false positives.
    assert len(areas) in (4, 6)
    assert areas == pytest.approx([areas[0]] * len(areas))


def test_an_experiment_from_python_is_shown_as_a_file_that_says_the_same():
    metric = armwise.sum(
        "a", events="e", within=timedelta(hours=36), where={"b c": "é\n", "d": {"above": 1}}
    )
    experiment = armwise.Experiment(
        design="ab",
        name="experiment",
        data={"unit": "user", "time": "at"},
        events={"e": {"source": "e.csv", "time": "at"}},
        metrics={gallery.MONEY: metric},
        split={"control": 1, "new": 1},
        phases=[{"start": datetime(2026, 3, 9), "split": {"control": 1, "new": 3}}],
    )
    frame = tables.shoppers(8).assign(at="2026-03-01")
    call, text = files_in(experiment.assign(frame)._repr_html_())
    assert armwise.Experiment(**tomllib.loads(text)) == experiment
    assert call == "armwise assign experiment.toml\n# units was given in Python: a DataFrame"


def test_a_file_is_shown_as_written_but_for_passwords(examples):
    file = examples / "flights.toml"
    text = file.read_text() + "# from postgresql://me:hunter2@db/x, password=hunter2\n"
    file.write_text(text)
    experiment = armwise.load(file)
    file.write_text("changed since")
    assert files_in(experiment.assign()._repr_html_())[1] == text.replace("hunter2", "***")


@pytest.mark.parametrize(
    "command",
    [
        "analyze checkout.toml --method cuped",
        "assign promo.toml",
        "simulate flights.toml --runs 20 --methods unit",
        "plan promo.toml --units 9000",
        "policy promo.toml --models linear --always",
        "forecast shop_visits.toml --days 3",
    ],
)
def test_every_command_writes_its_page_and_checks_the_path_first(
    command, examples, capsys, monkeypatch
):
    assert main([*command.split(), "--json", "--report", "page.html"]) == 0
    assert json.loads(capsys.readouterr().out)["name"]
    assert files_in((examples / "page.html").read_text("utf-8"))[0] == f"armwise {command}"
    monkeypatch.setattr(armwise.Experiment, command.split()[0], None)
    assert main([*command.split(), "--report", "nowhere/page.html"]) == 2
    assert "is not a folder that can be written to" in capsys.readouterr().err


def test_a_page_never_replaces_an_input_nor_is_left_half_written(examples, monkeypatch):
    table = shutil.copy("checkout.csv", "rows.html")
    result = armwise.load("checkout.toml").analyze(table)
    (examples / "folder.html").mkdir()
    refusals = {table: "holds the experiment's data", "checkout.csv": "End its name in .html"}
    for path, message in (refusals | {"folder.html": "is a folder", None: "takes a path"}).items():
        with pytest.raises(armwise.ArmwiseError, match=message):
            result.report(path)
    earlier = result.report("page.html").read_text()
    before = set(examples.iterdir())
    monkeypatch.setattr("armwise.render.html.as_svg", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        result.report("page.html")
    assert (examples / "page.html").read_text() == earlier
    assert set(examples.iterdir()) == before
