"""Freight service hooks: loads are posted, shippers hire from lists, and trucks queue at docks."""

import math
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.policies.freight.lead_time import DEFAULT_LEAD_S, keep_due_jobs
from dispatchlab.policies.freight.truck_history import Profiles, TruckHistory
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.services.freight.home_return import send_trucks_home
from dispatchlab.services.freight.loads import REJECTION_REASONS, FreightInputs
from dispatchlab.services.freight.shippers import ShipperPreferences, Shippers
from dispatchlab.sim import clock
from dispatchlab.sim.clock import Process
from dispatchlab.sim.loads import are_within_capacity, stack_loads
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import CANCELLED, DROPOFF, NONE, OPEN, REJECTED, TIME_TOLERANCE_S
from dispatchlab.sim.service_hooks import JobClosure, ServiceHooks, SimulationInterface

SHIPPER_CANCELLATION = JobClosure(CANCELLED, "the shipper gave up on the trucks pushed")
_HOLD_PERIOD_S = 900.0


class FreightRecords(NamedTuple):
    """The freight-specific records of a run."""

    pushes: pd.DataFrame  # Each truck pushed: its load's first `job`, its profile, and if it was `hired`.
    waited_s: Array  # [job, pickup or drop-off]: the wait for a dock.


class FreightHooks(ServiceHooks):
    """Simulates shippers and docks."""

    decline_timeout_s = HOUR_S

    def __init__(
        self,
        inputs: FreightInputs,
        shippers: Shippers,
        go_home_after_s: float = math.inf,
        holds_jobs: bool = False,
    ) -> None:
        """Serve `inputs` with the `shippers` settings.

        Idle trucks go home after `go_home_after_s`. With `holds_jobs`, a policy sees only due loads.
        """
        super().__init__(inputs)
        self._go_home_after_s = go_home_after_s
        self._holds_early_jobs = holds_jobs
        self.holds_jobs |= holds_jobs
        self._read_trucks: dict[int, set[int]] = defaultdict(set)  # By load.
        self._inputs = inputs
        self._shippers = shippers
        self._waited_s = np.full((len(inputs.jobs), 2), np.nan)
        self._preferences = ShipperPreferences(shippers, inputs)
        load = inputs.parts.load
        self._first_job, self._end_job = np.searchsorted(load, [load, load + 1])
        self._lists_read: Counter[int] = Counter()
        self._pushes: list[Array] = []

    def attach_simulation(self, simulation: SimulationInterface) -> None:
        super().attach_simulation(simulation)
        self.notices: TruckHistory = TruckHistory(
            self._inputs,
            self._platform,
            self._preferences.quality,
            self._inputs.resources[0].server_counts,
            self._first_job,
        )
        self._pinned_platform = pin_tuple(self._platform)
        simulation.clock.start_process(self._reject_invalid_loads())
        if self._go_home_after_s < math.inf:
            simulation.clock.start_process(send_trucks_home(simulation, self._inputs, self._go_home_after_s))

    def get_hold_s(self, job_index: int, now_s: float) -> float:
        if (delay_s := super().get_hold_s(job_index, now_s)) or not self._holds_early_jobs:
            return delay_s
        is_due = keep_due_jobs(
            self._pinned_platform, np.array([job_index]), float(now_s), float(DEFAULT_LEAD_S)
        )
        return 0.0 if is_due else _HOLD_PERIOD_S

    def build_records(self, is_own_job: Array) -> FreightRecords:
        rows = np.concatenate([np.empty((0, 3 + len(Profiles._fields))), *self._pushes])
        jobs, trucks, hired = rows[:, :3].T.astype(int)
        pushes = Profiles(*rows[:, 3:].T).table().assign(job=jobs, truck=trucks, hired=hired > 0)
        return FreightRecords(pushes, self._waited_s[is_own_job])

    def _reject_invalid_loads(self) -> Process:
        error_codes = self._inputs.parts.error_code
        for job_index in np.flatnonzero(error_codes).tolist():
            yield self._simulation.clock.wait_until(self._inputs.jobs["open_s"].item(job_index), clock.STOPS)
            self._simulation.close_job(
                job_index, JobClosure(REJECTED, REJECTION_REASONS[error_codes[job_index]])
            )

    # Shippers

    def resolve_offers(self, view: View, offers: Array) -> list[tuple[int, int]]:
        """Return the (truck, job) pairs that shippers hire from `offers`.

        The trucks offered for any of a load's jobs form one list for all of its jobs.
        """
        trucks, jobs = offers.T
        lists: dict[int, dict[int, int]] = defaultdict(dict)
        for row, load in enumerate(self._first_job[jobs].tolist()):
            lists[load].setdefault(trucks.item(row), row)
        profiles = self.notices.profiles(trucks, jobs)
        utilities = self._preferences.compute_utility(trucks, jobs, profiles).tolist()
        hires: dict[int, int] = {}
        is_pushed, is_hired = np.zeros((2, len(offers)), bool)
        for load, rows in lists.items():
            new_rows = {
                truck_index: row
                for truck_index, row in rows.items()
                if truck_index not in self.notices.pushed[load]
            }
            self.notices.pushed[load].update(new_rows)
            is_pushed[list(new_rows.values())] = True
            load_hires = self._hire_trucks(
                load,
                {
                    truck_index: utilities[row]
                    for truck_index, row in new_rows.items()
                    if truck_index not in hires
                },
            )
            is_hired[[new_rows[truck_index] for truck_index in load_hires]] = True
            hires |= load_hires
        self._pushes.append(np.column_stack([self._first_job[jobs], trucks, is_hired, *profiles])[is_pushed])
        return list(hires.items())

    def _hire_trucks(self, load: int, utilities: dict[int, float]) -> dict[int, int]:
        """Return the job of `load` for each hired truck.

        The shipper reads the first entries of `utilities`, and hires those with the highest positive utility.
        """
        jobs = self._platform.jobs
        capacities = self._inputs.fleet.capacities
        open_jobs = [
            job_index
            for job_index in range(load, self._end_job[load])
            if jobs["status"].item(job_index) == OPEN
        ]
        read_trucks = list(utilities)[: self._shippers.reads * len(open_jobs)]
        hires = {}
        for truck_index in sorted(
            (truck_index for truck_index in read_trucks if utilities[truck_index] > 0),
            key=lambda truck_index: -utilities[truck_index],
        ):
            if (
                fits := are_within_capacity(stack_loads(jobs[open_jobs], "size"), capacities[truck_index])
            ).any():
                hires[truck_index] = open_jobs.pop(fits.argmax())
        self.record_declines(
            [truck_index for truck_index in read_trucks if truck_index not in hires], open_jobs
        )
        self._lists_read[load] += not (read_trucks and self._read_trucks[load].issuperset(read_trucks))
        self._read_trucks[load].update(read_trucks)
        if self._lists_read[load] >= self._shippers.lists:
            for job_index in open_jobs:
                self._simulation.close_job(job_index, SHIPPER_CANCELLATION)
        return hires

    def reset_answers(self, job_index: int) -> None:
        self.notices.pushed.pop(self._first_job.item(job_index), None)
        self._preferences.redraw_noise(job_index)

    # Sites

    def record_queued_stop(self, vehicle_index: int, stop: Any, queued_s: float, wait_s: float) -> None:
        if (job_index := int(stop["job"])) == NONE:
            return
        self._waited_s[job_index, stop["kind"]] = wait_s
        if stop["kind"] == DROPOFF:
            is_late = queued_s > self._platform.jobs["due_s"].item(job_index) + TIME_TOLERANCE_S
            rating = self._preferences.compute_rating(vehicle_index, job_index, is_late)
            self.notices.record_delivery(vehicle_index, job_index, rating)
