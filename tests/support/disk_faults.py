"""Simulation of a full disk."""

import signal
from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(max_bytes):
    """Make the operating system reject any write that grows a file past `max_bytes`."""
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    original_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        signal.signal(signal.SIGXFSZ, original_handler)
