"""Stops against door-to-door vans, and depot routes. Prints a Markdown table.

python -m benchmarks.operations [CASE]...
"""

import argparse
import time
from collections.abc import Iterator

import dispatchlab
from benchmarks.measuring import DATA, SCENARIOS, Row, run_cases

GROCERY = SCENARIOS / "grocery.yaml"
TARGET = "rides.served_share >= 0.95"
VARIANTS = {
    "door to door": {},
    "stops": {"rides.stops": {"spacing_m": 250}},
    "nearest stops": {"rides.stops": {"spacing_m": 250, "walk_weight": 1000}},
}
VANS = {
    "network": {"file": DATA / "maps/manhattan.graphml", "speed_kph": 18, "max_snap_m": 250},
    "traffic": "none",
    "rides": {
        "demand": {"file": DATA / "nyc/yellow-2015-01-15-sample.csv"},
        "fleet": {"size": 70, "capacity": 8},
        "policy": "pool",
    },
    "variants": VARIANTS,
    "study": {"targets": [TARGET], "growth": [], "roster": "off", "primary": "served_share"},
}
_MEASURES = {
    "served_share": ("served", 100, "points"),
    "walk_mean_s": ("walk", 1, "s"),
    "trip_mean_s": ("trip from door to door", 1, "s"),
    "vehicle_km": ("distance driven", 1, "km"),
}


def _compare_stops(_: object) -> Iterator[Row]:
    """Size each variant's fleet, and compare the variants on common draws with the door-to-door fleet."""
    study = dispatchlab.capacity(VANS, workers=1, report=False)
    for row in study.sizes.to_dict("records"):
        yield Row(
            f"{row['variant']}: vans for {TARGET}",
            f"{row['fleet_size']}: served {row['rides.served_share']:.1%}, "
            f"walk {row['rides.walk_mean_s']:.0f} s, trip {row['rides.trip_mean_s']:.0f} s, "
            f"{row['rides.vehicle_km']:,.0f} km, cost {row['rides.cost_per_job']:.2f} a trip",
        )
    overrides = {"rides.fleet.size": study.fleet_size}
    table = dispatchlab.compare(VANS, overrides=overrides, workers=1, report=False).comparison
    for row in table.to_dict("records"):
        if measure := _MEASURES.get(row["metric"].removeprefix("rides.")):
            name, scale, unit = measure
            mean, low, high = (scale * row[column] for column in ("difference", "ci_low", "ci_high"))
            yield Row(
                f"{row['variant']}, with {study.fleet_size} vans: change in {name}",
                f"{mean:+,.1f} {unit} ({low:+,.1f} to {high:+,.1f})",
            )
    for name, overrides in VARIANTS.items():
        run = dispatchlab.run(VANS, overrides=overrides)
        yield Row(f"{name}: simulation", f"{run.metrics['simulation_cpu_s']:.1f} CPU s")


def _run_grocery(_: object) -> Iterator[Row]:
    run = dispatchlab.run(GROCERY)
    jobs = run.jobs
    last_nodes = run.legs.sort_values("arrive_s").groupby("vehicle_id")["destination"].last()
    is_in_slot = jobs["dropoff_s"].between(jobs["delivery_start_s"], jobs["promised_s"])
    yield Row("Orders inside their slots", f"{is_in_slot.sum()} of {len(jobs)}")
    yield Row(
        "Vans that end at the depot", f"{last_nodes.isin(jobs['origin']).sum()} of {len(last_nodes)} used"
    )
    yield Row("Distance driven", f"{run.metrics['freight']['vehicle_km']:.1f} km")
    yield Row("Simulation", f"{run.metrics['simulation_cpu_s']:.1f} CPU s")


def _size_grocery_fleet(_: object) -> Iterator[Row]:
    started_s = time.process_time()
    overrides = {"study.targets": ["freight.on_time_share >= 0.98"]}
    study = dispatchlab.capacity(GROCERY, overrides=overrides, workers=1, report=False)
    for row in study.sizes.to_dict("records"):
        yield Row(
            f"Vans for 98% on time, demand {row['growth']:+.0%}",
            f"{row['fleet_size']}, at {row['freight.cost_per_job']:.2f} an order",
        )
    yield Row("Study", f"{study.about['simulations']} runs, {time.process_time() - started_s:.0f} CPU s")


CASES = {"stops": _compare_stops, "grocery": _run_grocery, "grocery-capacity": _size_grocery_fleet}

if __name__ == "__main__":
    run_cases(CASES, argparse.ArgumentParser(description=__doc__))
