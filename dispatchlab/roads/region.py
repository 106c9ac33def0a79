"""A generated region: towns of different sizes, each a street grid, joined by motorways and country roads."""

from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dispatchlab.roads.city import District, DistrictKind
from dispatchlab.roads.geometry import SYNTHETIC_ORIGIN, offset_coordinates
from dispatchlab.runtime.cache import Array

if TYPE_CHECKING:
    import networkx as nx

_BLOCK_M = 280.0
_JUNCTION_SPACING_M = 2000.0
_MOTORWAY = {"highway": "motorway", "maxspeed": "90"}  # The limits are those for trucks.
_COUNTRY_ROAD = {"highway": "primary", "maxspeed": "90"}
_MAIN_STREET = {"highway": "primary", "maxspeed": "60"}
_SIDE_STREET = {"highway": "tertiary"}


class _Town(NamedTuple):
    """A town's grid. Points are complex numbers: metres east, and metres north."""

    centre: complex
    blocks: int  # From the centre to each edge.
    block: complex  # One block's length and bearing.

    @property
    def radius_m(self) -> float:
        return self.blocks * abs(self.block)


class RegionPlan(NamedTuple):
    """The parameters of a generated region."""

    size_km: float
    towns: int
    seed: int

    def list_districts(self) -> list[District]:
        """Return four districts for each town, from the largest: homes, offices, station and nightlife."""
        layout: list[tuple[DistrictKind, complex, float]] = [
            ("homes", 0, 0.6),
            ("offices", 0, 0.25),
            ("station", 0.3j, 0.08),
            ("nightlife", -0.3, 0.12),
        ]
        return [
            District(kind, *_convert_to_degrees(town.centre + offset * town.radius_m), share * town.radius_m)
            for town in self._generate_towns()
            for kind, offset, share in layout
        ]

    def build_graph(self) -> nx.MultiDiGraph:
        """Return the region's road graph, in the layout of OSMnx."""
        import networkx as nx

        towns = self._generate_towns()
        rng = np.random.default_rng([self.seed, 1])
        roads = nx.Graph()
        exits = [_add_town_grid(roads, town, rng) for town in towns]
        neighbours = _build_neighbour_graph(towns)
        motorways = nx.minimum_spanning_tree(neighbours)
        for first, second in neighbours.edges:
            ends = (
                _find_nearest_point(exits[first], towns[second].centre),
                _find_nearest_point(exits[second], towns[first].centre),
            )
            tags: dict[str, Any] = _MOTORWAY if motorways.has_edge(first, second) else _COUNTRY_ROAD
            roads.add_edges_from(pairwise(_generate_curved_road(*ends, rng)), **tags)
        for point, node in roads.nodes.items():
            node["x"], node["y"] = _convert_to_degrees(point)
        return nx.MultiDiGraph(nx.convert_node_labels_to_integers(roads), crs="epsg:4326")

    def _generate_towns(self) -> list[_Town]:
        """Return the towns by decreasing size, each at the site farthest from the previous ones."""
        rng = np.random.default_rng([self.seed, 0])
        sites = rng.uniform(-1, 1, (4 * self.towns, 2)) @ np.array([1, 1j])
        centres = sites[:1]
        while len(centres) < self.towns:
            centres = np.append(centres, sites[np.abs(sites[:, None] - centres).min(axis=1).argmax()])
        centres = (centres - centres.mean()) * 900 * self.size_km / np.abs(centres[:, None] - centres).max()
        max_radius_m = 0.3 * np.sort(np.abs(centres[:, None] - centres))[:, 1]
        blocks = np.rint(12 / np.arange(1, self.towns + 1) ** 0.45).astype(int)
        block = np.minimum(_BLOCK_M, max_radius_m / blocks) * np.exp(1j * rng.uniform(0, np.pi, self.towns))
        return list(map(_Town, centres.tolist(), blocks.tolist(), block.tolist(), strict=True))


def _convert_to_degrees(point: complex) -> tuple[float, float]:
    lon, lat = offset_coordinates(*SYNTHETIC_ORIGIN, np.array(point.real), np.array(point.imag))
    return float(lon), float(lat)


def _find_nearest_point(points: list[complex], target: complex) -> complex:
    return min(points, key=lambda point: abs(point - target))


def _add_town_grid(roads: nx.Graph, town: _Town, rng: np.random.Generator) -> list[complex]:
    """Add the grid of `town` to `roads`, and return the four ends of its two central main streets."""
    steps = np.arange(-town.blocks, town.blocks + 1)
    grid: Array = steps[:, None] + 1j * steps
    points = town.centre + town.block * (grid + rng.normal(0, 0.08, (*grid.shape, 2)) @ np.array([1, 1j]))
    is_built = np.abs(grid) <= 1.15 * town.blocks
    for lines, masks in ((points, is_built), (points.T, is_built.T)):
        for step, line, mask in zip(steps, lines, masks, strict=True):
            tags: dict[str, Any] = _MAIN_STREET if step % 4 == 0 else _SIDE_STREET
            roads.add_edges_from(pairwise(line[mask].tolist()), **tags)
    return [*points[town.blocks, [0, -1]].tolist(), *points[[0, -1], town.blocks].tolist()]


def _build_neighbour_graph(towns: list[_Town]) -> nx.Graph:
    """Return the pairs of `towns` with no third between them. Large, close pairs have the lowest weight."""
    import networkx as nx

    graph = nx.Graph()
    for (first, first_town), (second, second_town) in combinations(enumerate(towns), 2):
        midpoint = (first_town.centre + second_town.centre) / 2
        distance_m = abs(first_town.centre - second_town.centre)
        if all(abs(town.centre - midpoint) > 0.499 * distance_m for town in towns):
            graph.add_edge(first, second, weight=distance_m / (first_town.blocks * second_town.blocks))
    return graph


def _generate_curved_road(start: complex, end: complex, rng: np.random.Generator) -> list[complex]:
    """Return the junctions of a slightly curved road from `start` to `end`."""
    shares = np.linspace(0, 1, int(abs(end - start) / _JUNCTION_SPACING_M) + 2)[1:-1]
    harmonics = np.arange(1, 6)
    lateral_offsets = np.sin(np.pi * shares[:, None] * harmonics) @ rng.normal(0, 0.035 / harmonics)
    return [start, *(start + (end - start) * (shares + 1j * lateral_offsets)).tolist(), end]
