"""OpenStreetMap's tags for access, direction, barriers, speed limits and signals, in every map source."""

import json
import math

import numpy as np
import osmnx
import pytest

from dispatchlab.roads import tags
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.speed_limits import SPEED_LIMIT_KEYS, get_speed_limit_kph
from tests.support.osm_block import (
    BLOCK_M,
    DETOUR_M,
    create_elements,
    get_distances_m,
    get_times_s,
    parse_tags,
    write_map,
)

pytestmark = pytest.mark.usefixtures("empty_cache")

OPEN = (BLOCK_M, BLOCK_M)
CLOSED = (DETOUR_M, DETOUR_M)
FORWARD_ONLY = (BLOCK_M, DETOUR_M)
BACKWARD_ONLY = (DETOUR_M, BLOCK_M)
MPH = 1.609344


@pytest.fixture(params=["osm", "pbf", "json", "place", "graphml", "all_oneway"])
def load_elements(request, tmp_path, monkeypatch):
    """Return a function that loads Overpass elements through one kind of map source."""

    def load(elements):
        if request.param == "place":
            request.getfixturevalue("server").roads = {"elements": elements}
            return load_streets("Smalltown")
        if request.param in ("osm", "pbf", "json"):
            return load_streets(write_map(tmp_path / f"map.{request.param}", elements))
        monkeypatch.setattr(osmnx.settings, "useful_tags_way", [*tags.WAY_KEYS, *SPEED_LIMIT_KEYS])
        monkeypatch.setattr(osmnx.settings, "useful_tags_node", [*tags.NODE_KEYS])
        monkeypatch.setattr(osmnx.settings, "all_oneway", request.param == "all_oneway")
        graph = osmnx.graph_from_xml(write_map(tmp_path / "map.osm", elements), simplify=False)
        osmnx.save_graphml(graph, tmp_path / "map.graphml")
        return load_streets(tmp_path / "map.graphml")

    return load


@pytest.mark.parametrize(
    ("way_tags", "node_tags", "expected_m"),
    [
        ("", "", OPEN),
        ("access=bus", "", CLOSED),
        ("access=private,motorcar=yes", "", OPEN),
        ("motor_vehicle:forward=no", "", BACKWARD_ONLY),
        ("oneway:motor_vehicle=yes", "", FORWARD_ONLY),
        ("oneway=-1", "", BACKWARD_ONLY),
        ("oneway=yes,oneway:motorcar=no", "", OPEN),
        ("", "barrier=bollard", CLOSED),
        ("", "barrier=gate,access=private", CLOSED),
    ],
)
def test_every_source_applies_access_direction_and_barriers(load_elements, way_tags, node_tags, expected_m):
    streets = load_elements(create_elements(way_tags, node_tags))
    assert get_distances_m(streets) == pytest.approx(expected_m, rel=0.001)


def test_every_source_applies_directional_speed_limits(load_elements):
    streets = load_elements(create_elements("maxspeed:backward=60,zone:maxspeed=DE:30"))
    expected_s = [BLOCK_M * 3.6 / (0.7 * limit_kph) + 4 for limit_kph in (30, 60)]
    assert get_times_s(streets) == pytest.approx(expected_s, rel=0.001)


def get_open_directions(way_tags):
    parsed_tags = {"highway": "primary"} | parse_tags(way_tags)
    return " ".join(direction for direction in tags.DIRECTIONS if tags.is_drivable(parsed_tags, direction))


@pytest.mark.parametrize(
    ("expected", "way_tags"),
    [
        (expected, way_tags)
        for expected, cases in {
            "forward backward": "access=destination access=permissive motor_vehicle=destination;agricultural "
            "vehicle=agricultural;destination access=no,vehicle=yes vehicle=no,motor_vehicle=designated "
            "hgv=no access=unknown oneway=alternating oneway:bicycle=yes highway=motorway,oneway=no "
            "junction=roundabout,oneway=no highway=motorway_link construction=minor proposed=trunk area=no",
            "forward": "oneway=yes oneway=true oneway=1 oneway=Yes oneway:vehicle=yes highway=motorway "
            "junction=roundabout junction=circular access:backward=no oneway=yes,oneway:bus=no "
            "oneway=no,oneway:motorcar=yes vehicle=no,vehicle:forward=yes",
            "backward": "oneway=-1 oneway=reverse highway=motorway,oneway=-1 oneway:motor_vehicle=-1 "
            "motorcar:forward=private",
            "": "access=emergency access=psv access=military access=permit vehicle=agricultural;forestry "
            "access=yes,motorcar=no access=no,bus=yes access=private,motorcar=unknown oneway=reversible "
            "access:forward=yes,motorcar=no oneway=yes,access:forward=no disused=yes abandoned=yes "
            "construction=yes highway=proposed highway=busway smoothness=impassable impassable=yes",
        }.items()
        for way_tags in cases.split()
    ],
)
def test_way_tags_give_open_directions(expected, way_tags):
    assert get_open_directions(way_tags) == expected


@pytest.mark.parametrize("access", [["destination", "no"], "['no', 'yes']"])
def test_merged_edge_is_closed_if_any_way_is(access):
    assert not tags.is_drivable({"access": access})


