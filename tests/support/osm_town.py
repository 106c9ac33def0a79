"""A small town as OpenStreetMap elements, including ways that are closed to cars.

10 - 11 - 12 .
 |    ^    |  3     The motorway from 12 by way of 3 to 2 has no one-way tag.
 0 >  1 -  2 '      A one-way street leads from 10 to a dead end at 20.
"""

from tests.support.simulation_factory import get_node_position

WAYS = [
    ([0, 1], {"highway": "residential", "oneway": "yes"}),
    ([1, 2], {"highway": "primary", "maxspeed": "30 mph"}),
    ([0, 10, 11, 12], {"highway": "residential"}),
    ([11, 1], {"highway": "residential", "oneway": "-1"}),
    ([2, 12], {"highway": "tertiary"}),
    ([12, 3, 2], {"highway": "motorway"}),
    ([10, 20], {"highway": "residential", "oneway": "yes"}),
    ([0, 11], {"highway": "footway"}),
    ([0, 12], {"highway": "residential", "access": "private"}),
    ([1, 12], {"waterway": "river"}),
    ([1, 10], {"highway": "residential", "vehicle": "no"}),
]
_TWO_WAY = [(1, 2), (0, 10), (10, 11), (11, 12), (2, 12)]
ROADS = sorted([(0, 1), (1, 11), (12, 2), *_TWO_WAY, *(ends[::-1] for ends in _TWO_WAY)])
FIRST_ID = 100


def create_elements(ways=WAYS):
    """Return `ways` and their nodes as Overpass elements."""
    nodes = sorted({node for nodes, _ in ways for node in nodes})
    return [
        {
            "type": "node",
            "id": FIRST_ID + node,
            "lon": get_node_position(node)[0],
            "lat": get_node_position(node)[1],
        }
        for node in nodes
    ] + [
        {"type": "way", "id": way_id, "nodes": [FIRST_ID + node for node in nodes], "tags": tags}
        for way_id, (nodes, tags) in enumerate(ways, 1)
    ]


def format_xml(elements):
    """Return `elements` as OpenStreetMap XML."""
    lines = []
    for element in elements:
        if element["type"] == "node":
            lines.append(f'<node id="{element["id"]}" lon="{element["lon"]}" lat="{element["lat"]}"/>')
        else:
            parts = [f'<nd ref="{node}"/>' for node in element["nodes"]]
            parts += [f'<tag k="{key}" v="{value}"/>' for key, value in element["tags"].items()]
            lines.append(f'<way id="{element["id"]}">{"".join(parts)}</way>')
    return '<osm version="0.6">\n' + "\n".join(lines) + "\n</osm>\n"


def list_road_ends(streets):
    """Return the sorted (tail, head) pairs of `streets`, in the node numbers of the diagram above."""
    ends = (streets.node_ids[streets.roads[end]] - FIRST_ID for end in ("tail", "head"))
    return sorted(zip(*(nodes.tolist() for nodes in ends), strict=True))
