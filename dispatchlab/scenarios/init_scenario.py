"""Create an initial scenario for a user's files, with a comment on each setting."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from ruamel.yaml import MappingNode

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.log_kinds import RIDES
from dispatchlab.inputs.settings import Demand, NetworkSettings
from dispatchlab.inputs.time_span import MAX_DAYS
from dispatchlab.io.columns import PAIR_ORDERS, add_zone_and_count_columns, normalize_header
from dispatchlab.io.file_detection import infer_columns, infer_service, match_known_headers
from dispatchlab.io.outcome_columns import add_outcome_columns
from dispatchlab.io.tables import Table, read_all_columns
from dispatchlab.roads.building import load_streets
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.init_operations import (
    find_van_dimensions,
    list_van_settings,
    match_operation_headers,
    propose_van_operation,
)
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.scenarios.yaml_format import compose_yaml, to_yaml
from dispatchlab.services.freight.load_table import LOADS
from dispatchlab.services.meals.order_log import MEALS
from dispatchlab.sim.shifts import compute_mean_concurrency

SCHEMA_FILE = "scenario.schema.json"
_LOG_KINDS = {"rides": RIDES, "meals": MEALS, "freight": LOADS}
_SAMPLE_ROWS = 2000
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet"}
_PEAK_PERIOD_S = 1800.0
_MAX_REPLAYED_JOBS = 200_000
_FITTED_KEYS = ("riders.max_wait", "policy.name")  # To set them would keep a calibration from fitting them.
_MIN_JOBS_PER_DAY = 500  # A sparser log is not cut to one day.


class _ServiceDefaults(NamedTuple):
    drive_ratio: float  # A job's total driving time, divided by its direct driving time.
    extra_s: float  # A job's additional fixed time, excluding its stops.
    approach_s: float  # The mean drive from the nearest eligible idle vehicle.
    target: str
    settings: tuple[tuple[str, Any, str], ...]  # Each is a key, its value and its comment.


_SERVICE_DEFAULTS = {
    "rides": _ServiceDefaults(
        *(1.1, 200, 180, "on_time_share >= 0.95"),
        (
            (
                "riders.max_wait",
                "10min",
                "From request to pickup. No later pickup is planned, but traffic can make one late.",
            ),
            ("policy.name", "batch", "One party at a time. For shared rides, use pool."),
        ),
    ),
    "meals": _ServiceDefaults(
        *(1.5, 240, 480, "on_time_share >= 0.9"),
        (
            ("customers.promise", "45min", "From order to door, where the log has no promised time."),
            ("policy.name", "bundle", "Several orders to a trip. For one at a time, use batch."),
        ),
    ),
    "freight": _ServiceDefaults(
        *(3.0, 1800, 7200, "on_time_share >= 0.95"),
        (("policy.name", "consolidate", "For your own trucks. If shippers choose, use push-id3."),),
    ),
}


class ScenarioTemplate:
    """Dotted keys in the order that they will be written, each with its value and its comment."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.comments: dict[str, str] = {}

    def set(self, key: str, value: object, comment: str = "") -> None:
        """Set the dotted `key` to `value`, with `comment` written above it."""
        self.values[key] = value
        self.comments[key] = comment

    def to_scenario_file(self, source_name: str) -> ScenarioFile:
        """Return the values as a ScenarioFile that error messages call `source_name`."""
        return ScenarioFile("scenario", source_name, {}).apply_overrides(self.values)

    def to_text(self, directory: Path) -> str:
        """Return the values as commented YAML, with paths relative to `directory`."""
        lines = [
            f"# yaml-language-server: $schema={SCHEMA_FILE}",
            "# Try it with 'dispatchlab check', then 'run' or 'capacity'. Paths are relative to this file.",
        ]
        text = to_yaml(_make_paths_relative(self.to_scenario_file("").values, directory), str)
        rows = text.splitlines()
        comments = dict(self._list_comments(compose_yaml(text), ""))
        for line_index, row in enumerate(rows):
            if comment := " ".join(comments.get(line_index, "").split()):
                lines.append(f"{' ' * (len(row) - len(row.lstrip()))}# {comment}")
            lines.append(row)
        return "\n".join(lines) + "\n"

    def _list_comments(self, node: Any, prefix: str) -> list[tuple[int, str]]:
        """Return the line index and comment of each key under `node`, whose dotted path is `prefix`."""
        pairs = node.value if isinstance(node, MappingNode) else []
        return [
            row
            for key, value in pairs
            for row in (
                (key.start_mark.line, self.comments.get(prefix + key.value, "")),
                *self._list_comments(value, f"{prefix}{key.value}."),
            )
        ]


