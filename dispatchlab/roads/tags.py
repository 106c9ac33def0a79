"""Interpretation of the OpenStreetMap tags of roads and nodes."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple


class RoadClass(NamedTuple):
    """A value of the highway tag, and its cruising speeds."""

    name: str
    urban_kph: float  # Cruising speed between junctions, where no limit is tagged.
    share_of_limit: float  # Cruising speed as a share of a tagged limit...
    max_kph: float  # ...but never above this.


ROAD_CLASSES = (
    RoadClass("motorway", 80, 0.85, 115),
    RoadClass("trunk", 50, 0.8, 95),
    RoadClass("primary", 35, 0.7, 75),
    RoadClass("secondary", 32, 0.7, 70),
    RoadClass("tertiary", 30, 0.7, 60),
    RoadClass("unclassified", 26, 0.65, 50),
    RoadClass("residential", 22, 0.65, 32),
    RoadClass("living_street", 10, 0.65, 15),
)
CLASS_INDEX = {road_class.name: index for index, road_class in enumerate(ROAD_CLASSES)}

type Tags = Mapping[str, object]
type Direction = Literal["forward", "backward"]  # Relative to the order of a way's nodes.

DIRECTIONS: tuple[Direction, Direction] = ("forward", "backward")
DRIVABLE_HIGHWAYS = frozenset({*CLASS_INDEX, "road"})
CAR_MODES = ("motorcar", "motor_vehicle", "vehicle")  # In order of precedence.

_ACCESS_KEYS = (*CAR_MODES, "access")
_ACCESS_KEYS_BY_DIRECTION: dict[Direction | None, tuple[str, ...]] = {None: _ACCESS_KEYS} | {
    direction: tuple(key for mode in _ACCESS_KEYS for key in (f"{mode}:{direction}", mode))
    for direction in DIRECTIONS
}
_ALLOWED_ACCESS = {"yes", "designated", "permissive", "destination", "customers", "delivery", *CAR_MODES}
_DENIED_ACCESS = {
    *("no", "private", "permit", "restricted", "residents", "employees", "military", "police", "emergency"),
    *("agricultural", "forestry", "psv", "bus", "taxi", "hgv", "motorcycle", "bicycle", "foot"),
}
_ONEWAY_KEYS = (*(f"oneway:{mode}" for mode in CAR_MODES), "oneway")
_ONEWAY_DIRECTIONS: dict[str, tuple[Direction, ...]] = {
    **dict.fromkeys(("yes", "true", "1"), ("forward",)),
    **dict.fromkeys(("-1", "reverse"), ("backward",)),
    **dict.fromkeys(("no", "false", "0", "alternating"), DIRECTIONS),
    "reversible": (),  # The direction depends on the time of day, so neither is always available.
}
_CLOSING_VALUES = {
    **dict.fromkeys(("area", "impassable", "disused", "abandoned", "razed", "demolished", "proposed"), "yes"),
    **dict.fromkeys(("status", "smoothness"), "impassable"),
}
_OPEN_CONSTRUCTION = {"no", "minor", "widening"}
_PASSABLE_BARRIERS = {
    *("gate", "lift_gate", "swing_gate", "sliding_gate", "sliding_beam", "bump_gate", "hampshire_gate"),
    *("no", "entrance", "arch", "sally_port", "coupure", "cattle_grid", "spikes", "height_restrictor"),
    *("toll_booth", "border_control", "checkpoint"),
}
_CAR_HEIGHT_M = 2.0
_NON_STOPPING_SIGNALS = {"no", "emergency", "blinker", "continuous_green", "tunnel", "obstruction"}

# The keys that this module reads.
WAY_KEYS = frozenset(
    {"highway", "junction", "lanes", "construction", *_CLOSING_VALUES, *_ONEWAY_KEYS}.union(
        *_ACCESS_KEYS_BY_DIRECTION.values()
    )
)
NODE_KEYS = frozenset(
    {"barrier", "bollard", "kerb", "locked", "maxheight", *_ACCESS_KEYS}
    | {"highway", "traffic_signals", "traffic_signals:direction", "direction"}
)


def split_merged_values(value: object) -> tuple[str, ...]:
    """Return the tag `value` of each way that was merged into an edge, in lower case, without missing ones.

    OSMnx gives a merged edge a list, which GraphML stores as text.
    """
    return _split_merged_text(str(value))


@lru_cache(maxsize=4096)
def _split_merged_text(text: str) -> tuple[str, ...]:
    parts = text.strip("[]").split(",") if text.startswith("[") else [text]
    stripped = (part.strip(" '\"") for part in parts)
    return tuple(part.lower() for part in stripped if part not in ("", "nan", "None", "<NA>"))


def parse_number(value: object) -> float:
    """Return the attribute `value` as a float, or NaN if it is not a number."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def parse_tag_words(value: object) -> list[str]:
    """Return the words in a tag `value`. OSMnx gives a merged road a list, which GraphML stores as text."""
    return [word for word in re.findall(r"[a-z_]+", str(value).lower()) if word not in ("nan", "none")]


