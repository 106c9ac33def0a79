"""Import of every supported kind of map."""

import bz2
import gzip
import re

import networkx as nx
import numpy as np
import osmium
import osmnx
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.roads import graphs, importers
from dispatchlab.roads.building import build_road_network, load_streets
from tests.support import osm_town
from tests.support.simulation_factory import (
    build_grid_graph,
    build_line_graph,
    build_street_graph,
    get_node_indices,
    run_ride_scenario,
)

pytestmark = pytest.mark.usefixtures("empty_cache")


def save_town(directory, name, elements=None):
    """Write `elements`, by default the test town, to the file `name` in `directory`, and return its path."""
    text = osm_town.format_xml(elements or osm_town.create_elements()).encode()
    path = directory / name
    if name.lower().endswith(".pbf"):
        with osmium.SimpleWriter(osmium.io.File(str(path), "pbf")) as writer:
            for element in osmium.FileProcessor(osmium.io.FileBuffer(text, "osm")):
                writer.add(element)
    else:
        path.write_bytes({".gz": gzip.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)(text))
    return path


@pytest.fixture
def town_graph(tmp_path):
    return importers.read_map(save_town(tmp_path, "source.osm"))


@pytest.mark.parametrize(
    "name", ["town.osm", "town.osm.gz", "town.osm.bz2", "town.osm.pbf", "Søre Øy.OSM.PBF"]
)
def test_osm_file_gives_directed_drivable_roads(tmp_path, name):
    streets = load_streets(save_town(tmp_path, name))
    assert osm_town.list_road_ends(streets) == osm_town.ROADS
    network = build_road_network(streets, speed_kph=36)
    block_m = osmnx.distance.great_circle(20, 10, 20, 10.01)
    assert network.distance_m(*get_node_indices(network, [100, 102])) == pytest.approx(2 * block_m)
    assert np.nanmax(streets.roads["limit_kph"]) == pytest.approx(48.28, abs=0.01)


@pytest.mark.parametrize(
    "rearrange", [lambda elements: elements[::-1], lambda elements: elements * 2], ids=["ways first", "twice"]
)
def test_unsorted_or_merged_export_gives_same_roads(tmp_path, rearrange):
    assert (
        osm_town.list_road_ends(
            load_streets(save_town(tmp_path, "town.osm", rearrange(osm_town.create_elements())))
        )
        == osm_town.ROADS
    )


def test_clipped_road_is_not_bridged(tmp_path):
    elements = [element for element in osm_town.create_elements() if element["id"] != osm_town.FIRST_ID + 3]
    without_road = osm_town.create_elements([way for way in osm_town.WAYS if 3 not in way[0]])
    clipped, expected = (
        load_streets(save_town(tmp_path, "town.osm", source)) for source in (elements, without_road)
    )
    assert osm_town.list_road_ends(clipped) == osm_town.list_road_ends(expected)


@pytest.mark.parametrize("projected", [False, True], ids=["degrees", "projected"])
@pytest.mark.parametrize("name", [None, "town.graphml", "town.graphml.gz"])
def test_graph_gives_same_streets_in_any_storage_or_projection(town_graph, tmp_path, name, projected):
    expected = load_streets(town_graph)
    source = osmnx.project_graph(town_graph) if projected else town_graph
    if name:
        osmnx.save_graphml(source, tmp_path / name)
    streets = load_streets(tmp_path / name if name else source)
    assert osm_town.list_road_ends(streets) == osm_town.ROADS
    for get_values in (
        lambda loaded: loaded.roads["length_m"],
        lambda loaded: loaded.lon,
        lambda loaded: loaded.shape[:, 1],
    ):
        np.testing.assert_allclose(np.sort(get_values(streets)), np.sort(get_values(expected)), atol=1e-7)


@pytest.mark.parametrize(
    "crs", ["{'init': 'epsg:4326'}", "+init=epsg:4326", "+proj=longlat +datum=WGS84 +no_defs"]
)
def test_crs_format_of_each_osmnx_version_is_parsed(town_graph, crs):
    town_graph.graph["crs"] = crs
    assert load_streets(town_graph).lon.min() == 10


