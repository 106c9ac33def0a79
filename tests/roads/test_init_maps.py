"""`init` recognises a map by its content."""

import json

import pytest

from dispatchlab import InputError
from dispatchlab.io import file_content
from dispatchlab.io.file_detection import classify_files
from tests.support.osm_block import create_elements, format_xml

NODE_LINK = {"nodes": [{"id": index, "x": 10, "y": 20} for index in range(3)], "links": []}


@pytest.mark.parametrize(
    ("name", "text", "expected_role"),
    [
        ("city.xml", format_xml(create_elements()), "network"),
        ("city.json", json.dumps(NODE_LINK), "network"),
        ("city.json", json.dumps({"elements": create_elements()}), "network"),
        ("city.json", json.dumps({"type": "FeatureCollection", "features": [{"nodes": 4}]}), "zones"),
    ],
    ids=["xml", "node-link", "overpass", "geojson"],
)
def test_file_role_follows_content(tmp_path, name, text, expected_role):
    (tmp_path / name).write_text(text)
    (tmp_path / "trips.csv").touch()
    assert classify_files([tmp_path / name, tmp_path / "trips.csv"], {})[expected_role] == tmp_path / name


def test_node_link_map_past_limit_is_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(file_content, "MAX_NODES", 2)
    (tmp_path / "city.json").write_text(json.dumps(NODE_LINK))
    with pytest.raises(InputError, match="over 2 junctions"):
        file_content.check_map(tmp_path / "city.json", 0)
