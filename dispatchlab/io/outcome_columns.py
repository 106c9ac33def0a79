"""The columns of a log that say how each job was served."""

from dataclasses import replace

from dispatchlab.io.columns import ORDER_LOG, ColumnSchema, join_words, spell_time
from dispatchlab.io.tables import Table

_DRIVER = ("driver", "courier", "vehicle", "truck", "taxi", "van")
_ARRIVAL = (
    *("atstore", "atrestaurant", "storearrival", "restaurantarrival", "arrivedatstore"),
    *("arrivedatrestaurant", "atpickup", "arrivalatpickup", "arrivedatpickup", "pickuparrival"),
    *("onscene", "driverarrived", "driverarrival", "courierarrived"),
)
OUTCOME_SPELLINGS = {
    "assigned_time": spell_time(("assigned", "assignment", "accepted", "confirmation", "dispatched")),
    "at_store_time": spell_time(_ARRIVAL),
    "at_customer_time": spell_time(("atcustomer", "customerarrival", "arrivedatcustomer")),
    "driver_id": (*join_words(_DRIVER, ["id"]), *_DRIVER[:2], "hacklicense"),
    "status": (*join_words(("trip", "ride", "order", "delivery", "booking", "load"), ["status"]), "outcome"),
}
OUTCOME_COLUMNS = (
    *OUTCOME_SPELLINGS,
    "vehicle_type",
    "ready_time",
    "pickup_time",
    "dropoff_time",
    "duration_s",
)
_EVENT_ORDER = ("date", "request_time", "assigned_time", "at_store_time", "ready_time", "pickup_time")


def add_outcome_columns(schema: ColumnSchema) -> ColumnSchema:
    """Return `schema` with every outcome column, and with its time columns in the order of their events."""
    stops = {column: ORDER_LOG.spellings[column] for column in ("pickup_time", "dropoff_time")}
    spellings = {**OUTCOME_SPELLINGS, **stops, "vehicle_type": (), **schema.spellings}
    return schema._replace(spellings={column: spellings[column] for column in _EVENT_ORDER} | spellings)


def resolve_load_columns(table: Table) -> Table:
    """Return `table` with each header that matched both a load's requirement and an outcome as only one.

    `pickup_time` and `vehicle_type` may be either. They are outcomes only beside further outcomes.
    """
    headers = table.headers
    has_outcomes = bool(table.find_columns(OUTCOME_SPELLINGS))
    dropped = []
    if headers.get("ready_time", "") == headers.get("pickup_time"):
        is_recorded = has_outcomes and table.has_columns(["request_time", "dropoff_time"])
        dropped += ["ready_time"] if is_recorded else table.find_columns(["pickup_time", "dropoff_time"])
    if headers.get("truck_type", "") == headers.get("vehicle_type"):
        dropped.append("truck_type" if has_outcomes and "dropoff_time" in table else "vehicle_type")
    kept = {column: header for column, header in headers.items() if column not in dropped}
    return replace(table, cells=table.cells.drop(columns=dropped), headers=kept)
