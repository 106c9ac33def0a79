"""What a log's jobs need beyond their size: loads in further dimensions, service times and time windows.

A `requirements` array has a record for each job, with a field for each such column that the log has.
"""

from collections.abc import Container

import numpy as np

from dispatchlab.inputs.demand.time_windows import SLOT_START
from dispatchlab.inputs.settings import Demand, FleetSettings
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.columns import ColumnSchema, normalize_header
from dispatchlab.io.tables import FALSE_STRINGS, TRUE_STRINGS, Table
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.loads import DIMENSION_SUFFIXES

SERVICE_TIME = "service_time_s"
_FLAG_LOADS = dict.fromkeys(TRUE_STRINGS, 1.0) | dict.fromkeys(FALSE_STRINGS, 0.0)


def add_requirement_columns(schema: ColumnSchema, settings: Demand) -> ColumnSchema:
    """Return `schema` with the service time, and a column for each load dimension of `settings`."""
    spellings = {**schema.spellings, SERVICE_TIME: ("servicetimeseconds", "serviceseconds")}
    for name in settings.extra_dimensions:
        for column, headers in spellings.items():
            if normalize_header(name) in (normalize_header(column), *headers):
                raise InputError(
                    f"{settings.KEY}: the fleet's capacity has the dimension {name!r}, which a log uses for "
                    f"its column {column}. Name the main dimension {settings.LOG.primary_dimension}, and "
                    "give any other a name of its own."
                )
    return schema._replace(spellings=spellings | dict.fromkeys(settings.extra_dimensions, ()))


def read_requirements(table: Table, settings: Demand, time_windows: dict[str, Array]) -> Array | None:
    """Return the requirements in `table`, or None if it has none.

    They are the loads in the dimensions of `settings`, the service times, and the fields `time_windows`.
    """
    columns = {name: _parse_loads(table, name) for name in table.find_columns(settings.extra_dimensions)}
    if SERVICE_TIME in table:
        service_s = columns[SERVICE_TIME] = table.parse_numbers(SERVICE_TIME, may_reach_thousands=True)
        is_valid = table.is_blank(SERVICE_TIME) | ((service_s >= 0) & (service_s <= DAY_S))
        table.reject_cells(SERVICE_TIME, ~is_valid, f"Write seconds from 0 to {DAY_S:,.0f}, with no unit.")
    columns |= time_windows
    if not columns:
        return None
    requirements = np.empty(len(table), [(name, "f8") for name in columns])
    for name, values in columns.items():
        requirements[name] = values
    return requirements


def _parse_loads(table: Table, column: str) -> Array:
    flags = table.parse_text(column).str.lower().map(_FLAG_LOADS).to_numpy(float)
    loads = np.where(table.is_blank(column), 0, np.where(np.isnan(flags), table.parse_numbers(column), flags))
    is_valid = np.isfinite(loads) & (loads >= 0)
    table.reject_cells(column, ~is_valid, "Write a number of zero or more with no unit, or yes or no.")
    return loads


def get_requirement(trips: Trips, name: str) -> Array | None:
    """Return the field `name` of the requirements of `trips`, or None if their log has no such column."""
    requirements = trips.requirements
    return None if name not in (requirements.dtype.names or ()) else requirements[name]


def check_load_columns(fleet: FleetSettings, log_columns: Container[str]) -> None:
    """Raise InputError if an extra dimension of `fleet` is not among `log_columns`."""
    for name in fleet.extra_dimensions:
        if name not in log_columns:
            service = fleet.KEY.partition(".")[0]
            raise InputError(
                f"{fleet.KEY} has a capacity for {name!r}, but the demand has no column of that name. Add it "
                f"to the log, name its header in {service}.demand.columns, or remove that capacity."
            )


def stack_extra_loads(trips: Trips, fleet: FleetSettings) -> Array:
    """Return the loads of `trips` in the extra dimensions of `fleet`, as [trip, dimension].

    Trips that are generated to train a model have none.
    """
    loads = np.zeros((len(trips.ids), len(fleet.extra_dimensions)))
    for index, name in enumerate(fleet.extra_dimensions):
        if (column := get_requirement(trips, name)) is not None:
            loads[:, index] = column
    return loads


def set_extra_sizes(jobs: Array, extra_loads: Array) -> None:
    """Set the size of `jobs` in the dimensions after the first to `extra_loads`, as [job, dimension]."""
    for suffix, loads in zip(DIMENSION_SUFFIXES[1:], extra_loads.T, strict=False):
        jobs["size" + suffix] = loads


def get_sizes_by_dimension(jobs: Array, fleet: FleetSettings) -> dict[str, Array]:
    """Return the sizes of `jobs` under the name of each load dimension of `fleet`."""
    fields = zip(fleet.dimensions, DIMENSION_SUFFIXES, strict=False)
    return {name: jobs["size" + suffix] for name, suffix in fields}


def compute_handling_s(jobs: Array, fleet: FleetSettings) -> Array | float:
    """Return the time that the loads of `jobs` add to a stop, at the `handling_per_unit` of `fleet`."""
    sizes = get_sizes_by_dimension(jobs, fleet)
    return sum((unit_s * sizes[name] for name, unit_s in fleet.handling_per_unit.items()), 0.0)


def override_service_times(default_s: Array, trips: Trips) -> Array:
    """Return the logged service time of each of `trips`, or its `default_s` where the log has none."""
    logged_s = get_requirement(trips, SERVICE_TIME)
    return default_s if logged_s is None else np.where(np.isnan(logged_s), default_s, logged_s)


def set_slot_starts(jobs: Array, trips: Trips) -> None:
    """Set when each of `jobs` may be dropped off, if its row of `trips` has a delivery slot."""
    if (start_s := get_requirement(trips, SLOT_START)) is not None:
        jobs["dropoff_from_s"] = np.where(np.isnan(start_s), -np.inf, trips.requested_s + start_s)
