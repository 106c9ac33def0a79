"""Where batteries affect the engine's kernels. These defaults are for a fleet with none.

`energy` is `PlatformState.energy`. If it is not None, the kernels in `electric/hooks.py` replace them.
"""

from typing import Any

from dispatchlab.roads.routing import Router
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import extension_point


@extension_point
def check_plan_range(energy: Any, platform: Any, vehicle: Any, plan: Array, now_s: float) -> bool:
    """Return True if `vehicle` of `platform` has the charge at `now_s` for `plan`, or else mark its stops."""
    return True


@extension_point
def is_job_out_of_range(energy: Any, router: Router, vehicle: Any, job: Any) -> bool:
    """Return True if `vehicle` lacks the charge for `job` on `router`, even with nothing else to do."""
    return False


@extension_point
def is_move_prevented(energy: Any, router: Router, vehicle: Any, node: int) -> bool:
    """Return True if `vehicle` has a charging order, or lacks the charge to move to `node` on `router`."""
    return False


@extension_point
def is_return_postponed(energy: Any, router: Router, vehicle: Any) -> bool:
    """Return True if `vehicle` must go on charging before it drives to its depot on `router`."""
    return False


@extension_point
def is_charging_event(energy: Any, platform: Any, vehicle_index: int) -> bool:
    """Return True if the charging controller must handle the arrival of `vehicle_index` of `platform`."""
    return False


@extension_point
def limit_leg_to_range(energy: Any, state: Any, vehicle: Any, route: Array) -> None:
    """End the new leg of `vehicle` in `state` at the last junction of `route` that its charge reaches."""


@extension_point
def record_leg_progress(energy: Any, vehicle: Any, leg: Any) -> None:
    """Tell the battery of `vehicle` that `leg` now extends to the vehicle's next junction."""


@extension_point
def record_leg_end(energy: Any, router: Router, vehicle: Any, leg: Any) -> None:
    """Take the energy of `leg`, which has ended on `router`, from the battery of `vehicle`."""
