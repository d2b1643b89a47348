"""All health checks together, through `analyze`, on clean synthetic tests without an effect."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom

import armwise

from support.calibrate.scoring import Outcome, Rates, Score
from support.markets import START, deliveries, switchback

ALL_CHECKS = "All health checks"
MOST_FAILURES = 0.01
RUNS = 125  # each is a whole analysis
_DAY, _NO_PATHS = 86_400, {"path_points": 0}


@dataclass(frozen=True)
class HealthScore(Score):
    runs: int

    @property
    def is_fault(self):
        """More failures than a rate of 1% gives in 19 of 20 studies."""
        failures = round(self.null.erred.value * self.runs)
        return bool(binom.sf(failures - 1, self.runs, MOST_FAILURES) < 0.05)


@dataclass(frozen=True)
class HealthStudy:
    title: str
    analyze: Callable

    def results(self, runs=RUNS):
        rng = np.random.default_rng(zlib.crc32(self.title.encode()))
        return (self.analyze(rng) for _ in range(runs))

    def scores(self, runs=RUNS):
        failed = [Outcome(result.decision == "do_not_trust") for result in self.results(runs)]
        return {ALL_CHECKS: HealthScore(self.title, Rates.of(failed), None, runs)}


def _times(seconds):
    return START + pd.to_timedelta(np.asarray(seconds).astype(int), "s")


def _users(rng, units):
    appetite = rng.gamma(2, 0.5, units)
    return appetite, pd.DataFrame(
        {
            "user": np.arange(units),
            "arm": rng.choice(["control", "new"], units),
            "seen": _times(rng.uniform(0, 14 * _DAY, units)),
            "before": (appetite * rng.gamma(4, 5, units)).round(2),
            "country": rng.choice(["DE", "FR", "US"], units, p=[0.3, 0.1, 0.6]),
        }
    )


def _with_events(rng):
    """The log holds 3% of both arms' orders twice."""
    appetite, users = _users(rng, 2_000)
    buyer = np.repeat(users.user, rng.poisson(3 * appetite)).to_numpy()
    at, amount = rng.uniform(-7 * _DAY, 21 * _DAY, len(buyer)), rng.lognormal(3, 1, len(buyer))
    orders = pd.DataFrame({"user": buyer, "at": _times(at), "amount": amount.round(2)})
    orders = pd.concat([orders, orders[rng.random(len(orders)) < 0.03]])
    on = {"events": "orders", "within": "7d"}
    return armwise.Experiment(
        design="ab",
        data={"arm": "arm", "unit": "user", "time": "seen", "segments": ["country"]},
        events={"orders": {"time": "at"}},
        metrics={
            "revenue": {"sum": "amount", "covariates": ["before"], **on},
            "basket": {"mean": "amount", **on},
        },
        analysis=_NO_PATHS,
    ).analyze(users, events={"orders": orders})


def _with_rows(rng):
    """Many rows are alike: they hold a date and a 0 or 1."""
    appetite, users = _users(rng, 1_500)
    rows = users.loc[np.repeat(users.user, 1 + rng.poisson(3 * appetite))]
    day = rows.seen.dt.floor("D") + pd.to_timedelta(rng.geometric(0.5, len(rows)) - 1, "D")
    rows = rows.assign(seen=day, clicked=(rng.random(len(rows)) < 0.2).astype(int))
    return armwise.Experiment(
        design="ab",
        data={"arm": "arm", "unit": "user", "time": "seen"},
        metrics={"clicked": {"mean": "clicked", "covariates": ["before", "country"]}},
        analysis=_NO_PATHS,
    ).analyze(rows)


def _factorial(rng):
    """Rows were randomised, and the table has a column of shops that cross the arms."""
    appetite, users = _users(rng, 2_000)
    levels = {name: ["off", "on"] for name in ("banner", "coupon", "reminder")}
    rows = users.drop(columns=["user", "arm"]).assign(
        **{name: rng.choice(own, len(users)) for name, own in levels.items()},
        shop_id=rng.integers(800, size=len(users)),
        spend=(appetite * rng.gamma(2, 10, len(users))).round(),
    )
    return armwise.Experiment(
        design="factorial",
        data={"time": "seen"},
        factors=levels,
        metrics={"spend": {"mean": "spend", "covariates": ["before"]}},
        analysis=_NO_PATHS,
    ).analyze(rows)


def _switchback(rng):
    """Times and outcomes are in whole minutes, so some rows are alike."""
    rows = deliveries(seed=rng.integers(2**32), rate=25)
    rows = rows.assign(at=rows["at"].dt.floor("min"), minutes=rows.minutes.round())
    metric = armwise.mean("minutes", covariates=["distance"])
    return switchback(metric).analyze(rows.assign(distance=rows.distance.round()))


STUDIES = [
    HealthStudy("A/B with events, a covariate, times and segments; 2,000 units", _with_events),
    HealthStudy("A/B with several rows per unit, dates and covariates; 1,500 units", _with_rows),
    HealthStudy("Factorial of 8 arms without `data.unit`; 2,000 rows", _factorial),
    HealthStudy("Switchback with a covariate; 252 units", _switchback),
]
