"""Reading all the data of a scenario. Variants that name the same files share it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from dispatchlab.inputs.demand.history_logs import read_history
from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.networks import build_network
from dispatchlab.inputs.time_span import Span, get_midnight
from dispatchlab.io.timestamps import UNDATED
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.data import DemandReader, DemandSource, ScenarioData
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.scenarios.fitted_settings import is_set
from dispatchlab.scenarios.service_logs import ServiceLogs
from dispatchlab.sim.inputs import Window


def hash_data_sources(readers: Mapping[str, DemandReader]) -> str:
    """Return a hash of the settings and files that determine what `readers` read."""
    sources = [
        (
            service,
            reader.settings.model_dump(exclude={"scale", "jitter", "jitter_m"}),
            reader.scenario.instance,
            reader.scenario.get_fleet_owner(service),
            reader.operation.model_dump(include=set(reader.OPERATION_KEYS), exclude_unset=True),
            (fleet := reader.scenario.section.fleet).is_from_log and (fleet.from_log, fleet.columns),
            (list_stops := reader.get_stop_lister()) and list_stops.args,
        )
        for service, reader in readers.items()
    ]
    scenario = next(iter(readers.values())).scenario
    traffic = scenario.traffic and scenario.traffic.model_dump(include={"log", "columns", "day"})
    return compute_fingerprint((scenario.network, is_set(scenario.network, "speed_kph"), traffic, sources))


def read_scenario_data(readers: Mapping[str, DemandReader], fingerprint: str) -> dict[str, ScenarioData]:
    """Return the data of each service in `readers`, labelled with `fingerprint`.

    All services share one network, with speeds fitted to the first service whose log has durations.
    """
    first_service, first_reader = next(iter(readers.items()))
    settings = first_reader.scenario.network
    if first_reader.scenario.instance:
        return {first_service: first_reader.read_instance(fingerprint)}
    logs = {service: ServiceLogs.read(reader) for service, reader in readers.items()}
    list_stops = next(filter(None, (reader.get_stop_lister() for reader in readers.values())), None)
    all_logs = [log for service_logs in logs.values() for log in service_logs.logs]
    network = build_network(settings, all_logs, list_stops)
    loaded = {service: service_logs.load(network) for service, service_logs in logs.items()}
    histories = {
        service: read_history(readers[service].settings, each.demand.span, network, settings.max_snap_m)
        for service, each in loaded.items()
    }
    demands = _align_calendars({service: each.demand for service, each in loaded.items()})
    span = Span.from_spans([demand.span for demand in demands.values()])
    speed_service = next((service for service, each in loaded.items() if each.has_durations), first_service)
    speeds = loaded[speed_service].fit_speeds(network, span)
    return {
        service: ScenarioData(
            fingerprint,
            speeds,
            demands[service],
            history,
            history_row_counts=row_counts,
            fit=loaded[service].fit,
            logged_fleet=logs[service].infer_fleet(
                [
                    demands[name]
                    for name, reader in readers.items()
                    if reader.scenario.get_fleet_owner(name) == service
                ],
                network,
                span,
            ),
        )
        for service, (history, row_counts) in histories.items()
    }


def _align_calendars(demands: dict[str, DemandSource]) -> dict[str, DemandSource]:
    """Return `demands` on a common time axis.

    Services whose windows overlap keep their dates. Any other is measured from the same first day.
    """
    spans = {service: demand.span for service, demand in demands.items()}
    windows = {
        service: [
            (span.midnight + pd.Timedelta(seconds=time_s)).tz_localize(None) for time_s in span.window[1:3]
        ]
        for service, span in spans.items()
    }
    start, end = min((windows[name] for name in spans if spans[name].is_dated), default=(UNDATED, UNDATED))
    # Days from the first measured midnight to each service's time zero. A lead-in can make it negative.
    offset_days = {
        service: (windows[service][0].normalize() - start.normalize()).days
        * (start <= windows[service][0] < end)
        - (span.get_date(span.window.start_s) - span.get_date(0)).days
        for service, span in spans.items()
    }
    return {
        service: _shift_time_origin(demand, offset_days[service] - min(offset_days.values()))
        for service, demand in demands.items()
    }


def _shift_time_origin(demand: Any, days: int) -> Any:
    """Return `demand` with its times counted from `days` days before its first midnight."""
    if not days:
        return demand
    midnight = demand.span.midnight
    offset_s = days * DAY_S
    if demand.span.is_dated:
        midnight = get_midnight(midnight, -days)
        offset_s = (demand.span.midnight - midnight).total_seconds()
    span = Span(midnight, Window(*(time_s + offset_s for time_s in demand.span.window)))
    if isinstance(demand, RecordedDemand):
        rows = demand.rows
        rows = rows._replace(requested_s=rows.requested_s + offset_s, ready_s=rows.ready_s + offset_s)
        demand = replace(
            demand, rows=rows, pickup_s=demand.pickup_s + offset_s, dropoff_s=demand.dropoff_s + offset_s
        )
    return replace(demand, span=span)
