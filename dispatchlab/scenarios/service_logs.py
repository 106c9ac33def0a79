"""One service's logs, and what is fitted to them: stage times, speeds and the fleet."""

from typing import NamedTuple, Self

import numpy as np

from dispatchlab.inputs.demand.recorded import RecordedDemand, build_recorded_demand
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.fleet.roster_file import MAX_START_SNAP_M
from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample, fit_assignment_delay, is_in_sample
from dispatchlab.inputs.outcomes.logged_fleet import LoggedFleet, infer_fleet
from dispatchlab.inputs.settings import FitSettings
from dispatchlab.inputs.time_span import Span, compute_generated_span
from dispatchlab.inputs.traffic.calibration_log import SpeedSources
from dispatchlab.inputs.traffic.speeds import Speeds, read_speeds
from dispatchlab.inputs.traffic.timed_trips import MIN_TRIP_COUNT
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import format_duration
from dispatchlab.scenarios.data import DemandReader, DemandSource
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.scenarios.fitted_settings import (
    apply_fitted_values,
    is_set,
    replace_settings,
    select_fitted_values,
)


class LoadedDemand(NamedTuple):
    """The demand that `reader` has read, the jobs that the world is fitted to, and their direct `fit`."""

    reader: DemandReader
    demand: DemandSource
    sample: FitSample | None
    fit: DirectFit

    @property
    def has_durations(self) -> bool:
        duration_s = self.sample.demand.duration_s if self.sample else None
        return duration_s is not None and bool((duration_s > 0).any())

    def fit_speeds(self, network: Network, span: Span) -> Speeds:
        """Return the speeds on `network` during `span`, fitted to the sample unless they are stated."""
        reader = self.reader
        settings = reader.scenario.network
        stops_s: Array | float = 0.0
        if (sample := self.sample) and self.has_durations:
            stated_s = reader.settings.fit.stops
            stops = {
                key: stated_s[name] for key in reader.STOP_KEYS if (name := key.partition(".")[2]) in stated_s
            }
            operation = replace_settings(
                apply_fitted_values(reader.operation, select_fitted_values(reader.operation, self.fit)),
                {key: format_duration(duration_s) for key, duration_s in stops.items()},
            )
            is_direct = sample.is_included
            if outcomes := sample.demand.outcomes:
                # The duration of a shared trip has detours, which the simulation adds again.
                is_direct = (
                    is_direct & outcomes.is_served & (sample.is_unshared | (not sample.demand.has_outcomes))
                )
            stops_s = np.where(is_direct, reader.compute_stop_times_s(sample, operation), np.nan)
            if settings.calibrate and not is_set(settings, "speed_kph") and is_direct.sum() >= MIN_TRIP_COUNT:
                settings = settings.model_copy(update={"speed_kph": None})
        sources = SpeedSources(
            settings, reader.scenario.true_traffic, reader.settings, stops_s, self.fit.speed_factors
        )
        return read_speeds(sources, network, span, sample and sample.demand)


class ServiceLogs(NamedTuple):
    """The parsed logs that the scenario of `reader` names for its demand and its fit."""

    reader: DemandReader
    demand_log: TripLog | None
    fit_log: TripLog | None  # If it is not the demand's.

    @classmethod
    def read(cls, reader: DemandReader) -> Self:
        """Parse the logs of `reader`."""
        settings = reader.settings
        fit = settings.fit
        demand_log = None if settings.file is None else TripLog.read(settings.file, settings)
        if fit.file is None or compute_fingerprint(
            (fit.file, fit.columns or settings.columns)
        ) == compute_fingerprint((settings.file, settings.columns)):
            return cls(reader, demand_log, None)
        fit_settings = settings.describe_other_log(fit.file, fit.columns, fit=FitSettings())
        return cls(reader, demand_log, TripLog.read(fit.file, fit_settings))

    @property
    def logs(self) -> list[TripLog]:
        return [log for log in (self.demand_log, self.fit_log) if log]

    def load(self, network: Network) -> LoadedDemand:
        """Return the demand on `network` and its fit. The outcomes of rows outside the fit are hidden."""
        reader = self.reader
        settings = reader.settings
        sample = self._load_sample(network)
        fit = DirectFit(job_keys=sample.demand.rows.keys[sample.is_included]) if sample else DirectFit()
        demand: DemandSource
        if self.demand_log is None:
            demand = reader.generate_demand(compute_generated_span(settings), network)
        elif sample and settings.fit.is_own_log:
            demand = sample.demand
        else:
            demand = reader.load_demand(
                self.demand_log.add_node_positions(network), settings, network, fit.job_keys
            )
        if sample and sample.demand.has_outcomes and settings.fit.stages:
            fit_assignment_delay(sample, fit)
            reader.fit_stages(sample, fit)
        return LoadedDemand(reader, demand, sample, fit)

    def _load_sample(self, network: Network) -> FitSample | None:
        if (log := self.fit_log or self.demand_log) is None:
            return None
        settings = self.reader.settings
        fit = settings.fit
        if fit.file is not None:
            settings = settings.describe_other_log(fit.file, fit.columns, start=fit.start, end=fit.end)
        elif fit.start or fit.end:
            settings = settings.model_copy(
                update={"start": fit.start or settings.start, "end": fit.end or settings.end, "lead_in": 0}
            )
        demand = self.reader.load_demand(log.add_node_positions(network), settings, network)
        return FitSample(demand, is_in_sample(demand.rows.keys, fit.sample), network)

    def infer_fleet(self, demands: list[DemandSource], network: Network, span: Span) -> LoggedFleet | None:
        """Return the drivers of `fleet.from_log` on `network` during `span`, if it is set.

        If it is True, the logs are those of `demands`, which share the fleet, or if they have no drivers,
        that of the fit.
        """
        settings = self.reader.settings
        fleet = self.reader.scenario.section.fleet
        if not fleet.is_from_log:
            return None
        logs = [
            demand
            for demand in demands
            if isinstance(demand, RecordedDemand) and "driver_id" in demand.headers
        ]
        file = fleet.from_log
        if file is True:
            file = None if logs else settings.fit.file
        if file is not None:
            columns = fleet.columns or settings.fit.columns | settings.columns
            log_settings = settings.describe_other_log(file, columns, max_skipped_share=1)
            trip_log = TripLog.read(file, log_settings).add_node_positions(network)
            # With no map, the network has only the points of other logs.
            max_snap_m = self.reader.scenario.network.max_snap_m if network.streets else MAX_START_SNAP_M
            logs = [build_recorded_demand(trip_log, log_settings, network, max_snap_m)]
        return infer_fleet(logs, network, span, f"{fleet.KEY}.from_log")
