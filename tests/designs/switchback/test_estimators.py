"""The estimator objects, apart from any confidence level."""

import pytest

import armwise
from armwise.designs.switchback.data import read_switchback
from armwise.designs.switchback.estimators import switchback_estimators

from support.markets import deliveries, switchback


@pytest.mark.parametrize("method", switchback_estimators())
def test_one_fit_gives_the_intervals_of_any_level(method):
    rows, metric = deliveries(days=7), armwise.mean("minutes")
    data = read_switchback(switchback(metric)._inputs(source=rows))
    (estimate,) = switchback_estimators()[method].fit(data, "minutes")
    found = estimate.inference
    (reported,) = switchback(metric).analyze(rows, method=method).effects
    assert found.interval(0.05) == pytest.approx((reported.ci_low, reported.ci_high))
    assert found.lift_interval(0.05) == pytest.approx((reported.lift_low, reported.lift_high))
    for interval in (found.interval, found.lift_interval):
        (low, high), (wide_low, wide_high) = interval(0.2), interval(0.01)
        assert wide_low < low < high < wide_high