@pytest.mark.parametrize(
    ("expected", "node_tags"),
    [
        (expected, node_tags)
        for expected, cases in {
            True: "barrier=bollard barrier=block barrier=chain barrier=bus_trap barrier=cycle_barrier "
            "barrier=jersey_barrier barrier=yes barrier=kerb barrier=bollard,bicycle=yes access=no "
            "barrier=bollard,bollard=removable barrier=lift_gate,motor_vehicle=no barrier=gate,locked=yes "
            "barrier=gate,access=yes,motorcar=no barrier=height_restrictor,maxheight=1.8",
            False: "barrier=gate barrier=lift_gate barrier=swing_gate barrier=toll_booth barrier=cattle_grid "
            "barrier=border_control barrier=entrance barrier=no barrier=bollard,bollard=rising "
            "barrier=bollard,motorcar=yes barrier=gate,access=no,motor_vehicle=destination "
            "barrier=kerb,kerb=lowered barrier=kerb,highway=crossing barrier=height_restrictor,maxheight=3.5 "
            "highway=crossing,vehicle=no barrier=nan highway=stop",
        }.items()
        for node_tags in cases.split()
    ],
)
def test_node_tags_block_cars(expected, node_tags):
    assert tags.is_blocked(parse_tags(node_tags)) == expected


def test_point_snaps_to_its_own_side_of_barrier(tmp_path):
    network = build_road_network(
        load_streets(write_map(tmp_path / "map.osm", create_elements("", "barrier=block")))
    )
    west, east = network.snap_points(np.array([10.0045, 10.0051]), np.array([20.0, 20.0]))
    assert network.distance_m(west, east) == pytest.approx(DETOUR_M + BLOCK_M, rel=0.001)


def test_barrier_does_not_modify_callers_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(osmnx.settings, "useful_tags_node", ["barrier"])
    path = write_map(tmp_path / "map.osm", create_elements("", "barrier=block"))
    graph = osmnx.graph_from_xml(path, simplify=False)
    expected = json.dumps(dict(graph.nodes))
    assert get_distances_m(load_streets(graph)) == pytest.approx(CLOSED, rel=0.001)
    assert json.dumps(dict(graph.nodes)) == expected


@pytest.mark.parametrize(
    ("way_tags", "expected_kph"),
    [
        ("maxspeed=none", 140),
        ("maxspeed=walk", 7),
        ("maxspeed=30mph", 30 * MPH),
        ("maxspeed=10 knots", 18.52),
        ("maxspeed=none|100", 120),
        ("maxspeed=DE:zone30", 30),
        ("maxspeed=DE:zone:20", 20),
        ("maxspeed=GB:zone20", 20 * MPH),
        ("maxspeed=DE:rural", 100),
        ("maxspeed=FR:rural", 80),
        ("maxspeed=IT:rural", 90),
        ("maxspeed=RU:urban", 60),
        ("maxspeed=BE-VLG:rural", 70),
        ("maxspeed=BE-VLG:motorway", 120),
        ("maxspeed=DE:motorway", 140),
        ("maxspeed=DE:living_street", 7),
        ("maxspeed:type=GB:nsl_dual", 70 * MPH),
        ("zone:maxspeed=DE:30", 30),
        ("zone:traffic=DE:urban", 50),
        ("maxspeed=signals,source:maxspeed=AT:motorway", 130),
        ("maxspeed=30,source:maxspeed=DE:urban", 30),
        ("maxspeed=50,maxspeed:forward=70,maxspeed:hgv=30", 70),
        ("maxspeed:backward=70", math.nan),
        ("maxspeed=variable", math.nan),
        ("source:maxspeed=survey 10/2015", math.nan),
        ("maxspeed:type=sign", math.nan),
    ],
)
def test_speed_limit_forms(way_tags, expected_kph):
    assert get_speed_limit_kph(parse_tags(way_tags), "forward") == pytest.approx(expected_kph, nan_ok=True)


def test_short_limit_slows_only_its_part_of_merged_road(tmp_path):
    elements = create_elements(node_share=0.1)
    elements[-1] |= {"nodes": [1, 5], "tags": {"highway": "primary", "maxspeed": "10"}}
    elements.append({"type": "way", "id": 9, "nodes": [5, 2], "tags": {"highway": "primary"}})
    expected_s = 100 * 3.6 / 7 + 900 * 3.6 / 35 + 4
    streets = load_streets(write_map(tmp_path / "map.osm", elements))
    assert get_times_s(streets) == pytest.approx([expected_s] * 2, rel=0.001)


@pytest.mark.parametrize("suffix", ["osm", "pbf"])
@pytest.mark.parametrize(
    ("way_tags", "signal_tags", "node_share", "expected_junctions"),
    [
        ("", "", 0.98, [2]),
        ("", "", 0.02, [1]),
        ("", "traffic_signals:direction=forward", 0.3, [2]),
        ("", "traffic_signals:direction=backward", 0.7, [1]),
        ("", "direction=backward", 0.7, [1]),
        ("", "traffic_signals=emergency", 0.98, []),
        ("oneway=yes", "", 0.3, [2]),
        ("oneway=yes", "", 0.01, [1]),
        ("oneway=-1", "traffic_signals:direction=backward", 0.7, [1]),
    ],
)
def test_signal_counts_at_its_junction(
    tmp_path, suffix, way_tags, signal_tags, node_share, expected_junctions
):
    elements = create_elements(way_tags, f"highway=traffic_signals,{signal_tags}", node_share)
    streets = load_streets(write_map(tmp_path / f"map.{suffix}", elements))
    assert streets.node_ids[streets.has_signal].tolist() == expected_junctions


def test_downloaded_signal_keeps_its_direction(server):
    signal_tags = "highway=traffic_signals,traffic_signals:direction=backward"
    server.roads = {"elements": create_elements("oneway=-1", signal_tags, 0.7)}
    streets = load_streets("Smalltown")
    assert streets.node_ids[streets.has_signal].tolist() == [1]
