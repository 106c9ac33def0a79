"""Hypothesis settings, the cache directory and the fixtures common to all tests."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Set before dispatchlab is imported, and inherited by the commands and workers that tests start.
os.environ.setdefault("DISPATCHLAB_CACHE", str(ROOT / ".test_cache"))
# Idle threads of XGBoost, torch and NumPy would otherwise spin on the cores of the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
gc.set_threshold(100_000)  # Collections would repeatedly traverse the objects of the libraries.


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and scenarios, which is a sibling of the project."""
    directory = ROOT.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return directory
