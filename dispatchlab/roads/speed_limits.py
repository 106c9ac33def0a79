"""Speed limits, from every documented form of OpenStreetMap's maxspeed tags."""

import math
import re
import statistics

from dispatchlab.roads.tags import CAR_MODES, DIRECTIONS, Direction, Tags, split_merged_values

_KPH_PER_MPH = 1.609344
_KPH_PER_KNOT = 1.852
_MIN_LIMIT_KPH = 5
_MAX_LIMIT_KPH = 160
_UNLIMITED_KPH = 140.0
_WALKING_KPH = 7.0

# In order of precedence. The keys after maxspeed:lanes name the rule that sets the limit.
_BASE_KEYS = (
    *(f"maxspeed:{mode}" for mode in CAR_MODES),
    *("maxspeed", "maxspeed:lanes", "zone:maxspeed", "maxspeed:type", "source:maxspeed", "zone:traffic"),
)
_KEYS_BY_DIRECTION: dict[Direction | None, tuple[str, ...]] = {None: _BASE_KEYS} | {
    direction: tuple(key for base_key in _BASE_KEYS for key in (f"{base_key}:{direction}", base_key))
    for direction in DIRECTIONS
}
SPEED_LIMIT_KEYS = frozenset[str]().union(*_KEYS_BY_DIRECTION.values())

# For each road context, the default statutory limit in km/h and the exceptions by country or region.
_STATUTORY_LIMITS_KPH: dict[str, tuple[float, dict[float, str]]] = {
    "none": (_UNLIMITED_KPH, {}),
    "walk": (_WALKING_KPH, {}),
    "living_street": (20, {_WALKING_KPH: "at de", 15: "nl"}),
    "bicycle_road": (30, {}),
    "cyclestreet": (30, {}),
    "urban": (50, {30: "be-bru", 40: "ph", 60: "by kz ru uz za", 30 * _KPH_PER_MPH: "gb uk"}),
    "rural": (
        90,
        {
            70: "be-bru be-vlg se",
            80: "ca-on ch dk fi fr nl no ph",
            100: "at de za",
            60 * _KPH_PER_MPH: "gb uk",
        },
    ),
    "trunk": (110, {90: "es", 100: "at ch nl pt ro", 120: "be pl"}),
    "expressway": (110, {120: "pl"}),
    "motorway": (
        130,
        {
            100: "ph",
            110: "by no ru se",
            120: "be ch es fi pt za",
            140: "bg de pl",  # Germany has no limit.
            70 * _KPH_PER_MPH: "gb uk",
        },
    ),
    "nsl_restricted": (30 * _KPH_PER_MPH, {20 * _KPH_PER_MPH: "gb-wls"}),
    "national": (60 * _KPH_PER_MPH, {}),
    "nsl_single": (60 * _KPH_PER_MPH, {}),
    "nsl_dual": (70 * _KPH_PER_MPH, {}),
}
_MPH_COUNTRIES = ("gb", "uk", "us")
_LIMIT_PATTERN = re.compile(
    r"(?:(?P<region>(?P<country>[a-z]{2})(?:-[a-z0-9]+)?):)?"
    r"(?:(?:zone[:_ ]?)?(?P<number>\d+(?:\.\d+)?)\s*(?P<unit>mph|knots|km/?h|kph|kmph)?|(?P<context>[a-z_]+))"
)


def get_speed_limit_kph(tags: Tags, direction: Direction | None = None) -> float:
    """Return the limit from the most specific of `tags` that gives one for `direction`, or NaN."""
    for key in _KEYS_BY_DIRECTION[direction]:
        if key in tags and not math.isnan(limit_kph := parse_speed_limit_kph(tags[key])):
            return limit_kph
    return math.nan


def parse_speed_limit_kph(value: object) -> float:
    """Return the mean of the plausible limits in a tag `value` such as `70|100` or `DE:zone30`, or NaN."""
    parts = [part for way_value in split_merged_values(value) for part in re.split(r"[;|,]", way_value)]
    limits_kph = [_parse_single_limit_kph(part.strip()) for part in parts]
    plausible_kph = [limit for limit in limits_kph if _MIN_LIMIT_KPH <= limit <= _MAX_LIMIT_KPH]
    return statistics.fmean(plausible_kph) if plausible_kph else math.nan


def _parse_single_limit_kph(text: str) -> float:
    """Return the limit in lower-case `text`, or NaN if it names no fixed limit, as `signals` does."""
    match = _LIMIT_PATTERN.fullmatch(text)
    if match is None:
        return math.nan
    if match["number"]:
        unit = match["unit"] or ("mph" if match["country"] in _MPH_COUNTRIES else "km/h")
        return float(match["number"]) * {"mph": _KPH_PER_MPH, "knots": _KPH_PER_KNOT}.get(unit, 1)
    default_kph, exceptions = _STATUTORY_LIMITS_KPH.get(match["context"], (math.nan, {}))
    for region in (match["region"], match["country"]):
        for limit_kph, regions in exceptions.items():
            if region in regions.split():
                return limit_kph
    return default_kph
