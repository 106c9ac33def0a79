"""Speeds from tags, and the generated city."""

import math

import networkx as nx
import numpy as np
import pytest

from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.city import BLOCK_M, CityPlan
from dispatchlab.roads.speed_limits import parse_speed_limit_kph
from dispatchlab.roads.streets import compute_urban_time_s
from dispatchlab.roads.tags import is_drivable
from tests.support.simulation_factory import build_line_graph, build_street_graph, get_node_indices

LIMITS = [
    ("50", 50),
    (50, 50),
    ("70|100", 85),
    ("30 mph", 48.28),
    ("30 MPH", 48.28),
    ("50 km/h", 50),
    ("30;50", 40),
    (["30", "50"], 40),
    ("['25 mph', '35 mph']", 48.28),
    ("RO:urban", 50),
    *((tag, math.nan) for tag in ("0", "nan", math.nan, None, "None", "signals", "-5", "999")),
]


@pytest.mark.parametrize(("tag", "kph"), LIMITS)
def test_any_speed_tag_gives_plausible_speed(tag, kph):
    assert parse_speed_limit_kph(tag) == pytest.approx(kph, abs=0.01, nan_ok=True)
    for highway, min_kph, max_kph in (("residential", 15, 32), ("primary", 25, 60), ("motorway", 30, 115)):
        graph = build_line_graph(2)
        for road in graph.edges.values():
            road.update(maxspeed=tag, highway=highway)
        assert min_kph <= round(3600 / compute_urban_time_s(load_streets(graph))[0]) <= max_kph


@pytest.mark.parametrize(
    ("tags", "drivable"),
    [
        ({}, True),
        ({"highway": "motorway_link"}, True),
        ({"highway": "['residential', 'tertiary']"}, True),
        ({"highway": "residential", "access": "destination"}, True),
        ({"highway": "residential", "access": "no", "motorcar": "yes"}, True),
        ({"highway": "residential", "motor_vehicle": "no"}, False),
        ({"highway": "residential", "area": "yes"}, False),
        ({"highway": ["residential", "steps"]}, False),
        ({"highway": "construction"}, False),
    ],
)
def test_only_public_streets_are_drivable(tags, drivable):
    assert is_drivable(tags) == drivable


def test_signal_delay_exceeds_junction_delay():
    graph = build_street_graph(two_way=[(0, 1, 260), (1, 2, 260), (1, 3, 260)])  # 36 s each at 26 km/h.
    graph.nodes[3]["highway"] = "traffic_signals"
    network = build_road_network(load_streets(graph))
    assert network.travel_s(*get_node_indices(network, [[1, 0, 1], [0, 1, 3]])).tolist() == [36, 40, 45]


@pytest.mark.parametrize("plan", [CityPlan(2, 0), CityPlan(4, 1), CityPlan(8, 0)], ids=str)
def test_generated_city_has_one_way_streets_and_few_bridges(plan):
    graph = plan.build_graph()
    streets = load_streets(plan)
    assert streets.dropped[1] < 0.05 * len(streets.node_ids)
    assert 0.1 < np.mean([not graph.has_edge(head, tail) for tail, head in graph.edges()]) < 0.5

    is_bridge = streets.roads["length_m"] > 1.6 * BLOCK_M
    assert 1 <= is_bridge.sum() / 2 <= 5
    land = nx.Graph(streets.roads[~is_bridge][["tail", "head"]].tolist())
    banks = sorted(map(len, nx.connected_components(land)))
    assert len(banks) == 2
    assert banks[0] > 0.25 * len(streets.node_ids)


def test_generated_city_has_urban_speeds_and_districts_on_land():
    plan = CityPlan(8, 0)
    network = build_road_network(load_streets(plan))
    pairs = np.random.default_rng(0).integers(len(network), size=(2, 500))
    assert 18 < network.distance_m(*pairs).sum() / network.travel_s(*pairs).sum() * 3.6 < 32
    lon, lat = np.array([(district.lon, district.lat) for district in plan.list_districts()]).T
    assert (network.snap_points(lon, lat, BLOCK_M) >= 0).all()


def test_generated_city_is_determined_by_seed():
    first, repeat, other = (CityPlan(3, seed).build_graph() for seed in (0, 0, 1))
    assert nx.utils.graphs_equal(first, repeat)
    assert not nx.utils.graphs_equal(first, other)
