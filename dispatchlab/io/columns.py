"""Canonical column names, and the header spellings that map to them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from typing import NamedTuple

PAIR_ORDERS = ("lat_lon", "lon_lat")
COORDINATE_COLUMNS = ("pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat")
_PICKUP = ("pickup", "origin", "start", "from", "pu", "o", "pickupcentroid")
_DROPOFF = ("dropoff", "destination", "dest", "end", "to", "do", "d", "dropoffcentroid")
_LON = ("lon", "lng", "long", "longitude", "x", "easting")
_LAT = ("lat", "latitude", "y", "northing")
_TIME = ("time", "datetime", "timestamp", "at")
_QUALIFIERS = ("location", "loc", "point", "address", "position", "station", "site", "gps", "geo")
_NODE = ("node", "nodeid", "osmid", "pointid", "siteid", "stopid", "stationid")


class ColumnSchema(NamedTuple):
    """The columns of one kind of table. Each has its normalised header spellings, most likely first."""

    spellings: Mapping[str, tuple[str, ...]]
    required: tuple[tuple[str, ...], ...]  # At least one of each group.
    # Only one of these is read: the first that the user names, or else the first found.
    exclusive_columns: tuple[str, ...] = ()

    @property
    def date_columns(self) -> dict[str, str]:
        """The name of the optional date column of each time column."""
        is_time_column = re.compile(r".*_time|(shift|slot)_(start|end)").fullmatch
        return {column: get_date_column(column) for column in self.spellings if is_time_column(column)}

    @property
    def position_prefixes(self) -> list[str]:
        """The prefix of each longitude column, such as `pickup_`. It is empty for the column `lon`."""
        return [name.removesuffix("lon") for name in self.spellings if re.fullmatch(r"([a-z]+_)?lon", name)]

    @property
    def pair_columns(self) -> list[str]:
        """The columns that hold both coordinates of a position in one cell, in a stated order."""
        return [prefix + order for prefix in self.position_prefixes for order in PAIR_ORDERS]

    @property
    def optional_columns(self) -> list[str]:
        """The date and pair columns, which have no spellings of their own."""
        return [*self.date_columns.values(), *self.pair_columns]

    def prefer_headers(self, training_headers: Mapping[str, str]) -> ColumnSchema:
        """Return the schema with `training_headers` tried first, each for its own column only."""
        extra = {
            column: (normalize_header(training_headers[column]),)
            for column in self.optional_columns
            if column in training_headers
        }
        column_by_header = {
            normalize_header(header): column
            for column, header in training_headers.items()
            if column not in extra
        }
        spellings = {
            column: tuple(
                name for name in (*column_by_header, *names) if column_by_header.get(name, column) == column
            )
            for column, names in self.spellings.items()
        }
        return self._replace(spellings=spellings | extra)


def normalize_header(header: object) -> str:
    """Return `header` without case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(header)).casefold())


