"""What each variant of a study is, in words."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dispatchlab.reports.formatting import format_list, list_services, shorten_key

_MAX_HEADLINE_DESCRIPTION_LENGTH = 80
_LIST = re.compile(r"list of ([\d,]+)")
_DETAILS = re.compile(r" \(.*?\)|, with rebalancing")


def get_settings(about: Mapping[str, Any], variant: str) -> dict[str, str]:
    """Return the values that set `variant` apart in the study with metadata `about`, by key or by subject."""
    if "settings" in about:
        return dict(about["settings"][variant])
    changes = about["variants"]  # All that a result of 0.1.0 has.
    if variant != next(iter(changes)):
        return dict(changes[variant])
    subjects = (subject for facts in changes.values() for subject in facts)
    return {subject: about["inputs"].get(subject, "none") for subject in subjects}


def describe_variant(
    about: Mapping[str, Any], variant: str, keys: Iterable[str] | None = None, max_items: int = 8
) -> str:
    """Return up to `max_items` of `get_settings` of `about` and `variant`, or of those at `keys`."""
    settings = get_settings(about, variant)
    has_several_services = len(list_services(about)) > 1

    def format_setting(key: str) -> str:
        if "settings" not in about:
            return f"{key.lower()} {settings[key]}"
        name = key.replace(".", " ") if has_several_services else shorten_key(key)
        name = name.replace("_", " ")
        if match := _LIST.fullmatch(settings[key]):
            return f"{match[1]} {name.removesuffix('s') if match[1] == '1' else name}"
        return f"{name} {settings[key]}"

    texts = [format_setting(key) for key in (settings if keys is None else keys) if key in settings]
    is_self_explanatory = texts == [f"policy {variant}"]
    return format_list(texts, max_items) if texts and not is_self_explanatory else ""


def format_variant_name(about: Mapping[str, Any], variant: str, keys: Iterable[str] | None = None) -> str:
    """Return `variant` for a headline, with `describe_variant` of `about` and `keys` if that is short."""
    description = _DETAILS.sub("", describe_variant(about, variant, keys, 3))
    return (
        f"{variant} ({description})" if 0 < len(description) <= _MAX_HEADLINE_DESCRIPTION_LENGTH else variant
    )


def describe_variants(about: Mapping[str, Any]) -> dict[str, str]:
    """Return the description of each variant that has one, in the study with metadata `about`."""
    return {name: text for name in about["variants"] if (text := describe_variant(about, name))}
