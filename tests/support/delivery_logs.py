"""A simulated delivery log whose true stage times are known."""

import numpy as np
import pandas as pd

from dispatchlab.predictors.delivery_features import Deliveries, Timeline

DEGREE_M = 111_195


def simulate_deliveries(row_count, seed=0):
    """Return `row_count` deliveries, their timeline, and the true median of each stage.

    `seed` changes the orders, but not the couriers, stores or customers.
    """
    population_rng = np.random.default_rng(99)
    rng = np.random.default_rng(seed)
    speed_mps = population_rng.uniform(3, 9, 20)
    cooking_s = population_rng.uniform(300, 1500, 12)
    handover_s = population_rng.uniform(30, 400, 30)
    sites = population_rng.uniform(-0.03, 0.03, (12, 2))
    courier, store, customer = (rng.integers(count, size=row_count) for count in (20, 12, 30))
    pickup = sites[store] + (-0.1, -1.3)
    dropoff, start = (pickup + rng.normal(0, spread, (row_count, 2)) for spread in (0.02, 0.01))
    load = rng.integers(0, 8, row_count)
    medians_s = {
        "to_store": 60 + np.hypot(*(start - pickup).T) * DEGREE_M / speed_mps[courier],
        "store_wait": 60 + cooking_s[store] / 4 + 40 * load,
        "drive": 60 + np.hypot(*(dropoff - pickup).T) * DEGREE_M / speed_mps[courier],
        "handover": handover_s[customer],
        "kitchen": cooking_s[store] + 90 * load,
    }
    durations_s = {
        stage: np.rint(time_s * rng.lognormal(0, 0.2, row_count)) for stage, time_s in medians_s.items()
    }
    requested_s = np.cumsum(rng.integers(1, 300, row_count)).astype(float)
    unassigned_s = rng.integers(0, 300, row_count)
    steps_s = [
        unassigned_s,
        *(durations_s[stage] for stage in ("to_store", "store_wait", "drive", "handover")),
    ]
    assigned_s, at_store_s, *later_s = requested_s + np.cumsum(steps_s, axis=0)
    columns = {"courier": courier, "store": store, "customer": customer, "store_load": load}
    columns |= {"unassigned_s": unassigned_s, "courier_lon": start[:, 0], "courier_lat": start[:, 1]}
    timeline = Timeline(requested_s, assigned_s, at_store_s, requested_s + durations_s["kitchen"], *later_s)
    medians_s["to_customer"] = medians_s.pop("drive") + medians_s["handover"]
    return Deliveries(requested_s, *pickup.T, *dropoff.T, **columns), timeline, medians_s


def simulate_delivery_table(row_count, seed=0):
    """Return the log of `simulate_deliveries(row_count, seed)` as a table in which every cell is text."""
    deliveries, timeline, _ = simulate_deliveries(row_count, seed)
    columns = {
        "order_id": np.arange(row_count),
        "driver_id": deliveries.courier,
        "user_id": deliveries.customer,
    }
    columns |= {"store_id": deliveries.store, "store_load": deliveries.store_load}
    for event, time_s in timeline._asdict().items():
        name = event.replace("requested", "request").removesuffix("_s") + "_time"
        columns[name] = pd.Timestamp("2025-03-14 18:00") + pd.to_timedelta(time_s, unit="s")
    for name in ("pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat", "courier_lon", "courier_lat"):
        columns[name.replace("courier", "driver")] = getattr(deliveries, name).round(5)
    return pd.DataFrame(columns).astype(str)
