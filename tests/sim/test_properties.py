"""Properties of every small simulation, checked independently of the audit's code."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatchlab import Decisions, dropoff, pickup
from dispatchlab.policies.loading import create_policy_factory
from dispatchlab.policies.rebalance import Rebalancer, Rebalancing
from dispatchlab.roads.building import build_matrix_network, build_straight_network
from dispatchlab.sim.metrics import compute_common_metrics
from dispatchlab.sim.records import ASSIGNED, OPEN
from tests.support import simulation_factory

NODE_COUNT = 8
START_S = 3000.0  # The hour, and so the pace, changes early in each simulation.
TOLERANCE_S = 1e-5


@cache
def build_network(kind, seed):
    ids = np.arange(NODE_COUNT)
    if kind == "straight":
        return build_straight_network(ids, *simulation_factory.get_node_position(ids * 13 % 30), speed_kph=70)
    roads = simulation_factory.build_test_network(
        simulation_factory.build_random_graph(seed, NODE_COUNT), table=kind != "hierarchy"
    )
    if kind == "matrix":
        return build_matrix_network(
            roads.node_ids, roads.lon, roads.lat, roads.get_base_time_s(ids[:, None], ids)
        )
    return roads


def sample_durations(*choices_s):
    return st.sampled_from([f"{choice_s}s" if choice_s is not None else "none" for choice_s in choices_s])


RIDERS = {
    "max_wait": sample_durations(600, 120, 0, None),
    "max_delay": sample_durations(900, 200, None),
    "max_detour": sample_durations(None, 90, 0),
    "boarding": sample_durations(0, 10, 37.7),
    "alighting": sample_durations(0, 20),
    "patience": sample_durations(None, 200),
    "cancel_share": st.sampled_from([0, 0.4]),
    "bookings": st.fixed_dictionaries(
        {"share": st.sampled_from([0, 0.5]), "dispatch_ahead": sample_durations(400, 0)}
    ),
}


@st.composite
def generate_small_inputs(draw):
    network = build_network(
        draw(st.sampled_from(["table", "hierarchy", "matrix", "straight"])), draw(st.integers(0, 3))
    )
    network = network.with_pace(
        network.router.pace * draw(st.sampled_from([[1], [1, 2.3] * 12, [1.7, 0.6] * 12]))
    )
    seed = draw(st.integers(0, 10**6))
    vehicle_count = draw(st.integers(1, 4))
    request_count = draw(st.integers(1, 40))
    generator = np.random.default_rng(seed)
    step_s = draw(st.sampled_from([10, 0.001]))
    trips = simulation_factory.generate_random_trips(seed, request_count, NODE_COUNT, within_s=1200)
    trips[:, 0] = START_S + trips[:, 0] // step_s * step_s
    edges_s = START_S + np.sort(generator.choice(180, (vehicle_count, 3)), axis=1) * 10.0
    shifts = [(car, START_S, edges_s[car, 0] + 10) for car in range(vehicle_count)]
    shifts += [(car, *edges_s[car, 1:]) for car in range(vehicle_count)]
    types = generator.integers(1, 7, vehicle_count), generator.choice([0.7, 1, 1, 1.5], vehicle_count)
    fleet = simulation_factory.build_test_fleet(
        network,
        generator.integers(NODE_COUNT, size=vehicle_count),
        *types,
        draw(st.sampled_from([None, shifts])),
    )
    riders = draw(st.fixed_dictionaries(RIDERS))
    sizes = generator.choice([1, 1, 1, 2, 5], request_count)
    inputs = simulation_factory.build_ride_inputs(network, trips, fleet, sizes, seed, START_S, **riders)
    end_s = START_S + 1200
    drain_s = draw(st.sampled_from([3000, 0]))
    return replace(inputs, window=inputs.window._replace(end_s=end_s, drain_end_s=end_s + drain_s))


class RandomReassignmentPolicy:
    """Reassigns every job that is not picked up at random, respecting only capacity and shifts."""

    every = 70

    def decide(self, view):
        generator = np.random.default_rng(int(view.now_s))
        fleet = view.vehicles
        plans = {car: [dropoff(job) for job in list_jobs_aboard(view, car)] for car in range(len(fleet))}
        for job in generator.permutation(np.flatnonzero(np.isin(view.jobs["status"], [OPEN, ASSIGNED]))):
            car = generator.integers(len(fleet))
            if fleet["on_shift"][car] and fleet["capacity"][car] >= view.jobs["size"][job]:
                plans[car] += pickup(job), dropoff(job)
        idle = [car for car, plan in plans.items() if not plan and fleet["on_shift"][car]]
        return Decisions(plans, moves=[(car, generator.integers(NODE_COUNT)) for car in idle])


def list_jobs_aboard(view, car):
    return [stop // 2 for stop in view.plan(car) if pickup(stop // 2) not in view.plan(car)]


def assert_feasible(log):
    inputs = log.inputs
    jobs = log.jobs
    metrics = compute_common_metrics(log)
    assert sum(metrics[end] for end in ("delivered", "rejected", "cancelled", "unfinished")) == len(jobs)
    assert not metrics["utilisation"] > 1 + 1e-9
    for car, node in enumerate(inputs.fleet.start_nodes):
        shifts = inputs.fleet.shifts[inputs.fleet.shifts["vehicle"] == car]
        stops = []
        for job in jobs[(jobs["vehicle"] == car) & ~np.isnan(jobs["pickup_s"])]:
            assert job["requested_s"] <= job["assigned_s"] <= job["pickup_s"] >= job["ready_s"]
            assert any(start_s <= job["assigned_s"] < end_s for _, start_s, end_s in shifts.tolist())
            stops.append((job["pickup_s"], job["loading_s"], job["origin"], job["size"]))
            if not np.isnan(job["dropoff_s"]):
                stops.append((job["dropoff_s"], job["unloading_s"], job["destination"], -job["size"]))
        free_s = START_S
        slowness = inputs.fleet.slowness[car] * inputs.traffic.links["slowdown"].min(initial=1)
        for time_s, service_s, stop_node, _ in sorted(stops):
            base_s = inputs.network.get_base_time_s(node, stop_node) * slowness
            assert time_s >= inputs.network.compute_arrival_s(free_s, base_s) - TOLERANCE_S
            assert sum(stop[3] for stop in stops if stop[0] <= time_s) <= inputs.fleet.capacity[car]
            node = stop_node
            free_s = time_s + service_s


@pytest.mark.parametrize(
    "choice",
    [{"name": name} for name in simulation_factory.POLICIES] + [{"name": "pool", "every": "30s"}],
    ids=str,
)
@settings(max_examples=120)
@given(generate_small_inputs(), st.booleans())
def test_built_in_policies_produce_feasible_log_within_limits(choice, inputs, rebalancing):
    log = simulation_factory.run_simulation(
        inputs, create_policy_factory(choice)(), *[Rebalancer(Rebalancing())] * rebalancing
    )
    assert_feasible(log)
    jobs = log.jobs
    promised = inputs.jobs
    assert not (jobs["pickup_s"] > promised["pickup_by_s"] + TOLERANCE_S).any()
    assert not (jobs["dropoff_s"] > promised["dropoff_by_s"] + TOLERANCE_S).any()
    detour_s = jobs["dropoff_s"] - jobs["pickup_s"] - jobs["loading_s"] - log.direct_s
    assert not (detour_s > promised["max_detour_s"] + TOLERANCE_S).any()
    assert compute_common_metrics(log)["broken_promises"] == 0
    assert not (np.abs(jobs["dropoff_s"] - log.planned_s[:, 1]) > TOLERANCE_S).any()


@settings(max_examples=120)
@given(generate_small_inputs(), st.sampled_from([*simulation_factory.POLICIES, None]))
def test_log_is_feasible_under_traffic_and_random_reassignment(inputs, name):
    link_count = len(inputs.network.router.edges) or len(inputs.network)
    inputs = simulation_factory.apply_slowdown(
        inputs, np.random.default_rng(inputs.streams.seed).uniform(0.6, 2.5, link_count)
    )
    policy = create_policy_factory({"name": name})() if name else RandomReassignmentPolicy()
    assert_feasible(simulation_factory.run_simulation(inputs, policy, Rebalancer(Rebalancing())))
