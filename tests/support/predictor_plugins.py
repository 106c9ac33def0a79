"""One trivial plug-in for each kind of predictor."""

import numpy as np

from dispatchlab import StageTimes


class UniformDemand:
    def expected_jobs(self, view, horizon_s):
        return np.full(len(view.network), 0.05)


class ConstantEta:
    def travel_s(self, view, legs):
        return np.full(len(legs), 100.0)


class SlowKitchens:
    def stage_times(self, view, jobs, promise):
        ones = np.ones(len(jobs))
        return StageTimes(kitchen_s=1500 * ones, doubt_s=ones, handover_s=60 * ones, promise_s=3000 * ones)


class AcceptanceByIndex:
    def chances(self, view, vehicles, jobs):
        return 0.05 + 0.9 * ((vehicles + jobs) % 2)
