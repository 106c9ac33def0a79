"""The duration model recovers known distributions, also where a log shows only bounds."""

import numpy as np
import pytest

from dispatchlab.inputs.outcomes.stage_durations import JobGroups, fit_concurrent_durations, fit_durations

JOB_COUNT = 6000


@pytest.fixture
def generator():
    return np.random.default_rng(1)


@pytest.fixture
def groups(generator):
    return JobGroups(
        generator.integers(0, 100, JOB_COUNT).astype(np.uint64), generator.integers(0, 24, JOB_COUNT)
    )


def draw(generator, mean, spread, count=JOB_COUNT):
    return mean * generator.lognormal(-(spread**2) / 2, spread, count)


def test_site_and_hour_effects_are_recovered(generator, groups):
    site_factors = draw(generator, 1, 0.4, 100)
    expected = site_factors[groups.site_keys] * np.where(groups.hours < 12, 0.8, 1.2)
    fit = fit_durations(expected * draw(generator, 600, 0.3), groups)
    assert (fit.job_spread, fit.pattern.site_spread) == pytest.approx(
        (0.3, np.log(site_factors).std()), abs=0.02
    )
    predicted = fit.mean_s * fit.pattern.compute_factors(groups, fit.pattern.site_spread, None)
    assert np.mean(abs(predicted / (600 * expected) - 1)) < 0.05


def test_upper_bounds_do_not_inflate_the_mean(generator, groups):
    ready_s = draw(generator, 600, 0.4)
    arrival_s = generator.uniform(200, 1400, JOB_COUNT)
    pickup_s = np.maximum(ready_s, arrival_s)
    assert pickup_s.mean() > 850
    assert fit_durations(pickup_s, groups, ready_s > arrival_s).mean_s == pytest.approx(600, rel=0.03)


def test_concurrent_durations_are_separated(generator, groups):
    arrival_s = generator.uniform(0, 1500, JOB_COUNT)
    pickup_s = np.maximum(draw(generator, 1100, 0.3), arrival_s + draw(generator, 300, 0.5))
    counter, cooking = fit_concurrent_durations(pickup_s - arrival_s, pickup_s, groups)
    assert (counter.mean_s, cooking.mean_s) == pytest.approx((300, 1100), rel=0.05)
    assert (counter.job_spread, cooking.job_spread) == pytest.approx((0.5, 0.3), abs=0.05)
