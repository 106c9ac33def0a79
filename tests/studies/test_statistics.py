"""Intervals, sample sizes and the Pareto frontier, against SciPy and published values."""

import numpy as np
import pytest
from scipy import stats

from dispatchlab.studies.statistics import (
    compute_pairing_gain,
    compute_required_replications,
    estimate_effect_size,
    estimate_mean,
)


def test_interval_matches_scipy_paired_t_interval():
    first, second = np.random.default_rng(1).normal(size=(2, 7))
    estimate = estimate_mean(second - first, 0.9)
    assert (estimate.ci_low, estimate.ci_high) == pytest.approx(
        stats.ttest_rel(second, first).confidence_interval(0.9)
    )


def test_zero_variance_gives_point_interval():
    assert estimate_mean([0.1] * 7, 0.95)[:3] == (0.1, 0.1, 0.1)


def test_nan_replications_are_excluded():
    assert estimate_mean([1, np.nan, 3], 0.95)[::4] == (2, 2)
    assert estimate_mean([np.nan, 5], 0.95).sign == 0


@pytest.mark.parametrize(("effect", "published"), [(0.2, 199), (0.5, 34), (0.8, 15), (1.0, 10)])
def test_sample_sizes_match_paired_t_test_at_80_percent_power(effect, published):
    assert compute_required_replications(1, effect, 0.95) == published


def test_zero_effect_has_no_required_replication_count():
    assert np.isnan(compute_required_replications(1, 0, 0.95))


def test_pairing_gain_matches_correlation():
    shared, first, second = np.random.default_rng(2).normal(size=(3, 20_000))
    assert compute_pairing_gain(3 * shared + first, 3 * shared + second) == pytest.approx(
        np.sqrt(10), rel=0.03
    )


def test_effect_size_interval_covers_true_value_at_stated_rate():
    samples = np.random.default_rng(3).normal(1.5, 1, size=(2000, 6))
    low, high = np.transpose([estimate_effect_size(estimate_mean(row, 0.9), 0.9) for row in samples])
    assert ((low < 1.5) & (high > 1.5)).mean() == pytest.approx(0.9, abs=0.02)
