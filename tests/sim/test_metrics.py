"""Metrics against hand-calculated values."""

import numpy as np
import pytest

from dispatchlab import Decisions
from dispatchlab.sim.metrics import compute_common_metrics
from tests.support.simulation_factory import (
    ScriptedPolicy,
    build_line_graph,
    build_line_inputs,
    build_roster_table,
    build_trip_log,
    run_ride_scenario,
    run_simulation,
    to_timestamp,
)


def test_metrics_of_one_trip_match_hand_calculation():
    # Requested at 100, reached after 2 km at 300, boarded by 330, 5 km to 830, and free at 850.
    log = build_trip_log([(100, 2, 7)], party_size=2)
    run = run_ride_scenario(build_line_graph(), log, [0], boarding="30s", alighting="20s")
    fare = 3 + 1.5 * 5 + 0.35 * 500 / 60
    cost = 0.3 * 7 + 20
    expected = {
        "jobs": 1,
        "delivered": 1,
        "rejected": 0,
        "cancelled": 0,
        "unfinished": 0,
        "used_rows": 1,
        "merged_rows": 0,
        "outside_window_rows": 0,
        "skipped_rows": 0,
        "served_share": 1,
        "broken_promises": 0,
        "pooled_share": 0,
        "on_time_share": 1,
        "quote_error_mean_s": 0,
        "wait_within_5min_share": 1,
        "wait_mean_s": 200,
        "wait_p50_s": 200,
        "wait_p90_s": 200,
        "wait_p95_s": 200,
        "detour_mean_s": 0,
        "delay_mean_s": 230,
        "walk_mean_s": 0,
        "trip_mean_s": 730,
        "outside_area_requests": 0,
        "vehicles": 1,
        "vehicle_hours": 1,
        "overtime_hours": 0,
        "break_hours": 0,
        "utilisation": 750 / 3600,
        "vehicle_km": 7,
        "empty_km_share": 2 / 7,
        "rebalancing_km_share": 0,
        "mean_load": 2 * 5 / 7,
        "mean_speed_kph": 36,
        "revenue": fare,
        **dict.fromkeys(("refused_share", "surged_share", "earnings_gini"), 0),
        **dict.fromkeys(("surge_mean", "worst_area_served_share", "long_trip_served_share"), 1),
        **{f"earnings{part}_per_hour": 0.75 * fare for part in ("", "_p10", "_p90")},
        "cost": cost,
        "profit": fare - cost,
        "cost_per_job": cost,
    }
    assert run.metrics["rides"] == pytest.approx(expected)
    times = ["requested_s", "ready_s", "assigned_s", "pickup_s", "dropoff_s", "direct_s"]
    assert run.jobs.loc[0, times].tolist() == [100, 100, 100, 300, 830, 500]
    state_durations_s = run.timeline[["carrying", "fetching", "rebalancing", "idle"]].sum() * 60
    assert state_durations_s.tolist() == pytest.approx([550, 200, 0, 2850])


def test_shares_count_all_jobs_and_means_count_delivered_jobs():
    # The second rider boards at 210 and alights at 420, which delays the first by two stops.
    trips = [(0, 0, 5), (10, 2, 4), (20, 9, 8), (2000, 5, 6)]
    metrics = run_ride_scenario(
        build_line_graph(), trips, [0], "pool", boarding="10s", max_wait="5min"
    ).metrics["rides"]
    expected = {"served_share": 3 / 4, "wait_within_5min_share": 3 / 4, "pooled_share": 2 / 4}
    expected |= {"wait_mean_s": 200 / 3, "detour_mean_s": 20 / 3, "delay_mean_s": (30 + 210 + 10) / 3}
    expected |= {"mean_load": 8 / 6, "cost_per_job": (0.3 * 6 + 20) / 3}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_pickup_at_another_riders_dropoff_is_not_pooled():
    assert (
        run_ride_scenario(build_line_graph(), [(0, 0, 2), (0, 2, 4)], [0], "pool").metrics["rides"][
            "pooled_share"
        ]
        == 0
    )


def test_lead_in_is_simulated_but_not_measured():
    # The first ride runs from 300 to 1200, so 6 km and 600 s of it lie within the window.
    run = run_ride_scenario(
        build_line_graph(), [(300, 0, 9), (700, 9, 8)], [0], overrides={"rides.demand.start": "00:10"}
    )
    assert run.jobs["measured"].tolist() == [False, True]
    expected = {"jobs": 1, "wait_mean_s": 500, "vehicle_km": 7, "utilisation": 700 / 3000, "revenue": 6}
    assert {name: run.metrics["rides"][name] for name in expected} == pytest.approx(expected)


def test_ride_past_shift_end_completes_as_paid_overtime():
    cars = build_roster_table([0], shift_start=to_timestamp([0]), shift_end=to_timestamp([600]))
    metrics = run_ride_scenario(build_line_graph(), [(300, 0, 9)], cars).metrics["rides"]
    expected = {"served_share": 1, "overtime_hours": 1 / 6, "vehicle_hours": 1 / 3, "utilisation": 3 / 4}
    expected["cost"] = 0.3 * 9 + 20 / 3
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_idle_move_counts_as_empty_distance_but_not_busy_time():
    def decide_move(view):
        return Decisions(moves=[(0, np.flatnonzero(view.network.node_ids == 3)[0])])

    policy = ScriptedPolicy({0: decide_move, 500: Decisions(assignments=[(0, 0)])})
    metrics = compute_common_metrics(run_simulation(build_line_inputs([(500, 4, 8)], [0]), policy))
    expected = {"rebalancing_km_share": 3 / 8, "empty_km_share": 4 / 8, "utilisation": 500 / 3600}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
