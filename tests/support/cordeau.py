"""Generated dial-a-ride instances, and a checker of a run's tables that shares no code with the product."""

import math

import numpy as np

TOLERANCE_MIN = 1e-5


def write_instance(path, vehicle_count, request_count, seed, max_party=1):
    """Write an instance with the recipe of Cordeau (2006): set a, or set b if `max_party` is above 1."""
    generator = np.random.default_rng(seed)
    horizon = max(240, 60 * request_count // vehicle_count)
    sizes = generator.integers(1, max_party + 1, request_count)
    service = sizes if max_party > 1 else np.full(request_count, 3)
    starts = generator.integers(0, horizon - 74, request_count)
    lines = [
        f"{vehicle_count} {2 * request_count} {horizon} {max(3, max_party)} {45 if max_party > 1 else 30}"
    ]
    lines.append(f"0 0 0 0 0 0 {horizon}")
    for node in range(2 * request_count):
        is_dropoff, request = divmod(node, request_count)
        start = starts[request] + 30 * is_dropoff
        window = f"{start} {start + 15}" if is_dropoff == (request < request_count / 2) else "0 1440"
        x, y = generator.uniform(-10, 10, 2)
        lines.append(
            f"{node + 1} {x:.3f} {y:.3f} {service[request]} {sizes[request] * (1 - 2 * is_dropoff)} {window}"
        )
    path.write_text("\n".join(lines))
    return path


def check_solution(path, jobs, legs):
    """Assert that the served `jobs` and the `legs` keep every limit in `path`. Return the distance."""
    header, *rows = (
        [float(field) for field in line.split()] for line in path.read_text().strip().splitlines()
    )
    vehicle_count, _, max_route, capacity, max_ride = header
    request_count = (len(rows) - 1) // 2
    closing = rows[-1][6] if len(rows) % 2 == 0 else rows[0][6]
    served = jobs[jobs["status"] == "delivered"]
    assert served["vehicle_id"].nunique() <= vehicle_count
    distance = 0.0
    for vehicle_id, rides in served.groupby("vehicle_id"):
        visits = []
        for ride in rides.itertuples():
            node = int(ride.job_id)
            visits += [(ride.pickup_s / 60, node), (ride.dropoff_s / 60, node + request_count)]
            assert (ride.dropoff_s - ride.pickup_s) / 60 - rows[node][3] <= max_ride + TOLERANCE_MIN
        own_legs = legs[legs["vehicle_id"] == vehicle_id]
        depart, arrive = own_legs["depart_s"].min() / 60, own_legs["arrive_s"].max() / 60
        assert depart >= rows[0][5] and arrive <= closing + TOLERANCE_MIN
        assert arrive - depart <= max_route + TOLERANCE_MIN
        previous, free, load = 0, depart, 0
        for time, node in [*sorted(visits), (arrive, 0)]:
            _, x, y, service, load_change, earliest, latest = rows[node]
            length = math.dist(rows[previous][1:3], (x, y))
            load += load_change
            assert time >= free + length - TOLERANCE_MIN
            assert earliest - TOLERANCE_MIN <= time <= latest + TOLERANCE_MIN
            assert 0 <= load <= capacity
            previous, free, distance = node, time + service, distance + length
    assert math.isclose(legs["distance_m"].sum() / 1000, distance, abs_tol=1e-6)
    return distance