def test_missing_length_is_computed_from_geometry():
    graph = nx.DiGraph([("a", "007"), ("007", "a")])
    nx.set_node_attributes(graph, {"a": {"x": 0, "y": 0}, "007": {"x": 0, "y": 0.01}})
    streets = load_streets(graph)
    assert streets.roads["length_m"] == pytest.approx(1111.95, abs=0.01)
    assert sorted(streets.node_ids) == ["007", "a"]


def test_largest_strong_component_is_kept_and_dropped_nodes_reported():
    graph = nx.compose(
        build_line_graph(5), build_street_graph(one_way=[(4, 5, 100), (6, 0, 100)], two_way=[(7, 8, 100)])
    )
    graph.add_edge(0, 4, length=1, highway="footway")
    streets = load_streets(graph)
    assert (sorted(streets.node_ids), streets.dropped.tolist()) == ([0, 1, 2, 3, 4], [1, 4])
    assert re.search(r"\b4 (junctions|nodes)", str(run_ride_scenario(graph, [(0, 1, 2)], [0]).about))


@pytest.mark.parametrize(
    ("name", "min_nodes", "max_nodes"),
    [
        ("delft-old-osmnx.graphml", 2100, 2200),
        ("awkward/campo-grande-clipped.osm.gz", 7000, 8000),
        ("awkward/berkeley-json-inside.osm", 500, 600),
        ("awkward/princeton-raw-export.osm", 20, 60),
    ],
)
def test_legacy_or_raw_map_loads_with_plausible_speeds(shared, name, min_nodes, max_nodes):
    network = build_road_network(load_streets(shared / "data/maps" / name))
    pairs = np.random.default_rng(0).integers(len(network), size=(2, 200))
    assert min_nodes <= len(network) <= max_nodes
    assert 15 < network.distance_m(*pairs).sum() / network.travel_s(*pairs).sum() * 3.6 < 45


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no-coordinates.graphml", "needs its coordinates as x and y. Save the map again"),
        ("undirected.graphml", "undirected.*Save the directed graph"),
    ],
)
def test_invalid_map_error_names_cause_and_remedy(shared, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        dispatchlab.run("demo", overrides={"network": {"file": shared / "data/maps/awkward" / name}})


@pytest.mark.parametrize("share", [0, 0.6], ids=["empty", "truncated"])
@pytest.mark.parametrize("name", ["m.osm", "m.osm.gz", "m.osm.bz2", "m.osm.pbf", "m.graphml", "m.graphml.gz"])
def test_truncated_map_file_is_rejected(town_graph, tmp_path, name, share):
    path = tmp_path / name
    osmnx.save_graphml(town_graph, path) if "graphml" in name else save_town(tmp_path, name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: .* again"):
        load_streets(path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda graph: graph.nodes[3].pop("x"), "node 3 has no coordinates .*Give each node"),
        (lambda graph: graph.nodes[3].update(x=5e5), r"\[500000.0, 20.0\] is not a longitude.*crs"),
        (lambda graph: graph.graph.update(crs="flat"), "crs is 'flat'. Set it"),
        (lambda graph: nx.set_edge_attributes(graph, "footway", "highway"), "0 drivable roads. Use a map"),
    ],
)
def test_invalid_graph_error_names_cause(corrupt, message):
    graph = build_line_graph()
    corrupt(graph)
    with pytest.raises(InputError, match=message):
        load_streets(graph)


def test_non_road_map_error_names_cause(tmp_path):
    with pytest.raises(InputError, match=r"'\.shp' is not a map format. Use a file that ends in"):
        load_streets(save_town(tmp_path, "town.shp"))
    with pytest.raises(InputError, match="0 drivable roads"):
        load_streets(
            save_town(tmp_path, "river.osm", osm_town.create_elements([([0, 1], {"waterway": "river"})]))
        )


def test_map_over_node_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_NODES", 99)
    with pytest.raises(InputError, match="100 junctions, and the limit is 99"):
        load_streets(build_grid_graph())
