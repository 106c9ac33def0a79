"""Loading of a policy or a plug-in predictor from its name and settings in a scenario."""

import copy
import importlib
import inspect
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import Period, Settings, validate_settings
lazy from dispatchlab.policies.plugin_files import import_plugin_file

BUILT_IN = {
    "nearest": "dispatchlab.policies.nearest:Nearest",
    "batch": "dispatchlab.policies.batch:Batch",
    "pool": "dispatchlab.policies.pool:Pool",
    "reoptimise": "dispatchlab.policies.reoptimise:Reoptimise",
    "dial-a-ride": "dispatchlab.policies.dial_a_ride.policy:DialARide",
    "bundle": "dispatchlab.policies.bundling.policy:Bundle",
    "push-eligible": "dispatchlab.policies.freight.push:PushEligible",
    "push-id3": "dispatchlab.policies.freight.push:PushId3",
    "lane": "dispatchlab.policies.freight.lane:Lane",
    "consolidate": "dispatchlab.policies.freight.consolidate:Consolidate",
    "depot-routes": "dispatchlab.policies.freight.depot_routes:DepotRoutes",
    "broadcast": "dispatchlab.policies.broadcast:Broadcast",
    "value": "dispatchlab.policies.value:Value",
}

_imported_packages: set[str] = set()  # Of the plug-in files that the current command has run.


class ObjectName(str):
    """The name of a class or an instance that was passed from Python, which is its `target`.

    Only the name of an importable class can be loaded again from a scenario file.
    """

    target: Any

    @classmethod
    def from_object(cls, target: object) -> Self:
        """Return the name of the class or instance `target`."""
        if not isinstance(target, type):
            name = cls(f"<instance of {type(target).__name__}>")
        elif "." in target.__qualname__ or target.__module__ == "__main__":
            name = cls(f"<class {target.__name__}>")
        else:
            name = cls(f"{target.__module__}:{target.__name__}")
        name.target = target
        return name


class PluginFactory(partial[Any]):
    """Creates an instance of `func` for each simulation: a copy of `prototype`, if there is one."""

    prototype: object = None
    every_s: float | None = None  # The section's `every`, if the constructor does not take it.

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.prototype is None:
            return super().__call__(*arguments, **keywords)
        try:
            return copy.deepcopy(self.prototype)
        except (TypeError, copy.Error) as error:
            raise InputError(
                f"The instance of {self.func.__name__} cannot be copied for each simulation ({error}). "
                "Pass its class, or create that object in its on_run_start method."
            ) from None


