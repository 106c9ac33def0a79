"""Electric fleets on the line of `operation_factory`, where a kilometre takes a minute and 1 kWh."""

from dataclasses import dataclass, field

import dispatchlab
from tests.support.operation_factory import EIGHT_S, make_line_scenario

BATTERY = {
    "capacity_kwh": 40,
    "consumption_kwh_per_km": 1,
    "idle_kw": 0,
    "initial_soc": 1,
    "reserve_soc": 0,
    "max_charge_kw": 60,
    "charge_curve": {0: 1},
}


@dataclass
class ScriptedCharging:
    """A charging policy whose `orders` map minutes since 08:00 to the arguments of Charge orders."""

    orders: dict = field(default_factory=dict)
    every: float = 60

    def decide(self, view):
        orders = self.orders.get((view.now_s - EIGHT_S) / 60, ())
        return dispatchlab.Decisions(charges=[dispatchlab.Charge(*order) for order in orders])


def use_orders(orders=None):
    """Return the policy settings of a ScriptedCharging with `orders`."""
    return {"name": f"{__name__}:ScriptedCharging", "orders": orders or {}}


def make_station(point=0, plug_count=1, power_kw=60, **keys):
    """Return a station at `point` of the line, with `plug_count`, `power_kw` and further `keys`."""
    return {"lon": point / 200, "lat": 1, "plug_count": plug_count, "power_kw": power_kw, **keys}


def make_electric_line(jobs, battery=None, fleet=None, charging=None, **section):
    """Return a ride scenario of `jobs` from 08:00 to 12:00, with a plug at point 0 that nobody is sent to.

    `battery`, `fleet`, `charging` and `section` add keys.
    """
    fleet = {"battery": BATTERY | (battery or {})} | (fleet or {})
    scenario = make_line_scenario("rides", jobs, fleet, **section)
    scenario["rides"]["demand"] |= {"start": "08:00", "end": "12:00"}
    return scenario | {"charging": {"stations": [make_station()], "policy": use_orders()} | (charging or {})}


def run_electric_line(*arguments, **keywords):
    """Run `make_electric_line` of `arguments` and `keywords`."""
    return dispatchlab.run(make_electric_line(*arguments, **keywords))
