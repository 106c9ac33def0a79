"""Freight scenarios on the small maps of `simulation_factory`, and small instances in Huawei's format."""

import numpy as np
import pandas as pd

import dispatchlab
from tests.support import simulation_factory

HOUR_S = 3600


def make_scenario(loads, trucks, policy="nearest", graph=None, **columns):
    """Return a day of (time, from, to) `loads` of 10 t, for `trucks` under `policy` on `graph`.

    A block takes 100 s, a set-up 600 s and a tonne 10 s. `columns` are added to the table of loads.
    """
    table = (
        loads
        if isinstance(loads, pd.DataFrame)
        else simulation_factory.build_trip_log(loads, **{"weight_t": 10, **columns})
    )
    return {
        "network": {"file": graph or simulation_factory.build_line_graph(), "speed_kph": 36},
        "traffic": "none",
        "freight": {
            "demand": {"file": table, "start": "00:00", "end": "24:00"},
            "fleet": {
                "file": trucks
                if isinstance(trucks, pd.DataFrame)
                else simulation_factory.build_roster_table(trucks),
                "capacity": 20,
            },
            "sites": {"docks": 1, "setup": "10min", "handling_per_tonne": "10s"},
            "drivers": {"go_home_after": "none"},
            "policy": policy,
        },
    }


def prefix_overrides(overrides):
    """Prefix each key of `overrides` with `freight.`, except the predictors' keys."""
    return {
        key if key.startswith("predictors") else f"freight.{key}": value for key, value in overrides.items()
    }


def run_scenario(*arguments, overrides=None, **options):
    """Run the scenario of `make_scenario(*arguments, **options)` with the freight `overrides`."""
    return dispatchlab.run(make_scenario(*arguments, **options), overrides=prefix_overrides(overrides or {}))


def make_congested_scenario(seed, policy, load_count=70, truck_count=9):
    """Return `load_count` loads drawn with `seed`, for `truck_count` trucks under `policy`.

    Six sites with one dock each are on a grid that takes hours to cross. Driving limits are short, and some
    loads are posted before they are ready.
    """
    rng = np.random.default_rng(seed)
    sites = np.array([0, 9, 33, 34, 66, 95])
    trips = np.column_stack([rng.integers(0, 12 * HOUR_S, load_count), *rng.choice(sites, (2, load_count))])
    scenario = make_scenario(
        trips,
        rng.integers(0, 100, truck_count),
        policy,
        simulation_factory.build_grid_graph(block_m=4000),
        weight_t=rng.choice([1, 2.5, 6, 12, 30], load_count),
        ready_time=simulation_factory.to_timestamp(
            trips[:, 0] + rng.choice([0, 300, 3 * HOUR_S], load_count)
        ),
    )
    scenario["freight"]["windows"] = {"pickup": "12h"}
    scenario["freight"]["drivers"] = {
        "max_drive": "50min",
        "short_rest": "20min",
        "max_daily_drive": "2h",
        "daily_rest": "3h",
        "go_home_after": "1h",
    }
    return scenario


def write_instance(directory, orders, routes, trucks=(15,), docks=1):
    """Write an instance under `directory`, and return its path.

    `orders` are (pallets, small pallets, boxes, created, due, from, to), `routes` are (from, to, km),
    `trucks` are capacities, and `docks` is the dock count of each site.
    """
    sites = sorted(
        {site for route in routes for site in route[:2]} | {site for order in orders for site in order[5:]}
    )
    instance_directory = directory / "instance_1"
    instance_directory.mkdir()
    site_columns = {
        "factory_id": sites,
        "longitude": 116 + np.arange(len(sites)) / 100,
        "latitude": 40,
        "port_num": docks,
    }
    pd.DataFrame(site_columns).to_csv(directory / "factory_info.csv", index=False)
    table = pd.DataFrame(routes, columns=["start_factory_id", "end_factory_id", "distance"])
    table.assign(time=table["distance"] * 120).to_csv(directory / "route_info.csv", index=False)
    columns = [
        "q_standard",
        "q_small",
        "q_box",
        "creation_time",
        "committed_completion_time",
        "pickup_id",
        "delivery_id",
    ]
    table = pd.DataFrame(orders, columns=columns)
    handling_s = 240 * table["q_standard"] + 120 * table["q_small"] + 60 * table["q_box"]
    ids = [f"{index:04}" for index in range(len(table))]
    table.assign(order_id=ids, load_time=handling_s, unload_time=handling_s).to_csv(
        instance_directory / "orders.csv", index=False
    )
    fleet = {"car_num": [f"V_{index}" for index in range(len(trucks))], "capacity": trucks}
    pd.DataFrame(fleet).to_csv(instance_directory / "vehicle_info.csv", index=False)
    return instance_directory


def make_instance_scenario(path, policy="consolidate"):
    """Return a scenario that runs `policy` on the instance at `path`."""
    return {"freight": {"instance": {"format": "huawei", "path": path}, "policy": policy}}
