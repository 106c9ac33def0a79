"""Runs every built-in policy with one more constraint in `visit_stop`, and prints the outcomes as JSON.

The constraint: a vehicle of the first type may not stop at a node whose index is a multiple of 3. This is a
script, because the function must be replaced before any other module imports it.
"""

import importlib
import json

from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim import transition
from dispatchlab.sim.rules import WRONG_KIND
from dispatchlab.sim.transition import StopVisit, visit_stop


@inline_kernel
def visit_restricted_stop(limits, vehicle, state, stop, arrival_s, queue_free_s, latest_s):
    visit = visit_stop(limits, vehicle, state, stop, arrival_s, queue_free_s, latest_s)
    if vehicle.kind == 0 and stop.node % 3 == 0:
        return StopVisit(visit.state, visit.start_s, visit.wait_s, WRONG_KIND, visit.violation + 1)
    return visit


if __name__ == "__main__":
    transition.visit_stop = visit_restricted_stop
    print(json.dumps(importlib.import_module("tests.support.policy_runs").count_restricted_jobs()))
