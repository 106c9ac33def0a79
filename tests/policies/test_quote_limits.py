"""No built-in policy quotes a pickup or a drop-off beyond its limit, in traffic and with any ETAs."""

import numpy as np
import pytest

from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.simulation import Simulation

TOLERANCE_S = 1e-3
DEMAND = {"start": "12:00", "end": "13:00", "lead_in": "0s"}
SECTIONS = {
    "rides": {
        "demand": {"generate": {"requests": 300}, **DEMAND},
        "fleet": {"size": 40},
        "riders": {"max_wait": "8min", "max_delay": "10min", "max_detour": "4min"},
    },
    "meals": {
        "demand": {"generate": {"requests": 150}, **DEMAND},
        "fleet": {"size": 20},
        "customers": {"promise": "30min", "max_click_to_door": "35min"},
    },
    "freight": {
        "demand": {"generate": {"requests": 80, "notice": "20min"}, "start": "08:00", "end": "12:00"},
        "fleet": {"size": 15},
        "windows": {"pickup": "50min"},
        "sites": {"docks": 1},
        "drivers": {"max_drive": "20min"},
    },
}
GENERIC_POLICIES = ("nearest", "batch", "pool", "reoptimise")
POLICIES = {
    "rides": (*GENERIC_POLICIES, "broadcast", "value", "bundle"),
    "meals": (*GENERIC_POLICIES, "bundle"),
    "freight": (*GENERIC_POLICIES, "lane", "consolidate", "push-eligible", "push-id3"),
}


class NoisyEta:
    """Multiplies each leg's network time by a factor from 0.7 to 1.7 that depends on its ends."""

    def travel_s(self, view, legs):
        pair_keys = legs["origin"].astype(np.int64) * len(view.network) + legs["destination"]
        factors = 0.7 + view.dice.uniform("eta", pair_keys)
        return factors * view.network.travel_s(legs["origin"], legs["destination"], legs["depart_s"])


@pytest.mark.parametrize("eta", [None, NoisyEta()], ids=["network", "predictor"])
@pytest.mark.parametrize(
    ("service", "policy"), [(service, policy) for service, names in POLICIES.items() for policy in names]
)
def test_quotes_are_within_limits(service, policy, eta):
    values = {"network": {"city": {}}, service: SECTIONS[service] | {"policy": policy}}
    values["predictors"] = {"training_days": 1} if policy in ("value", "push-id3") else {}
    setup = create_runner(ScenarioFile("test", "test", values).validate()).builders[service]
    inputs = setup.build_inputs()
    desks = setup.build_service(inputs)
    log = Simulation(inputs, desks._replace(predictors=desks.predictors._replace(eta=eta))).run()
    audit_log(log)

    is_quoted = ~np.isnan(log.jobs["quoted_pickup_s"])
    quotes = log.jobs[is_quoted]
    limits = inputs.jobs[is_quoted]
    assert len(inputs.traffic.links)
    assert 10 < is_quoted.sum() < len(is_quoted)
    assert (quotes["quoted_pickup_s"] > limits["pickup_by_s"] + TOLERANCE_S).sum() == 0
    assert (quotes["quoted_dropoff_s"] > limits["dropoff_by_s"] + TOLERANCE_S).sum() == 0
