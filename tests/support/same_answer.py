"""Ordinary synthetic experiments of each design, and a comparison of their results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import armwise

from support.odd_cases import DESIGNS, merged
from support.odd_tables import odd_table

_TABLES = {
    "ab": {"shares": (2, 1, 1)},
    "switchback": {"regions": 4, "days": 21},
    "factorial": {"shares": (1, 1, 1, 1)},
}
_BY_UNIT = {"data": {"unit": "user", "time": "at"}}


@dataclass(frozen=True)
class Trial:
    design: str
    seed: int = 0
    per_unit: int = 1
    y: str = "normal"
    x: str = "normal"
    shares: tuple = ()

    def table(self):
        shape = {"per_unit": self.per_unit, "y": self.y, "x": self.x} | _TABLES[self.design]
        shape |= {"shares": self.shares} if self.shares else {}
        table = odd_table(900, seed=self.seed, z="counts", **shape)
        return table.assign(y=table.y + table.x.fillna(0) / 2, user="u" + table.user.astype(str))

    def settings(self):
        adjusted = {"covariates": ["x", "group"], "mde": 3.0}
        metrics = {"mean": {"mean": "y"}, "ratio": {"ratio": ["y", "z"]}}
        settings = {
            "design": self.design,
            "metrics": {name: kind | adjusted for name, kind in metrics.items()},
            "analysis": {"path_points": 0},
        }
        if self.design == "switchback":
            settings["metrics"]["total"] = {"sum": "y"}
        if self.design == "ab":
            settings["metrics"]["median"] = {"quantile": "y", "q": 0.5, "role": "secondary"}
            settings["bootstrap"] = {"resamples": 200}
        settings = merged(settings, DESIGNS[self.design])
        return settings if self.design == "switchback" else merged(settings, _BY_UNIT)


def trials(design):
    kinds = {"y": st.sampled_from(["normal", "counts"]), "x": st.sampled_from(["normal", "gaps"])}
    return st.builds(Trial, st.just(design), st.integers(0, 999), st.sampled_from([1, 3]), **kinds)


def answer(settings, table, command="analyze", **options):
    return getattr(armwise.Experiment(**settings), command)(table, **options).to_dict()


def renamed(value, names):
    """Settings, a table or a document, with every name and label in `names` replaced."""
    if isinstance(value, pd.DataFrame):
        labels = value.select_dtypes(exclude=[np.number, "datetime"])
        new = {name: labels[name].map(lambda cell: renamed(cell, names)) for name in labels}
        return value.assign(**new).rename(columns=names)
    if isinstance(value, dict):
        return {key: renamed(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [renamed(own, names) for own in value]
    return names.get(value, value) if isinstance(value, str) else value


_NAMING = ("metric", "arm", "factor", "level", "segment", "name", "method", "rule", "date")


def figures(value, path=()):
    """Every number of a document, by the names of the entries that hold it."""
    if isinstance(value, dict):
        names = (str(value[key]) for key in _NAMING if key in value)
        # A factorial's effects also have a phrase for an arm, such as "f = on".
        path += tuple(name for name in names if " = " not in name)
        return {k: v for key, own in value.items() for k, v in figures(own, (*path, key)).items()}
    if not isinstance(value, list | tuple):
        return {} if isinstance(value, str) or path[-1] == "relative_time" else {path: value}
    found = {}
    for position, own in enumerate(value):
        is_named = isinstance(own, dict) and any(key in own for key in _NAMING)
        found |= figures(own, path if is_named else (*path, position))
    return found


def assert_alike(got, expected, rel=1e-6):
    assert any(isinstance(value, float) for value in expected.values())
    assert not got.keys() ^ expected.keys()
    close = {
        key: pytest.approx(value, rel=rel, abs=1e-9) if isinstance(value, float) else value
        for key, value in expected.items()
    }
    assert not {key: (got[key], expected[key]) for key in got if got[key] != close[key]}
