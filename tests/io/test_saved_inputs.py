"""A result directory holds only the input data that was used, and only as long as the result."""

import geopandas
import pandas as pd
import pytest
import shapely

import dispatchlab
from tests.support.sample_tables import (
    KM,
    LAT,
    LON,
    make_location,
    make_periodic_log,
    make_scenario,
    make_street_graph,
)

SECRET = "555-0199"


def run_scenario(values, output_directory):
    return dispatchlab.run(values, out=output_directory, report=False)


def read_inputs(directory):
    """Return the text of all saved inputs in `directory`."""
    return "".join(
        pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        for path in directory.glob("input-*")
    )


def build_graph():
    graph = make_street_graph()
    graph.graph["owner"] = graph.nodes[100]["phone"] = graph.edges[100, 101, 0]["resident"] = SECRET
    graph.edges[101, 102, 0]["maxspeed"] = "10"
    return graph


def build_zone_scenario():
    boxes = [shapely.box(LON - KM, LAT + km * KM, LON + KM, LAT + (km + 2) * KM) for km in (0, 2)]
    zones = geopandas.GeoDataFrame(
        {"zone": [1, 2], "manager": SECRET}, ["a", SECRET], geometry=boxes, crs=4326
    )
    zones.attrs["phone"] = SECRET
    log = make_periodic_log(8)[["request_time"]].assign(pickup_zone=1, dropoff_zone=2, phone=SECRET)
    return make_scenario(log, {"file": make_street_graph()}, zones=zones)


LOG = make_periodic_log(8).assign(phone=SECRET, order_id=range(8))
ROSTER = pd.DataFrame({"driver_id": ["a"], "licence": SECRET, "shift_start": "07:00", "shift_end": "20:00"})
POINTS = pd.DataFrame([make_location(km) | {"resident": SECRET} for km in range(5)]).rename_axis("point_id")
SCENARIOS = {
    "log": make_scenario(LOG),
    "index": make_scenario(LOG.set_index(["order_id", "phone"])),
    "renamed": make_scenario(LOG.rename(columns={"request_time": "t"}), columns={"request_time": "t"}),
    "roster and points": make_scenario(LOG, {"points": POINTS}, {"file": ROSTER}),
    "graph": make_scenario(LOG, {"file": build_graph()}),
    "zones": build_zone_scenario(),
    "variant": make_scenario(LOG)
    | {"variants": {"a": {}, "b": {"rides.demand.file": LOG.assign(mail=SECRET)}}},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_saved_inputs_hold_no_unused_data_and_reproduce_the_run(tmp_path, name):
    first = run_scenario(SCENARIOS[name], tmp_path / "first")
    saved = read_inputs(tmp_path / "first")
    assert "2025-03-14" in saved
    assert SECRET not in saved
    run_scenario(tmp_path / "first/scenario.yaml", tmp_path / "first")
    run_scenario(tmp_path / "first/scenario.yaml", tmp_path / "second")
    run_scenario(make_scenario(make_periodic_log(2)), tmp_path / "first")
    assert len(list(tmp_path.glob("first/input-*"))) == 1
    rerun = run_scenario((tmp_path / "second").rename(tmp_path / "moved") / "scenario.yaml", None)
    pd.testing.assert_frame_equal(rerun.jobs, first.jobs)


def test_study_saves_only_used_columns(tmp_path):
    options = {"workers": 1, "replications": 2, "report": False}
    first = dispatchlab.compare(SCENARIOS["variant"], out=tmp_path, **options)
    assert SECRET not in read_inputs(tmp_path)
    rerun = dispatchlab.compare(tmp_path / "scenario.yaml", out=tmp_path, **options)
    pd.testing.assert_frame_equal(rerun.replications, first.replications)


def test_init_saves_only_used_data(tmp_path):
    path = dispatchlab.init(LOG, build_graph(), roster=ROSTER, out=tmp_path / "scenario.yaml")
    assert len(list(tmp_path.glob("input-*"))) == 3
    assert SECRET not in read_inputs(tmp_path)
    assert dispatchlab.run(path).metrics["rides"]["jobs"] == 8


def test_failed_init_saves_nothing(tmp_path):
    with pytest.raises(dispatchlab.InputError):
        dispatchlab.init(LOG.drop(columns="pickup_lat"), out=tmp_path / "scenario.yaml")
    assert not list(tmp_path.iterdir())
