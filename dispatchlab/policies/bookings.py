"""Moves toward booked pickups that no vehicle could reach on time once the booking opens."""

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.policies.min_cost_flow import solve_min_cost_matching
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.loads import are_within_capacity, stack_loads
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE

_HORIZON_S = 3 * HOUR_S
_BATCH_S = 1800.0  # Bookings within one such period need different vehicles.
_CANDIDATE_COUNT = 8
_DRIVE_MARGIN = 1.2  # For traffic.


class BookingPositioner:
    """Sends a parked vehicle toward each such pickup. The dispatch policy still makes the assignment."""

    def __init__(self, bookings: Array, every_s: float) -> None:
        """`bookings` are JOB records that open after their request. `every_s` is the decision period."""
        self.every = every_s
        self._bookings = bookings[np.argsort(bookings["ready_s"], kind="stable")]
        self._ready_s = self._bookings["ready_s"].copy()

    def decide(self, view: View) -> Decisions | None:
        now_s = view.now_s
        first, end = np.searchsorted(self._ready_s, [now_s, now_s + _HORIZON_S])
        pending = self._bookings[first:end]
        is_known = (pending["service"] == view.service) & (pending["requested_s"] <= now_s)
        pending = pending[is_known & (pending["open_s"] > now_s)]
        if not len(pending):
            return None
        fleet = view.vehicles
        is_parked = fleet["on_shift"] & (fleet["first_stop"] == NONE) & (fleet["target"] == NONE)
        if not is_parked.any():
            return None
        rows, vehicles, drive_s = _find_candidates(view, pending)
        remaining_s = pending["ready_s"][rows] - now_s
        is_remote = drive_s > (pending["ready_s"] - pending["open_s"])[rows]
        must_leave = is_parked[vehicles] & is_remote & (self.every + _DRIVE_MARGIN * drive_s >= remaining_s)
        if not must_leave.any():
            return None
        columns = (remaining_s // _BATCH_S).astype(np.int64) * len(fleet) + vehicles
        pairs = np.flatnonzero(solve_min_cost_matching(rows, columns, drive_s))
        pairs = pairs[np.unique(vehicles[pairs], return_index=True)[1]]  # Each vehicle's earliest booking.
        pairs = pairs[must_leave[pairs]]
        moves = np.column_stack([vehicles[pairs], pending["origin"][rows[pairs]]])
        return Decisions(moves=moves) if len(moves) else None


def _find_candidates(view: View, bookings: Array) -> tuple[Array, Array, Array]:
    """Return ascending indices into `bookings`, a nearby vehicle for each, and its drive to the pickup."""
    fleet = view.vehicles
    points = view.network.points
    on_shift = np.flatnonzero(fleet["on_shift"])
    candidate_count = min(_CANDIDATE_COUNT, len(on_shift))
    _, nearest = KDTree(points[fleet["free_node"][on_shift]]).query(
        points[bookings["origin"]], candidate_count
    )
    rows = np.repeat(np.arange(len(bookings)), candidate_count)
    vehicles = on_shift[np.ravel(nearest)]
    is_eligible = are_within_capacity(
        stack_loads(bookings, "size")[rows], stack_loads(fleet, "capacity")[vehicles]
    ) & (fleet["shift_end_s"][vehicles] >= bookings["ready_s"][rows])
    rows = rows[is_eligible]
    vehicles = vehicles[is_eligible]
    drive_s = view.network.travel_s(fleet["free_node"][vehicles], bookings["origin"][rows], view.now_s)
    return rows, vehicles, drive_s * fleet["slowness"][vehicles]
