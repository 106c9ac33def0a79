"""The state that the platform can observe, for kernels. The simulation writes it and policies read it."""

from typing import Any, NamedTuple

from dispatchlab.roads.cells import Cells
from dispatchlab.roads.routing import Router
from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.driving_hours import DrivingLimits
from dispatchlab.sim.energy_hooks import is_job_out_of_range
from dispatchlab.sim.eta_cache import EtaCache, store_eta_ratios
from dispatchlab.sim.linked_lists import NEXT, get_list_head
from dispatchlab.sim.loads import can_carry
from dispatchlab.sim.records import MAX_STORED_DECLINES, NONE
from dispatchlab.sim.walking import Walking


class QueueForecast(NamedTuple):
    """When docks are expected to be free. The engine has no forecast, but a policy may plan with its own."""

    node_free_s: Array  # For a vehicle that joined the node's queue now.
    vehicle_node: Array  # The node that each vehicle is driving to or queueing at, or NONE.
    vehicle_free_s: Array  # When it can expect a dock there.


class PlatformState(NamedTuple):
    """The network, jobs, stops and vehicles as the platform observes them."""

    router: Router
    cells: Cells
    jobs: Array
    stops: Array
    vehicles: Array
    queues: Array  # Linked lists of open jobs, oldest first: one list per policy.
    nearby: Array  # Linked lists of vehicles on shift: 2c has cell c's idle ones, and 2c + 1 its busy ones.
    edge_observations: Array  # EDGE_OBSERVATION records, if an ETA predictor uses or trains on them.
    declined_by: Array  # [job, slot]: a ring buffer of the vehicles of its latest `declines`.
    eta_cache: EtaCache
    queue_forecast: QueueForecast
    walking: Walking
    hours: DrivingLimits
    min_slowness: float
    strict: bool  # Whether a trip's jobs must come from one site, and every plan satisfy every limit.
    has_docks: bool  # Whether consecutive stops at one node are one visit, which queues for a dock.
    has_duty_limits: bool  # Whether vehicles take rostered breaks, or end their shifts at a depot.
    energy: Any = None  # An EnergyState, if any vehicle has a battery.

    def make_read_only_view(self) -> PlatformState:
        """Return this state with read-only views of its live arrays."""
        field_names = ("jobs", "stops", "vehicles", "queues", "nearby", "edge_observations", "declined_by")
        changes: dict[str, Any] = {name: make_read_only(getattr(self, name)) for name in field_names}
        changes["energy"] = self.energy and self.energy.make_read_only_view()
        walks, options = map(make_read_only, self.walking[:2])
        return self._replace(**changes, walking=self.walking._replace(walks=walks, options=options))


@inline_kernel
def is_vehicle_ineligible(platform: PlatformState, job_index: int, vehicle_index: int) -> bool:
    """Return True if `vehicle_index` of `platform` may not take `job_index`.

    It may not if it is too small, has the wrong type, serves another service, has declined the job, or lacks
    the charge for it.
    """
    job = platform.jobs[job_index]
    vehicle = platform.vehicles[vehicle_index]
    for slot in range(min(job.declines, MAX_STORED_DECLINES)):
        if platform.declined_by[job_index, slot] == vehicle_index:
            return True
    serves_other_service = vehicle.job_count > 0 and vehicle.service != job.service
    has_wrong_type = job.needs != NONE and job.needs != vehicle.kind
    if serves_other_service or has_wrong_type or not can_carry(vehicle, job):
        return True
    return is_job_out_of_range(platform.energy, platform.router, vehicle, job)


@kernel
def mark_ineligible_pairs(
    platform: PlatformState, vehicles: Array, jobs: Array, is_ineligible: Array
) -> None:
    """Set `is_ineligible` for each pair of `vehicles` and `jobs` of `platform`."""
    for pair_index in range(len(is_ineligible)):
        is_ineligible[pair_index] = is_vehicle_ineligible(platform, jobs[pair_index], vehicles[pair_index])


@kernel
def store_predicted_etas(platform: PlatformState, eta_s: Array) -> None:
    """Store `eta_s`, the predictions for the pending requests, in the ETA cache of `platform`."""
    store_eta_ratios(platform.eta_cache, platform.router, eta_s)


@kernel
def copy_job_queue(platform: PlatformState, policy_index: int, jobs: Array) -> int:
    """Copy the open jobs of `policy_index` from `platform` into `jobs`, and return their count."""
    queues = platform.queues
    head = get_list_head(queues, policy_index)
    job_count = 0
    job_index = queues[head, NEXT]
    while job_index != head:
        jobs[job_count] = job_index
        job_count = job_count + 1
        job_index = queues[job_index, NEXT]
    return job_count
