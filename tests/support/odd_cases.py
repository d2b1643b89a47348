"""Strategies for a command, its options, a valid experiment and an odd table."""

from dataclasses import dataclass, field

from hypothesis import strategies as st

import armwise
from armwise.designs.ab.estimators import METHODS, RESAMPLING
from armwise.designs.switchback.estimators import switchback_estimators
from armwise.designs.switchback.simulation import SwitchbackSimulator
from armwise.policy.training import MODELS
from armwise.stats.samples import SHAPES

from support.odd_tables import LABELS, NUMBERS, TIMES, odd_table

DESIGNS = {
    "ab": {"data": {"arm": "arm"}},
    "switchback": {
        "data": {"arm": "arm", "region": "region", "time": "at"},
        "switchback": {"window": "1d"},
    },
    "factorial": {"factors": {"f": ["off", "on"], "g": ["low", "high"]}},
}
METHODS_OF = {
    "ab": [*METHODS, *RESAMPLING],
    "switchback": list(switchback_estimators()),
    "factorial": ["adjusted"],
}
_TOTALS = [{"mean": "y"}, {"ratio": ["y", "z"]}, {"sum": "y"}, {"count": True}]
_OF_UNITS = [{"quantile": "y", "q": 0.9}, {"any": True, "where": {"y": {"above": 0.2}}}]


def merged(first, second):
    """Nested settings, where the second's win."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: merged(first.get(key), value) for key, value in second.items()}


@dataclass(frozen=True)
class Case:
    design: str
    command: str
    metric: dict
    table: dict = field(default_factory=dict)  # keywords of odd_table
    settings: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def run(self):
        usual = {"switchback": {"regions": 3}, "factorial": {"shares": (1, 1, 1, 1)}}
        table = odd_table(**usual.get(self.design, {}) | self.table)
        settings = merged(DESIGNS[self.design], self.settings)
        settings = merged({"design": self.design, "metrics": {"m": self.metric}}, settings)
        options = dict(self.options)
        if "events" in settings:
            options["events"] = {"log": table.assign(at=table["at"].iloc[::-1].to_numpy())}
        call = getattr(armwise.Experiment(**settings), self.command)
        return call(data=table, **options) if "until" in options else call(table, **options)


def _some(draw, odds=4, **choices):
    """Each key one time in `odds`, with one of its values."""
    chosen = [key for key in choices if draw(st.sampled_from(range(odds))) == 1]
    return {key: draw(st.sampled_from(list(choices[key]))) for key in chosen}


def _table(draw, design, command):
    rows = draw(st.sampled_from([60, 400, 150, 25] * 3 + [1_200, 12, 8, 4, 2, 1, 0]))
    rows *= 4 if command in ("plan", "policy", "forecast") else 1
    table = {"rows": rows, "seed": draw(st.integers(0, 99))}
    table["y"] = draw(st.sampled_from(list(NUMBERS)))
    table |= _some(draw, 2, z=[*NUMBERS, "y"], x=[*NUMBERS, "y"], group=LABELS)
    table |= _some(draw, times=TIMES, days=[1, 3, 30, 70], per_unit=[2, 7])
    if design == "switchback":
        table |= _some(draw, 2, regions=[1, 2, 8])
    if design == "factorial":
        return table | _some(draw, shares=[(1,), (1, 1), (1, 1, 1), (9, 1, 1, 1)])
    return table | _some(draw, shares=[(1,), (1, 1, 1), (9, 1), (1, 9)])


def _metric(draw, design, command):
    kinds = {"ab": _TOTALS + _OF_UNITS, "factorial": _TOTALS + _OF_UNITS[1:]}.get(design, _TOTALS)
    metric = draw(st.sampled_from(kinds)) | {"missing": draw(st.sampled_from(["zero", "drop"]))}
    metric |= _some(draw, 2, covariates=[["x"], ["group"], ["x", "group"]])
    metric |= _some(draw, 8, where=[{"group": "p"}], better=["lower"], cap=[0.9], predictors=["x"])
    planned = [{"mde": 0.5}, {"relative_mde": 0.3}, {"role": "guardrail", "margin": 0.1}]
    return metric | draw(st.sampled_from(planned + [{}] * (command != "plan")))


def _settings(draw, design, command):
    data = _some(draw, 8, strata=["group"])
    analysis = _some(draw, 6, sequential=[True], planned_units=[2, 500], prior=[{"sd": 0.1}])
    settings = {"data": data, "analysis": analysis}
    if design == "switchback":
        flags = dict.fromkeys(["together", "arm_variances", "region_effects"], (True,))
        more = _some(draw, 6, balance=["window", "region-day"], burn_in=["12h"], days=[7], **flags)
        return settings | {"switchback": more} | _some(draw, 6, planning=[{"carryover": "2h"}])
    data |= _some(draw, 2, unit=["user"], time=["at"]) | _some(draw, 6, segments=["group"])
    if command == "forecast":
        data["time"] = "at"
    if command == "policy":
        settings["personalization"] = {"features": draw(st.sampled_from(["x", ["x", "group"]]))}
    if {"unit", "time"} <= data.keys() and draw(st.sampled_from(range(4))) == 1:
        windows = _some(draw, 2, within=["2d"], before=["2d"])
        settings |= {
            "events": {"log": {"time": "at"}},
            "metrics": {"m": {"events": "log"} | windows},
        }
    if design == "ab":
        phases = [[{"start": "2026-03-08", "split": {"control": 1, "b": 2}}]]
        return settings | {"bootstrap": {"resamples": 200}} | _some(draw, 8, phases=phases)
    if draw(st.sampled_from(range(6))) == 1:
        settings["metrics"] = merged(settings.get("metrics"), {"cost": {"mean": "z"}})
        settings["payback"] = {"cost": "cost", "margin": "m", "days": 7, "limit": 30}
    features = [["x"], ["x", "group"]]
    return settings | {"factorial": _some(draw, interactions=[[["f", "g"]]], features=features)}


def _options(draw, design, command):
    methods = METHODS_OF[design]
    if command == "analyze":
        return {"method": draw(st.sampled_from(["adjusted"] * 3 + methods))}
    if command == "simulate":
        shapes = SwitchbackSimulator.shapes if design == "switchback" else SHAPES
        return {"runs": 4} | _some(draw, 2, methods=methods, shape=shapes, effect=[0.0, -1e9])
    if command == "plan":
        return _some(draw, units=[2, 1_000], days=[1, 14])
    if command == "policy":
        more = _some(draw, unlaunched=[design == "factorial"], always=[True])
        return {"metric": "m", "models": draw(st.sampled_from(MODELS))} | more
    if command == "forecast":
        missing = draw(st.sampled_from(["skip", "zero"]))
        return {"days": 7, "missing_days": missing} | _some(draw, 2, until=[None, "2026-05-20"])
    return {}


@st.composite
def cases(draw, design, command):
    parts = (part(draw, design, command) for part in (_metric, _table, _settings, _options))
    return Case(design, command, *parts)
