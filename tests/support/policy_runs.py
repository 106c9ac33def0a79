"""One small simulation under each built-in policy, with a change to its inputs."""

import numpy as np

from dispatchlab import Decisions, PolicyError
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.sim.records import DELIVERED
from tests.support import simulation_factory
from tests.support.operation_factory import make_depot_log
from tests.support.scenario_factory import CENTRE, make_scenario

_FREIGHT_POLICIES = ("push-eligible", "push-id3", "lane", "consolidate", "depot-routes")


def create_policy_builder(policy):
    """Return the builder of a small scenario under the built-in `policy`, with two types of vehicle."""
    service = "freight" if policy in _FREIGHT_POLICIES else "meals" if policy == "bundle" else "rides"
    overrides = {
        f"{service}.policy": policy,
        f"{service}.fleet.types": {"a": {"share": 0.5}, "b": {"share": 0.5}},
    }
    if policy == "depot-routes":
        overrides |= {
            "freight.demand": {"file": make_depot_log(0)},
            "freight.fleet.depots": [CENTRE],
            "freight.fleet.capacity": 5,
        }
    elif service == "freight":
        overrides |= {"freight.demand.generate.sites": 12, "freight.demand.generate.requests": 30}
    if policy == "push-id3":
        overrides["predictors.truck_push"] = "paper"
    return create_builder(make_scenario(service, overrides).validate())


def count_restricted_jobs():
    """Return each type's delivered jobs with a stop at a multiple of 3, by policy, and the engine's error."""
    counts = {}
    for policy in BUILT_IN:
        builder = create_policy_builder(policy)
        log = builder.simulate(builder.build_inputs())
        jobs = log.jobs[log.jobs["status"] == DELIVERED]
        is_restricted = (jobs["origin"] % 3 == 0) | (jobs["destination"] % 3 == 0)
        type_names = log.inputs.fleet.type_names[jobs["vehicle"][is_restricted]]
        counts[policy] = [int(np.sum(type_names == name)) for name in "ab"]

    inputs = simulation_factory.build_line_inputs([(0, 1, 2)], [0])
    inputs.jobs["origin"] = 3
    try:
        simulation_factory.run_simulation(
            inputs, simulation_factory.ScriptedPolicy({0: Decisions(assignments=[(0, 0)])})
        )
    except PolicyError as error:
        return counts, str(error)
    return counts, None
