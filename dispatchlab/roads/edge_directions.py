"""The edges of a user's graph that cars may use, according to its tags."""

from typing import Any

import networkx as nx
import shapely

from dispatchlab.roads import tags

type Edge = tuple[Any, Any, dict[str, Any]]


def get_edge_direction(attributes: dict[str, Any]) -> tags.Direction | None:
    """Return the direction of an edge along its way from its OSMnx `attributes`, or None if it is unknown."""
    match tags.split_merged_values(attributes.get("reversed")):
        case ["true"]:
            return "backward"
        case ["false"]:
            return "backward" if attributes.get("oneway") in ("-1", "reverse") else "forward"
    return None


def is_edge_drivable(attributes: dict[str, Any]) -> bool:
    """Return True if a car may use an edge with these `attributes`, from its tail to its head."""
    if str(attributes.get("oneway")) in ("True", "False"):
        attributes = attributes | {"oneway": "no"}  # OSMnx has applied it, and the user may have added edges.
    return tags.is_drivable(attributes, get_edge_direction(attributes))


def list_directed_edges(graph: nx.MultiDiGraph) -> list[Edge]:
    """Return the edges of `graph` without self-loops, plus the legal directions that OSMnx omitted.

    OSMnx omits one direction wherever `oneway` says so, even if a tag for cars overrides it. With its
    `all_oneway` setting it omits one direction of every road, and then `oneway` is never a boolean.
    """
    edges = [edge for edge in graph.edges(data=True) if edge[0] != edge[1]]
    is_all_oneway = all(
        "osmid" in attributes
        and str(attributes.get("reversed")) == "False"
        and str(attributes.get("oneway")) not in ("True", "False")
        for _, _, attributes in edges
    )
    omitted_edges = []
    for tail, head, attributes in edges:
        has_override = any(attributes.get(f"oneway:{mode}") == "no" for mode in tags.CAR_MODES)
        is_candidate = is_all_oneway or (has_override and not graph.has_edge(head, tail))
        if (
            is_candidate
            and get_edge_direction(attributes) == "forward"
            and tags.is_drivable(attributes, "backward")
        ):
            line = shapely.from_wkt(str(attributes.get("geometry")), on_invalid="ignore")
            omitted_edges.append(
                (head, tail, attributes | {"reversed": True, "geometry": shapely.reverse(line)})
            )
    return edges + omitted_edges
