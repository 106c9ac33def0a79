"""The `value` policy, its value function, and the `scarcity` penalty of `batch`."""

import math

import numpy as np
import pytest

import dispatchlab
from dispatchlab.policies.nearest import Nearest
from dispatchlab.policies.value import Value
from dispatchlab.predictors.demand import DemandForecast, RecentDemand
from dispatchlab.predictors.value import (
    TRANSITION,
    ValueSettings,
    ZoneValues,
    compute_value_table,
    extract_transitions,
)
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.policy_api import Predictors
from dispatchlab.sim.simulation import Service, Simulation
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario


def test_value_table_matches_hand_calculation():
    # In slot 1, zone 0 pays 10 and zone 1 nothing. From slot 0, zone 0 leads to zone 1 and zone 1 to zone 0.
    steps = np.repeat(
        np.array([(1, 0, 10, 2, 0), (1, 1, 0, 2, 1), (0, 0, 4, 1, 1), (0, 1, 4, 1, 0)], TRANSITION), 10_000
    )
    assert compute_value_table(steps, 3, 0.5)[:3] == pytest.approx(
        np.array([[4, 9, 6.5], [10, 0, 5], [0, 0, 0]]), abs=0.01
    )


def test_steps_are_trips_and_idle_slots():
    log = simulation_factory.run_simulation(
        simulation_factory.build_line_inputs([(1200, 1, 6)], [0]), Nearest()
    )
    steps = extract_transitions(log, ValueSettings(zones=10, half_life="300d"))
    node = log.inputs.network.node_ids
    actual = sorted(
        (slot, node[zone], round(reward), end_slot, node[end_zone])
        for slot, zone, reward, end_slot, end_zone in steps.tolist()
    )
    idle = [
        (slot, idle_node, 0, slot + 1, idle_node)
        for slot, idle_node in ((0, 0), (1, 0), (3, 6), (4, 6), (5, 6))
    ]
    assert actual == sorted([*idle, (2, 0, round(3 + 1.5 * 5 + 0.35 * 500 / 60), 3, 6)])


def test_discounting_matches_a_sum_over_seconds():
    values = ZoneValues(
        {"table": np.full((9, 1), 8.0)},
        ValueSettings(zones=1),
        simulation_factory.build_test_network(simulation_factory.build_line_graph()),
    )
    by_second = sum(12 / 600 * 0.5 ** ((second + 0.5) / 3600) for second in range(300, 900))
    assert values.discounted(np.array([12.0]), np.array([400.0]), np.array([1000.0]), 100) == pytest.approx(
        by_second
    )
    assert values.worth(np.array([0]), np.array([3700.0]), 100) == pytest.approx(4)


@pytest.mark.parametrize("rich_end", [0, 9])
def test_single_vehicle_takes_rider_with_more_valuable_destination(rich_end):
    inputs = simulation_factory.build_line_inputs([(1, 4, 1), (1, 5, 8)], [4], max_wait="3min")
    table = np.tile(100 * np.exp(-abs(inputs.network.node_ids - rich_end) / 3), (20, 1))
    values = ZoneValues({"table": table}, ValueSettings(zones=10), inputs.network)
    predictors = Predictors(RecentDemand(DemandForecast(), 10, 0), value=values)
    jobs = Simulation(inputs, Service([Value()], predictors)).run().jobs
    assert [not math.isnan(time_s) for time_s in jobs["dropoff_s"]] == [rich_end == 0, rich_end == 9]


def test_value_learns_from_earlier_days_and_is_currency_invariant():
    cents = {"base": 300, "per_km": 150, "per_minute": 35, "minimum": 600}
    first, second = (
        dispatchlab.run(build_city_scenario(), overrides={"rides.policy": "value", "rides.fares": fares})
        for fares in ({}, cents)
    )
    batch = dispatchlab.run(build_city_scenario(), overrides={"rides.policy": "batch"})
    assert first.metrics["rides"]["revenue"] > 0.95 * batch.metrics["rides"]["revenue"]
    assert second.metrics["rides"]["served_share"] == pytest.approx(
        first.metrics["rides"]["served_share"], abs=0.02
    )


def test_scarcity_penalty_reserves_vehicle_for_forecast_demand():
    trips = [(time_s, 0, 0) for time_s in range(0, 600, 30)] + [(601, 1, 1)]
    without_penalty, with_penalty = (
        simulation_factory.run_ride_scenario(
            simulation_factory.build_line_graph(),
            trips,
            [0, 3],
            {"name": "batch", "scarcity": scarcity},
            overrides={"rides.demand.lead_in": "0s"},
        )
        .jobs["vehicle_id"]
        .iloc[-1]
        for scarcity in ("0s", "4min")
    )
    assert (without_penalty, with_penalty) == (0, 1)


def test_values_are_learned_from_history_not_from_replayed_log():
    def learn_values(trips, history=()):
        scenario = simulation_factory.build_ride_scenario(
            simulation_factory.build_line_graph(), trips, [0, 9, 4, 5], "value", max_wait="3min"
        )
        overrides = {"rides.demand.history": list(history), "predictors.value.zones": 10}
        builder = create_builder(ScenarioFile.open(scenario).apply_overrides(overrides).validate())
        return (
            builder.trained_models["value"]
            .worth(simulation_factory.get_node_indices(builder.network, [0, 9]), np.full(2, 600.0), 600)
            .tolist()
        )

    west, east = ([(time_s, node, node) for time_s in range(0, 3600, 60)] for node in (0, 9))
    assert learn_values(west) == learn_values(east)
    at_west, at_east = learn_values(west, [simulation_factory.build_trip_log(np.array(east) - [86400, 0, 0])])
    assert at_east > 2 * at_west
