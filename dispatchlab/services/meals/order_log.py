"""The columns of a meal order log other than request times and positions."""

from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.inputs.log_kinds import (
    LogKind,
    add_delivery_slot_columns,
    compute_request_offsets_s,
    read_labels,
    read_party_sizes,
)
from dispatchlab.io.columns import ORDER_LOG
from dispatchlab.io.tables import Table
from dispatchlab.predictors.stages import OrderAttributes
from dispatchlab.runtime.cache import Array
from dispatchlab.services.meals.preorders import compute_release_delay_s, is_preorder


def _read_orders(table: Table, times: pd.DataFrame, settings: Any) -> tuple[Array, OrderAttributes]:
    store = read_labels(table, "store_id")
    customer = read_labels(table, "user_id")
    kitchen_s = compute_request_offsets_s(times, "ready_time")
    promise_s = compute_request_offsets_s(times, "promised_time")
    return read_party_sizes(table, settings), OrderAttributes(store, customer, kitchen_s, promise_s)


def _get_order_release_delay_s(orders: OrderAttributes, slot_start_s: Array | float) -> Array:
    return compute_release_delay_s(orders.kitchen_s, orders.promise_s, slot_start_s)


def _hide_ready_times(orders: OrderAttributes, is_hidden: Array) -> OrderAttributes:
    """Return `orders` without the ready times that `is_hidden` marks. That of a pre-order is a schedule."""
    is_outcome = is_hidden & ~is_preorder(orders.kitchen_s, orders.promise_s)
    return orders._replace(kitchen_s=np.where(is_outcome, np.nan, orders.kitchen_s))


MEALS = LogKind(
    add_delivery_slot_columns(ORDER_LOG),
    False,
    (0,),
    _read_orders,
    get_release_delay_s=_get_order_release_delay_s,
    hide_outcomes=_hide_ready_times,
    primary_dimension="orders",
)