def is_drivable(tags: Tags, direction: Direction | None = None) -> bool:
    """Return True if `tags` describe a public road that is open to cars. An edge with no tags is one.

    With a `direction`, the access and oneway tags for that direction apply too.
    """
    if any(
        kind.removesuffix("_link") not in DRIVABLE_HIGHWAYS for kind in parse_tag_words(tags.get("highway"))
    ):
        return False
    if any(
        _CLOSING_VALUES[key] in parse_tag_words(tags[key]) for key in _CLOSING_VALUES.keys() & tags.keys()
    ):
        return False
    if not _OPEN_CONSTRUCTION.issuperset(split_merged_values(tags.get("construction"))):
        return False
    legal_directions = _get_legal_directions(tags)
    is_legal = direction in legal_directions if direction else bool(legal_directions)
    return is_legal and _get_car_access(tags, direction) is not False


def _get_car_access(tags: Tags, direction: Direction | None = None) -> bool | None:
    """Return whether the most specific access tag for `direction` admits cars, or None if `tags` has none.

    A semicolon list admits cars if any value does. A merged edge admits them only if every way does.
    """
    for key in _ACCESS_KEYS_BY_DIRECTION[direction]:
        if key not in tags:
            continue
        way_values = [set(re.split(r"\s*[;,]\s*", value)) for value in split_merged_values(tags[key])]
        if any(values & _DENIED_ACCESS and not values & _ALLOWED_ACCESS for values in way_values):
            return False
        if any(values & _ALLOWED_ACCESS for values in way_values):
            return True
    return None


def _get_legal_directions(tags: Tags) -> tuple[Direction, ...]:
    """Return the directions that the most specific oneway tag in `tags`, or else the road type, allows."""
    for key in _ONEWAY_KEYS:
        for value in split_merged_values(tags.get(key)):
            if value in _ONEWAY_DIRECTIONS:
                return _ONEWAY_DIRECTIONS[value]
    is_one_way = tags.get("junction") in ("roundabout", "circular") or tags.get("highway") == "motorway"
    return ("forward",) if is_one_way else DIRECTIONS


def is_blocked(tags: Tags) -> bool:
    """Return True if a car cannot pass a node with these `tags`. Access tags override the barrier type."""
    if NODE_KEYS.isdisjoint(tags):
        return False
    barriers = set(parse_tag_words(tags.get("barrier")))
    if "crossing" in parse_tag_words(tags.get("highway")) and barriers <= {"kerb"}:
        return False  # These tags describe the footway that crosses the road.
    if (access := _get_car_access(tags)) is not None:
        return not access
    if not barriers:
        return False
    if parse_tag_words(tags.get("locked")) == ["yes"]:
        return True
    height = re.fullmatch(r"(\d+(?:\.\d+)?) ?m?", str(tags.get("maxheight")))
    if height and float(height[1]) < _CAR_HEIGHT_M:
        return True
    if tags.get("bollard") == "rising":
        barriers.discard("bollard")
    if tags.get("kerb") in ("lowered", "flush", "rolled", "no"):
        barriers.discard("kerb")
    return not barriers <= _PASSABLE_BARRIERS


def is_traffic_signal(tags: Tags) -> bool:
    """Return True if a node with these `tags` has a signal that stops traffic in normal operation."""
    is_signal = "traffic_signals" in str(tags.get("highway"))
    return is_signal and str(tags.get("traffic_signals")) not in _NON_STOPPING_SIGNALS


def get_signal_direction(tags: Tags) -> Direction | None:
    """Return the direction of the traffic that a signal with these `tags` controls, or None for both."""
    value = tags.get("traffic_signals:direction", tags.get("direction"))
    return next((direction for direction in DIRECTIONS if direction == value), None)


def get_road_class(highway: object) -> int:
    """Return the index in ROAD_CLASSES of the tag value `highway`.

    A ramp is one class lower than its road, and a merged road has the class of its slowest part.
    """
    default_class = CLASS_INDEX["unclassified"]
    classes = [
        CLASS_INDEX.get(kind.removesuffix("_link"), default_class) + kind.endswith("_link")
        for kind in parse_tag_words(highway)
    ]
    return min(max(classes, default=default_class), len(ROAD_CLASSES) - 1)


def parse_lane_count(value: object) -> float:
    """Return the minimum lane count in a tag `value`, or NaN if it has none."""
    return min(map(float, re.findall(r"(?<![\d.])[1-9](?!\d)", str(value))), default=math.nan)
