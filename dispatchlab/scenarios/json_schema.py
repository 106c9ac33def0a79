"""A JSON Schema of scenario files in their input form, for completion and validation in editors."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from dispatchlab.policies.loading import BUILT_IN, get_settings_model
from dispatchlab.scenarios.schema import Scenario

Json = dict[str, Any]

_TEXT: Json = {"type": "string"}
_AMOUNT: Json = {"type": ["number", "string"]}
_DURATION: Json = {
    "description": "A duration with its unit, such as 90s, 7min or 2h",
    "anyOf": [
        {"type": "string", "pattern": r"^\s*(([\d.]+\s*[A-Za-z]+\s*)+|[Nn]one|never|inf|0)$"},
        {"const": 0},
    ],
}
_SWITCH: Json = {"enum": ["on", "off", "none", "yes", "no", True, False]}
_LOG: Json = {
    "description": "A path, a glob pattern, or a list of them",
    "anyOf": [_TEXT, {"type": "array", "items": _TEXT}],
}
_PLUGIN_NAME: Json = _TEXT | {"pattern": ":"}
_PLUGIN: Json = {"type": "object", "required": ["name"], "properties": {"name": _PLUGIN_NAME}}
# The input schema of each custom validator, by function name. Any other accepts its annotated type.
_VALIDATOR_SCHEMAS: dict[str, Json] = {
    "parse_duration": _DURATION,
    "_parse_promise": {"anyOf": [_DURATION, {"const": "predicted"}]},
    **dict.fromkeys(
        ("_validate_source", "_validate_source_or_directory", "_validate_directory"),
        _TEXT | {"description": "A path"},
    ),
    "_validate_log_source": _LOG,
    "_validate_log_switch": {"anyOf": [_LOG, _SWITCH]},
    **dict.fromkeys(
        ("_parse_time_point", "_parse_clock_time"), _TEXT | {"description": "A time, such as 07:30"}
    ),
    **dict.fromkeys(("_coerce_name", "_validate_crs", "str"), _AMOUNT),
    **dict.fromkeys(("_parse_effect", "_parse_tolerance", "_parse_confidence", "_parse_growth"), _AMOUNT),
    "_parse_charging_policy": {"anyOf": [_TEXT, {"type": "object", "required": ["name"]}]},
    "_parse_target": _TEXT | {"description": "Such as: rides.on_time_share >= 0.95"},
    "_parse_policy_choice": {
        "$dynamicRef": "#policy"
    },  # Pydantic follows a plain $ref, and knows no such model.
}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _InputSchemaGenerator(GenerateJsonSchema):
    """Describes the values that validators accept, instead of the types that they return."""

    def function_plain_schema(self, schema: Any) -> Json:
        validator = schema["function"]["function"]
        return dict(_VALIDATOR_SCHEMAS.get(validator.__name__) or super().function_plain_schema(schema))

    def function_before_schema(self, schema: Any) -> Json:
        name = schema["function"]["function"].__name__
        if name in _VALIDATOR_SCHEMAS:
            return dict(_VALIDATOR_SCHEMAS[name])
        inner = self.generate_inner(schema["schema"])
        alternatives: dict[str, list[Json]] = {
            "_parse_switch": [_SWITCH],
            "_parse_battery_switch": [_SWITCH],
            "_parse_percentage": [_TEXT],
            "parse_quantity": [_TEXT],
            "_parse_curve": [{"type": "object"}],
            "coerce_list": [inner.get("items", {}), {"enum": ["none", None]}],
            "parse_weekdays": [_TEXT, {"type": "array", "items": _TEXT}],
            "_coerce_guardrails": [{"type": ["array", "string", "null"]}],
        }
        return {"anyOf": [inner, *alternatives[name]]} if name in alternatives else inner

    def function_wrap_schema(self, schema: Any) -> Json:
        inner = self.generate_inner(schema["schema"])
        is_pluggable = schema["function"]["function"].__name__ == "_parse_controller"
        return {"anyOf": [*inner["anyOf"], _PLUGIN_NAME, _PLUGIN]} if is_pluggable else inner

    def model_schema(self, schema: Any) -> Json:
        """Add scalar defaults to the model `schema`, and allow null, which is YAML for an empty section."""
        model: type[BaseModel] = schema["cls"]
        json_schema: Json = super().model_schema(schema) | {"type": ["object", "null"]}
        optional = {
            name: field.default for name, field in model.model_fields.items() if not field.is_required()
        }
        for name, default in model.model_construct(**optional).model_dump(warnings=False).items():
            if isinstance(default, str | int | float):
                json_schema["properties"][name]["default"] = default
        return json_schema

    def default_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _build_policy_schema() -> Json:
    name = {"anyOf": [{"enum": list(BUILT_IN)}, _PLUGIN_NAME]}
    rules = []
    for built_in in BUILT_IN:
        settings = get_settings_model(built_in).model_json_schema(schema_generator=_InputSchemaGenerator)[
            "properties"
        ]
        policy_schema = {"properties": {"name": {}, **settings}, "additionalProperties": False}
        rules.append({"if": {"properties": {"name": {"const": built_in}}}, "then": policy_schema})
    return {
        "anyOf": [
            name,
            {"type": "object", "required": ["name"], "properties": {"name": name}, "allOf": rules},
        ]
    }


def _rename_bounds(part: Any) -> Any:
    """Return `part` with JSON Schema's names for the bounds that pydantic leaves after custom validators."""
    if isinstance(part, list):
        return [_rename_bounds(item) for item in part]
    return (
        {_BOUNDS.get(key, key): _rename_bounds(item) for key, item in part.items()}
        if isinstance(part, dict)
        else part
    )


def schema() -> Json:
    """Return the JSON Schema of a scenario file."""
    json_schema = Scenario.model_json_schema(schema_generator=_InputSchemaGenerator)
    json_schema["$defs"]["Policy"] = {"$dynamicAnchor": "policy", **_build_policy_schema()}
    return {
        "$schema": _InputSchemaGenerator.schema_dialect,
        **_rename_bounds(json_schema),
        "title": "A dispatchlab scenario",
    }


def format_schema() -> str:
    """Return the JSON Schema of a scenario file as indented JSON."""
    return json.dumps(schema(), indent=1) + "\n"
