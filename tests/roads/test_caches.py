"""Compiled maps and kernels are reused, unless they are corrupt or stale."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import osmnx
import pytest

from dispatchlab.roads import building
from dispatchlab.runtime import compiled
from dispatchlab.runtime.cache import load_or_build_arrays
from tests.support.disk_faults import limit_file_size
from tests.support.simulation_factory import build_line_graph, build_test_network


@pytest.fixture
def map_file(tmp_path, empty_cache):
    osmnx.save_graphml(build_line_graph(), tmp_path / "line.graphml")
    return tmp_path / "line.graphml"


def get_longest_time_s(path):
    return build_test_network(path).travel_s(np.arange(10)[:, None], np.arange(10)).max()


def test_renamed_map_is_not_recompiled(map_file, monkeypatch):
    get_longest_time_s(map_file)
    for step in ("_import_streets", "_prepare_routes"):
        monkeypatch.delattr(building, step)
    assert get_longest_time_s(map_file.rename(map_file.with_stem("renamed"))) == 900


def test_edited_map_is_recompiled(map_file):
    assert get_longest_time_s(map_file) == 900
    osmnx.save_graphml(build_line_graph(block_m=2000), map_file)
    assert get_longest_time_s(map_file) == 1800


def flip_byte(data):
    return data[:-9] + bytes([data[-9] ^ 64]) + data[-8:]


@pytest.mark.parametrize("name", ["table.npy", "roads.npy", "checksums"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda _: None, lambda _: b"", lambda data: data[:-8], lambda data: bytes(len(data)), flip_byte],
    ids=["deleted", "emptied", "truncated", "zeroed", "one bit"],
)
def test_corrupt_cache_is_rebuilt(map_file, empty_cache, name, corrupt):
    get_longest_time_s(map_file)
    path = min(empty_cache.rglob(name))
    original = path.read_bytes()
    path.unlink()
    if corrupt(original) is not None:
        path.write_bytes(corrupt(original))
    assert get_longest_time_s(map_file) == 900
    assert path.read_bytes() == original


def test_cache_with_swapped_words_is_rebuilt(empty_cache):
    arrays = {"values": np.arange(2000)}
    load_or_build_arrays("key", lambda: arrays)
    stored = np.load(min(empty_cache.rglob("values.npy")), mmap_mode="r+")
    stored[[3, 4]] = 4, 3
    stored.flush()
    assert (load_or_build_arrays("key", lambda: arrays)["values"] == arrays["values"]).all()


def test_map_loads_with_unwritable_cache(map_file, empty_cache):
    empty_cache.write_text("a file in place of the directory")
    assert get_longest_time_s(map_file) == 900


def test_concurrent_cache_writers_get_complete_arrays(empty_cache):
    barrier = threading.Barrier(4)

    def compute():
        barrier.wait(30)
        return {"values": np.arange(100_000)}

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load_or_build_arrays, ["key"] * 4, [compute] * 4))
    assert [arrays["values"].sum() for arrays in (*results, load_or_build_arrays("key", None))] == [
        4_999_950_000
    ] * 5
    assert [path.name for path in (empty_cache / "arrays").iterdir()] == ["key"]


def double_value(value):
    return 2 * value


@pytest.fixture
def fresh_kernel(empty_cache, monkeypatch):
    """Return a function that creates the kernel as a new process would."""
    monkeypatch.setattr(compiled, "get_cache_directory", lambda: empty_cache)
    return lambda: compiled.kernel(double_value)


@pytest.mark.parametrize("corrupt", [lambda _: b"", lambda data: data[: len(data) // 2], flip_byte])
def test_corrupt_kernel_is_recompiled_and_stored(fresh_kernel, empty_cache, corrupt):
    fresh_kernel()(1)
    (path,) = (empty_cache / "kernels").iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    runs = fresh_kernel(), fresh_kernel()
    assert [(run(4), len(run.stats.cache_hits)) for run in runs] == [(8, 0), (8, 1)]


def test_each_kernel_signature_has_separate_file(fresh_kernel, empty_cache):
    fresh_kernel()(1), fresh_kernel()(1.5)
    reloaded = fresh_kernel()
    assert (reloaded(0.25), reloaded(3), len(reloaded.stats.cache_hits)) == (0.5, 6, 2)
    assert len(list((empty_cache / "kernels").iterdir())) == 2


def test_kernel_runs_with_unwritable_cache(fresh_kernel, empty_cache):
    empty_cache.write_text("a file in place of the directory")
    assert fresh_kernel()(4) == 8


def test_full_disk_causes_no_error_and_leaves_no_partial_files(fresh_kernel, map_file, empty_cache):
    with limit_file_size(100):
        assert (fresh_kernel()(4), get_longest_time_s(map_file)) == (8, 900)
    assert [path for path in empty_cache.glob("*/*") if "double_value" in path.name or path.is_dir()] == []


def test_cached_arrays_round_trip_with_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLAB_CACHE", str(tmp_path))
    arrays = {
        "names": np.array(["a", "b"]),
        "checksums": np.arange(3),
        "a.b": np.array("text"),
        "a": np.empty(0),
    }
    first = load_or_build_arrays("key", lambda: arrays)
    cached = load_or_build_arrays("key", dict)
    assert [(name, array.tolist()) for name, array in cached.items()] == [
        (name, array.tolist()) for name, array in first.items()
    ]
    assert cached["names"].tolist() == ["a", "b"]
