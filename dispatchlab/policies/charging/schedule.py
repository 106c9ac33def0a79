"""When the fleet buys its energy: a minimum-cost flow over time slots.

Energy flows from the grid into each slot, as far as plugs and spare vehicles allow. It leaves a slot as that
slot's consumption, or is stored into the next one. Stored energy earns a reward up to a safety stock, which
stands for the demand that no forecast shows.
"""

from typing import NamedTuple

import numpy as np

from dispatchlab.policies.min_cost_flow import solve_min_cost_flow
from dispatchlab.runtime.cache import Array

# The reward for holding each half of the safety stock for an hour, as a share of the mean price.
_STOCK_REWARDS = 1.0, 0.02
_HOLDING_COST = 0.001  # Beyond the safety stock, so that energy is not bought early at the same price.
_ENERGY_UNITS = 10**6  # The total energy, as an integer flow.
_COST_SCALE = 100


class SlotForecast(NamedTuple):
    """The fleet's outlook, with an entry for each slot. Stored energy excludes the reserves."""

    duration_h: Array
    price: Array
    consumption_kwh: Array
    max_charge_kwh: Array
    safety_stock_kwh: Array  # At the slot's end.


def plan_purchases(slots: SlotForecast, stored_kwh: float, max_stored_kwh: float) -> Array:
    """Return the energy to charge in each of `slots`, for batteries with `stored_kwh` of `max_stored_kwh`."""
    count = len(slots.price)
    grid, sink = count + 1, count
    unit_kwh = (max(max_stored_kwh, stored_kwh) + slots.consumption_kwh.sum()) / _ENERGY_UNITS or 1.0
    unlimited_kwh = np.full(count, 2 * _ENERGY_UNITS * unit_kwh)
    price = 1 + (slots.price - slots.price.min()) / (np.abs(slots.price).mean() or 1)
    final_value = np.append(np.zeros(count - 1), price.max())  # The safety stock outlasts the horizon.
    shortage_cost = np.full(count, 2 * price.max() + sum(_STOCK_REWARDS) * slots.duration_h.sum())
    nodes = np.arange(count)
    purchases = [(slots.max_charge_kwh, price), (unlimited_kwh, shortage_cost)]
    storage = [
        *(
            (slots.safety_stock_kwh / 2, -reward * slots.duration_h - final_value)
            for reward in _STOCK_REWARDS
        ),
        ((max_stored_kwh - slots.safety_stock_kwh).clip(min=0), _HOLDING_COST * slots.duration_h),
        (unlimited_kwh, shortage_cost),  # Batteries may be fuller than the policy would charge them.
    ]
    capacities_kwh, costs = (np.concatenate(column) for column in zip(*purchases, *storage, strict=True))
    supplies = np.zeros(count + 2, np.int64)
    supplies[:count] = -np.rint(slots.consumption_kwh / unit_kwh)
    supplies[0] += round(stored_kwh / unit_kwh)
    supplies[grid] = 2 * _ENERGY_UNITS
    supplies[sink] = -supplies.sum()
    flows = solve_min_cost_flow(
        np.concatenate([np.full(len(purchases) * count, grid), np.tile(nodes, len(storage)), [grid]]),
        np.concatenate([np.tile(nodes, len(purchases)), np.tile(nodes + 1, len(storage)), [sink]]),
        np.append(np.rint(capacities_kwh / unit_kwh), supplies[grid]),
        np.append(costs * _COST_SCALE, 0),
        supplies,
    )
    return np.asarray(flows[:count] * unit_kwh)
