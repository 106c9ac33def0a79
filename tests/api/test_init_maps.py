"""`init` with maps whose junctions are far apart."""

import pytest

import dispatchlab


@pytest.mark.parametrize(
    "map_file", ["json-map/network.json", "old-osmnx-xml/map.xml", "old-osmnx-xml/map.osm"]
)
def test_init_keeps_trips_beside_the_long_roads_of_a_coarse_map(shared, tmp_path, map_file):
    path = shared / "cases" / map_file
    scenario = dispatchlab.init(path, path.with_name("trips.csv"), out=tmp_path / "scenario.yaml")
    check = dispatchlab.check(scenario)
    assert check.demand["jobs"].tolist() == [3]
    assert "junctions" in check.inputs["Network"]
