"""Pickling a study for workers, with its inputs and plug-in code, so that they need no shared files."""

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd
from pydantic import BaseModel

from dispatchlab.policies.plugin_files import get_sources, register_sources
from dispatchlab.roads.building import build_routed_network
from dispatchlab.roads.network import Network
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.fingerprints import PluginPickler, list_plugin_modules
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.studies.trials import TrialSpec


class SpecSerialiser:
    """Serialises `spec` once, and then each variant that a search adds to it."""

    def __init__(self, spec: TrialSpec) -> None:
        self._spec = spec
        self._payloads: dict[str, bytes | None] = dict.fromkeys(spec.runners)
        self._shared_objects = [item for runner in spec.runners.values() for item in _list_inputs(runner)]

    def serialise_spec(self) -> bytes:
        """Return the specification, with the variants that it has now."""
        return _serialise((self._spec, self._shared_objects), self._spec.runners.values(), ())

    def serialise_variant(self, name: str) -> bytes | None:
        """Return the variant `name` without the inputs in `serialise_spec`, or None if that has it whole."""
        if name not in self._payloads:
            runner = self._spec.runners[name]
            self._payloads[name] = _serialise({name: runner}, [runner], self._shared_objects)
        return self._payloads[name]


def deserialise_spec(payload: bytes | Path, variant_payload: bytes | None) -> TrialSpec:
    """Return the specification in `payload`, with only the variant in `variant_payload` if there is one."""
    spec, shared_objects = _load_spec(payload)
    return replace(spec, runners=_deserialise(variant_payload, shared_objects)) if variant_payload else spec


@lru_cache(maxsize=1)
def _load_spec(payload: bytes | Path) -> tuple[TrialSpec, list[object]]:
    spec, shared_objects = _deserialise(payload.read_bytes() if isinstance(payload, Path) else payload, ())
    return spec, shared_objects


def _list_inputs(runner: ScenarioRunner) -> Iterator[object]:
    """Yield the large objects of `runner` that another variant may share."""
    yield from _list_tables(runner.scenario)
    for builder in runner.builders.values():
        yield from (builder.data, builder.data.speeds, builder.network)
        yield from (factory.func for factory in builder.factories)


def _list_tables(settings: object) -> Iterator[object]:
    if isinstance(settings, pd.DataFrame) or hasattr(settings, "edges"):
        yield settings
    elif isinstance(settings, BaseModel | Mapping | tuple):
        for value in settings if isinstance(settings, tuple) else dict(settings).values():
            yield from _list_tables(value)


class _SpecPickler(PluginPickler):
    def reducer_override(self, item: object) -> Any:
        """Pickle a road network `item` without its large routing tables, which each machine caches."""
        if isinstance(item, Network) and item.streets is not None:
            return build_routed_network, (item.streets, item.router.edges, item.router.pace)
        return super().reducer_override(item)


def _serialise(content: object, runners: Iterable[ScenarioRunner], shared_objects: Sequence[object]) -> bytes:
    """Return `content` with the plug-in code of `runners`, and each of `shared_objects` as its index."""
    builders = (builder for runner in runners for builder in runner.builders.values())
    classes = {factory.func for builder in builders for factory in builder.factories}
    modules = {module for plugin_class in classes for module in list_plugin_modules(plugin_class)}
    buffer = io.BytesIO()
    pickle.dump(get_sources() if modules else {}, buffer)
    pickler = _SpecPickler(buffer)
    if indices := {id(item): index for index, item in enumerate(shared_objects)}:
        pickler.persistent_id = lambda item: indices.get(id(item))
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(content)
    except (TypeError, ImportError, pickle.PicklingError) as error:
        raise InputError(
            f"The policy cannot be sent to workers ({error}). "
            "Create that object in the policy's constructor, or use --workers 1."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def _deserialise(payload: bytes, shared_objects: Sequence[object]) -> Any:
    buffer = io.BytesIO(payload)
    register_sources(pickle.load(buffer))
    unpickler = pickle.Unpickler(buffer)
    unpickler.persistent_load = shared_objects.__getitem__  # type: ignore[method-assign]
    return unpickler.load()
