"""Quantile boosting against NumPy and known distributions."""

import numpy as np
import pytest

from dispatchlab.predictors.boosting import load_trees
from dispatchlab.predictors.delivery import DeliveryTimeModel
from dispatchlab.predictors.delivery_features import Timeline
from dispatchlab.predictors.quantile_boosting import QuantileBoosting, Samples, compute_group_quantiles
from tests.support.delivery_logs import simulate_deliveries

TREE_PARAMETERS = {"max_depth": 3, "min_child_weight": 20}


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_group_quantiles_equal_numpy_weighted_quantiles(level):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    weights = rng.random(300) * (rng.random(300) < 0.7)
    groups = rng.choice([1, 2, 5], 300)

    expected = np.zeros(7)
    for group in (1, 2, 5):
        rows = groups == group
        expected[group] = np.quantile(values[rows], level, weights=weights[rows], method="inverted_cdf")

    np.testing.assert_array_equal(compute_group_quantiles(values, weights, groups, 7, level), expected)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_saved_trees_match_validation_predictions_and_exponential_quantile(level):
    rng = np.random.default_rng(0)
    means = rng.choice([10.0, 100.0], 8000)
    samples = Samples(means[:, None], rng.exponential(means), np.ones(8000))
    training = samples.select_rows(slice(6000))
    validation = samples.select_rows(slice(6000, None))
    boosting = QuantileBoosting(level, 0.2, TREE_PARAMETERS)

    tree_count, expected = boosting.select_tree_count(training, validation, 100, 10)
    trees = load_trees(np.asarray(boosting.fit_trees(training, tree_count).save_raw("ubj")))

    predictions = trees.inplace_predict(validation.features)
    np.testing.assert_allclose(predictions, expected, rtol=1e-4)
    np.testing.assert_allclose(predictions, -np.log(1 - level) * means[6000:], rtol=0.1)


def test_weighted_median_learns_a_factor_that_is_constant_on_96_percent_of_rows():
    is_slow = np.arange(2000) % 25 == 0
    factors = np.where(is_slow, 1.5, 1.0)
    samples = Samples(is_slow[:, None].astype(float), factors, 1 / factors)

    trees = QuantileBoosting(0.5, 0.1, TREE_PARAMETERS, row_share=0.7).fit_trees(samples, 60)

    np.testing.assert_allclose(trees.inplace_predict(samples.features), factors, rtol=0.01)


def simulate_rare_waits(wait_s, spread, seed):
    """Return deliveries, a timeline whose store wait is zero on 96% of rows, and the mask of the others."""
    deliveries, timeline, _ = simulate_deliveries(5000, seed)
    store_load = np.arange(5000) % 25
    is_busy = store_load == 24
    waits_s = is_busy * wait_s * np.random.default_rng(seed).lognormal(0, spread, 5000)
    timeline = Timeline(at_store_s=timeline.at_store_s, pickup_s=timeline.at_store_s + waits_s)
    return deliveries._replace(store_load=store_load), timeline, is_busy


@pytest.mark.parametrize(("wait_s", "spread"), [(400, 0), (400, 0.3), (1500, 0.3)])
def test_wait_that_is_zero_on_96_percent_of_rows_is_learned(wait_s, spread):
    model = DeliveryTimeModel.fit(*simulate_rare_waits(wait_s, spread, seed=0)[:2])
    deliveries, _, is_busy = simulate_rare_waits(wait_s, spread, seed=1)

    predicted = model.predict(deliveries)

    median_s = predicted["store_wait_s"]
    p90_s = predicted["store_wait_p90_s"]
    assert model.stages["store_wait"].outliers == 0
    assert np.median(median_s[is_busy]) == pytest.approx(wait_s, rel=0.1)
    assert np.median(p90_s[is_busy]) == pytest.approx(wait_s * np.exp(1.2816 * spread), rel=0.15)
    assert np.median(p90_s[~is_busy]) < 1
    assert (p90_s >= median_s).all()
