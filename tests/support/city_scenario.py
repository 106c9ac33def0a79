"""Small scenarios for studies, which run each of them many times."""

import copy

CITY_SCENARIO = {
    "network": {"city": {"size_km": 3}},
    "rides": {
        "demand": {"generate": {"requests": 400}, "start": "07:00", "end": "10:00"},
        "fleet": {"size": 16},
        "riders": {"max_wait": "6min"},
        "policy": "nearest",
        "rebalancing": False,
    },
}
POLICIES = {"nearest": {}, "again": {}, "pool": {"rides.policy": "pool"}}


def build_city_scenario(**variants):
    """Return a copy of CITY_SCENARIO with `variants`."""
    return {**copy.deepcopy(CITY_SCENARIO), "variants": variants}
