"""ETA models that are trained on logs by zone."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import dispatchlab
from dispatchlab import InputError
from tests.support import eta_grid
from tests.support.simulation_factory import build_ride_scenario, get_node_position

ENDS = ("pickup", "dropoff")


def make_zones():
    """Return 25 zones that each hold two by two junctions of the grid."""
    corners = [20 * row + 2 * column for row in range(5) for column in range(5)]
    outlines = [
        shapely.multipoints(
            np.transpose(get_node_position(corner + np.array([0, 1, 10, 11])))
        ).convex_hull.buffer(0.001)
        for corner in corners
    ]
    return geopandas.GeoDataFrame({"LocationID": range(1, 26)}, geometry=outlines, crs=4326)


def convert_to_zones(log):
    """Return `log` with the columns of New York's ride-hailing logs."""
    zones = make_zones()
    ids = [
        zones.sindex.nearest(shapely.points(log[f"{end}_lon"], log[f"{end}_lat"]), return_all=False)[1] + 1
        for end in ENDS
    ]
    times = {f"{end}_datetime": log[f"{end}_time"] for end in ENDS}
    return pd.DataFrame({**times, "PULocationID": ids[0], "DOLocationID": ids[1]})


def train_model(log, **options):
    options = {"zones": make_zones(), "model": "route", "report": False} | options
    return dispatchlab.train("eta", log, network=eta_grid.get_graph(), **options)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train_model(convert_to_zones(eta_grid.simulate_trip_log(2000)), out=directory, report=True)
    return directory


def test_model_from_zones_predicts_true_times_between_junctions(model_directory):
    log = eta_grid.simulate_trip_log(400, seed=1, noise=0)
    mape = pd.read_csv(model_directory / "accuracy.csv").set_index("model")["mape"]
    # Exact ends are more informative than the zones of the held-out trips.
    assert (
        eta_grid.compute_mape(log, dispatchlab.predict(model_directory, log).table["eta_s"]) < mape["route"]
    )
    assert mape["route"] < min(mape["one speed"], mape["zone pair"])


def test_held_out_durations_do_not_reach_their_etas():
    log = convert_to_zones(eta_grid.simulate_trip_log(500))
    log = log[log["dropoff_datetime"] > log["pickup_datetime"]].reset_index(drop=True)
    changed = log.copy()
    changed.loc[len(log) - 60 :, "dropoff_datetime"] += pd.to_timedelta(np.arange(60) * 20, "s")
    original, other = (train_model(table).held_out for table in (log, changed))
    assert (original["took_s"] != other["took_s"]).sum() > 50
    pd.testing.assert_frame_equal(original.drop(columns="took_s"), other.drop(columns="took_s"))


def test_prediction_by_zone_needs_no_zone_file_and_ignores_other_rows(model_directory):
    log = eta_grid.simulate_trip_log(200, seed=2, noise=0)
    table = convert_to_zones(log).drop(columns="dropoff_datetime")
    eta_s = dispatchlab.predict(model_directory, table).table["eta_s"]
    assert eta_grid.compute_mape(log, eta_s) < 0.25
    table.loc[0, "PULocationID"] = 99
    prediction = dispatchlab.predict(model_directory, table[:5])
    assert prediction.blank_rows == {"an unknown zone": 1}
    assert list(prediction.table["eta_s"][1:]) == list(eta_s[1:5])


def test_model_from_zones_quotes_rides_in_scenario(model_directory):
    """From junction 0 to 90 is nine blocks that each truly take 250 s, and 100 s on the network."""
    scenario = build_ride_scenario(eta_grid.get_graph(), [(600, 0, 90)], [0])
    job = dispatchlab.run(scenario | {"predictors": {"eta": model_directory}}).jobs.iloc[0]
    assert job["quoted_dropoff_s"] - job["quoted_pickup_s"] > 1400


@pytest.mark.parametrize(
    ("is_by_zone", "options", "message"),
    [
        (True, {"zones": None}, "PULocationID looks like a zone. Give the zones' polygons as --zones"),
        (True, {"zones": "missing.zip"}, "--zones is missing.zip, which is no file"),
        (True, {"zone_id": "Location"}, "--zone-id is 'Location'"),
        (True, {"zones": None, "zone_id": "LocationID"}, "there are no zones"),
        (False, {}, "no column for 'pickup_zone'"),
    ],
)
def test_invalid_zones_error_names_option(is_by_zone, options, message):
    log = eta_grid.simulate_trip_log(100)
    with pytest.raises(InputError, match=message):
        train_model(convert_to_zones(log) if is_by_zone else log, **options)
