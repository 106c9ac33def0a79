"""Every kind of network, against NetworkX, great-circle distances and hand calculations."""

import networkx as nx
import numpy as np
import osmnx
import pytest

from dispatchlab import InputError
from dispatchlab.roads import building
from dispatchlab.roads.building import (
    build_matrix_network,
    build_road_network,
    build_straight_network,
    load_streets,
)
from dispatchlab.roads.network import OFF_MAP
from dispatchlab.roads.routing import HIERARCHY, TABLE
from dispatchlab.roads.snapping import BoxTree
from dispatchlab.roads.streets import compute_urban_time_s
from dispatchlab.roads.tags import is_drivable
from tests.support.simulation_factory import (
    build_grid_graph,
    build_line_graph,
    build_random_graph,
    build_ring_graph,
    build_street_graph,
    build_test_network,
    get_node_indices,
    get_node_position,
)

both_routers = pytest.mark.parametrize("table", [True, False], ids=["table", "hierarchy"])


def list_all_pairs(network):
    return np.arange(len(network))[:, None], np.arange(len(network))


def assert_shortest(network, graph, origins):
    """Assert that routes from `origins` on `network` match those on `graph`, at 10 m/s.

    The tolerance allows for each road's time being rounded to a tick.
    """
    for origin in origins:
        length_m = nx.single_source_dijkstra_path_length(graph, network.node_ids[origin], weight="length")
        expected_m = np.array([length_m[node] for node in network.node_ids])
        destinations = np.arange(len(network))
        np.testing.assert_allclose(network.travel_s(origin, destinations), expected_m / 10, atol=0.01)
        sampled = destinations[:: len(destinations) // 200 + 1]
        np.testing.assert_allclose(network.distance_m(origin, sampled), expected_m[sampled], atol=0.1)


@both_routers
@pytest.mark.parametrize(("seed", "nodes"), list(enumerate([2, 2, 3, 5, 20, 20, 60, 60])))
def test_routes_on_random_multigraphs_match_networkx(table, seed, nodes):
    graph = build_random_graph(seed, nodes)
    assert_shortest(build_test_network(graph, table), graph, range(nodes))


@both_routers
@pytest.mark.parametrize("name", ["manhattan.graphml", "delft-old-osmnx.graphml"])
def test_routes_on_real_maps_match_networkx(shared, table, name):
    path = shared / "data/maps" / name
    graph = nx.read_graphml(path, node_type=int, force_multigraph=True)
    for *ends, key, road in list(graph.edges(keys=True, data=True)):
        road["length"] = float(road["length"])
        if not is_drivable(road):
            graph.remove_edge(*ends, key)
    network = build_test_network(path, table)
    assert_shortest(network, graph, range(0, len(network), 400))


def test_urban_times_on_large_map_match_networkx(shared):
    streets = load_streets(shared / "data/maps/porto.osm")
    network = build_road_network(streets)
    graph = nx.MultiDiGraph()
    graph.add_weighted_edges_from(
        zip(streets.roads["tail"], streets.roads["head"], compute_urban_time_s(streets), strict=True)
    )
    assert network.router.kind == HIERARCHY
    for origin in range(0, len(network), 1500):
        time_s = nx.single_source_dijkstra_path_length(graph, origin)
        np.testing.assert_allclose(network.travel_s(origin, list(time_s)), list(time_s.values()), atol=0.01)


def test_router_kind_depends_on_node_count(monkeypatch):
    monkeypatch.setattr(building, "TABLE_MAX_NODES", 10)
    assert [build_test_network(build_line_graph(nodes)).router.kind for nodes in (10, 11)] == [
        TABLE,
        HIERARCHY,
    ]


@both_routers
def test_one_way_streets_are_driven_one_way(table):
    network = build_test_network(build_ring_graph(5), table)
    assert network.travel_s(*get_node_indices(network, [[1, 2], [2, 1]])).tolist() == [100, 400]


@both_routers
def test_zero_length_roads_cause_no_routing_loop(table):
    network = build_test_network(
        build_street_graph(two_way=[(0, 1, 0), (1, 2, 0), (0, 2, 0), (2, 3, 700), (3, 3, 50)]), table
    )
    assert network.distance_m(*get_node_indices(network, [0, 3])) == 700


def test_route_minimises_time_not_distance():
    graph = build_street_graph(two_way=[(0, 1, 1000), (0, 2, 700), (2, 1, 700)])
    for tail, head, road in graph.edges(data=True):
        road["highway"] = "motorway" if 2 in (tail, head) else "residential"
    network = build_road_network(load_streets(graph))
    assert network.distance_m(*get_node_indices(network, [0, 1])) == 1400


def test_drive_over_tick_range_is_rejected():
    with pytest.raises(InputError, match=r"limit is 72\. Check that lengths are in metres"):
        build_test_network(build_line_graph(block_m=1e6))


@pytest.mark.parametrize("node", [-1, 10])
def test_out_of_range_node_is_rejected(node):
    with pytest.raises(IndexError, match="from 0 to 9"):
        build_test_network(build_line_graph()).travel_s(0, node)


def test_asymmetric_matrix_is_used_unchanged():
    ids = np.arange(30)
    rng = np.random.default_rng(0)
    time_s, length_m = rng.integers(1, 999, (2, 30, 30)) * (1 - np.eye(30))
    network = build_matrix_network(ids, *get_node_position(ids), time_s, length_m)
    nodes = get_node_indices(network, ids)
    assert (network.travel_s(nodes[:, None], nodes) == time_s).all()
    assert (network.distance_m(nodes[:, None], nodes) == length_m).all()


def test_straight_distance_is_great_circle_times_circuity():
    ids = np.arange(0, 90, 7)
    network = build_straight_network(ids, *get_node_position(ids), speed_kph=18, circuity=1.3)
    matrix_network = build_matrix_network(ids, *get_node_position(ids), np.ones((len(ids), len(ids))))
    expected_m = osmnx.distance.great_circle(
        network.lat[:, None], network.lon[:, None], network.lat, network.lon
    )
    np.testing.assert_allclose(network.distance_m(*list_all_pairs(network)), 1.3 * expected_m, atol=0.01)
    np.testing.assert_allclose(network.travel_s(*list_all_pairs(network)), 1.3 * expected_m / 5, atol=0.01)
    np.testing.assert_allclose(matrix_network.distance_m(*list_all_pairs(network)), expected_m, atol=0.01)


@pytest.mark.parametrize(
    ("depart_s", "base_s", "arrive_s"),
    [(0, 100, 100), (3550, 100, 3700), (3600, 100, 3800), (3500, 2000, 7300), (86390, 105, 86500)],
)
def test_pace_changes_on_the_hour_during_drive(depart_s, base_s, arrive_s):
    assert (
        build_test_network(build_line_graph()).with_pace([1, 2] * 12).compute_arrival_s(depart_s, base_s)
        == arrive_s
    )


def test_leaving_later_never_arrives_earlier():
    network = build_test_network(build_line_graph()).with_pace(np.random.default_rng(0).uniform(0.3, 4, 24))
    assert (np.diff(network.compute_arrival_s(np.arange(0, 2 * 86400, 7.0), 2500)) > 0).all()


@pytest.mark.parametrize("kind", ["table", "hierarchy", "straight"])
def test_cell_bound_is_lower_bound_on_base_time(kind):
    network = build_test_network(build_random_graph(0, 1300), table=kind != "hierarchy")
    if kind == "straight":
        network = build_straight_network(network.node_ids, network.lon, network.lat, 36)
    cells = network.cells
    (origins, destinations) = list_all_pairs(network)
    bound_s = np.take_along_axis(cells.bound_s, np.argsort(cells.nearest, axis=1), axis=1)
    origins = origins[::5]
    assert (
        bound_s[cells.of_node, cells.of_node[origins]] <= network.get_base_time_s(origins, destinations)
    ).all()
    assert (np.diff(cells.bound_s) >= 0).all()


def test_points_snap_to_nearest_node_within_limit():
    network = build_test_network(build_grid_graph())
    rng = np.random.default_rng(0)
    lon = rng.uniform(9.98, 10.11, 300)
    lat = rng.uniform(19.98, 20.11, 300)
    gap_m = osmnx.distance.great_circle(lat[:, None], lon[:, None], network.lat, network.lon)
    expected = np.where(gap_m.min(axis=1) <= 500, gap_m.argmin(axis=1), OFF_MAP)
    assert (network.snap_points(lon, lat, 500) == expected).all()
    assert 0.2 < (expected == OFF_MAP).mean() < 0.8


@pytest.mark.parametrize("point_count", [1, 2, 3, 100, 3000])
def test_box_tree_finds_nearest_point_in_any_order(point_count):
    rng = np.random.default_rng(point_count)
    points = rng.normal(size=(point_count, 3))
    queries = rng.normal(size=(200, 3)) * 2
    expected = np.linalg.norm(queries[:, None] - points, axis=2).argmin(axis=1)
    assert (BoxTree(points).find_nearest(queries, np.inf, OFF_MAP) == expected).all()


def test_distant_or_invalid_coordinates_do_not_snap():
    lon, lat = np.array([(0, 0), (20, 10), (370, 20), (np.nan, 20)]).T
    assert (build_test_network(build_grid_graph()).snap_points(lon, lat, 500) == OFF_MAP).all()


def test_zones_are_compact_equal_sized_and_contain_their_centres():
    network = build_test_network(build_grid_graph(rows=40))
    zones = network.create_zones(16)
    assert (np.bincount(zones.of_node) == 25).all()
    assert (zones.of_node[zones.centre] == np.arange(16)).all()
    assert network.distance_m(np.arange(400), zones.centre[zones.of_node]).mean() < 3 * 300
