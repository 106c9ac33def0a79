"""Scenarios on a line of points one minute apart, and seeded logs for every built-in policy."""

import numpy as np
import pandas as pd

import dispatchlab
from tests.support.scenario_factory import CENTRE, make_log, make_scenario

EIGHT_S = 8 * 3600
PRIMARY_DIMENSIONS = {"rides": "seats", "meals": "orders", "freight": "weight_t"}
SERVICE_POLICIES = [
    *(("rides", name) for name in ("nearest", "batch", "pool", "reoptimise", "broadcast", "value")),
    ("rides", "dial-a-ride"),
    *(("meals", name) for name in ("bundle", "pool")),
    *(
        ("freight", name)
        for name in ("push-eligible", "push-id3", "lane", "consolidate", "depot-routes", "pool")
    ),
]
_POINT_COUNT = 31
_POINTS = pd.DataFrame({"point_id": range(_POINT_COUNT), "lon": np.arange(_POINT_COUNT) / 200, "lat": 1.0})
_INSTANT_STOPS = {
    "rides": {"riders": {"boarding": "0s", "max_wait": "1h"}, "rebalancing": "off"},
    "meals": {
        "couriers": {"parking": "0s", "collecting": "0s", "decline_share": 0, "decline_per_km": 0},
        "customers": {"handover": "0s"},
        "kitchens": {"cook": "1s"},
    },
    "freight": {"sites": {"setup": "0s", "handling_per_tonne": "0s"}, "drivers": {"go_home_after": "none"}},
}
_POLICY_OVERRIDES = {
    "value": {"predictors.training_days": 1},
    "push-id3": {"predictors.truck_push": "paper"},
    "depot-routes": {"freight.policy.hold": "5min", "freight.policy.effort": 0.1},
    "lane": {"freight.policy.hold": "5min"},
    "consolidate": {"freight.policy.hold": "5min"},
}


def make_line_scenario(service, jobs, fleet=None, **section):
    """Return a scenario of `service` on points 1 minute and 1 km apart, with one vehicle at point 0.

    `jobs` has the log's columns, with clock times. By default a job is requested at 08:00 from point 0.
    `fleet` and `section` add keys. Stops take no time.
    """
    origin, destination = np.divmod(np.arange(_POINT_COUNT**2), _POINT_COUNT)
    steps = abs(origin - destination)
    matrix = pd.DataFrame(
        {"origin": origin, "destination": destination, "time_s": 60 * steps, "distance_m": 1000 * steps}
    )
    log = pd.DataFrame({"request_time": "08:00", "pickup_node": 0, "weight_t": 1} | jobs)
    if service == "meals":
        log = log.assign(**{"ready_time": log["request_time"]} | jobs)
    vehicle = {"size": 1, "depots": [{"lon": 0, "lat": 1}], "types": {"car": {}}}
    demand = {"file": log, "lead_in": "0s", "time_resolution": "0s"}
    defaults = {"demand": demand, "fleet": vehicle | (fleet or {}), "policy": "pool"}
    return {
        "network": {"points": _POINTS, "matrix": matrix},
        "traffic": "none",
        service: _INSTANT_STOPS[service] | defaults | section,
    }


def run_line(service, jobs, fleet=None, **section):
    """Run `make_line_scenario` of `service`, `jobs`, `fleet` and `section`."""
    return dispatchlab.run(make_line_scenario(service, jobs, fleet, **section))


def list_minutes(times_s):
    """Return `times_s` as minutes since 08:00."""
    return ((times_s - EIGHT_S) / 60).round(4).tolist()


def make_depot_log(seed):
    """Return a log of jobs from CENTRE between 07:48 and 08:30, drawn from `seed`."""
    return make_log(seed).assign(pickup_lon=CENTRE["lon"], pickup_lat=CENTRE["lat"], weight_t=1)


def run_policy(service, policy, log, fleet, overrides=None):
    """Run `policy` for `service` on `log` in a small city, with the keys `fleet` and any `overrides`."""
    keys = {
        "SERVICE.demand": {"file": log, "lead_in": "0s", "drain": "8h"},
        "SERVICE.fleet": {"size": 6, "depots": [CENTRE]} | fleet,
        "SERVICE.policy": policy,
        **({"freight.sites": {"setup": "1min", "handling_per_tonne": "10s"}} if service == "freight" else {}),
    }
    return dispatchlab.run(
        make_scenario(service, keys | _POLICY_OVERRIDES.get(policy, {}) | (overrides or {})).values
    )
