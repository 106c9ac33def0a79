"""Meal scenarios on the small maps of `simulation_factory`, deterministic unless a test overrides that."""

import numpy as np
import pandas as pd

import dispatchlab
from tests.support import simulation_factory

DETERMINISTIC_SETTINGS = {
    "kitchens": {"cook": "10min", "store_spread": 0, "order_spread": 0},
    "customers": {"handover": "90s", "address_spread": 0, "handover_spread": 0},
    "couriers": {"parking": "30s", "collecting": "60s", "decline_share": 0, "decline_per_km": 0},
}


def make_scenario(orders, couriers, graph=None, policy="bundle"):
    """Return two hours of (time, store, destination) `orders` for `couriers`, at 100 s per block."""
    log = orders if isinstance(orders, pd.DataFrame) else simulation_factory.build_trip_log(orders)
    roster = (
        couriers if isinstance(couriers, pd.DataFrame) else simulation_factory.build_roster_table(couriers)
    )
    return {
        "network": {"file": graph or simulation_factory.build_line_graph(), "speed_kph": 36},
        "traffic": "none",
        "meals": {
            "demand": {"file": log, "start": "00:00", "end": "02:00"},
            "fleet": {"file": roster, "types": {"car": {}}},
            "policy": policy,
            **DETERMINISTIC_SETTINGS,
        },
    }


def run_meals(*arguments, overrides=None, **options):
    """Run the scenario that `make_scenario` builds from `arguments` and `options`, with `overrides`."""
    return dispatchlab.run(make_scenario(*arguments, **options), overrides=overrides)


def make_busy_scenario(seed=0, orders=300, couriers=16, policy="bundle"):
    """Return a scenario of six stores on a grid, with the default kitchens, customers and couriers."""
    trips = simulation_factory.generate_random_trips(seed, orders, 100, within_s=7200)
    trips[:, 1] = np.array([22, 23, 33, 45, 66, 77])[trips[:, 1].astype(int) % 6]
    scenario = make_scenario(trips, np.arange(couriers) * 6, simulation_factory.build_grid_graph(), policy)
    scenario["meals"] = {
        key: value for key, value in scenario["meals"].items() if key not in DETERMINISTIC_SETTINGS
    }
    return scenario
