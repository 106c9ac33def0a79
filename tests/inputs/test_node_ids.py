"""Logs whose trips start and end at ids of the network's nodes."""

import math

import pandas as pd
import pytest

import dispatchlab
from dispatchlab.inputs.traffic.drive_log import DriveLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.training.eta import read_drives
from tests.support.sample_tables import LAT, LON, get_input_error, make_scenario, make_street_graph, run_log

STREET = {"file": make_street_graph(), "speed_kph": 36}


def make_log(origins, destinations, headers=("origin", "destination")):
    times = pd.date_range("2025-03-14 08:00", periods=len(origins), freq="30min")
    return pd.DataFrame({"request_time": times, headers[0]: origins, headers[1]: destinations})


@pytest.mark.parametrize("headers", [("origin", "destination"), ("from_node", "to_node"), ("start", "end")])
def test_trips_run_between_named_junctions(headers):
    columns = {"pickup_node": "start", "dropoff_node": "end"} if "start" in headers else {}
    jobs = run_log(make_log([100, 105], [105, 103], headers), STREET, columns=columns).jobs
    assert (jobs["dropoff_s"] - jobs["pickup_s"]).tolist() == pytest.approx([500, 200], abs=0.1)


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_unknown_node_is_skipped(service):
    log = make_log([100, 101, 7], [105, 103, 104]).assign(weight_t=1)
    check_result = dispatchlab.check(
        {"network": STREET, service: {"demand": {"file": log}, "fleet": {"size": 1}}}
    )
    assert check_result.skipped.to_numpy().tolist() == [[service, "an unknown node", 1]]
    assert check_result.demand[["jobs", "snap_max_m"]].to_numpy().tolist() == [[2, 0]]


def test_coincident_points_stay_distinct():
    points = pd.DataFrame({"point_id": ["007", "B"], "lon": LON, "lat": LAT})
    matrix = pd.DataFrame({"origin": ["007", "B"], "destination": ["B", "007"], "time_s": [300, 700]})
    log = make_log(["007", "B"], ["B", "007"], ("pickup_zone", "dropoff_zone"))
    jobs = run_log(log, {"points": points, "matrix": matrix}).jobs
    assert (jobs["dropoff_s"] - jobs["pickup_s"]).tolist() == pytest.approx([300, 700], abs=0.1)


def test_zone_ids_are_not_junction_ids():
    assert "looks like a zone" in get_input_error(
        make_log([100], [105], ("PULocationID", "DOLocationID")), STREET
    )


def test_node_ids_require_a_network():
    assert "network.file or network.points" in get_input_error(make_log([0], [0]))


def test_traffic_log_accepts_node_ids():
    log = make_log([100] * 30, [105] * 30, ("pickup_node", "dropoff_node"))
    log = log.assign(pickup_time=log["request_time"], duration_s=1000)
    values = make_scenario(log.drop(columns="duration_s").head(1), {"file": make_street_graph()}) | {
        "traffic": {"log": log}
    }
    jobs = dispatchlab.run(values).jobs
    assert jobs["dropoff_s"][0] - jobs["pickup_s"][0] == pytest.approx(1000, rel=0.15)


def test_init_accepts_points(tmp_path):
    points = pd.DataFrame({"point_id": ["A", "B"], "lon": LON, "lat": [LAT, LAT + 0.01]})
    points.to_csv(tmp_path / "points.csv")
    path = dispatchlab.init(make_log(["A"], ["B"]), network=tmp_path / "points.csv", out=tmp_path / "s.yaml")
    assert dispatchlab.check(path).demand["jobs"].tolist() == [1]


def test_init_accepts_map_nodes(tmp_path, shared):
    path = dispatchlab.init(*(shared / "cases/node-id-demand").iterdir(), out=tmp_path / "s.yaml")
    assert dispatchlab.check(path).demand[["jobs", "snap_max_m"]].to_numpy().tolist() == [[3, 0]]


def test_eta_training_log_accepts_node_ids():
    log = make_log([100] * 30, [105] * 30, ("pickup_node", "dropoff_node"))
    log = log.assign(pickup_time=log["request_time"], duration_s=1000)
    drives = DriveLog.read(log, ReadOptions(), "train", requires_durations=True)
    logged, _, skipped = read_drives(drives, build_road_network(load_streets(make_street_graph())))
    assert skipped == {}
    ends_km = logged.recorded.drives.departures["ends_km"][0]
    assert math.dist(ends_km[:2], ends_km[2:]) == pytest.approx(5, abs=0.05)
