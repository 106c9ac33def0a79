"""Past stage durations by courier, customer, store and area, computed without future information."""

from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.delivery_features import NO_KEY
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import allocating_kernel, inline_kernel

UNKNOWN_SLOT = 0  # The slot of every key with no history. Its record stays zero.
_PRIOR_ROWS = 5.0  # A group's mean is shrunk by this many average deliveries.


class StageOutcomes(NamedTuple):
    """The deliveries that have a valid duration for one stage."""

    requested_s: Array
    ended_s: Array
    slots: Array  # [row, group]
    slowness: Array


def build_key_index(keys: Array) -> Array:
    """Return the distinct `keys` and NO_KEY, sorted. The index of a key is its slot."""
    return np.unique(np.append(keys, NO_KEY))


def find_slots(key_index: Array, keys: Array) -> Array:
    """Return the index in `key_index` of each of `keys`, or UNKNOWN_SLOT if it is absent."""
    slots = np.minimum(key_index.searchsorted(keys), len(key_index) - 1)
    return np.where(key_index[slots] == keys, slots, UNKNOWN_SLOT)


def compute_history_features(
    outcomes: StageOutcomes, query_rows: Array, slot_count: int
) -> tuple[Array, Array]:
    """Return the records of `query_rows` at their request times, and the final record of every slot.

    A record is a pair: the slot's slowness relative to all `outcomes`, and its share of all deliveries.
    `query_rows` must be sorted by request time. `slot_count` is the number of slots.
    """
    # A row that ends before its request must still be excluded from its own history.
    outcomes = outcomes._replace(ended_s=np.maximum(outcomes.ended_s, outcomes.requested_s))
    return _accumulate_history(outcomes, np.argsort(outcomes.ended_s, kind="stable"), query_rows, slot_count)


@allocating_kernel
def _accumulate_history(
    outcomes: StageOutcomes, end_order: Array, query_rows: Array, slot_count: int
) -> tuple[Array, Array]:
    sums = np.zeros(slot_count)
    counts = np.zeros(slot_count)
    query_records = np.zeros((len(query_rows), outcomes.slots.shape[1], 2), np.float32)
    total = 0.0
    ended_count = 0
    query_index = 0
    for row in end_order:
        while (
            query_index < len(query_rows)
            and outcomes.requested_s[query_rows[query_index]] <= outcomes.ended_s[row]
        ):
            for group, slot in enumerate(outcomes.slots[query_rows[query_index]]):
                _write_record(query_records[query_index, group], sums[slot], counts[slot], total, ended_count)
            query_index += 1
        for slot in outcomes.slots[row]:
            if slot != UNKNOWN_SLOT:
                sums[slot] += outcomes.slowness[row]
                counts[slot] += 1
        total += outcomes.slowness[row]
        ended_count += 1
    final_records = np.zeros((slot_count, 2), np.float32)
    for slot in range(slot_count):
        _write_record(final_records[slot], sums[slot], counts[slot], total, ended_count)
    return query_records, final_records


@inline_kernel
def _write_record(
    record: Array, slot_sum: float, slot_row_count: float, total: float, ended_count: int
) -> None:
    if slot_row_count:
        record[0] = (slot_sum - slot_row_count * total / ended_count) / (slot_row_count + _PRIOR_ROWS)
        record[1] = slot_row_count / ended_count
