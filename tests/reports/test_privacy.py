"""A report holds nothing finer than a junction or a 250 m cell, no person's id and no absolute path."""

import base64
import gzip
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import dispatchlab
from dispatchlab.reports import presenter
from dispatchlab.reports.redaction import redact_paths
from dispatchlab.reports.replay import encode_replay
from dispatchlab.roads.drawing import CELL_DEGREES
from tests.support.city_scenario import build_city_scenario
from tests.support.sample_tables import LAT, LON, make_periodic_log, make_scenario

STUDY_OPTIONS = {"workers": 1, "replications": 2}


def build_log(row_count=120):
    generator = np.random.default_rng(0)
    log = make_periodic_log(row_count, every="20s").assign(
        user_id=[f"rider-{index % 7}" for index in range(row_count)]
    )
    for end in ("pickup", "dropoff"):
        log[f"{end}_lon"] = LON + generator.uniform(0, 0.02, row_count)
        log[f"{end}_lat"] = LAT + generator.uniform(0, 0.02, row_count)
    return log


def build_scenario(network_kind):
    log = build_log()
    points = log[["pickup_lon", "pickup_lat"]].set_axis(["lon", "lat"], axis=1).rename_axis("point_id")
    network = {"speed_kph": 36} | ({"points": points} if network_kind == "points" else {})
    return make_scenario(log, network, {"size": 5}) | {"variants": {"a": {}, "b": {"rides.fleet.size": 8}}}


def move_within_cells(result):
    """Return `result` with every position moved halfway to the centre of its cell."""

    def move_points(lon, lat):
        centre_lon, centre_lat = result.map.coarsen_points(np.asarray(lon), np.asarray(lat))
        return (lon + centre_lon) / 2, (lat + centre_lat) / 2

    def move_rows(table, prefix=""):
        names = f"{prefix}lon", f"{prefix}lat"
        return table.assign(**dict(zip(names, move_points(*(table[name] for name in names)), strict=True)))

    lon, lat = move_points(result.map.lon, result.map.lat)
    changes = {"map": result.map._replace(lon=lon, lat=lat), "by_area": move_rows(result.by_area)}
    if result.KIND == "run":
        changes["jobs"] = move_rows(move_rows(result.jobs, "pickup_"), "dropoff_")
    return replace(result, **changes)


@pytest.mark.parametrize("network_kind", ["none", "points"])
def test_replay_holds_only_cells(network_kind):
    packed = encode_replay(dispatchlab.run(build_scenario(network_kind)))
    node_count = dict(packed["columns"])["xStep"]
    planes = np.frombuffer(gzip.decompress(base64.b64decode(packed["data"])), np.uint8)[: 8 * node_count]
    steps_m = planes.reshape(2, 4, -1).transpose(0, 2, 1).copy().view("<i4")[..., 0]
    assert 20 < node_count <= 80  # The area is 7 by 9 cells, and has 120 or 240 addresses.
    assert pdist(steps_m.cumsum(axis=1).T, "chebyshev").min() >= 249


def test_page_does_not_depend_on_positions_within_cells():
    values = build_scenario("none")
    for result in (dispatchlab.run(values), dispatchlab.compare(values, **STUDY_OPTIONS)):
        page = presenter.render_page(result)
        assert presenter.render_page(move_within_cells(result)) == page
        assert "rider-" not in page
    cell_rows = result.map.lat / CELL_DEGREES
    assert cell_rows == pytest.approx(cell_rows.round(), abs=1e-6)  # A study saves no address.


def test_run_saves_no_address_from_outside_its_window():
    log = build_log()
    result = dispatchlab.run(make_scenario(log, start="08:00", end="08:05", lead_in="0s"))
    assert len(result.jobs) == 15
    assert sorted(result.map.lon) == sorted(log.loc[:14, ["pickup_lon", "dropoff_lon"]].to_numpy().ravel())


def test_stored_map_has_no_padding_bytes(tmp_path):
    dispatchlab.run(build_city_scenario(), out=tmp_path, report=False)
    with np.load(tmp_path / "map.npz") as arrays:
        roads = arrays["roads"]
    assert len(roads)
    assert roads.itemsize == sum(roads[field].itemsize for field in roads.dtype.names)


def test_sweep_report_holds_no_absolute_path(tmp_path):
    paths = [tmp_path / directory / "log.csv" for directory in ("Jane Doe", "other")]
    for path, row_count in zip(paths, (10, 20), strict=True):
        path.parent.mkdir()
        build_log(row_count).to_csv(path)
    vary = {"rides.demand.file": list(map(str, paths))}
    dispatchlab.sweep(make_scenario(paths[0]), vary, out=tmp_path / "out", **STUDY_OPTIONS)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "log.csv (2)" in page
    assert "Jane" not in page
    assert tmp_path.name not in page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Agent (weights /home/Jane Doe/w.json, rate 3 km/h)", "Agent (weights w.json, rate 3 km/h)"),
        (
            "rides.policy={name: /srv/a (old)/p.py:P, data: ~/d/x.csv}",
            "rides.policy={name: p.py:P, data: x.csv}",
        ),
        (r"file=C:\Users\jane\log.csv; \\host\share\b.csv", "file=log.csv; b.csv"),
        ("file:///home/jane/a.db", "a.db"),
        ("https://a.example/b, </b>, 16 km/h, Europe/Paris, data/log.csv, a / b, 5%/day", None),
    ],
)
def test_only_absolute_paths_are_shortened(text, expected):
    result = dispatchlab.run(make_scenario(make_periodic_log(2)))
    result = redact_paths(replace(result, about={"fact": text}, jobs=result.jobs.assign(reason=text)))
    assert {result.about["fact"], *result.jobs["reason"]} == {expected or text}


def test_rebuilt_report_of_released_result_holds_no_absolute_path(shared, tmp_path):
    directory = shutil.copytree(shared / "released/0.1.0/results/capacity", tmp_path / "result")
    about = directory / "about.json"
    about.write_text(about.read_text().replace("with rebalancing", "from /home/jane/weights.json"))
    assert "from weights.json" in dispatchlab.report(directory).read_text(encoding="utf-8")


def test_destination_report_shows_places_in_cells():
    places = dispatchlab.train("destination", build_log(), model="bayes").about["places"]
    assert len(places) > 3
    assert not (places[["east_m", "north_m"]] % 250).any(axis=None)


def test_tree_report_and_model_hold_no_unused_personal_values(tmp_path):
    index = np.arange(400)
    log = pd.DataFrame(
        {"customerId": [f"cust-{each % 4}" for each in index], "pickup_lat": LAT + index / 7001}
    )
    log["phone"] = [f"555-01{each // 4 % 5}" for each in index]
    log["hired"] = np.where((index % 4 > 0) & (index > 101), "yes", "no")
    dispatchlab.train("truck-push", log, label="hired", out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "customerId = #1" in page
    assert "cust-" not in page
    assert set(re.findall(r"pickup_lat \S+ ([\d.]+)", page)) == {"40.71"}
    with np.load(tmp_path / "model.npz") as arrays:
        assert b"555" not in arrays["names"].item()
    assert dispatchlab.predict(tmp_path, log).table["prediction"].tolist() == log["hired"].tolist()
