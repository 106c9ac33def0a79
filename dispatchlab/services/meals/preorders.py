"""Pre-orders: orders for a much later time, which reach the kitchen and the policy at a release time."""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S

_PREORDER_S = 5400.0  # A later promise or ready time than this is a schedule, not a slow delivery.
_MAX_PREORDER_S = 14 * DAY_S  # A later one is a wrong date.
_RELEASE_BEFORE_PROMISE_S = 2700.0
_RELEASE_BEFORE_SLOT_S = 1200.0  # Before it opens, so that couriers can use all of it.
_RELEASE_BEFORE_READY_S = 720.0
_DRIVE_MARGIN = 1.5
_TIME_BEFORE_DRIVE_S = 1800.0  # For cooking and collecting.


def is_preorder(kitchen_s: Array, promise_s: Array) -> Array:
    """Return which orders are pre-orders. `kitchen_s` and `promise_s` count from the request, or are NaN."""
    is_scheduled_ready_time = (kitchen_s > _RELEASE_BEFORE_PROMISE_S) & (promise_s >= kitchen_s)
    latest_s = np.fmax(kitchen_s, promise_s)
    return np.asarray((is_scheduled_ready_time | (latest_s > _PREORDER_S)) & (latest_s <= _MAX_PREORDER_S))


def compute_release_delay_s(
    kitchen_s: Array, promise_s: Array, slot_start_s: Array | float = np.nan
) -> Array:
    """Return the time from each order's request to its release.

    `kitchen_s`, `promise_s` and `slot_start_s` count from the request, or are NaN.
    """
    scheduled_s = np.fmin(promise_s - _RELEASE_BEFORE_PROMISE_S, slot_start_s - _RELEASE_BEFORE_SLOT_S)
    delay_s = np.where(np.isnan(kitchen_s), scheduled_s, kitchen_s - _RELEASE_BEFORE_READY_S)
    return np.where(is_preorder(kitchen_s, promise_s), np.maximum(delay_s, 0), 0.0)


def compute_latest_release_s(due_s: Array, drive_s: Array) -> Array:
    """Return the latest release that leaves time to cook, and for a drive of `drive_s`, before `due_s`."""
    return np.asarray(due_s - _DRIVE_MARGIN * drive_s - _TIME_BEFORE_DRIVE_S)
