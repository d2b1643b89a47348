"""Kinds of metric: the built-in ones, and one from outside. The data are synthetic."""

import doctest
import inspect
import pickle
import pydoc

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.metrics import Per, base, functions, register


class ShiftedSquare(armwise.Metric):
    """It is not 0 at 0, so a row that is wrongly kept as a zero shows."""

    kind = "shifted_square"
    shifted_square: str

    @property
    def columns(self):
        return (self.shifted_square,)

    def numerator(self, values):
        return values[0] * values[0] + 3

    @property
    def denominator(self):
        return Per.ROW


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(base, "_KINDS", dict(base._KINDS))
    register(ShiftedSquare)


_rng, _SIZE = np.random.default_rng(0), 3_000
ROWS = pd.DataFrame(
    {
        "user": _rng.integers(600, size=_SIZE),
        "at": pd.Timestamp("2026-03-02") + pd.to_timedelta(_rng.integers(864_000, size=_SIZE), "s"),
        "x": np.where(_rng.random(_SIZE) < 0.1, np.nan, _rng.normal(2, 1, _SIZE)),
        "paid": _rng.integers(2, size=_SIZE),
    }
).assign(
    y=lambda rows: rows.x**2 + 3,
    arm=lambda rows: np.where(rows.user % 2, "new", "control"),
    window_arm=lambda rows: _rng.permutation(["a", "b"] * 20)[
        (rows["at"] - pd.Timestamp("2026-03-02")) // pd.Timedelta("6h")
    ],
)
USERS = ROWS.drop_duplicates("user")[["user", "arm"]].assign(at=pd.Timestamp("2026-03-02 01:02:03"))
UNITS = {"unit": "user", "arm": "arm"}
READINGS = {
    "a row is a unit": {"design": "ab", "data": {"arm": "arm"}},
    "units with several rows": {"design": "ab", "data": UNITS},
    "events": {"design": "ab", "data": UNITS | {"time": "at"}, "events": {"e": {"time": "at"}}},
    "switchback": {
        "design": "switchback",
        "data": {"arm": "window_arm", "control": "a", "time": "at"},
        "switchback": {"window": "6h"},
    },
}


@pytest.mark.parametrize("where", [None, {"paid": 1}])
@pytest.mark.parametrize("reading", READINGS)
def test_an_outside_kind_equals_the_mean_of_its_column_worked_out_before(reading, where):
    keys = {"missing": "drop", "where": where, "events": "e" if reading == "events" else None}
    metrics = {"ours": {"shifted_square": "x"} | keys, "theirs": {"mean": "y"} | keys}
    experiment = armwise.Experiment(
        **READINGS[reading], metrics=metrics, analysis={"path_points": 0}
    )
    tables = (USERS, {"e": ROWS}) if reading == "events" else (ROWS, None)
    ours, theirs = experiment.analyze(tables[0], events=tables[1]).effects
    assert theirs.std_error > 0
    assert (ours.estimate, ours.std_error) == pytest.approx((theirs.estimate, theirs.std_error))


def test_a_file_may_name_an_outside_kind(tmp_path):
    (tmp_path / "e.toml").write_text('design = "ab"\n[metrics.m]\nshifted_square = "x"\n')
    assert armwise.load(tmp_path / "e.toml").metrics["m"] == ShiftedSquare(shifted_square="x")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"kind": "other"}, "a field of its own"),
        ({"kind": "mean"}, "The kind mean is taken"),
        ({"kind": "own"}, "needs a method numerator"),
        ({"kind": "own", "numerator": lambda *_: 1, "needs_rows": True}, "give it a function"),
    ],
)
def test_an_incomplete_kind_is_refused(body, words):
    fields = {"__annotations__": {"own": str, "mean": str}, "__module__": __name__}
    with pytest.raises(armwise.ArmwiseError, match=words):
        register(type("Incomplete", (armwise.Metric,), body | fields))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "metrics.m has no kind"),
        ({"q": 0.5}, "metrics.m has no kind"),
        ({"meen": "x"}, 'metrics.m.meen is not a known key. Did you mean "mean"'),
        ({"mean": "x", "shifted_square": "x"}, "has the kinds mean and shifted_square"),
        ({"mean": "x", "q": 0.5}, "metrics.m needs both quantile"),
        ({"quantile": "x"}, "metrics.m needs both quantile"),
        ({"sum": "x", "of": ["x"]}, "has of, which only a metric of the kind statistic takes"),
        ({"ratio": ["x"]}, "metrics.m.ratio = .* two column names"),
        ({"count": False}, "metrics.m.count = false is not valid. Use true"),
    ],
)
def test_keys_that_make_no_metric_are_refused(keys, words):
    with pytest.raises(armwise.ArmwiseError, match=words):
        armwise.Experiment(design="ab", metrics={"m": keys})


def test_a_metric_is_the_same_however_it_is_made():
    metric = armwise.quantile("x", 0.9, events="e", within="7d", where={"paid": 1})
    assert metric == armwise.Metric(**metric.model_dump()) == pickle.loads(pickle.dumps(metric))
    assert metric.replace(q=0.5).replace(q=0.9) == metric
    assert armwise.mean("x") != armwise.sum("x")
    with pytest.raises(armwise.ArmwiseError, match="has a cap"):
        metric.replace(cap=0.99)


def test_help_shows_real_keywords_and_nothing_of_pydantic():
    keywords = list(inspect.signature(armwise.mean).parameters)
    assert keywords == ["column", *armwise.Metric.model_fields]
    assert "cap: Cut values at this quantile" in armwise.mean.__doc__
    assert "cap" not in inspect.signature(armwise.quantile).parameters
    assert "model_dump" not in pydoc.render_doc(armwise.Metric)
    assert not [name for name in dir(armwise.mean("x")) if name.startswith("model_")]


@pytest.mark.parametrize("module", [base, functions])
def test_the_examples_in_the_docstrings_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
