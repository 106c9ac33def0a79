"""The delivery-time model on simulated logs with known stage times."""

import numpy as np
import pytest

from dispatchlab.predictors.delivery import DeliveryTimeModel
from dispatchlab.predictors.delivery_features import STAGES, Timeline, compute_group_keys
from dispatchlab.predictors.delivery_history import UNKNOWN_SLOT, StageOutcomes, compute_history_features
from tests.support.delivery_logs import simulate_deliveries


@pytest.fixture(scope="module")
def model():
    return DeliveryTimeModel.fit(*simulate_deliveries(2500)[:2])


def generate_outcomes(seed, row_count=80):
    """Return random outcomes with integer times, so that many end exactly at a request time."""
    rng = np.random.default_rng(seed)
    requested_s = np.sort(rng.integers(0, 40, row_count)).astype(float)
    ended_s = requested_s + rng.integers(-2, 12, row_count)
    slots = np.column_stack([rng.choice(choices, row_count) for choices in ([UNKNOWN_SLOT, 1, 2], [3, 4, 5])])
    return StageOutcomes(requested_s, ended_s, slots, rng.normal(size=row_count))


@pytest.mark.parametrize("seed", range(3))
def test_history_matches_brute_force_over_earlier_outcomes(seed):
    outcomes = generate_outcomes(seed)
    records, _ = compute_history_features(outcomes, np.arange(80), 6)
    for row, now_s in enumerate(outcomes.requested_s):
        is_past = (outcomes.ended_s < now_s) & (outcomes.requested_s < now_s)
        for group, slot in enumerate(outcomes.slots[row]):
            slot_slowness = outcomes.slowness[
                is_past & (outcomes.slots[:, group] == slot) & (slot != UNKNOWN_SLOT)
            ]
            expected = [0, 0]
            if len(slot_slowness):
                expected = (
                    (slot_slowness - outcomes.slowness[is_past].mean()).sum() / (len(slot_slowness) + 5),
                    len(slot_slowness) / is_past.sum(),
                )
            assert records[row, group] == pytest.approx(expected, abs=1e-6)


def test_later_outcomes_do_not_change_earlier_training_inputs(monkeypatch):
    deliveries, timeline, _ = simulate_deliveries(200)
    now_s = deliveries.requested_s[120]
    inputs = []

    class InputsCaptured(Exception):
        pass

    def capture_inputs(features, records):
        inputs.append(np.hstack([features, records.reshape(len(features), -1)]))
        raise InputsCaptured

    monkeypatch.setattr("dispatchlab.predictors.delivery._build_inputs", capture_inputs)
    for delay_s in (0, 5000):
        dropoff_s = timeline.dropoff_s + delay_s * (timeline.dropoff_s >= now_s)
        with pytest.raises(InputsCaptured):
            DeliveryTimeModel.fit(deliveries, Timeline(pickup_s=timeline.pickup_s, dropoff_s=dropoff_s))
    assert (timeline.dropoff_s[:120] >= now_s).any()
    np.testing.assert_array_equal(inputs[0][:121], inputs[1][:121])
    assert not np.array_equal(inputs[0][121:], inputs[1][121:], equal_nan=True)


@pytest.mark.parametrize("stage", STAGES)
def test_stage_error_is_near_optimal_and_p90_covers_90_percent(model, stage):
    deliveries, timeline, medians_s = simulate_deliveries(3000, seed=1)
    predicted = model.predict(deliveries)
    duration_s = timeline.compute_durations_s()[stage]
    error_s = np.abs(duration_s - predicted[f"{stage}_s"]).mean()
    assert error_s < 1.25 * np.abs(duration_s - medians_s[stage]).mean()
    assert 0.86 < (duration_s <= predicted[f"{stage}_p90_s"]).mean() < 0.94
    assert (predicted[f"{stage}_p90_s"] >= predicted[f"{stage}_s"]).all()


def test_missing_assignment_keeps_predictions_unbiased_and_kitchen_unchanged(model):
    deliveries, timeline, _ = simulate_deliveries(3000, seed=2)
    at_request = model.predict(deliveries.drop_assignment())
    duration_s = timeline.compute_durations_s()["to_store"]
    assert 0.35 < (duration_s <= at_request["to_store_s"]).mean() < 0.65
    assert (duration_s <= at_request["to_store_p90_s"]).mean() > 0.8
    np.testing.assert_array_equal(at_request["kitchen_s"], model.predict(deliveries)["kitchen_s"])


def test_single_row_and_stage_match_batch_prediction(model):
    deliveries = simulate_deliveries(50, seed=3)[0]
    single = model.predict(deliveries.take(np.array([7])), ["handover"], p90=False)
    assert single == {"handover_s": model.predict(deliveries)["handover_s"][7]}
    assert len(model.predict(deliveries.take(np.arange(0)))["handover_s"]) == 0


def test_integer_and_text_ids_share_key_unless_zero_padded():
    deliveries = simulate_deliveries(6)[0]
    keys = compute_group_keys(deliveries._replace(courier=np.array(["7", "7.0", "007", "NA", "=1+1", ""])))[
        :, 0
    ]
    assert keys[0] == keys[1] == compute_group_keys(deliveries._replace(courier=np.full(6, 7)))[0, 0]
    assert len(set(keys)) == 5


def test_unknown_courier_equals_missing_courier(model):
    deliveries = simulate_deliveries(20)[0]
    unknown, absent = (model.predict(deliveries._replace(courier=ids)) for ids in (np.full(20, "new"), None))
    np.testing.assert_equal(unknown, absent)


def test_outliers_are_filtered_and_mostly_zero_wait_is_learned():
    deliveries, timeline, _ = simulate_deliveries(600)
    wait_s = np.where(deliveries.store_load == 7, 400.0, 0)
    wait_s[::100] = 40_000
    waits = Timeline(at_store_s=timeline.at_store_s, pickup_s=timeline.at_store_s + wait_s)
    model = DeliveryTimeModel.fit(deliveries, waits)
    assert {name: stage.outliers for name, stage in model.stages.items()} == {"store_wait": 6}
    predicted_s = model.predict(deliveries)["store_wait_s"]
    is_busy = deliveries.store_load == 7
    assert np.median(predicted_s[is_busy]) == pytest.approx(400, abs=40)
    assert np.median(predicted_s[~is_busy]) < 10
