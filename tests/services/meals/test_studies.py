"""Studies of meal scenarios: comparisons, overload controls, predictors and fleet sizing."""

import pytest

import dispatchlab
from dispatchlab import InputError
from tests.support import simulation_factory
from tests.support.delivery_logs import simulate_delivery_table
from tests.support.meal_factory import make_busy_scenario, run_meals

SMALL_CITY = {"network.city.size_km": 4, "meals.demand.generate": {"requests": 600, "restaurants": 25}}
# For overloaded fleets, whose dispatch time grows faster than the order count.
FEWER_ORDERS = {"meals.demand.generate": {"requests": 300, "restaurants": 13}}


def compare_variants(name, fleet_size, **overrides):
    overrides = SMALL_CITY | {"meals.fleet.size": fleet_size} | overrides
    study = dispatchlab.compare(name, overrides=overrides, replications=4, workers=1)
    return study, study.replications.groupby("variant").mean().rename(columns=lambda name: name[6:])


def test_comparison_finds_bundle_better_than_nearest():
    assert compare_variants("meals", 36)[0].verdicts["verdict"].tolist() == ["better"]


def test_each_overload_control_has_expected_effects():
    _, means = compare_variants("rainy-peak", 15, **FEWER_ORDERS, **{"meals.reserve.size": 8})
    change = means - means.loc["no control"]
    assert (change["click_to_door_mean_s"].drop(["no control", "longer promises"]) < 0).all()
    assert (
        change.loc["longer promises", "promise_mean_s"] > 0 < change.loc["longer promises", "on_time_share"]
    )
    assert change.loc["smaller radius", "rejected"] > 0
    assert change.loc["surge fee", "cancelled"] > 0 < change.loc["surge fee", "revenue"]
    assert change.loc["extra couriers", "called_in"] > 0 < change.loc["extra couriers", "cost"]


def test_overload_control_has_no_effect_at_low_load():
    controls = {"extra_promise": "20min", "radius_m": 100, "surge_fee": 5}
    scenario = make_busy_scenario(orders=20)
    variants = {"controlled": {"meals.overload": controls}}
    uncontrolled = dispatchlab.run(scenario, overrides={"meals.reserve.size": 4, "variants": variants})
    controlled = dispatchlab.run(scenario, overrides={"meals.reserve.size": 4, "meals.overload": controls})
    assert uncontrolled.jobs.equals(controlled.jobs)


def test_overload_control_acts_only_in_loaded_area():
    orders = [*((time_s, 0, 1) for time_s in range(0, 1200, 30)), (900, 9, 8)]
    long_street = simulation_factory.build_line_graph(block_m=3000)
    overrides = {"meals.overload": {"extra_promise": "10min"}, "meals.demand.lead_in": "0s"}
    jobs = run_meals(orders, [0, 9], long_street, overrides=overrides).jobs
    promise_s = (jobs["promised_s"] - jobs["requested_s"])[jobs["requested_s"] >= 900].groupby(jobs["origin"])
    assert promise_s.max().to_dict() == {0: 3300, 9: 2700}


def test_better_predictor_reduces_waiting_at_stores():
    _, means = compare_variants("stage-times", 50, **{"predictors.training_days": 3})
    wasted_s = means["store_wait_mean_s"] + means["ready_to_pickup_mean_s"]
    assert wasted_s["oracle"] < wasted_s["xgboost"] < wasted_s["constant"]


@pytest.mark.parametrize("predictor", ["constant", "xgboost", "oracle"])
def test_predicted_promise_is_met_for_most_but_not_all_orders(predictor):
    overrides = {
        "meals.customers.promise": "predicted",
        "predictors": {"delivery_time": predictor, "training_days": 3},
    }
    metrics = dispatchlab.run("meals", overrides=SMALL_CITY | {"meals.fleet.size": 60} | overrides).metrics[
        "meals"
    ]
    assert 0.8 < metrics["on_time_share"] < 0.99


def test_trained_delivery_time_model_changes_dispatch(tmp_path):
    dispatchlab.train("delivery-time", simulate_delivery_table(600), out=tmp_path / "model", report=False)
    trained, constant = (
        dispatchlab.run(make_busy_scenario(orders=60), overrides={"predictors.delivery_time": predictor})
        for predictor in (tmp_path / "model", "constant")
    )
    assert trained.metrics["meals"]["served_share"] == 1
    assert not trained.jobs["assigned_s"].equals(constant.jobs["assigned_s"])


def test_training_on_replayed_log_raises_input_error():
    log = simulation_factory.build_trip_log([(0, 3, 4)], ready_time=simulation_factory.to_timestamp([1500]))
    with pytest.raises(InputError, match="foresight"):
        run_meals(log, [3], overrides={"predictors.delivery_time": "xgboost"})


def test_capacity_and_sweep_support_meals(tmp_path):
    options = {
        "overrides": SMALL_CITY | FEWER_ORDERS | {"variants": {}, "meals.fleet.size": 15},
        "replications": 3,
        "workers": 1,
    }
    target = "meals.click_to_door_within_40min_share >= 0.9"
    size = dispatchlab.capacity("meals", target, growth=[], out=tmp_path / "a", **options).fleet_size
    sweep = dispatchlab.sweep(
        "meals",
        {"meals.fleet.size": [size * 2 // 3, size]},
        primary=target.split()[0],
        out=tmp_path / "b",
        **options,
    )
    fewer, enough = sweep.sweep[sweep.sweep["metric"] == target.split()[0]]["mean"]
    assert fewer < 0.9 < enough
    assert "couriers" in (tmp_path / "a/report.html").read_text(encoding="utf-8")


def test_saved_scenario_reproduces_log(tmp_path):
    first = dispatchlab.run("rainy-peak", overrides=SMALL_CITY | {"meals.overload": True}, out=tmp_path)
    assert dispatchlab.run(tmp_path / "scenario.yaml").jobs.equals(first.jobs)
