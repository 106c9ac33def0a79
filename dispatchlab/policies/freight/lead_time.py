"""When to dispatch a load that is posted long before it is ready."""

from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.driving_hours import compute_rest_time, has_driving_limits
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE
from dispatchlab.sim.schedule import estimate_arrival_s

DEFAULT_LEAD_S = 4 * HOUR_S


@kernel
def keep_due_jobs(platform: PlatformState, job_indices: Array, now_s: float, lead_s: float) -> int:
    """Move the jobs of `platform` due at `now_s` to the front of `job_indices`, and return their count.

    Their order is kept. A job is due once it is within `lead_s` of being ready, or once the nearest eligible
    truck must leave to reach it when it is ready.
    """
    due_count = 0
    for job_index in job_indices:
        if platform.jobs[job_index].ready_s <= now_s + lead_s or _must_leave_now(platform, job_index, now_s):
            job_indices[due_count] = job_index
            due_count += 1
    return due_count


@inline_kernel
def _must_leave_now(platform: PlatformState, job_index: int, now_s: float) -> bool:
    """Return True if there is an eligible truck, and none would reach `job_index` before it is ready."""
    job = platform.jobs[job_index]
    has_eligible_truck = False
    for truck_index in range(len(platform.vehicles)):
        truck = platform.vehicles[truck_index]
        if not truck.on_shift or is_vehicle_ineligible(platform, job_index, truck_index):
            continue
        has_eligible_truck = True
        is_idle = truck.first_stop == NONE
        depart_s = max(now_s, truck.at_s if is_idle else truck.free_s)
        base_s = get_base_time_s(platform.router, truck.node if is_idle else truck.free_node, job.origin)
        arrival_s = estimate_arrival_s(platform, truck, depart_s, base_s)
        if has_driving_limits(platform.hours) and arrival_s < job.ready_s:
            arrival_s += compute_rest_time(platform.hours, 0.0, 0.0, arrival_s - depart_s)[0]
        if arrival_s + job.pickup_approach_s < job.ready_s:
            return False
    return has_eligible_truck
