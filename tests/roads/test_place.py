"""`network.place`, against local mocks of Nominatim and Overpass."""

import osmnx
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.roads.building import load_streets
from tests.support import osm_town
from tests.support.osm_server import OUTLINE, create_overpass_response


def test_place_gives_same_roads_as_map_file(server):
    assert osm_town.list_road_ends(load_streets("Smalltown")) == osm_town.ROADS


def test_motorway_tagged_two_way_stays_two_way(server):
    server.roads = create_overpass_response(
        [(nodes, {"oneway": "no"} | tags) for nodes, tags in osm_town.WAYS]
    )
    assert osm_town.list_road_ends(load_streets("Smalltown")).count((2, 12)) == 2


def test_place_is_downloaded_once_and_writes_only_to_cache(server, tmp_path):
    settings = dict(vars(osmnx.settings))
    for _ in range(2):
        assert len(load_streets("Smalltown").node_ids) == 6
    assert server.calls == 2
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
    assert vars(osmnx.settings) == settings


def test_scenario_runs_on_downloaded_place(server):
    rides = {"demand": {"generate": {"requests": 20}}, "fleet": {"size": 5}}
    run = dispatchlab.run({"network": {"place": "Smalltown"}, "rides": rides})
    assert run.metrics["rides"]["served_share"] > 0.8


@pytest.mark.parametrize(
    "responses",
    [
        {"places": []},
        {"places": [OUTLINE | {"geojson": {"type": "Point", "coordinates": [10, 20]}}]},
        {"places": None},
        {"roads": {"elements": []}},
        {"roads": None},
        {
            "roads": create_overpass_response(
                osm_town.WAYS[:4], remark="runtime error: Query timed out after 181 seconds."
            )
        },
    ],
    ids=["unknown", "a point", "geocoder down", "no roads", "Overpass down", "partial map"],
)
def test_failed_download_error_names_place_and_remedy(server, responses):
    vars(server).update(responses)
    with pytest.raises(InputError, match=r"network\.place is 'Smalltown'.*give a map as network\.file"):
        load_streets("Smalltown")


def test_failed_download_is_not_cached(server):
    server.places = []
    with pytest.raises(InputError):
        load_streets("Smalltown")
    server.places = [OUTLINE]
    assert osm_town.list_road_ends(load_streets("Smalltown")) == osm_town.ROADS
