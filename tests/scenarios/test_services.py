"""Several services in one scenario."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError, PolicyError
from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

MEALS = {"demand": {"generate": {"requests": 120}, "start": "08:00", "end": "11:00"}, "fleet": {"size": 14}}
SHARED_FLEET = {"meals.fleet": {"shared_with": "rides"}, "rides.fleet.size": 30}


def make_two_service_scenario(**variants):
    """Return a scenario with rides, meals and `variants`."""
    return build_city_scenario(**variants) | {"meals": MEALS}


def test_service_with_own_fleet_matches_separate_run(tmp_path):
    combined = dispatchlab.run(make_two_service_scenario(), out=tmp_path, report=False)
    assert combined.metrics["rides"] == pytest.approx(dispatchlab.run(build_city_scenario()).metrics["rides"])
    assert combined.metrics["meals"] == pytest.approx(
        dispatchlab.run(make_two_service_scenario(), overrides={"rides": None}).metrics["meals"]
    )
    assert combined.shifts["vehicle_id"].tolist() == list(range(30))
    pd.testing.assert_frame_equal(dispatchlab.run(tmp_path / "scenario.yaml").jobs, combined.jobs)


@pytest.mark.parametrize("policy", ["nearest", "batch", "pool", "reoptimise"])
def test_shared_fleet_serves_one_service_at_a_time_and_costs_sum(policy):
    run = dispatchlab.run(
        make_two_service_scenario(),
        overrides=SHARED_FLEET | {"rides.policy": policy, "rides.rebalancing": "on"},
    )
    rides = run.metrics["rides"]
    meals = run.metrics["meals"]
    assert min(rides["served_share"], meals["served_share"]) > 0.8
    for _, jobs in run.jobs.dropna(subset="dropoff_s").sort_values("pickup_s").groupby("vehicle_id"):
        changes = (jobs["service"] != jobs["service"].shift()).to_numpy()[1:]
        assert (jobs["assigned_s"].to_numpy()[1:] >= jobs["dropoff_s"].cummax().to_numpy()[:-1])[
            changes
        ].all()
    assert (run.jobs.groupby("vehicle_id")["service"].nunique() == 2).mean() > 0.8
    hours = rides["vehicle_hours"] + meals["vehicle_hours"]
    assert 30 * 4 <= hours < 30 * 4.5  # From 07:00 to 11:00, and then the orders in progress.
    assert rides["cost"] + meals["cost"] == pytest.approx(
        20 * hours + 0.3 * (rides["vehicle_km"] + meals["vehicle_km"])
    )
    legs = run.legs.sort_values(["vehicle_id", "depart_s"])
    assert (legs["origin"] == legs.groupby("vehicle_id")["destination"].shift().fillna(legs["origin"])).all()


def run_single_vehicle(policy="nearest"):
    """Run two rides under `policy` and one meal order, all on one shared vehicle."""
    kitchens = {"cook": "1s", "store_spread": 0, "order_spread": 0}
    customers = {"handover": "0s"}
    couriers = {"parking": "0s", "collecting": "0s", "decline_share": 0, "decline_per_km": 0}
    meals = {
        "demand": {"file": simulation_factory.build_trip_log([(10, 3, 6)]), "start": "00:00", "end": "01:00"},
        "policy": "nearest",
    }
    meals |= {
        "fleet": {"shared_with": "rides"},
        "kitchens": kitchens,
        "customers": customers,
        "couriers": couriers,
    }
    return dispatchlab.run(
        simulation_factory.build_ride_scenario(
            simulation_factory.build_line_graph(), [(0, 1, 2), (250, 6, 7)], [0], policy
        )
        | {"meals": meals}
    )


def test_shared_vehicle_alternates_between_rides_and_meal():
    run = run_single_vehicle()
    assert run.jobs[["service", "pickup_s", "dropoff_s"]].to_numpy().tolist() == [
        ["rides", 100, 200],
        ["rides", 600, 700],
        ["meals", 300, 600],
    ]
    rides = run.metrics["rides"]
    meals = run.metrics["meals"]
    assert (rides["vehicle_km"], meals["vehicle_km"]) == (3, 4)
    assert (rides["vehicle_hours"], meals["vehicle_hours"]) == pytest.approx((3 / 7, 4 / 7))


class Grabbing:
    """A policy that assigns every open job to vehicle 0, even while it serves another service."""

    def decide(self, view):
        return Decisions(assignments=[(0, job) for job in view.open_jobs])


def test_policy_cannot_assign_vehicle_of_another_service():
    with pytest.raises(PolicyError, match="another service"):
        run_single_vehicle(f"{__name__}:Grabbing")


@pytest.mark.parametrize(("offset_s", "expected_s"), [(86400 + 600, 86400 + 600), (400 * 86400 + 600, 600)])
def test_overlapping_logs_keep_dates_and_others_align_on_first_day(offset_s, expected_s):
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(), [(0, 1, 2), (2 * 86400, 2, 1)], [0]
    )
    scenario["rides"]["demand"] = {"file": scenario["rides"]["demand"]["file"]}
    meals = {"demand": {"file": simulation_factory.build_trip_log([(offset_s, 3, 6)])}, "fleet": {"size": 1}}
    meals["couriers"] = {"decline_share": 0, "decline_per_km": 0}
    jobs = dispatchlab.run(scenario | {"meals": meals}).jobs
    assert jobs[["requested_s", "status"]].iloc[-1].tolist() == [expected_s, "delivered"]


@pytest.mark.parametrize("meals_day", [1, 2, 400])
def test_services_align_on_first_measured_day_not_lead_in(meals_day):
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(), [(86000, 1, 2), (86400 + 3600, 2, 1)], [0]
    )
    scenario["rides"]["demand"] |= {"start": "2025-03-05 00:00", "end": "2025-03-05 24:00"}
    meals = {
        "demand": {"file": simulation_factory.build_trip_log([(meals_day * 86400 + 7200, 3, 6)])},
        "fleet": {"shared_with": "rides"},
    }
    run = dispatchlab.run(scenario | {"meals": meals})
    assert run.jobs["requested_s"].tolist() == [86000, 86400 + 3600, 86400 + 7200]
    assert run.metrics["rides"]["vehicle_hours"] + run.metrics["meals"]["vehicle_hours"] == pytest.approx(24)


def test_staffing_preserves_ids_and_vehicle_mix():
    cars = simulation_factory.build_roster_table([0] * 20, vehicle_type=["van"] + ["car"] * 19)
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(), [(0, 1, 2)], cars
    ) | {"meals": MEALS}
    runner = create_runner(ScenarioFile.open(scenario).validate())
    names = runner.apply_staffing("rides", Staffing(40, ((0, 4, 40),))).builders["rides"].roster.type_names
    assert (names == "van").sum() == 2
    assert runner.apply_staffing("meals", Staffing(2)).builders["meals"].roster.ids.tolist() == [20, 21]


def test_staffing_preserves_roster_capacities():
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(),
        [(0, 1, 2)],
        simulation_factory.build_roster_table([0, 0], Seats=[7, None]),
    )
    builder = create_runner(ScenarioFile.open(scenario).validate()).builders["rides"]
    for staffing in (None, Staffing(2), Staffing(2, ((0, 4, 2),))):
        assert sorted(builder.apply_staffing(staffing).build_inputs().fleet.capacity) == [4, 7]


def test_trained_policy_runs_with_trained_eta_model():
    run = dispatchlab.run(
        build_city_scenario(), overrides={"rides.policy": "value", "predictors.eta": "route"}
    )
    assert run.about["inputs"]["ETAs"].startswith("route") and run.metrics["rides"]["served_share"] > 0.5


def test_shared_fleet_compares_with_separate_fleets():
    study = dispatchlab.compare(
        make_two_service_scenario(two={}, one=SHARED_FLEET, again={}),
        primary="total.served_share",
        replications=2,
        workers=1,
    )
    rows = study.comparison.set_index(["variant", "metric"])
    assert (
        rows.loc["one", "total.vehicles"]["mean"] == rows.loc["one", "total.vehicles"]["baseline_mean"] == 30
    )
    assert np.nan_to_num(rows.loc["again", "difference"]).max() == 0
    assert set(study.about["guardrails"]) == {"rides.served_share", "meals.served_share"}
    assert "“Total: served” goes from" in repr(study)


def test_capacity_headline_covers_both_services_of_shared_fleet():
    overrides = {"meals.fleet": {"shared_with": "rides"}}
    options = {"replications": 2, "growth": [], "roster": False, "workers": 1, "overrides": overrides}
    study = dispatchlab.capacity(make_two_service_scenario(), "meals.served_share >= 0.8", **options)
    assert f"It takes {study.fleet_size} vehicles" in repr(study)
    assert f"{study.capacity['means']['total.served_share']:.1%} of jobs" in repr(study)


def test_capacity_sizes_fleet_named_by_targets():
    study = dispatchlab.capacity(
        make_two_service_scenario()
        | {"study": {"primary": "total.cost", "guardrails": ["rides.wait_mean_s"]}},
        "meals.on_time_share >= 0.8",
        replications=3,
        growth=[],
        roster=False,
        workers=1,
    )
    assert study.capacity["means"]["meals.vehicles"] == study.fleet_size
    assert "courier" in study._repr_html_()
    with pytest.raises(InputError, match="one fleet at a time"):
        dispatchlab.capacity(
            make_two_service_scenario(), ["meals.served_share >= 0.9", "rides.served_share >= 0.9"]
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rides": None, "meals.fleet": {"shared_with": "rides"}}, "no 'rides' section"),
        ({"meals.fleet.shared_with": "rides"}, "no other keys"),
        ({"rides": None, "meals": None}, "at least one service"),
        ({"meals.policy": "value"}, "needs the predictor 'value'"),
    ],
)
def test_invalid_service_combination_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        dispatchlab.run(make_two_service_scenario(), overrides=overrides)