def split_header_words(header: str) -> list[str]:
    """Return the lower-case words of `header`, which may be in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", header)]


def format_column_headers(headers: Iterable[tuple[str, str]]) -> str:
    """Return the (column, header) pairs `headers` as text. A header is shown only if it differs."""
    return ", ".join(column if column == header else f"{column} ({header})" for column, header in headers)


def get_date_column(time_column: str) -> str:
    """Return the name of the column that may hold the dates of `time_column`."""
    return f"{time_column.removesuffix('_time')}_date"


@cache
def list_date_spellings(*time_headers: str) -> tuple[str, ...]:
    """Return the date headers that share a stem with `time_headers`, as `duedate` does with `duetime`."""
    stems = (
        re.sub(rf"({'|'.join(_TIME)}|hour)$|^(timestamp|datetime|time)", "", header)
        for header in time_headers
    )
    return _join_both_orders(tuple(filter(None, stems)), ("date", "day"))


def join_words(*choices: Iterable[str]) -> tuple[str, ...]:
    """Return every concatenation of one word from each of `choices`."""
    return tuple(map("".join, product(*choices)))


def _join_both_orders(first_parts: tuple[str, ...], second_parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        name for first in first_parts for second in second_parts for name in (first + second, second + first)
    )


def _spell_coordinate(stems: tuple[str, ...], axis: tuple[str, ...]) -> tuple[str, ...]:
    """Return the headers of one `axis` of a position named by `stems`, as in `delivery_location_latitude`."""
    long_stems = [stem for stem in stems if len(stem) > 2]
    return _join_both_orders(stems, axis) + join_words(long_stems, _QUALIFIERS, axis[:4])


def spell_time(stems: tuple[str, ...]) -> tuple[str, ...]:
    """Return the headers of a time named by `stems`. Those with a time zone suffix come last."""
    zoned = (stem + name + zone for zone in ("local", "utc") for stem in stems for name in (*_TIME, "ts"))
    return (*_join_both_orders(stems, _TIME), *join_words(stems, ["ts"]), *zoned)


_PICKUP_STEMS = (*_PICKUP, "source", "src", "orig", "departure", "collection", "sender", "shipfrom")
_DROPOFF_STEMS = (*_DROPOFF, "drop", "dst", "arrival", "recipient", "receiver", "consignee", "shipto")
_NODE_COLUMNS = {
    "pickup_node": _join_both_orders(_PICKUP_STEMS, _NODE),
    "dropoff_node": _join_both_orders(_DROPOFF_STEMS, _NODE),
}

EVENT_DATES = ("requestdate", "orderdate", "pickupdate", "startdate")  # Of one event, not of the whole row.
TRIP_LOG = ColumnSchema(
    {
        "order_id": ("tripid", "requestid", "rideid", "jobid", "bookingid", "id"),
        "date": ("tripdate", "servicedate", *EVENT_DATES, "day"),
        "request_time": spell_time(
            ("request", "requested", "order", "booking", "created", "placement", "ordered", "booked", "rq")
        ),
        "ready_time": spell_time(("ready", "scheduled", "scheduledpickup")),
        "pickup_time": (
            *spell_time(
                ("pickup", "tpeppickup", "lpeppickup", "trippickup", "tripstart", "start", "started")
            ),
            *_TIME[:3],
            *spell_time(("departure", "pickedup")),
        ),
        "dropoff_time": spell_time(
            (
                "dropoff",
                "tpepdropoff",
                "lpepdropoff",
                "tripdropoff",
                "tripend",
                "end",
                "ended",
                "drop",
                "droppedoff",
            )
        ),
        "duration_s": (
            *_join_both_orders(
                ("trip", "duration", "tripduration", "triptime", "traveltime"),
                ("seconds", "secs", "sec", "minutes", "mins", "min"),
            ),
            *("tripdurations", "triptimes", "traveltimes", "tripduration", "rideduration", "duration"),
        ),
        "vehicle_type": (),
        "pickup_lon": _spell_coordinate(_PICKUP_STEMS, _LON),
        "pickup_lat": _spell_coordinate(_PICKUP_STEMS, _LAT),
        "dropoff_lon": _spell_coordinate(_DROPOFF_STEMS, _LON),
        "dropoff_lat": _spell_coordinate(_DROPOFF_STEMS, _LAT),
        "party_size": (
            *("passengercount", "passengers", "numpassengers", "riders", "pax", "numberofpassengers"),
            *("npassengers", "noofpassengers", "groupsize", "seatsrequested", "ridercount", "paxcount"),
        ),
        "user_id": (*_join_both_orders(("user", "customer"), ("id", "")), "passengerid"),
    },
    (
        ("request_time", "pickup_time", "ready_time"),
        ("pickup_lon",),
        ("pickup_lat",),
        ("dropoff_lon",),
        ("dropoff_lat",),
    ),
)

_ZONE = ("zone", "zoneid", "locationid", "taz", "tazid", "communityarea", "censustract", "area", "id", "")
_SLOT = ("slot", "timeslot", "interval", "period")
_ZONES_AND_COUNTS = {
    "pickup_zone": _join_both_orders(_PICKUP[:2] + _PICKUP[3:], _ZONE)
    + _join_both_orders(("start",), _ZONE[:-1]),
    "dropoff_zone": _join_both_orders(_DROPOFF[:3] + _DROPOFF[4:], _ZONE)
    + _join_both_orders(("end",), _ZONE[:-1]),
    "trips": (
        *("tripcount", "numtrips", "ntrips", "meantrips", "avgtrips", "totaltrips"),
        *("requests", "rides", "orders", "count", "counts", "flow"),
    ),
    "slot_start": (
        *_join_both_orders(_SLOT, ("start", "")),
        *("start", "timeofday", "hour", "hourofday", "starthour", "pickuphour"),
    ),
    "slot_end": (*_join_both_orders(_SLOT, ("end",)), "end", "endhour"),
}


def add_zone_and_count_columns(schema: ColumnSchema) -> ColumnSchema:
    """Return `schema`, also accepting zones or node ids for coordinates, and counts for single trips."""
    alternatives = {
        "request_time": ("trips",),
        **{
            f"{end}_{axis}": (f"{end}_zone", f"{end}_node")
            for end in ("pickup", "dropoff")
            for axis in ("lon", "lat")
        },
    }
    required = tuple(group + alternatives.get(group[0], ()) for group in schema.required)
    return schema._replace(
        spellings={**schema.spellings, **_NODE_COLUMNS, **_ZONES_AND_COUNTS}, required=required
    )


_STORE = ("store", "restaurant", "merchant", "vendor")
_STORE_LOCATION = (*_STORE, "shop", "venue", "kitchen")
_CUSTOMER = ("customer", "delivery")
_ORDER_SPELLINGS = {
    "request_time": spell_time(("placed", "orderplaced", "ordercreated")),
    "ready_time": spell_time(("foodready", "orderready")),
    "pickup_time": spell_time(("orderpicked", "orderpickedup")),
    "dropoff_time": spell_time(("delivered", "orderdelivered", "actualdelivery")),
    "promised_time": spell_time(
        ("promised", "promise", "due", "expecteddropoff", "expecteddelivery", "promiseddelivery")
    ),
    "pickup_lon": _spell_coordinate(_STORE_LOCATION, _LON),
    "pickup_lat": _spell_coordinate(_STORE_LOCATION, _LAT),
    "dropoff_lon": _spell_coordinate(_CUSTOMER, _LON),
    "dropoff_lat": _spell_coordinate(_CUSTOMER, _LAT),
    "vehicle_type": ("couriervehicletype", "couriervehicle", "typeofvehicle", "transportmode", "vehicle"),
    "store_id": _join_both_orders(_STORE, ("id", "")),
    "driver_id": (*join_words(("courier", "driver", "rider", "vehicle"), ["id"]), "courier", "driver"),
}
ORDER_LOG = TRIP_LOG._replace(
    spellings={
        column: (*TRIP_LOG.spellings.get(column, ()), *_ORDER_SPELLINGS.get(column, ()))
        for column in (*TRIP_LOG.spellings, *_ORDER_SPELLINGS)
        if column not in ("party_size", "duration_s")  # An order's duration may start at any of its stages.
    }
)

DRIVE_LOG = ColumnSchema(
    {
        **{
            column: names
            for column, names in TRIP_LOG.spellings.items()
            if column not in ("ready_time", "party_size", "user_id")
        },
        **_NODE_COLUMNS,
        "trace": ("polyline",),
        "lon": _LON,
        "lat": _LAT,
        "driver_id": ("taxiid", "vehicleid", "hacklicense", "driver"),
        "weather": (),
        "leg": (),
    },
    (("pickup_time", "request_time"),),
)

_DRIVER = ("driver", "vehicle", "courier", "rider", "truck", "taxi", "car", "van", "employee", "worker")
_BASE = ("start", "on", "depot", "home", "base", "garage", "origin", "initial", "starting", *_DRIVER[:5])


def _spell_capacity(*units: str) -> tuple[str, ...]:
    """Return the headers of a vehicle's capacity that end in one of `units`."""
    stems = ("capacity", "payload", "vehiclecapacity", "maxcapacity", "maxpayload", "maxload", "maxweight")
    return tuple(stem + unit for unit in units for stem in stems)


