"""A generated city: a distorted grid of one-way streets and arterials, split by a river with bridges."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from dispatchlab.roads.geometry import SYNTHETIC_ORIGIN, offset_coordinates
from dispatchlab.runtime.cache import Array

if TYPE_CHECKING:
    import networkx as nx

BLOCK_M = 170.0
_ARTERIAL_INTERVAL = 6

DistrictKind = Literal["homes", "offices", "nightlife", "station"]


class District(NamedTuple):
    """A circular area that generates one kind of demand."""

    kind: DistrictKind
    lon: float
    lat: float
    radius_m: float


class CityPlan(NamedTuple):
    """The parameters of a generated city."""

    size_km: float
    seed: int

    def list_districts(self) -> list[District]:
        """Return the districts: offices and station north of the river, nightlife south, homes around."""
        layout: list[tuple[DistrictKind, float, float, float]] = [
            ("offices", 0.0, 0.1, 0.1),
            ("offices", 0.32, -0.3, 0.05),
            ("station", -0.14, 0.18, 0.025),
            ("nightlife", -0.08, -0.2, 0.05),
            ("homes", -0.3, 0.3, 0.13),
            ("homes", 0.28, 0.3, 0.12),
            ("homes", -0.28, -0.3, 0.12),
            ("homes", 0.1, -0.33, 0.1),
        ]
        east, north, radius = np.array([row[1:] for row in layout]).T * self.size_km * 1000
        districts = zip(layout, *offset_coordinates(*SYNTHETIC_ORIGIN, east, north), radius, strict=True)
        return [
            District(row[0], float(lon), float(lat), float(radius_m)) for row, lon, lat, radius_m in districts
        ]

    def build_graph(self) -> nx.MultiDiGraph:
        """Return the city's street graph, in the layout of OSMnx."""
        import networkx as nx

        side_count = round(self.size_km * 1000 / BLOCK_M) + 1
        rng = np.random.default_rng(self.seed)
        east, north = np.meshgrid(*[np.linspace(-0.5, 0.5, side_count)] * 2, indexing="ij")
        river_offset = north + 0.06 - 0.07 * np.sin(7 * east + rng.uniform(0, 1)) - 0.1 * east
        centre_distance = np.hypot(east, north) + rng.normal(0, 0.012, east.shape)
        is_land = (np.abs(river_offset) > 0.9 / side_count) & (centre_distance < 0.56)
        lon, lat = self._distort_grid(east, north, rng)

        graph = nx.MultiDiGraph(crs="epsg:4326")
        for column, row in np.argwhere(is_land).tolist():
            crossing_arterials = _is_arterial(column, side_count) + _is_arterial(row, side_count)
            has_signal = crossing_arterials == 2 or (
                crossing_arterials and centre_distance[column, row] < 0.25
            )
            tags = {"highway": "traffic_signals"} if has_signal else {}
            graph.add_node(column * side_count + row, x=lon[column, row], y=lat[column, row], **tags)
        grid = np.arange(side_count * side_count).reshape(side_count, side_count)
        for lines, has_bridges in ((grid, True), (grid.T, False)):
            for line_index, line in enumerate(lines):
                nodes = line[is_land.ravel()[line]]
                graph.add_edges_from(
                    _generate_street_edges(
                        nodes,
                        line_index,
                        side_count,
                        has_bridges,
                        river_offset.ravel(),
                        centre_distance.ravel(),
                        rng,
                    )
                )
        return graph

    def _distort_grid(self, east: Array, north: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        jitter_m = rng.normal(0, 0.07 * BLOCK_M, (2, *east.shape))
        distorted = np.array([east + 0.03 * np.sin(5 * north + 1), north + 0.025 * np.sin(4 * east)])
        return offset_coordinates(*SYNTHETIC_ORIGIN, *(distorted * self.size_km * 1000 + jitter_m))


def _is_arterial(line_index: int, side_count: int) -> bool:
    return (line_index - side_count // 2) % _ARTERIAL_INTERVAL == 0


def _generate_street_edges(
    nodes: Array,
    line_index: int,
    side_count: int,
    has_bridges: bool,
    river_offset: Array,
    centre_distance: Array,
    rng: np.random.Generator,
) -> list[tuple[int, int, dict[str, Any]]]:
    """Return the edges between `nodes` on grid line `line_index`.

    If `has_bridges`, every second arterial crosses the river.
    """
    is_arterial = _is_arterial(line_index, side_count)
    is_major = (line_index - side_count // 2) % (2 * _ARTERIAL_INTERVAL) == 0
    tags = {"highway": "primary" if is_major else "secondary" if is_arterial else "residential"}
    edges = []
    for first, second in zip(nodes[:-1].tolist(), nodes[1:].tolist(), strict=True):
        if river_offset[first] * river_offset[second] < 0:
            is_built = is_major and has_bridges
        else:
            is_built = second - first in (1, side_count) and (
                is_arterial or rng.uniform() > 0.9 * centre_distance[first] ** 2
            )
        if is_built:
            directed_edges = [(first, second, tags), (second, first, tags)]
            is_one_way = not is_arterial and centre_distance[first] < 0.33
            edges += [directed_edges[line_index % 2]] if is_one_way else directed_edges
    return edges
