"""Readers of the published routing instances, which the benchmark shares."""

import numpy as np
import pandas as pd


def read_tsptw_instances(directory):
    """Yield the name, `plan_route` arguments and best-known cost of each instance in `directory`."""
    for name, best_cost in pd.read_csv(directory / "best-known.csv").itertuples(index=False):
        size, *numbers = (directory / name).read_text().split()
        times, windows = np.split(np.array(numbers, float), [int(size) ** 2])
        yield name, {"times": times.reshape(int(size), -1), "windows": windows.reshape(-1, 2)}, best_cost


def read_lilim_routes(directory):
    """Yield the name, `plan_route` arguments and cost of each best-known route in `directory`.

    A route's stops are sorted by node number.
    """
    for file in sorted(directory.glob("*.txt")):
        capacity = float(file.read_text().split()[1])
        table = np.loadtxt(file, skiprows=1)
        lines = file.with_suffix(".sol").read_text(encoding="latin-1").splitlines()
        for index, line in enumerate(line for line in lines if line.startswith("Route")):
            route = [0, *map(int, line.split(":")[1].split())]
            nodes = sorted(route)
            _, x, y, loads, earliest, latest, service, pickups, _ = table[nodes].T
            times = np.hypot(x[:, None] - x, y[:, None] - y)
            pairs = [(nodes.index(pickup), node) for node, pickup in enumerate(pickups) if pickup]
            order = np.searchsorted(nodes, route)
            problem = {"times": times, "windows": np.column_stack([earliest, latest]), "service": service}
            problem |= {"pairs": pairs, "loads": loads, "capacity": capacity}
            yield f"{file.stem} route {index + 1}", problem, times[order, np.roll(order, -1)].sum()