def _spell_shift_boundary(*stems: str) -> tuple[str, ...]:
    """Return the headers of a shift's start or end, which is named by one of `stems`."""
    return (*spell_time(stems), *(stem for stem in stems if len(stem) > 3 or stem in ("end", "to")))


ROSTER = ColumnSchema(
    {
        "driver_id": (
            *("vehicleid", "courierid", "driver", "id"),
            *join_words(_DRIVER, ["id"]),
            *("courier", "rider", "employee", "drivername", "couriername"),
        ),
        "vehicle_type": (
            *join_words(("vehicle", "truck", "car"), ("type", "class", "category")),
            *("type", "typeofvehicle", "mode", "transport", "transportmode", "transporttype", "travelmode"),
            *("modeoftransport", "equipment", "equipmenttype", "trailertype"),
        ),
        "vehicle_count": (
            "count",
            "quantity",
            "qty",
            "headcount",
            "numvehicles",
            "numberofvehicles",
            "vehicles",
        ),
        "capacity": (
            *("seats", *_spell_capacity("t", "tonnes", "tons", "")),
            *("seatcount", "numseats", "numberofseats", "seatingcapacity", "seatcapacity"),
            *("passengercapacity", "maxpassengers", "maxorders", "bagsize", "bagcapacity"),
        ),
        "capacity_kg": _spell_capacity("kg", "kgs", "kilograms"),
        "capacity_lb": _spell_capacity("lb", "lbs", "pounds"),
        "cost_per_km": ("costkm", "costperkilometre", "costperkilometer"),
        "cost_per_hour": ("costhour", "costperh", "hourlycost"),
        "speed_factor": (),
        "start_lon": (*_join_both_orders(_BASE[:3], _LON), *_LON, *_spell_coordinate(_BASE, _LON)),
        "start_lat": (*_join_both_orders(_BASE[:3], _LAT), *_LAT, *_spell_coordinate(_BASE, _LAT)),
        "start_node": (*_join_both_orders(_BASE, _NODE), *_NODE),
        "date": ("shiftdate", "servicedate", "startdate", "day"),
        "shift_start": _spell_shift_boundary(
            *("shiftstart", "start", "on", "shiftbegin", "begin", "clockin", "login", "logon", "signon"),
            *("online", "availablefrom", "from"),
        ),
        "shift_end": _spell_shift_boundary(
            *("shiftend", "end", "off", "shiftfinish", "finish", "clockout", "logout", "logoff", "signoff"),
            *("offline", "availableto", "availableuntil", "until", "to"),
        ),
    },
    (("driver_id", "shift_start", "start_lon", "start_node", "vehicle_count"),),
    exclusive_columns=("capacity", "capacity_kg", "capacity_lb"),
)

POINTS = ColumnSchema(
    {"point_id": ("nodeid", "siteid", "id", "point", "name"), "lon": _LON, "lat": _LAT},
    (("point_id",), ("lon",), ("lat",)),
)

MATRIX = ColumnSchema(
    {
        "origin": ("from", "originid", "fromid"),
        "destination": ("to", "destinationid", "toid"),
        "time_s": ("seconds", "durations", "traveltimes"),
        "distance_m": ("metres", "meters", "lengthm"),
    },
    (("origin",), ("destination",), ("time_s",)),
)