def _make_paths_relative(value: Any, directory: Path) -> Any:
    if isinstance(value, Mapping):
        return {key: _make_paths_relative(item, directory) for key, item in value.items()}
    if not isinstance(value, Path):
        return value
    file = value.resolve()
    directory = directory.resolve()
    has_common_root = file.parts[:2] == directory.parts[:2]  # Otherwise they are unlikely to move together.
    return Path(os.path.relpath(file, directory) if has_common_root else file).as_posix()


def create_template(
    files: Mapping[str, Any], service: str | None, demand_options: Mapping[str, Any]
) -> ScenarioTemplate:
    """Return a scenario template for `files`.

    Args:
        files: The sources by role: a `log`, and optionally a `network`, `zones` and a `roster`.
        service: The service, or None to infer it from the log's headers.
        demand_options: Keys of the demand section that the user specified.
    """
    known_headers = [
        name
        for kind in _LOG_KINDS.values()
        for column, names in kind.columns.spellings.items()
        for name in (column, *names)
    ]
    table = read_all_columns(files["log"], "the log", known_headers)
    sample = replace(table, cells=table.cells.iloc[:: 1 + len(table) // _SAMPLE_ROWS])
    explicit_columns = dict(demand_options.get("columns", {}))
    service = service or infer_service(sample, explicit_columns)
    template = ScenarioTemplate()
    demand_key = f"{service}.demand"
    streets = None
    network_suffixes = set(map(str.lower, getattr(files.get("network"), "suffixes", ())))
    if isinstance(files.get("network"), pd.DataFrame) or _TABLE_SUFFIXES & network_suffixes:
        template.set("network.points", files["network"], "Drives are straight, unless you add a 'matrix'.")
    elif "network" in files:
        template.set(
            "network.file", files["network"], "Speeds are fitted to the log if it has trips' durations."
        )
        streets = load_streets(files["network"])
        _widen_snap_limit(template, streets)
    else:
        template.set(
            "network.circuity", 1.3, "With no map as 'file', drives are this much longer than straight."
        )
    schema = add_zone_and_count_columns(add_outcome_columns(_LOG_KINDS[service].columns))
    inferred_columns = match_operation_headers(
        sample, service, match_known_headers(sample, schema) | explicit_columns
    )
    inferred_columns |= infer_columns(sample, schema, explicit_columns | inferred_columns, streets)
    template.set(f"{demand_key}.file", files["log"])
    if "zones" in files:
        template.set(f"{demand_key}.zones", files["zones"], "The outlines that the log's zone ids refer to.")
    for key, value in {**demand_options, "columns": explicit_columns | inferred_columns}.items():
        template.set(f"{demand_key}.{key}", value)

    fleet = {"file": files["roster"]} if "roster" in files else {"size": 1}
    builder = _read_builder(template, service, fleet)
    if (dimensions := find_van_dimensions(sample, builder)) is not None:
        template.values[f"{demand_key}.columns"] |= dimensions
        for key, value, comment in list_van_settings(service, dimensions):
            template.set(f"{service}.{key}", value, comment)
        builder = _read_builder(template, service, fleet)
    _set_columns(template, builder, list(table.headers), inferred_columns)
    if "timezone" not in demand_options and _has_utc_suffix(sample, builder):
        template.comments[f"{demand_key}.file"] = (
            "Its times are marked UTC but read as local. If they really are UTC, set the city's 'timezone'."
        )
    demand = cast(RecordedDemand, builder.data.demand)
    can_replay = demand.has_outcomes and len(demand.rows.ids) <= _MAX_REPLAYED_JOBS  # A back-test needs days.
    if not (demand_options.keys() & {"start", "end"} or can_replay):
        _select_busiest_day(template, builder)
    has_fleet = "roster" in files or bool(demand.outcomes and len(demand.outcomes.driver_ids))
    if "roster" in files:
        template.set(f"{service}.fleet.file", files["roster"], "One row for each shift.")
    elif has_fleet:
        comment = "Shifts, vehicle types and start positions are inferred from each driver's jobs."
        template.set(f"{service}.fleet.from_log", True, comment)
    elif dimensions is None:
        _size_fleet(template, builder)
    settings = (
        _SERVICE_DEFAULTS[service].settings
        if dimensions is None
        else propose_van_operation(builder, has_fleet)
    )
    for key, value, comment in settings:
        if not (demand.has_outcomes and key in _FITTED_KEYS):
            template.set(f"{service}.{key}", value, comment)
    if demand.has_outcomes:
        template.comments[service] = (
            "The log has outcomes. 'backtest' compares with them, and 'calibrate' fits what is not set here."
        )
    template.set(
        "study.targets",
        [f"{service}.{_SERVICE_DEFAULTS[service].target}"],
        "What 'capacity' sizes the fleet for. Late jobs and unserved jobs both count against it.",
    )
    return template


def _widen_snap_limit(template: ScenarioTemplate, streets: Streets) -> None:
    """If `streets` has long roads, set a snap limit that keeps a trip that ends beside the middle of one."""
    default_m = NetworkSettings().max_snap_m
    if (road_length_m := float(streets.roads["length_m"].mean())) > default_m:
        limit_m = 100 * math.ceil((default_m + road_length_m / 2) / 100)
        comment = f"Trips end at the nearest junction, and junctions are about {road_length_m:,.0f} m apart."
        template.set("network.max_snap_m", limit_m, comment)


def _read_builder(template: ScenarioTemplate, service: str, fleet: Mapping[str, Any]) -> ServiceBuilder:
    """Return the builder of `service` with `fleet`. A log that is too long gets a window in `template`."""
    overrides = {f"{service}.fleet.{key}": value for key, value in fleet.items()}
    validated = template.to_scenario_file("init").apply_overrides(overrides).validate()
    try:
        return create_builder(validated)
    except InputError:
        if not _limit_window(template, validated.section.demand):
            raise
    return create_builder(template.to_scenario_file("init").apply_overrides(overrides).validate())


def _limit_window(template: ScenarioTemplate, settings: Demand) -> bool:
    """If the log in `settings` spans over a year, set its busiest year in `template` and return True."""
    if settings.start or settings.end:
        return False
    ready = TripLog.read(settings.file, settings).times["ready"].dropna()
    days = np.sort(ready.dt.tz_localize(None).to_numpy().astype("datetime64[D]"))
    year = np.timedelta64(MAX_DAYS - 1, "D")
    if not len(days) or days[-1] - days[0] < year:
        return False
    row_counts = np.searchsorted(days, days + year) - np.arange(len(days))
    first_index = int(row_counts.argmax())
    comment = f"The busiest year of a log from {days[0]} to {days[-1]}. A run covers at most {MAX_DAYS} days."
    template.set(f"{settings.KEY}.start", f"{days[first_index]} 00:00", comment)
    template.set(f"{settings.KEY}.end", f"{days[first_index + row_counts[first_index] - 1]} 24:00")
    return True


def _has_utc_suffix(sample: Table, builder: ServiceBuilder) -> bool:
    """Return True if a time column that `builder` reads from `sample` is all marked as UTC."""
    headers = cast(RecordedDemand, builder.data.demand).headers
    return any(
        sample.parse_text(header).str.contains(r"(?:Z|UTC|\+00:?00)$").all()
        for name, header in headers.items()
        if name.endswith("_time")
    )


def _set_columns(
    template: ScenarioTemplate,
    builder: ServiceBuilder,
    headers: list[str],
    inferred_columns: Mapping[str, str],
) -> None:
    demand = cast(RecordedDemand, builder.data.demand)
    key = f"{builder.service}.demand.columns"
    used = set(map(normalize_header, demand.headers.values()))
    unused = ", ".join(header for header in headers if normalize_header(header) not in used)
    # A column of coordinate pairs stands for the two columns that are split from it.
    pair_headers = {header for name, header in demand.headers.items() if name.endswith(PAIR_ORDERS)}
    columns = {
        name: header
        for name, header in demand.headers.items()
        if name.endswith(PAIR_ORDERS) or header not in pair_headers
    }
    template.set(key, columns, "Our names, and the log's." + f" Not used: {unused:.300}." * bool(unused))
    template.comments |= {
        f"{key}.{column}": "Guessed from its values. Check it." for column in inferred_columns
    }


def _select_busiest_day(template: ScenarioTemplate, builder: ServiceBuilder) -> None:
    """If the log of `builder` is long and dense, set the window of `template` to its busiest day.

    A study of a month's log would take thirty times as long, and its busiest day would decide the result.
    """
    midnight, window = builder.span
    ready_s = builder.build_inputs().jobs["ready_s"]
    job_counts = np.bincount(
        (builder.span.clock.to_clock_s(ready_s[ready_s >= window.start_s]) // DAY_S).astype(int)
    )
    shifts = builder.roster.shifts
    vehicle_counts = compute_mean_concurrency(
        shifts["start_s"], shifts["end_s"], np.arange(len(job_counts) + 1) * DAY_S
    )
    job_counts *= vehicle_counts >= vehicle_counts.max() / 2  # A roster may cover only some days.
    if (
        builder.service != "freight"
        and window.end_s - window.start_s > 2 * DAY_S
        and job_counts.max() >= _MIN_JOBS_PER_DAY
    ):
        day = midnight.tz_localize(None) + pd.Timedelta(days=int(job_counts.argmax()))
        comment = f"The busiest of the log's {len(job_counts)} days. Remove both lines to simulate them all."
        if f"{builder.service}.demand.start" in template.values:
            comment = f"The busiest day of the log's busiest year. A run covers at most {MAX_DAYS} days."
        template.set(f"{builder.service}.demand.start", f"{day.date()} 00:00", comment)
        template.set(f"{builder.service}.demand.end", f"{day.date()} 24:00")


def _size_fleet(template: ScenarioTemplate, builder: ServiceBuilder) -> None:
    """Set the fleet size in `template` from the demand of `builder`.

    The size is the peak load in vehicles, plus idle vehicles for its variance and to cover the area.
    """
    inputs = builder.build_inputs()
    defaults = _SERVICE_DEFAULTS[builder.service]
    key = f"{builder.service}.fleet"
    jobs = inputs.jobs
    ready_s = inputs.jobs["ready_s"]
    drive_s = inputs.network.compute_arrival_s(ready_s, jobs["direct_base_s"]) - ready_s
    stops_s = sum(
        jobs[name] for name in ("pickup_approach_s", "loading_s", "dropoff_approach_s", "unloading_s")
    )
    end_s = ready_s + defaults.drive_ratio * drive_s + defaults.extra_s + stops_s
    edges_s = np.arange(ready_s.min(), end_s.max() + _PEAK_PERIOD_S, _PEAK_PERIOD_S)
    load = float(compute_mean_concurrency(ready_s, end_s, edges_s).max())
    sample = jobs[:: 1 + len(jobs) // _SAMPLE_ROWS]
    crossing_s = inputs.network.travel_s(
        np.roll(sample["destination"], 1), sample["origin"], sample["ready_s"]
    )
    # The nearest of n idle vehicles is about 1 / sqrt(n) of a drive across the area away.
    size = math.ceil(
        load + max(2 * math.sqrt(load), min((crossing_s.mean() / defaults.approach_s) ** 2, len(jobs)))
    )
    comment = (
        f"A first guess: about {math.ceil(load):,} are busy in the peak half hour. 'capacity' finds the need."
    )
    template.set(f"{key}.size", int(round(size, 2 - len(str(size)))), comment)
    seat_count = int(np.quantile(jobs["size"], 0.999, method="higher"))
    if builder.service == "rides" and seat_count > 4:
        large_party_share = float((jobs["size"] > 4).mean())
        share = round(min(1.0, 0.05 + 2 * large_party_share), 2)
        types = {
            "car": {"share": round(1 - share, 2), "capacity": 4},
            "van": {"share": share, "capacity": min(seat_count, 1000)},
        }
        template.set(f"{key}.types", types, f"{large_party_share:.1%} of parties need more than 4 seats.")
