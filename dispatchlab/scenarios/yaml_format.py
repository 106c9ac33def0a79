"""Parse and write YAML 1.2, within the limits in docs/limits.md."""

import io
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from dispatchlab.io.setting_types import LocatedString
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import format_timedelta

MAX_DEPTH = 40
MAX_VALUES = 100_000
_STRING_TAG = "tag:yaml.org,2002:str"


class _Constructor(SafeConstructor):
    """Constructs each string, dates included, as a LocatedString with `base_directory`."""

    base_directory: Path

    def construct_text(self, node: ScalarNode) -> LocatedString:
        text = LocatedString(node.value)
        text.base_directory = self.base_directory
        return text


for _tag in ("str", "timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_text)


class _Representer(SafeRepresenter):
    """Also quotes the strings that a YAML 1.1 parser would convert, such as `18:00` and `off`."""

    def represent_text(self, text: str) -> ScalarNode:
        is_plain = VersionedResolver((1, 1)).resolve(ScalarNode, text, (True, False)) == _STRING_TAG
        return self.represent_scalar(_STRING_TAG, text, None if is_plain else "'")


_Representer.add_representer(str, _Representer.represent_text)


def _create_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.Representer = _Representer
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def compose_yaml(text: str) -> Any:
    """Return the root node of `text`, or None if it is empty."""
    return _create_yaml().compose(text)


def _count_values(node: Node, depth: int) -> int:
    """Return the number of values in `node`, which is at `depth`, with aliases expanded.

    A few lines of aliases can expand to billions of values, so this raises as soon as a limit is exceeded.
    """
    if depth > MAX_DEPTH:
        raise MaxDepthExceededError(problem_mark=node.start_mark)
    children = node.value if isinstance(node, SequenceNode) else []
    if isinstance(node, MappingNode):
        _check_unique_keys(node)
        children = [child for pair in node.value for child in pair]
    value_count = 1
    for child in children:
        value_count += _count_values(child, depth + 1)
        if value_count > MAX_VALUES:
            raise _SizeExceededError(problem_mark=node.start_mark)
    return value_count


class _SizeExceededError(MarkedYAMLError):
    """A node has more than MAX_VALUES values."""


def _check_unique_keys(node: MappingNode) -> None:
    """Raise an error if `node` repeats a key. The library's own check skips a mapping with a merge key."""
    names = set()
    for key, _ in node.value:
        if isinstance(key, ScalarNode):
            if key.value in names:
                raise MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            names.add(key.value)


def parse_yaml(text: str, source_name: str, directory: Path) -> Any:
    """Parse `text`, whose paths are relative to `directory`. Error messages call it `source_name`."""
    # Text that was copied from a page may have no-break spaces for indents and after keys.
    normalized = re.sub(r"(?m)(^|[:,-])([ \xa0]+)", lambda match: match[1] + " " * len(match[2]), text)
    normalized = re.sub(r"(?m)^%YAML .*", "", normalized)  # Scenarios are YAML 1.2, whatever they declare.
    constructor = _create_yaml().constructor
    constructor.base_directory = directory
    try:
        if (root := compose_yaml(normalized)) is None:
            return None
        _count_values(root, 1)
        return constructor.construct_document(root)
    except (MaxDepthExceededError, _SizeExceededError) as error:
        is_deep = isinstance(error, MaxDepthExceededError)
        reason = f"is nested over {MAX_DEPTH} deep" if is_deep else f"has over {MAX_VALUES:,} values"
        raise InputError(
            f"{source_name}, line {error.problem_mark.line + 1}: with its aliases written out, this "
            f"{reason}, which is the limit. Write it more plainly."
        ) from None
    except (YAMLError, ValueError, LookupError, AssertionError) as error:  # A bad tag raises the others.
        mark = getattr(error, "problem_mark", None)
        lines = text.splitlines()
        location = (
            f", line {mark.line + 1} ({lines[mark.line].strip()!r:.200})"
            if mark and mark.line < len(lines)
            else ""
        )
        raise InputError(
            f"{source_name}{location}: {getattr(error, 'problem', error)}. "
            "Write YAML: indent with spaces, set each key once, and close each bracket and quote."
        ) from None


def to_yaml(values: Mapping[str, Any], get_file_name: Callable[[Any], str]) -> str:
    """Return a scenario's `values` as YAML. `get_file_name` names each DataFrame or graph among them."""

    def convert_value(value: object) -> object:
        if isinstance(value, Mapping):
            return {convert_value(key): convert_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert_value(item) for item in value]
        if isinstance(value, timedelta | np.timedelta64):
            return format_timedelta(value)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | Path):
            return str(value)
        return value if isinstance(value, int | float | None) else get_file_name(value)

    stream = io.StringIO()
    _create_yaml().dump(convert_value(values), stream)
    return stream.getvalue()
