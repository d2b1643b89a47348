"""Moments, intervals and p-values, as properties."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from armwise.stats.inference import ArmValue, CovariateNoise, Difference
from armwise.stats.tails import UnseenUnits, away_from_zero

from support.arrays import moments_of


@given(st.integers(0, 1_000), st.integers(1, 12))
def test_pooled_moments_equal_direct_ones(seed, groups):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(size=(60, 3))
    pooled = moments_of(values, np.arange(60) % groups).pool()
    centred = values - values.mean(axis=0)
    assert pooled.count[0] == 60
    assert pooled.mean[0] == pytest.approx(values.mean(axis=0))
    assert pooled.cross[0] == pytest.approx(centred.T @ centred)
    assert pooled.third[0] == pytest.approx(np.einsum("ni,nj,nk->ijk", *[centred] * 3))


@settings(max_examples=500)
@given(
    control=st.floats(-20, 20),
    estimate=st.floats(-20, 20),
    variances=st.tuples(st.floats(0, 4), st.floats(0.01, 4)),
    skewness=st.floats(-1, 1),
    pooled=st.floats(0.1, 20),
    silent=st.sampled_from([0, 0.5, 8]),
    tail=st.sampled_from([0, 0.5, 30]),
    noise=st.tuples(st.sampled_from([0, 0.1, 3]), st.floats(-1, 1), st.sampled_from([0, 0.1, 3])),
    unseen=st.tuples(st.sampled_from([0, -5, 5]), st.floats(-20, 20), st.floats(0, 20)),
    treated_units=st.sampled_from([10, 1_000]),
)
def test_p_value_interval_and_lift_interval_agree(
    control, estimate, variances, skewness, pooled, silent, tail, noise, unseen, treated_units
):
    assume(abs(control) > 1e-3)
    treated = ArmValue(control + estimate, variances[0], treated_units)
    found = Difference(
        treated, ArmValue(control, variances[1], 100), estimate, 30, skewness, pooled, silent
    )
    found = replace(found, tail_errors=away_from_zero(estimate, np.full(2, tail)))
    found = replace(
        found,
        covariate_noise=CovariateNoise(noise[0] ** 2, np.prod(noise), noise[2] ** 2),
        unseen=UnseenUnits(unseen[0], 110, *unseen[1:]),
    )
    assume(abs(found.p_value - 0.05) > 1e-6)
    low, high = found.interval(0.05)
    assert low <= estimate <= high
    assert (found.p_value < 0.05) == (low > 0 or high < 0)
    lift_low, lift_high = found.lift_interval(0.05)
    if lift_low is not None:
        assert lift_low <= estimate / abs(found.control.value)
        assert (lift_low > 0) == (low > 0)
    if lift_high is not None:
        assert lift_high >= estimate / abs(found.control.value)
        assert (lift_high < 0) == (high < 0)
