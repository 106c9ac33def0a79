"""Stops with no job, and queues at nodes. A block of the line graph takes 100 s."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from dispatchlab import Decisions, PolicyError, Stop, dropoff, pickup
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.policies.nearest import Nearest
from dispatchlab.policies.pool import Pool
from dispatchlab.sim import shared_fleet
from dispatchlab.sim.driving_hours import DrivingLimits
from dispatchlab.sim.inputs import NodeResource
from dispatchlab.sim.policy_api import Predictors
from dispatchlab.sim.records import CHARGE, DELIVERED, PICKUP
from dispatchlab.sim.service_hooks import ServiceHooks
from dispatchlab.sim.simulation import Service, Simulation
from tests.support.policy_runs import create_policy_builder
from tests.support.simulation_factory import (
    ScriptedPolicy,
    build_line_inputs,
    get_node_indices,
    run_simulation,
)


def make_stop(inputs, kind, node_id, *times_s):
    return Stop(kind, int(get_node_indices(inputs.network, node_id)), *times_s)


def list_legs(log):
    return log.build_leg_table()[["destination", "depart_s", "load", "rebalancing"]].values.tolist()


def test_break_and_depot_have_own_node_and_window():
    inputs = build_line_inputs([(0, 1, 4)], [0])
    plan = [pickup(0), make_stop(inputs, "break", 2, 60, 500), dropoff(0), make_stop(inputs, "depot", 0)]
    seen = {}

    def record_state(view):
        seen[view.now_s] = view.idle_vehicles.tolist(), view.freed, len(view.plan(0))

    script = {0: Decisions({0: plan}), 750: record_state, 760: record_state, 1160: record_state}
    log = run_simulation(inputs, ScriptedPolicy(script))

    assert list_legs(log) == [[1, 0, 0, False], [2, 100, 1, False], [4, 560, 1, False], [0, 760, 0, True]]
    assert log.jobs["quoted_dropoff_s"][0] == log.jobs["dropoff_s"][0] == 760
    assert log.busy_periods[["start_s", "end_s"]].tolist() == [(0, 760)]
    assert seen == {750: ([], [], 2), 760: ([0], [0], 1), 1160: ([0], [0], 0)}


@pytest.mark.parametrize("policy", [Nearest, Pool])
@pytest.mark.parametrize(("window_s", "pickup_s"), [((900, 1000), 101), ((100, 150), 560)])
def test_insertion_keeps_break_within_its_window(policy, window_s, pickup_s):
    inputs = build_line_inputs([(1, 1, 0)], [0])
    inputs.jobs["policy_index"] = 1
    scheduler = ScriptedPolicy({0: Decisions({0: [make_stop(inputs, "break", 0, 360, *window_s)]})})
    assert run_simulation(inputs, scheduler, policy()).jobs["pickup_s"][0] == pickup_s


class BreakScheduler:
    """Gives every idle vehicle a break at node 0, and checks that no policy removes it."""

    every = 60

    def __init__(self):
        self.breaks = {}

    def decide(self, view):
        stops = view.board.stops
        for vehicle_index, earliest_s in self.breaks.items():
            if view.now_s < earliest_s:
                assert (stops["job"][view.plan(vehicle_index)] < 0).sum() == 1
        vehicles = [index for index in view.idle_vehicles.tolist() if index not in self.breaks]
        self.breaks |= dict.fromkeys(vehicles, view.now_s + 1200)
        return Decisions({index: [Stop("break", 0, 60, self.breaks[index])] for index in vehicles})


@pytest.mark.parametrize("policy", [name for name in BUILT_IN if name != "dial-a-ride"])
def test_policy_plans_around_stops_with_no_job(policy):
    """`dial-a-ride` refuses to share its fleet with another policy."""
    builder = create_policy_builder(policy)
    scheduler = BreakScheduler()
    jobs = builder.simulate(builder.build_inputs(), [builder.policy_factory(), scheduler]).jobs
    assert np.isin(jobs["vehicle"][jobs["status"] == DELIVERED], list(scheduler.breaks)).any()


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ([Stop("lunch", 0)], "must be one of depot, break, charge"),
        ([Stop("break", 10)], "must be an integer from 0 to 9"),
        ([Stop("break", 0, -1)], "needs a duration_s"),
        ([Stop("break", 0, 0, 20, 10)], "earliest_s <= latest_s"),
        ([Stop("break", 0)] * 9, "at most 8 stops with no job"),
        ([2], "an id from the vehicle's own plan"),
    ],
)
def test_invalid_stop_is_refused(plan, message):
    with pytest.raises(PolicyError, match=message):
        run_simulation(build_line_inputs([(0, 1, 2)], [0]), ScriptedPolicy({0: Decisions({0: plan})}))


@pytest.mark.parametrize(("plug_count", "expected_s"), [(1, [400, 700, 1000]), (2, [400, 500, 700])])
def test_vehicles_queue_for_plugs_in_order_of_arrival(plug_count, expected_s):
    inputs = build_line_inputs([(3000, 1, 2)], [1, 2, 3])
    inputs = replace(inputs, resources=(NodeResource((CHARGE,), np.full(10, plug_count)),))
    plan = [make_stop(inputs, "charge", 0, 300), make_stop(inputs, "depot", 5)]
    legs = run_simulation(
        inputs, ScriptedPolicy({0: Decisions(dict.fromkeys(range(3), plan))})
    ).build_leg_table()
    assert legs["depart_s"][legs["destination"] == 5].tolist() == expected_s


def test_shared_fleet_keeps_hours_resources_and_records_of_each_service():
    class CountingHooks(ServiceHooks):
        def build_records(self, is_own_job):
            return int(is_own_job.sum())

    first = build_line_inputs([(2000, 4, 5)], [0])
    second = replace(
        build_line_inputs([(0, 0, 4), (3000, 5, 6)], [0]),
        hours=DrivingLimits(250, 500),
        resources=(NodeResource((PICKUP,), np.ones(10, int)),),
    )
    merged = shared_fleet.merge_inputs([first, second])
    merged.jobs["policy_index"] = merged.jobs["service"]
    log = Simulation(
        merged, *(Service([Nearest()], Predictors(None), CountingHooks(merged)) for _ in range(2))
    ).run()

    assert merged.has_docks
    assert log.jobs["dropoff_s"][0] == 400 + 500
    assert [
        shared_fleet.extract_service_log(log, inputs, index).records
        for index, inputs in enumerate([first, second])
    ] == [1, 2]


@pytest.mark.parametrize("policy", ["pool", "bundle", "consolidate"])
def test_finished_simulation_is_freed_without_garbage_collection(policy):
    builder = create_policy_builder(policy)
    inputs = builder.build_inputs()
    builder.simulate(inputs)  # The compiler keeps references to the frames that first call a kernel.
    gc.disable()
    try:
        simulation = Simulation(inputs, builder.build_service(inputs))
        simulation.run()
        stops = weakref.ref(simulation.state.platform.stops)
        del simulation
        assert stops() is None
    finally:
        gc.enable()
