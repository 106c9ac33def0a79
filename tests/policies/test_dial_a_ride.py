"""The `dial-a-ride` policy, and confirmed bookings."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError, PolicyError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.operation_factory import EIGHT_S, list_minutes, make_line_scenario
from tests.support.scenario_factory import CENTRE, make_log, make_scenario
from tests.support.simulation_factory import ScriptedPolicy

DISTANCE_POLICY = {"name": "dial-a-ride", "wait_weight": 0, "delay_weight": 0}


def make_booking_scenario(jobs, fleet=None, policy=DISTANCE_POLICY, **riders):
    riders = {"boarding": "0s", "max_wait": "10min"} | riders
    scenario = make_line_scenario("rides", jobs, fleet, policy=policy, riders=riders)
    scenario["rides"]["demand"]["start"] = "08:00"
    return scenario


def run_bookings(*arguments, **settings):
    run = dispatchlab.run(make_booking_scenario(*arguments, **settings))
    return run.jobs.set_index("job_id").sort_index(), run


def simulate_script(script, **riders):
    """Simulate one request from point 9 at 08:00, with `script` by minutes since then."""
    scenario = make_booking_scenario({"pickup_node": [9], "dropoff_node": [10]}, max_wait="1h", **riders)
    builder = create_builder(ScenarioFile.open(scenario).validate())
    policy = ScriptedPolicy({EIGHT_S + 60 * minutes: step for minutes, step in script.items()})
    return builder, builder.simulate(builder.build_inputs(), [policy])


def test_confirmed_booking_outranks_later_request():
    jobs, run = run_bookings(
        {
            "request_id": ["booked", "conflicting", "fitting"],
            "request_time": ["08:00", "08:50", "08:51"],
            "ready_time": ["09:00", "08:50", "08:51"],
            "pickup_node": [5, 0, 0],
            "dropoff_node": [0, 30, 3],
        },
        {"capacity": 1},
    )
    assert jobs["status"].tolist() == ["delivered", "rejected", "delivered"]
    assert list_minutes(jobs["pickup_s"].dropna()) == [60, 51]
    assert list_minutes(jobs.loc["booked", ["confirmed_from_s", "confirmed_until_s"]].astype(float)) == [
        60,
        70,
    ]
    assert np.isnan(jobs.loc["conflicting", "confirmed_from_s"])
    metrics = run.metrics["rides"]
    assert (metrics["confirmed_share"], metrics["broken_confirmations"]) == (2 / 3, 0)
    assert metrics["vehicle_km"] == 10


@pytest.mark.parametrize(("window", "expected_status"), [("2min", "rejected"), ("4min", "delivered")])
def test_new_request_may_delay_booking_only_within_its_window(window, expected_status):
    requests = {
        "request_time": ["08:00", "08:50"],
        "ready_time": ["09:00", "08:50"],
        "pickup_node": [5, 0],
        "dropoff_node": [30, 9],  # From point 9, the booking is reached 3 minutes late.
    }
    jobs, _ = run_bookings(requests, {"capacity": 1}, bookings={"window": window})
    assert jobs["status"].tolist() == ["delivered", expected_status]


@pytest.mark.parametrize(("point", "expected_window"), [(2, [0, 10]), (17, [12, 22]), (28, [20, 30])])
def test_window_is_centred_on_planned_pickup_within_wait_limit(point, expected_window):
    jobs, _ = run_bookings({"pickup_node": [point], "dropoff_node": [0]}, max_wait="30min")
    assert list_minutes(jobs[["confirmed_from_s", "confirmed_until_s"]].iloc[0]) == expected_window


def test_confirmed_booking_moves_to_another_vehicle_to_admit_new_one():
    fleet = {"size": 2, "types": {"car": {"capacity": 1}, "van": {"capacity": 4, "speed_factor": 1.5}}}
    requests = {
        "request_time": ["08:00", "08:05"],
        "ready_time": "09:00",
        "pickup_node": [0, 30],
        "dropoff_node": [20, 25],
        "party_size": [1, 4],
    }
    jobs, run = run_bookings(requests, fleet)
    assert jobs["status"].tolist() == ["delivered"] * 2
    assert jobs["vehicle_id"].nunique() == 2
    assert run.metrics["rides"]["broken_confirmations"] == 0
    jobs, _ = run_bookings(requests, fleet, DISTANCE_POLICY | {"effort": 0})
    assert jobs["status"].tolist() == ["delivered", "rejected"]  # Insertion alone gives the van to the first.


def test_booking_is_confirmed_for_later_shift_and_around_its_break():
    fleet = {
        "shifts": [{"start": "09:00", "end": "11:00"}],
        "breaks": {"after": "1h", "duration": "20min"},
        "return_to_depot": True,
    }
    ready_times = ["09:30", "10:05", "10:25", "10:50"]  # The second is in the break, and the last too late.
    jobs, run = run_bookings({"ready_time": ready_times, "pickup_node": 6, "dropoff_node": [9] * 4}, fleet)
    assert jobs["status"].tolist() == ["delivered", "rejected", "delivered", "rejected"]
    assert list_minutes(jobs["pickup_s"].dropna()) == [90, 145]
    assert list_minutes(run.breaks["start_s"]) == [120]
    assert run.metrics["rides"]["vehicle_km"] == 6 + 3 + 3 + 3 + 9


def test_confirmed_rider_does_not_time_out():
    jobs, _ = run_bookings(
        {"request_time": ["08:00", "08:01"], "pickup_node": [0, 8], "dropoff_node": [8, 9]},
        {"capacity": 1},
        patience="1s",
    )
    assert jobs["status"].tolist() == ["delivered"] * 2


def test_rider_can_refuse_confirmed_wait():
    jobs, run = run_bookings({"pickup_node": [9], "dropoff_node": [0]}, wait_tolerance="1s")
    assert jobs["reason"].tolist() == ["put off by the wait"]
    assert run.metrics["rides"]["broken_confirmations"] == 0


def make_busy_scenario(seed, traffic):
    """Return two hours of bookings and same-day requests, under a mix of constraints drawn from `seed`."""
    generator = np.random.default_rng(seed)
    log = pd.concat([make_log(seed + 100 * part) for part in range(4)], ignore_index=True)
    log = log[["request_time", "pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat"]]
    ready_time = log["request_time"] + pd.to_timedelta(generator.choice([0, 20, 50, 90], len(log)), "min")
    log = log.assign(
        ready_time=ready_time,
        party_size=generator.choice([1, 1, 2, 3], len(log)),
        wheelchairs=generator.random(len(log)) < 0.15,
        arrive_by_time=(ready_time + pd.Timedelta("16min")).where(generator.random(len(log)) < 0.3),
    )
    shifts = [{"start": "07:30", "end": "09:00"}, {"start": "08:20", "end": "10:30"}]
    fleet = {
        "size": 7,
        "depots": [CENTRE],
        "types": {
            "van": {"capacity": {"seats": 6, "wheelchairs": 1}},
            "car": {"capacity": 3, "speed_factor": 1.2},
        },
        "handling_per_unit": {"wheelchairs": "2min"},
        "return_to_depot": seed % 2 == 0,
        "shifts": shifts[: seed % 3],
        "breaks": {"after": "40min", "duration": "10min"} if seed % 4 else "off",
    }
    riders = {
        "max_wait": "15min",
        "max_detour": "3min" if seed % 5 else "none",
        "cancel_share": 0.2 * (seed % 3 == 1),
        "bookings": {"window": "6min"},
    }
    section = {
        "demand": {"file": log, "lead_in": "0s"},
        "fleet": fleet,
        "riders": riders,
        "policy": "dial-a-ride",
    }
    return make_scenario("rides", {"rides": section, "traffic": traffic, "seed": seed}).values


@pytest.mark.parametrize("seed", range(12))
def test_every_promise_is_kept_without_traffic(seed):
    run = dispatchlab.run(make_busy_scenario(seed, "none"))
    jobs = run.jobs[run.jobs["status"] != "cancelled"]
    served = jobs[jobs["status"] == "delivered"]
    assert 25 < len(served) < len(jobs)
    assert jobs["confirmed_from_s"].notna().equals(jobs["status"] == "delivered")
    assert (
        served["pickup_s"]
        .between(served["confirmed_from_s"] - 1e-3, served["confirmed_until_s"] + 1e-3)
        .all()
    )
    metrics = run.metrics["rides"]
    assert (metrics["broken_promises"], metrics["broken_confirmations"]) == (0, 0)
    if seed % 4:
        breaks = run.breaks.dropna()
        assert breaks["start_s"].tolist() == pytest.approx(breaks["due_s"].tolist(), abs=1e-3)
    if seed % 2 == 0:
        assert metrics["overtime_hours"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_late_pickups_in_traffic_are_counted(seed):
    run = dispatchlab.run(make_busy_scenario(seed, "on"))
    jobs = run.jobs[run.jobs["confirmed_from_s"].notna() & (run.jobs["status"] != "cancelled")]
    assert (jobs["status"] == "delivered").mean() > 0.95
    is_kept = jobs["pickup_s"] <= jobs["confirmed_until_s"] + 1e-3
    assert run.metrics["rides"]["broken_confirmations"] == (~is_kept).sum()


def test_later_requests_change_no_earlier_answer():
    scenario = make_busy_scenario(2, "none")
    demand = scenario["rides"]["demand"]
    demand |= {"start": "2025-03-04 07:30", "end": "2025-03-04 10:30"}
    whole = dispatchlab.run(scenario).jobs.query("requested_s < 8.2 * 3600")
    demand["file"] = demand["file"].query("request_time < '2025-03-04 08:12'")
    truncated = dispatchlab.run(scenario).jobs
    assert np.array_equal(whole["confirmed_from_s"], truncated["confirmed_from_s"], equal_nan=True)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"rides.policy": "pool", "rides.riders.bookings.confirm": "at_booking"}, "'pool' cannot keep"),
        ({"rides.drivers": "on"}, "'dial-a-ride' cannot schedule drivers"),
        (
            {"meals": {"demand": {"generate": {"requests": 5}}, "fleet": {"shared_with": "rides"}}},
            "share its",
        ),
    ],
)
def test_unsupported_combination_is_refused_by_name(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_scenario("rides", {"rides.policy": "dial-a-ride"} | overrides).validate()


def test_comparison_with_policy_that_confirms_nothing():
    variants = {"pool": {"rides.policy": "pool"}, "booked": {"rides.policy": "dial-a-ride"}}
    scenario = make_scenario("rides", {"rides.riders.bookings.share": 0.5, "variants": variants}).values
    table = dispatchlab.compare(scenario, replications=2, workers=1).replications.set_index("variant")
    assert table.loc["booked", "rides.broken_confirmations"].tolist() == [0, 0]
    assert table.loc["pool", "rides.served_share"].gt(0.5).all()


def test_plugin_that_misses_its_window_breaks_confirmation():
    script = {0: Decisions(confirmations={0: EIGHT_S + 600}), 10: Decisions(assignments=[(0, 0)])}
    builder, log = simulate_script(script)
    assert log.jobs["pickup_s"].tolist() == [EIGHT_S + 19 * 60]  # The window was 08:05 to 08:15.
    assert builder.compute_outcomes(log)["broken_confirmation"].tolist() == [True]


@pytest.mark.parametrize(("point", "expected_km"), [(14, 14), (15, 0)])
def test_move_is_ignored_if_it_misses_reservation(point, expected_km):
    def move(view):
        reserved, target = (np.flatnonzero(view.network.node_ids == each)[0] for each in (9, point))
        return Decisions(reservations={0: (reserved, EIGHT_S + 20 * 60)}, moves=[(0, target)])

    assert simulate_script({0: move})[1].legs["distance_m"].sum() == 1000 * expected_km


@pytest.mark.parametrize(
    ("script", "confirm", "expected_message"),
    [
        ({0: Decisions(confirmations={0: EIGHT_S})}, "at_dispatch", "needs rides.riders.bookings.confirm"),
        ({0: Decisions(confirmations={0: np.nan})}, "at_booking", "Map each job's number to a time"),
        ({0: Decisions(confirmations={1: EIGHT_S})}, "at_booking", "not open"),
        (dict.fromkeys((0, 1), Decisions(confirmations={0: EIGHT_S})), "at_booking", "cannot be changed"),
        ({0: Decisions(reservations={0: (99, 0.0)})}, "at_booking", "Give a node of the map"),
        ({0: Decisions(reservations={5: None})}, "at_booking", "no such vehicle"),
    ],
)
def test_invalid_decision_is_refused(script, confirm, expected_message):
    with pytest.raises(PolicyError, match=expected_message):
        simulate_script(script, bookings={"confirm": confirm})
