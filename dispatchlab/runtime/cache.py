"""A content-addressed disk cache for arrays that are slow to compute. They are read back by memory map."""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

Array = NDArray[Any]
_BLOCK_BYTES = 4096
_WORD_WEIGHTS = 2 * np.arange(_BLOCK_BYTES // 8, dtype=np.uint64) + 1


def get_cache_directory() -> Path:
    """Return the cache directory: DISPATCHLAB_CACHE if it is set, or else the platform's default."""
    return Path(os.environ.get("DISPATCHLAB_CACHE") or platformdirs.user_cache_dir("dispatchlab"))


def compute_digest(*parts: object) -> str:
    """Return a short hash of the content of `parts`. The content of a path is its file's bytes."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
        else:
            content = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
            hasher.update(hashlib.sha256(content).digest())
    return hasher.hexdigest()[:20]


@cache
def hash_sources(*patterns: str) -> str:
    """Return a hash of the package files that match `patterns`, to invalidate caches when code changes."""
    package = Path(__file__).parents[1]
    return compute_digest(*sorted(path for pattern in patterns for path in package.glob(pattern)))


def make_read_only(array: Array) -> Array:
    """Return a read-only view of `array`."""
    view = array.view()
    view.flags.writeable = False
    return view


def load_or_build_arrays(key: str, compute: Callable[[], Mapping[str, Array]]) -> dict[str, Array]:
    """Return the read-only arrays stored under `key`, calling `compute` if they are missing or corrupt."""
    directory = get_cache_directory() / "arrays" / key
    if os.path.isdir(directory):  # noqa: PTH112 (Path.is_dir raises if a parent cannot be read.)
        with suppress(OSError, ValueError):
            return _load_arrays(directory)
        shutil.rmtree(directory, ignore_errors=True)
    arrays = {name: make_read_only(np.asarray(array, order="C")) for name, array in sorted(compute().items())}
    with suppress(OSError):  # Another process stored them first, or the disk is full. Neither is fatal.
        _store_arrays(directory, arrays)
    return arrays


def _load_arrays(directory: Path) -> dict[str, Array]:
    if (directory / "checksums").read_bytes() != _compute_checksums(directory):
        raise ValueError(f"{directory} is corrupt")
    names = sorted(path.stem for path in directory.glob("*.npy"))
    return {name: np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r")) for name in names}


def _store_arrays(directory: Path, arrays: Mapping[str, Array]) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "arrays")
        staging_directory.mkdir()
        for name, array in arrays.items():
            np.save(staging_directory / f"{name}.npy", array, allow_pickle=False)
        (staging_directory / "checksums").write_bytes(_compute_checksums(staging_directory))
        staging_directory.rename(directory)


def _compute_checksums(directory: Path) -> bytes:
    """Return the checksum of each array file in `directory`.

    Kernels check no index, so one corrupt byte could cause a crash or a wrong result. Each block is first
    reduced to a sum of its words, which is five times as fast as a CRC of every byte. The words have distinct
    odd weights, so that the sum depends on every bit and on their order.
    """
    checksums = {}
    for path in sorted(directory.glob("*.npy")):
        content = np.memmap(path, mode="r")
        blocks_end = len(content) - len(content) % _BLOCK_BYTES
        blocks = content[:blocks_end].reshape(-1, _BLOCK_BYTES).view(np.uint64)
        block_sums = np.einsum("ij,j->i", blocks, _WORD_WEIGHTS)
        checksums[path.name] = zlib.crc32(block_sums.tobytes() + content[blocks_end:].tobytes())
    return repr(checksums).encode()


def load_bytes(path: Path) -> bytes | None:
    """Return the content that `store_bytes` wrote to `path`, or None if it is missing or corrupt."""
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    return None


def store_bytes(path: Path, content: bytes) -> None:
    """Write `content` and its checksum to `path` atomically, unless the disk is full or read-only."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            Path(temporary_directory, path.name).write_bytes(hashlib.sha256(content).digest() + content)
            Path(temporary_directory, path.name).replace(path)
