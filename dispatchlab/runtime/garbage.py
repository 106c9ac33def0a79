"""Garbage collection settings for the processes that dispatchlab owns. This module imports no library."""

import atexit
import gc


def reduce_collections() -> None:
    """Collect seldom, and not at exit. The libraries create some 400,000 objects that last."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
