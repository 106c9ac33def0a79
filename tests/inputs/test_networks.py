"""Networks from a map, points, a matrix or a log, and their speeds."""

import pandas as pd
import pytest

from tests.support.sample_tables import (
    DAY,
    find_missing_parts,
    get_input_error,
    make_location,
    make_periodic_log,
    make_street_graph,
    make_trip_log,
    run_log,
)

POINTS = pd.DataFrame(
    [{"point_id": name, **make_location(km)} for name, km in (("A", 0), ("B", 1), ("C", 3))]
)
MATRIX = pd.DataFrame(
    [("A", "B", 70, 1500), ("B", "A", 90, 1100), ("A", "C", 400, 3200), ("C", "A", 350, 3900),
     ("B", "C", 340, 2500), ("C", "B", 280, 2900)],
    columns=["origin", "destination", "time_s", "distance_m"],
)  # fmt: skip


@pytest.mark.parametrize(
    ("network", "times_s", "distances_m"),
    [
        ({}, [675, 675], [3000, 3000]),
        ({"speed_kph": 36, "circuity": 1.5}, [450, 450], [4500, 4500]),
        ({"points": POINTS, "speed_kph": 18}, [600, 600], [3000, 3000]),
        ({"points": POINTS, "matrix": MATRIX}, [400, 350], [3200, 3900]),
        ({"points": POINTS, "matrix": MATRIX.drop(columns="distance_m")}, [400, 350], [3000, 3000]),
        ({"file": make_street_graph(), "speed_kph": 36}, [300, 300], [3000, 3000]),
    ],
)
def test_network_kind_determines_times_and_distances(network, times_s, distances_m):
    result = run_log(
        make_trip_log(("08:00", 0, 3), ("09:00", 3, 0)), network, {"size": 1, "depots": [make_location(0)]}
    )
    assert (result.jobs["dropoff_s"] - result.jobs["ready_s"]).tolist() == pytest.approx(times_s, abs=0.01)
    assert result.legs.query("load > 0")["distance_m"].tolist() == pytest.approx(distances_m, abs=0.01)


def test_trips_snap_to_the_nearest_point_within_the_limit_and_take_its_id():
    jobs = run_log(make_trip_log(("08:00", 0.4, 2.8), ("08:10", 2, 0)), {"points": POINTS}).jobs
    assert jobs[["origin", "destination"]].to_numpy().tolist() == [["A", "C"]]


@pytest.mark.parametrize(
    ("network", "parts"),
    [
        ({"points": POINTS.assign(point_id=["A", "B", "A"])}, ["network.points, row 3", "'A'", "its own"]),
        ({"points": POINTS.assign(point_id=["A", "", "C"])}, ["row 2", "point_id is empty"]),
        ({"points": POINTS.assign(lat=[40, 95, 40])}, ["row 2", "lat is '95'", "decimal degrees"]),
        ({"points": POINTS.head(0)}, ["0 points"]),
        ({"points": POINTS, "matrix": MATRIX.head(5)}, ["network.matrix", "from C to B", "every pair"]),
        ({"points": POINTS, "matrix": MATRIX.replace("C", "D")}, ["row 4", "'D'", "network.points"]),
        ({"points": POINTS, "matrix": MATRIX.replace(90, -90)}, ["row 2", "'-90'", "zero or more"]),
        ({"points": POINTS, "matrix": MATRIX.replace(90, 10**9)}, ["limit is 72", "seconds"]),
        ({"points": POINTS, "matrix": pd.concat([MATRIX, MATRIX])}, ["row 7", "one row"]),
        ({"points": POINTS, "matrix": pd.DataFrame({"A": [0]})}, ["columns origin, destination, time_s"]),
        ({"matrix": MATRIX}, ["needs 'points'"]),
        ({"points": POINTS, "city": "on"}, ["both 'city' and 'points'"]),
        ({"file": POINTS}, ["network.file is a table", "network.points"]),
    ],
)
def test_invalid_network_error_names_source_value_and_remedy(network, parts):
    assert not find_missing_parts(get_input_error(make_periodic_log(2), network), *parts)


def make_timed_log():
    """Return trips of 2 km that take 600 s after 08:00 and 300 s after 14:00, and one outlier."""
    starts = [*pd.date_range(f"{DAY} 08:00", periods=400, freq="6s")]
    starts += [start + pd.Timedelta("6h") for start in starts]
    durations = pd.to_timedelta([600] * 400 + [300] * 399 + [13_000], unit="s")
    log = make_trip_log(*((start, 0, 2) for start in starts)).rename(columns={"request_time": "pickup_time"})
    return log.assign(dropoff_time=log["pickup_time"] + durations)


@pytest.mark.parametrize("network", [{"file": make_street_graph()}, {}], ids=["map", "no map"])
def test_speeds_are_fitted_to_log_durations_by_hour(network):
    result = run_log(make_timed_log(), network, lead_in="0s")
    assert result.jobs["direct_s"][:400].tolist() == pytest.approx([600] * 400, rel=0.02)
    assert result.jobs["direct_s"][400:].tolist() == pytest.approx([300] * 400, rel=0.02)
    assert "799 trips" in result.about["inputs"]["Speeds"]


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (make_timed_log(), {"calibrate": False}),
        (make_timed_log().drop(columns="dropoff_time"), {}),
        (make_timed_log()[:19], {}),
    ],
)
def test_speeds_default_to_urban_without_enough_durations(log, settings):
    result = run_log(log, {"file": make_street_graph(), **settings})
    assert "urban speeds" in result.about["inputs"]["Speeds"]
    assert 12 < result.metrics["rides"]["mean_speed_kph"] < 28


def test_explicit_speed_overrides_log_durations():
    assert run_log(make_timed_log()).metrics["rides"]["mean_speed_kph"] == pytest.approx(36)
