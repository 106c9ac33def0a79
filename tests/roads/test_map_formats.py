"""Map file formats, deleted objects, independence from OSMnx's settings, and the cache key."""

import ast
import gzip
import json
from pathlib import Path

import networkx as nx
import numpy as np
import osmnx
import pytest
import shapely

import dispatchlab
from dispatchlab import InputError
from dispatchlab.roads import building
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.importers import read_map
from dispatchlab.roads.streets import compute_urban_time_s
from dispatchlab.runtime import cache
from tests.support.osm_block import BLOCK_M, DETOUR_M, create_elements, format_xml, get_distances_m, write_map
from tests.support.simulation_factory import get_node_indices

pytestmark = pytest.mark.usefixtures("empty_cache")

OPEN = pytest.approx([BLOCK_M] * 2, rel=0.001)
CLOSED = pytest.approx([DETOUR_M] * 2, rel=0.001)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("map.xml", str.encode),
        ("map.osm.XML.gz", lambda text: gzip.compress(text.encode())),
        ("map.osm", lambda text: text.encode("utf-8-sig")),
        ("map.osm", lambda text: text.encode("utf-16")),
    ],
)
def test_version_1_xml_is_read(tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(format_xml(create_elements(), version="1")))
    assert get_distances_m(load_streets(tmp_path / name)) == OPEN


@pytest.mark.parametrize("attributes", [{"action": "delete", "visible": "true"}, {"visible": "false"}])
@pytest.mark.parametrize("index", [4, -1], ids=["node", "way"])
def test_deleted_object_is_not_driven(tmp_path, attributes, index):
    elements = create_elements()
    elements[index] |= attributes
    assert get_distances_m(load_streets(write_map(tmp_path / "map.osm", elements))) == CLOSED


@pytest.mark.parametrize("name", ["map.osm", "map.osh.pbf"])
@pytest.mark.parametrize(
    "change", [{"visible": "false", "nodes": [], "tags": {}}, {"tags": {"highway": "footway"}}, {"tags": {}}]
)
def test_latest_version_of_way_applies(tmp_path, name, change):
    elements = [element | {"version": 1} for element in create_elements()]
    elements.append(elements[-1] | {"version": 2} | change)
    assert get_distances_m(load_streets(write_map(tmp_path / name, elements))) == CLOSED


def test_untagged_repeat_of_node_keeps_its_barrier(tmp_path):
    elements = create_elements("", "barrier=bollard")
    elements.append(elements[4] | {"tags": {}})
    assert get_distances_m(load_streets(write_map(tmp_path / "map.osm", elements))) == CLOSED


