"""Stepping a simulation from one decision to the next."""

import pytest

from dispatchlab import Decisions
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.policy_api import Predictors
from dispatchlab.sim.records import DELIVERED
from dispatchlab.sim.simulation import Service, Simulation
from tests.support.scenario_factory import make_scenario
from tests.support.simulation_factory import ScriptedPolicy, build_line_inputs


def create_line_simulation():
    """Return a simulation of one request at 15 s and one car, with a decision every 10 s."""
    return Simulation(build_line_inputs([(15, 1, 2)], [0]), Service([ScriptedPolicy({})], Predictors(None)))


def list_columns(log):
    return [array[field].tobytes() for array in (log.jobs, log.legs) for field in array.dtype.names]


@pytest.mark.parametrize("service_name", ["rides", "meals", "freight"])
def test_interleaved_stepping_gives_log_of_run(service_name):
    builder = create_builder(make_scenario(service_name).validate())
    expected = builder.simulate(builder.build_inputs(None))
    simulations = []
    for _ in range(2):
        inputs = builder.build_inputs(None)
        service = builder.build_service(inputs)
        simulations.append((Simulation(inputs, service), service.policies))
        simulations[-1][0].start()

    while all(views := [simulation.run_until_decision() for simulation, _ in simulations]):
        for (simulation, policies), view in zip(simulations, views, strict=True):
            simulation.apply_decisions(policies[view.policy_index].decide(view))

    assert (expected.jobs["status"] == DELIVERED).any()
    for simulation, _ in simulations:
        assert list_columns(simulation.finish()) == list_columns(expected)


def test_caller_decides_in_place_of_policy():
    simulation = create_line_simulation()
    simulation.start()
    decision_times_s = []
    while view := simulation.run_until_decision():
        assert simulation.run_until_decision().now_s == view.now_s
        decision_times_s.append(view.now_s)
        simulation.apply_decisions(Decisions(assignments=[(0, job_index) for job_index in view.new_jobs]))
    log = simulation.finish()

    audit_log(log)
    assert decision_times_s[:4] == [0, 10, 20, 30]
    assert log.build_leg_table()["depart_s"][0] == 20
    assert log.jobs["status"].tolist() == [DELIVERED]


def test_calls_out_of_order_raise():
    simulation = create_line_simulation()
    with pytest.raises(RuntimeError, match="has not ended"):
        simulation.finish()
    simulation.start()
    with pytest.raises(RuntimeError, match="already called"):
        simulation.start()
    with pytest.raises(RuntimeError, match="no decision is pending"):
        simulation.apply_decisions(None)
    simulation.run_until_decision()
    with pytest.raises(RuntimeError, match="has not ended"):
        simulation.finish()
