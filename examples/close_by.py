"""A plug-in policy: send the nearest idle car that has room, unless it is too far away."""

from dataclasses import dataclass

from dispatchlab import Decisions, Duration, View


@dataclass
class CloseBy:
    max_drive: Duration = 300

    def decide(self, view: View) -> Decisions:
        idle = view.idle_vehicles
        assignments = []
        for job_index in view.open_jobs:
            job = view.jobs[job_index]
            cars = idle[view.vehicles["capacity"][idle] >= job["size"]]
            reach_s = view.reach_s(cars, job["origin"])
            if len(cars) and reach_s.min() <= min(view.now_s + self.max_drive, job["pickup_by_s"]):
                car = cars[reach_s.argmin()]
                assignments.append((car, job_index))
                idle = idle[idle != car]
        return Decisions(assignments=assignments)
