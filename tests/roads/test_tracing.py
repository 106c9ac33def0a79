"""Map matching of simulated GPS traces."""

import numpy as np
import pytest

from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian, offset_coordinates
from dispatchlab.roads.map_matching import match_traces
from dispatchlab.roads.paths import find_fastest_routes
from tests.support import simulation_factory


def generate_trace(streets, edges, spacing_m, noise_m, rng):
    """Return a fix every `spacing_m` along `edges` of `streets`, with `noise_m` of noise from `rng`."""
    vertices = np.concatenate([streets.shape[slice(*streets.shape_start[edge : edge + 2])] for edge in edges])
    points = convert_to_cartesian(*vertices.T)
    along_m = np.append(0, np.cumsum(compute_distance_m(points[1:], points[:-1])))
    sample_m = np.append(np.arange(0, along_m[-1], spacing_m), along_m[-1])
    lon, lat = (np.interp(sample_m, along_m, axis) for axis in vertices.T)
    return np.column_stack(offset_coordinates(lon, lat, *rng.normal(0, noise_m, (2, len(sample_m)))))


def measure_recovered_shares(network, trace_count, spacing_m):
    """Yield recall and precision by length, for `trace_count` traces with a fix every `spacing_m`.

    Each drive on `network` passes through a random waypoint.
    """
    rng = np.random.default_rng(1)
    roads = network.streets.roads
    driven = [
        find_fastest_routes(network, row[:2], row[1:]).edges
        for row in rng.integers(len(network), size=(trace_count, 3))
    ]
    routes = match_traces(
        network, [generate_trace(network.streets, edges, spacing_m, 15, rng) for edges in driven]
    )
    matched = np.split(routes.edges, routes.start[1:-1])
    assert all((roads["head"][edges[:-1]] == roads["tail"][edges[1:]]).all() for edges in matched)
    for reference, compared in ((driven, matched), (matched, driven)):
        common = np.concatenate(
            [
                reference_edges[np.isin(reference_edges, compared_edges)]
                for reference_edges, compared_edges in zip(reference, compared, strict=True)
            ]
        )
        yield roads["length_m"][common].sum() / roads["length_m"][np.concatenate(reference)].sum()


@pytest.mark.parametrize("name", ["manhattan.graphml", "porto.osm"])
def test_noisy_traces_match_driven_roads(shared, name):
    assert (
        min(measure_recovered_shares(build_road_network(load_streets(shared / "data/maps" / name)), 60, 100))
        >= 0.95
    )


def test_outlier_fix_is_skipped_and_off_map_trace_is_unmatched():
    network = build_road_network(load_streets(simulation_factory.build_grid_graph(block_m=1000)))
    edges = find_fastest_routes(network, *simulation_factory.get_node_indices(network, [[0], [33]])).edges
    clean = generate_trace(network.streets, edges, 150, 0, np.random.default_rng(0))
    with_outliers = clean.copy()
    with_outliers[10] = (0, 0)
    with_outliers[20] = (np.nan, 500)
    routes = match_traces(network, [with_outliers, clean + 0.005, clean[:1], np.empty((0, 2))])
    assert (routes.edges.tolist(), routes.sizes.tolist()) == (edges.tolist(), [6, 0, 0, 0])
