"""The generated region's towns and roads."""

import networkx as nx
import numpy as np
import pytest

from dispatchlab.inputs.networks import build_generated_plan
from dispatchlab.inputs.settings import NetworkSettings
from dispatchlab.roads.building import load_streets
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.roads.region import RegionPlan
from dispatchlab.roads.streets import compute_urban_time_s


def get_town_centres(plan):
    return convert_to_cartesian(
        *np.array(
            [(district.lon, district.lat) for district in plan.list_districts() if district.kind == "offices"]
        ).T
    )


@pytest.mark.parametrize(
    "plan", [RegionPlan(200, 8, 0), RegionPlan(20, 50, 1), RegionPlan(1000, 3, 2)], ids=str
)
def test_every_town_is_on_map_and_reachable(plan):
    streets = load_streets(plan)
    nodes = convert_to_cartesian(streets.lon, streets.lat)
    assert streets.dropped.tolist() == [0, 0] and streets.cut_off.shape == (0, 2)
    assert len(get_town_centres(plan)) == plan.towns
    assert max(compute_distance_m(nodes, centre).min() for centre in get_town_centres(plan)) < 150


def test_trucks_average_60_to_75_kph_between_towns():
    plan = build_generated_plan(NetworkSettings(region={}))
    streets = load_streets(plan)
    assert 1500 < len(streets.lon) < 2500
    graph = nx.DiGraph()
    for road, time_s in zip(streets.roads, compute_urban_time_s(streets), strict=True):
        graph.add_edge(road["tail"], road["head"], s=time_s, m=road["length_m"])
    first, *others = (
        compute_distance_m(convert_to_cartesian(streets.lon, streets.lat), centre).argmin()
        for centre in get_town_centres(plan)
    )
    for other in others:
        time_s, path = nx.single_source_dijkstra(graph, first, other, weight="s")
        assert 60 < nx.path_weight(graph, path, "m") / time_s * 3.6 < 75


def test_two_towns_are_90_percent_of_region_size_apart():
    assert compute_distance_m(*get_town_centres(RegionPlan(150, 2, 3))) == pytest.approx(135_000, rel=0.02)


def test_sink_nodes_are_recorded_as_cut_off():
    graph = nx.MultiDiGraph([(0, 1), (1, 0), (1, 2), (1, "nowhere")])
    for node in range(3):
        graph.add_node(node, x=10 + node / 100, y=50)
    assert load_streets(graph).cut_off.tolist() == [[10.02, 50]]
