"""Fixtures for map tests: an empty cache and a local mock of the OpenStreetMap servers."""

import socket
import threading
from http.server import HTTPServer
from types import SimpleNamespace

import osmnx
import pytest

from dispatchlab.roads import importers
from dispatchlab.runtime import cache
from tests.support import osm_town
from tests.support.osm_server import OUTLINE, MockOsmHandler, create_overpass_response


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Return an empty map cache directory. Kernels use the default one, since they are slow to compile."""
    for module in (cache, importers):
        monkeypatch.setattr(module, "get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def server(monkeypatch, tmp_path, empty_cache):
    """Yield a local mock server that OSMnx uses in place of Nominatim and Overpass."""
    with HTTPServer(("127.0.0.1", 0), MockOsmHandler) as mock_server:
        mock_server.places = [OUTLINE]
        mock_server.roads = create_overpass_response(osm_town.WAYS)
        mock_server.calls = 0
        url = f"http://127.0.0.1:{mock_server.server_port}"
        local_settings = {
            "nominatim_url": url,
            "overpass_url": url,
            "doh_url_template": None,
            "overpass_rate_limit": False,
        }
        for name, value in local_settings.items():
            monkeypatch.setattr(osmnx.settings, name, value)
        monkeypatch.setattr(osmnx._nominatim, "time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setattr(socket, "getaddrinfo", socket.getaddrinfo)  # OSMnx replaces it.
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=mock_server.serve_forever, args=[0.01]).start()
        yield mock_server
        mock_server.shutdown()
