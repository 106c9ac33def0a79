"""A stored ETA model in a scenario whose map differs slightly from the model's."""

import numpy as np
import pytest

import dispatchlab
from tests.support import eta_grid, simulation_factory


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    log = eta_grid.simulate_trip_log(1200)
    dispatchlab.train("eta", log, network=eta_grid.get_graph(), model="route", out=directory, report=False)
    return directory


def get_quoted_ride_s(graph, model_directory, origin, destination):
    overrides = {"predictors.eta": model_directory}
    jobs = simulation_factory.run_ride_scenario(
        graph, [(0, origin, destination)], [origin], overrides=overrides
    ).jobs
    return jobs["quoted_dropoff_s"][0]


def test_unchanged_route_keeps_its_quote_and_closed_road_adds_detour(model_directory):
    graph = eta_grid.get_graph().copy()
    graph.nodes[55]["barrier"] = "bollard"
    expected_s = get_quoted_ride_s(eta_grid.get_graph(), model_directory, 0, 9)
    assert get_quoted_ride_s(graph, model_directory, 0, 9) == pytest.approx(expected_s)
    direct_s = get_quoted_ride_s(eta_grid.get_graph(), model_directory, 54, 56)
    assert get_quoted_ride_s(graph, model_directory, 54, 56) == pytest.approx(2 * direct_s, rel=0.15)


def test_road_split_by_new_node_keeps_its_quote(model_directory):
    graph = eta_grid.get_graph().copy()
    graph.remove_edges_from([(4, 5), (5, 4)])
    lon, lat = np.mean(
        [simulation_factory.get_node_position(4), simulation_factory.get_node_position(5)], axis=0
    )
    graph.add_node(100, x=lon, y=lat)
    graph.add_edges_from([(4, 100), (100, 4), (100, 5), (5, 100)], length=500)
    expected_s = get_quoted_ride_s(eta_grid.get_graph(), model_directory, 3, 6)
    assert get_quoted_ride_s(graph, model_directory, 3, 6) == pytest.approx(expected_s, rel=0.001)