def test_overpass_geometry_output_is_read(tmp_path):
    elements = create_elements()
    points = {node["id"]: node for node in elements if node["type"] == "node"}
    ways = [way | {"geometry": [points[node] for node in way["nodes"]]} for way in elements[len(points) :]]
    assert get_distances_m(load_streets(write_map(tmp_path / "map.json", ways))) == OPEN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"elements": [], "remark": "runtime error: Query timed out"}', "only part of the map"),
        ("<osm><remark> runtime error: Query timed out </remark></osm>", "only part of the map"),
        ('{"type": "FeatureCollection", "features": [{"nodes": 1}]}', "is not GraphML, node-link JSON or"),
        ('{"nodes": [{"id": 1}], "links": [{"source": 1}]}', "node-link JSON .'target' is missing"),
        ('{"directed": true, "nodes": [{"id"', "not complete node-link JSON"),
        ('{"directed": false, "nodes": [], "links": []}', "undirected"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "map.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_streets(tmp_path / "map.json")


@pytest.mark.parametrize("edges_key", ["links", "edges"])
@pytest.mark.parametrize("serialize", [str, shapely.geometry.mapping, lambda line: list(line.coords)])
def test_node_link_json_gives_same_streets_as_graph(tmp_path, edges_key, serialize):
    graph = read_map(write_map(tmp_path / "map.osm", create_elements("maxspeed=30")))
    (tmp_path / "map.json").write_text(
        json.dumps(nx.node_link_data(graph, edges=edges_key), default=serialize)
    )
    expected = load_streets(graph)
    streets = load_streets(tmp_path / "map.json")
    np.testing.assert_allclose(streets.shape, expected.shape)
    np.testing.assert_allclose(compute_urban_time_s(streets), compute_urban_time_s(expected))


def test_real_node_link_map_has_its_lengths_and_speeds(shared):
    path = shared / "data/electric/manhattan_network.json"
    links = [link for link in json.loads(path.read_text())["links"] if link.get("access") != "no"]
    roads = load_streets(path).roads
    assert roads["length_m"].sum() == pytest.approx(sum(link["length"] for link in links))
    expected_kph = sorted(link["speed_kmph"] for link in links if link["speed_kmph"] <= 160)
    assert np.sort(roads["limit_kph"])[: len(expected_kph)] == pytest.approx(expected_kph)


@pytest.mark.parametrize("name", ["bollard", "deleted-way"])
def test_closed_road_case_detours_around_block(shared, name):
    network = build_road_network(load_streets(shared / "cases" / name / "map.osm"))
    assert network.distance_m(*get_node_indices(network, [[1, 3], [3, 1]])) == pytest.approx(
        [3000] * 2, abs=1
    )


@pytest.mark.parametrize("source", ["file", "place"])
def test_callers_osmnx_settings_are_ignored_and_restored(source, server, tmp_path, monkeypatch):
    caller_settings = {
        "all_oneway": True,
        "bidirectional_network_types": ["all", "drive"],
        "cache_only_mode": True,
        "default_access": '["access"="none"]',
        "default_crs": "epsg:3857",
        "overpass_settings": "{unknown}",
        "useful_tags_node": [],
        "useful_tags_way": [],
    }
    for name, value in caller_settings.items():
        monkeypatch.setattr(osmnx.settings, name, value)
    expected_settings = dict(vars(osmnx.settings))
    elements = create_elements("oneway=yes")
    server.roads = {"elements": elements}
    streets = load_streets("Smalltown" if source == "place" else write_map(tmp_path / "map.osm", elements))
    assert get_distances_m(streets) == pytest.approx([BLOCK_M, DETOUR_M], rel=0.001)
    assert vars(osmnx.settings) == expected_settings


def find_imported_files(path, visited):
    """Add `path` and the dispatchlab modules that it imports, transitively, to the set `visited`."""
    visited.add(path)
    root = Path(dispatchlab.__file__).parents[1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for module in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                imported = root / f"{module.replace('.', '/')}.py"
                if imported.exists() and imported not in visited:
                    find_imported_files(imported, visited)
    return visited


def test_cache_key_covers_every_module_that_reads_maps(tmp_path, monkeypatch):
    hashed_files = []
    compute_digest = cache.compute_digest
    monkeypatch.setattr(
        cache, "compute_digest", lambda *parts: hashed_files.extend(parts) or compute_digest(*parts)
    )
    monkeypatch.setattr(building, "hash_sources", cache.hash_sources.__wrapped__)
    load_streets(write_map(tmp_path / "map.osm", create_elements()))
    involved_files = set()
    for name in ("importers.py", "graphs.py"):
        find_imported_files(Path(building.__file__).with_name(name), involved_files)
    assert {path.name for path in involved_files - set(hashed_files)} == {"errors.py"}


def test_map_cached_by_other_source_code_is_compiled_again(tmp_path, monkeypatch):
    path = write_map(tmp_path / "map.osm", create_elements("", "barrier=bollard"))
    with monkeypatch.context() as patch:
        patch.setattr(building, "hash_sources", lambda *_: "an earlier release")
        patch.setattr("dispatchlab.roads.barriers.is_blocked", lambda _: False)
        assert get_distances_m(load_streets(path)) == OPEN
    assert get_distances_m(load_streets(path)) == CLOSED
