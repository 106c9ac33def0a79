"""Circular doubly linked lists over one set of items, with constant-time moves between lists.

A `links` array has a (next, previous) row for each item and then for each list's head. An item in no list
links to itself.
"""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel

NEXT = 0
PREVIOUS = 1


def create_linked_lists(item_count: int, list_count: int) -> Array:
    """Return the links of `list_count` empty lists over `item_count` items."""
    return np.repeat(np.arange(item_count + list_count, dtype=np.int32)[:, None], 2, axis=1)


@inline_kernel
def get_list_head(links: Array, list_index: int) -> int:
    """Return the row of `links` that is the head of `list_index`."""
    return len(links) - 1 - list_index


@inline_kernel
def unlink_item(links: Array, item: int) -> None:
    """Remove `item` from its list in `links`, if it is in one."""
    next_item = links[item, NEXT]
    previous_item = links[item, PREVIOUS]
    links[previous_item, NEXT] = next_item
    links[next_item, PREVIOUS] = previous_item
    links[item, NEXT] = links[item, PREVIOUS] = item


@inline_kernel
def _link_before(links: Array, next_item: int, item: int) -> None:
    previous_item = links[next_item, PREVIOUS]
    links[item, NEXT] = next_item
    links[item, PREVIOUS] = previous_item
    links[previous_item, NEXT] = links[next_item, PREVIOUS] = item


@inline_kernel
def append_item(links: Array, list_index: int, item: int) -> None:
    """Move `item` to the end of `list_index` in `links`."""
    unlink_item(links, item)
    _link_before(links, get_list_head(links, list_index), item)


@inline_kernel
def insert_in_order(links: Array, list_index: int, item: int) -> None:
    """Move `item` to its sorted position in `list_index` of `links`, which is in ascending order."""
    unlink_item(links, item)
    next_item = links[get_list_head(links, list_index), NEXT]
    while next_item < item:  # A head's index exceeds every item's.
        next_item = links[next_item, NEXT]
    _link_before(links, next_item, item)
