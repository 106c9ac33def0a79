"""Piecewise linear curves, and the exact integral of charging along one.

Power is the lower of the plug's and the curve's. It is linear in the stored energy between breakpoints, so
the energy is exponential in time there.
"""

import math
from typing import Any

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import HOUR_S

_FLAT_SLOPE = 1e-12  # In kW for each kWh.


@inline_kernel
def interpolate_curve(curve: Array, x: float) -> float:
    """Return the value at `x` of `curve`, whose rows are (x, y). It is constant beyond its ends."""
    if x <= curve[0, 0]:
        return float(curve[0, 1])
    for row in range(1, len(curve)):
        if x < curve[row, 0]:
            share = (x - curve[row - 1, 0]) / (curve[row, 0] - curve[row - 1, 0])
            return float(curve[row - 1, 1] + share * (curve[row, 1] - curve[row - 1, 1]))
    return float(curve[-1, 1])


@kernel
def integrate_charging(
    curves: Array, battery: Any, plug_kw: float, start_kwh: float, target_kwh: float, max_duration_s: float
) -> tuple[float, float]:
    """Charge `battery` at a plug of `plug_kw` from `start_kwh`, until `target_kwh` or for `max_duration_s`.

    Returns the energy that it then holds, and the duration. Its rows of `curves` end at a full battery.
    """
    curve = curves[battery.charge_curve[0] : battery.charge_curve[1]]
    energy_kwh = start_kwh
    remaining_h = max_duration_s / HOUR_S
    elapsed_h = 0.0
    for row in range(1, len(curve)):
        low_kwh = curve[row - 1, 0] * battery.capacity_kwh
        high_kwh = curve[row, 0] * battery.capacity_kwh
        low_kw = curve[row - 1, 1] * battery.max_charge_kw
        slope = (curve[row, 1] * battery.max_charge_kw - low_kw) / (high_kwh - low_kwh)
        crossing_kwh = low_kwh + (plug_kw - low_kw) / slope if abs(slope) > _FLAT_SLOPE else high_kwh
        for breakpoint_kwh in (min(crossing_kwh, high_kwh), high_kwh):
            end_kwh = min(breakpoint_kwh, target_kwh)
            if end_kwh <= energy_kwh:
                continue
            power_kw = low_kw + slope * (energy_kwh - low_kwh)
            gain_kwh = end_kwh - energy_kwh
            is_constant = abs(slope) <= _FLAT_SLOPE or power_kw + slope * gain_kwh / 2 >= plug_kw
            if is_constant:
                power_kw = min(power_kw + slope * gain_kwh / 2, plug_kw)
            duration_h = (
                gain_kwh / power_kw if is_constant else math.log1p(slope * gain_kwh / power_kw) / slope
            )
            if duration_h > remaining_h:
                growth_h = remaining_h if is_constant else math.expm1(slope * remaining_h) / slope
                return energy_kwh + power_kw * growth_h, max_duration_s
            remaining_h -= duration_h
            elapsed_h += duration_h
            energy_kwh = end_kwh
    return energy_kwh, elapsed_h * HOUR_S
