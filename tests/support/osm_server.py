"""A local mock of Nominatim and Overpass."""

import json
from http.server import BaseHTTPRequestHandler

import shapely

from tests.support import osm_town

OUTLINE = {
    "place_id": 1,
    "osm_type": "relation",
    "osm_id": 1,
    "display_name": "Smalltown",
    "importance": 1,
    "lon": "10",
    "lat": "20",
    "boundingbox": ["19.9", "20.1", "9.9", "10.1"],
    "geojson": shapely.geometry.mapping(shapely.box(9.9, 19.9, 10.1, 20.1)),
}


class MockOsmHandler(BaseHTTPRequestHandler):
    """Serves `server.places` for GET (Nominatim) and `server.roads` for POST (Overpass)."""

    def do_GET(self):
        self.send_json(self.server.places)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_json(self.server.roads)

    def send_json(self, content):
        """Respond with `content` as JSON, or with status 500 if it is None."""
        self.server.calls += 1
        self.send_response(500 if content is None else 200)
        self.end_headers()
        self.wfile.write(b"Out of order" if content is None else json.dumps(content).encode())

    def log_message(self, *_):
        pass


def create_overpass_response(ways, **extra):
    """Return a response with `extra` keys and those `ways` that a query for a driving network includes."""
    included_ways = [
        way for way in ways if way[1].get("highway", "footway") != "footway" and "access" not in way[1]
    ]
    return {"elements": osm_town.create_elements(included_ways), **extra}
