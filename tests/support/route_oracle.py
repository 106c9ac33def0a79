"""Random route problems that use every feature, and a brute-force reference solver in plain Python."""

import math
from itertools import permutations

import numpy as np

from dispatchlab.policies.routes.problems import PROBLEM, ROUTE_STOP, Problems


def make_random_problem(seed, stop_count):
    """Return the header, stops, times and distances of a problem of `stop_count` stops, drawn with `seed`.

    The matrices are asymmetric and violate the triangle inequality.
    """
    rng = np.random.default_rng([seed, stop_count])
    size = stop_count + 1

    def draw_values(low, high, default, share=0.5):
        return np.where(rng.random(size) < share, rng.uniform(low, high, size), default)

    header = np.zeros((), PROBLEM)
    table = np.zeros(size, ROUTE_STOP)
    header["start_s"] = 100
    header["load"] = rng.integers(2)
    header["capacity"] = rng.integers(2, 6)
    header["closed"] = rng.random() < 0.5
    header["drive_weight"], header["wait_weight"] = rng.choice([0, 0.3, 1, 4], 2)
    table["earliest_s"] = draw_values(90, 100 + 15 * size, -np.inf)
    table["latest_s"] = np.maximum(table["earliest_s"], 100) + draw_values(5, 25 * size, np.inf, 0.4)
    table["due_s"] = draw_values(100, 100 + 10 * size, np.inf)
    table["late_weight"] = draw_values(0, 3, 0, 0.8)
    table["time_weight"] = draw_values(0, 1, 0, rng.choice([0, 0.5]))
    table["approach_s"] = draw_values(0, 3, 0)
    table["service_s"] = draw_values(0, 5, 0)
    table["after"] = -1
    shuffled = rng.permutation(stop_count) + 1
    for position, stop in enumerate(shuffled):
        if position and rng.random() < 0.5:
            table["after"][stop] = pickup = rng.choice(shuffled[:position])
            table["load_change"][[pickup, stop]] += [1, -1]
    times = np.where(rng.random((size, size)) < 0.04, np.inf, rng.uniform(0, 20, (size, size)))
    return header, table, times, rng.uniform(0, 20, (size, size))


def make_batch(cases):
    """Return a batch of `cases`, each of which is a result of `make_random_problem`."""
    headers = np.array([header for header, *_ in cases])
    headers["size"] = sizes = np.array([len(stops) for _, stops, *_ in cases])
    headers["first_stop"] = sizes.cumsum() - sizes
    headers["first_time"] = 2 * ((sizes**2).cumsum() - sizes**2)
    headers["first_distance"] = headers["first_time"] + sizes**2
    stops = np.concatenate([stops for _, stops, *_ in cases]).astype(ROUTE_STOP)
    legs = np.concatenate([matrix.ravel() for case in cases for matrix in case[2:]])
    return Problems(headers, stops, legs, np.zeros(len(stops), np.int32))


def make_evaluator(header, stops, times, distances):
    """Return a function from an order to its cost, infinite if it is infeasible, and each stop's time.

    `header`, `stops`, `times` and `distances` describe the problem.
    """
    header = dict(zip(PROBLEM.names, header.tolist(), strict=True))
    stops = [dict(zip(ROUTE_STOP.names, stop, strict=True)) for stop in stops.tolist()]
    times = times.tolist()
    distances = distances.tolist()

    def evaluate_order(order):
        time = header["start_s"]
        load = header["load"]
        cost = 0
        start_times = {}
        for origin, destination in zip(order, [*order[1:], 0], strict=True):
            stop = stops[destination]
            has_leg = destination != 0 or (header["closed"] and origin != 0)
            ready = time + (times[origin][destination] if has_leg else 0) + stop["approach_s"]
            start_times[destination] = start = max(ready, stop["earliest_s"])
            time = start + stop["service_s"]
            load = load + stop["load_change"]
            is_late = start > stop["latest_s"] + 1e-6 or start == math.inf
            if (
                is_late
                or load > header["capacity"]
                or (stop["after"] > 0 and stop["after"] not in start_times)
            ):
                return math.inf, start_times
            cost += header["drive_weight"] * distances[origin][destination] * has_leg + header[
                "wait_weight"
            ] * (start - ready)
            cost += stop["late_weight"] * max(0, start - stop["due_s"]) + stop["time_weight"] * start
        return cost, start_times

    return evaluate_order


def find_min_cost(case):
    """Return the minimum cost of `case` over all orders."""
    evaluate_order = make_evaluator(*case)
    return min(evaluate_order((0, *order))[0] for order in permutations(range(1, len(case[1]))))


def check_tour(tour, times, windows, service=None, pairs=(), loads=None, capacity=math.inf):
    """Assert that the closed `tour` is feasible, and reports the correct times and cost.

    The other parameters are the arguments that were given to `plan_route`.
    """
    order = tour.order
    time = windows[0][0]
    assert order[0] == 0 and sorted([*order, *tour.dropped]) == list(range(len(times)))
    legs = list(zip(order, [*order[1:], 0], strict=True))
    for (origin, destination), reported_time in zip(legs, [*tour.times[1:], tour.end], strict=True):
        time = max(
            time + (0 if service is None else service[origin]) + times[origin][destination],
            windows[destination][0],
        )
        assert time <= windows[destination][1] + 1e-6 and math.isclose(time, reported_time)
    for pickup, dropoff in pairs:
        assert {pickup, dropoff} <= set(tour.dropped) or order.index(pickup) < order.index(dropoff)
    assert loads is None or np.cumsum(np.take(loads, order)).max() <= capacity
    assert math.isclose(tour.cost, sum(times[origin][destination] for origin, destination in legs))