class _PolicySettings(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def _load_plugin_class(name: str, source_name: str, method: str) -> type:
    """Return the class for `name`: a built-in name, `file.py:Class` or `package.module:Class`."""
    if isinstance(name, ObjectName):
        plugin_class: type = name.target if isinstance(name.target, type) else type(name.target)
        if not hasattr(plugin_class, method):
            raise InputError(
                f"{source_name} is {name.target!r:.80}, which has no {method} method. "
                "Give a name, or a class or an instance with that method."
            )
        return plugin_class
    if name.startswith("<"):
        raise InputError(
            f"{source_name} is {name!r}, which was passed from Python and is not saved in a file. "
            "Pass it again in overrides, or name its class as my_file.py:MyPolicy."
        )
    source, _, class_name = BUILT_IN.get(name, name).rpartition(":")
    if not source or (source.startswith(".") and not source.endswith(".py")):
        raise InputError(
            f"{source_name} is {name!r}. {suggest_correction(name, BUILT_IN)} "
            "Name your own as my_file.py:MyPolicy."
        )
    try:
        if source.endswith(".py"):
            module = import_plugin_file(Path(source), _imported_packages)
        else:
            module = importlib.import_module(source)
    except (OSError, ImportError, SyntaxError) as error:
        raise InputError(
            f"{source_name} is {name!r}, which cannot be loaded ({error}). "
            "Check the name, and that the file runs."
        ) from None
    policies = {
        key: item for key, item in vars(module).items() if isinstance(item, type) and hasattr(item, method)
    }
    if class_name not in policies:
        remedy = suggest_correction(class_name, policies) if policies else "Add one."
        raise InputError(
            f"{source_name} is {name!r}, but there is no class {class_name!r} with a {method} method. "
            f"{remedy}"
        )
    return policies[class_name]


def expire_plugin_files() -> None:
    """Make each plug-in file run again when next loaded, since data that it reads may have changed."""
    _imported_packages.clear()


def create_policy_factory(
    choice: Mapping[str, Any], method: str = "decide", key: str = "policy", has_timer: bool = False
) -> PluginFactory:
    """Return a constructor, with settings bound, for the class that the section `choice` names.

    The class must have `method`. `key` is the section's key in error messages. With `has_timer`, the section
    may set `every` even if the constructor does not take it.
    """
    policy, settings = _read_choice(choice, "the scenario", key, method, has_timer)
    keywords = dict(settings)
    prototype = _get_prototype(choice["name"])
    is_timer_external = has_timer and (prototype is not None or not _takes_period(policy))
    every_s = keywords.pop("every") if is_timer_external else None
    factory = PluginFactory(policy, **keywords)
    factory.prototype = prototype
    factory.every_s = every_s
    return factory


def fill_defaults(
    choice: Mapping[str, Any], source_name: str, key: str, has_timer: bool = False
) -> dict[str, Any]:
    """Return the section `choice`, validated, with every scalar default filled in.

    Error messages name `source_name` and `key`. `has_timer` is as for `create_policy_factory`.
    """
    settings = _read_choice(choice, source_name, key, has_timer=has_timer)[1]
    scalar_names = {name for name, value in settings if isinstance(value, str | int | float | None)}
    return {**choice, **settings.model_dump(include=scalar_names, warnings=False)}


def get_settings_model(built_in: str) -> type[BaseModel]:
    """Return the settings model of the policy named `built_in`."""
    return _build_settings_model(_load_plugin_class(built_in, "policy", "decide"))


def _get_prototype(name: str) -> object:
    """Return the instance that `name` stands for, or None if it names a class."""
    return name.target if isinstance(name, ObjectName) and not isinstance(name.target, type) else None


def _takes_period(policy: type) -> bool:
    return "every" in _build_settings_model(policy).model_fields


def _read_choice(
    choice: Mapping[str, Any], source_name: str, key: str, method: str = "decide", has_timer: bool = False
) -> tuple[type, BaseModel]:
    policy = _load_plugin_class(choice["name"], f"{source_name}: {key}.name", method)
    values = {name: value for name, value in choice.items() if name != "name"}
    is_instance = _get_prototype(choice["name"]) is not None
    if is_instance and (names := [name for name in values if not (has_timer and name == "every")]):
        raise InputError(
            f"{source_name}: {key}.{names[0]} is set, but {key} is an instance, which has its settings "
            f"already. Pass the class {policy.__name__} instead."
        )
    try:
        model = _build_settings_model(object if is_instance else policy, has_timer)
    except NameError as error:
        raise InputError(
            f"{source_name}: {key}.name is {choice['name']!r}, whose annotations cannot be read ({error}). "
            "Import that name at the top of its file, outside any 'if TYPE_CHECKING'."
        ) from None
    return policy, validate_settings(model, values, source_name, key)


@lru_cache(maxsize=32)  # Each entry keeps a plug-in's module, with its data, in memory.
def _build_settings_model(policy: type, has_timer: bool = False) -> type[BaseModel]:
    """Return a model of the constructor arguments of `policy`, and with `has_timer` of an optional `every`.

    `every` is always a duration.
    """
    hints = get_type_hints(policy, include_extras=True)
    if inspect.isfunction(policy.__init__):  # type: ignore[misc]
        hints |= get_type_hints(policy.__init__, include_extras=True)  # type: ignore[misc]
    fields: dict[str, Any] = {"every": (Period | None, None)} if has_timer else {}
    for name, parameter in inspect.signature(policy).parameters.items():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            default = ... if parameter.default is parameter.empty else parameter.default
            every = Period | None if default is None else Period
            field = Field(default, validate_default=isinstance(default, str))  # "5min" becomes seconds.
            fields[name] = every if name == "every" else hints.get(name, Any), field
    return create_model(f"{policy.__name__}Settings", __base__=_PolicySettings, **fields)
