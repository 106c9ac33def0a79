"""Hashes that change whenever a scenario, a file that it names, or the code of its plug-in does."""

import io
import operator
import sys
import sysconfig
import uuid
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from pickle import PicklingError
from types import LazyImportType, ModuleType
from typing import Any

import cloudpickle
import pandas as pd
from pydantic import BaseModel

from dispatchlab.io.partitions import list_part_files
from dispatchlab.io.setting_types import resolve_path
from dispatchlab.policies.loading import ObjectName
from dispatchlab.runtime.cache import compute_digest
lazy from dispatchlab.policies.plugin_files import PACKAGE_PREFIX


@cache
def hash_library_versions() -> str:
    """Return a hash of the versions of Python and of every installed library, which a plug-in may use."""
    return compute_digest(
        sys.version, sorted({f"{library.name} {library.version}" for library in distributions()})
    )


def compute_fingerprint(value: Any) -> str:
    """Return a hash of the settings `value`. Each file, DataFrame or graph in it is hashed by content."""
    if isinstance(value, BaseModel):
        return compute_fingerprint(value.model_dump())
    if isinstance(value, Mapping):
        return compute_fingerprint(list(value.items()))
    if isinstance(value, list | tuple):
        return compute_digest(*map(compute_fingerprint, value))
    if isinstance(value, pd.DataFrame):
        column_hashes = map(_hash_column, (value.index, *(column for _, column in value.items())))
        crs = str(value.crs) if getattr(value, "active_geometry_name", None) else None
        return compute_digest(list(value.columns), list(value.index.names), *column_hashes, crs)
    if hasattr(value, "edges"):
        return compute_digest(value.graph, list(value.nodes(data=True)), list(value.edges(data=True)))
    if isinstance(value, Path) and value.is_dir():
        files = {*filter(Path.is_file, value.iterdir()), *list_part_files(value)}
        return compute_fingerprint({file.relative_to(value).as_posix(): file for file in sorted(files)})
    if isinstance(value, Path) and value.suffix.lower() == ".shp":
        return compute_digest(
            *sorted(file for file in value.parent.iterdir() if _is_shapefile_part(file, value))
        )
    if isinstance(value, ObjectName):
        return _hash_object(value.target)
    if isinstance(value, Path | str | int | float | None):
        return compute_digest(value)
    return _hash_object(value)


def _hash_object(value: object) -> str:
    """Return a hash of the pickle of `value`. If it has none, the hash is random, so nothing is resumed."""
    buffer = io.BytesIO()
    try:
        PluginPickler(buffer).dump(value)
    except TypeError, PicklingError:
        return uuid.uuid4().hex
    return compute_digest(buffer.getvalue())


class PluginPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        """Pickle a lazy import `item` as what it imports."""
        if isinstance(item, LazyImportType):
            return operator.getitem, ([item.resolve()], 0)
        return super().reducer_override(item)


def _hash_column(column: pd.Series | pd.Index) -> str:
    values = column.to_numpy()
    content = list(map(str, values)) if values.dtype == object else values
    return compute_digest(column.dtype, content, pd.isna(values))


def _is_shapefile_part(file: Path, shapefile: Path) -> bool:
    return file.stem == shapefile.stem and file.suffix.lower() in (".shp", ".shx", ".dbf", ".prj", ".cpg")


def list_plugin_modules(policy: object) -> list[ModuleType]:
    """Return the modules that the plug-in `policy` may depend on: its package's, and all not installed."""
    package = policy.__module__.partition(".")[0]
    if package == "dispatchlab":
        return []
    library_directories = {sysconfig.get_path(kind) for kind in ("stdlib", "scripts")}
    return [
        module
        for name, module in sorted(sys.modules.items())
        if (file := str(getattr(module, "__dict__", {}).get("__file__"))).endswith(".py")
        and (top_package := name.partition(".")[0]) != "dispatchlab"
        and (
            top_package == package or not ("-packages" in file or file.startswith(tuple(library_directories)))
        )
    ]


def hash_plugin(policy: object, settings: Mapping[str, Any]) -> str:
    """Return a hash of the source of the plug-in `policy`, and of each file that its `settings` name."""
    # The name of a plug-in file's package is already a hash of its modules, those not yet imported included.
    modules = (
        module for module in list_plugin_modules(policy) if not module.__name__.startswith(PACKAGE_PREFIX)
    )
    sources = sorted(filter(Path.is_file, {Path(str(module.__file__)) for module in modules}))
    texts = (value for value in settings.values() if isinstance(value, str | Path) and len(str(value)) < 200)
    files = [path for text in texts for path in (resolve_path(text), Path(text)) if path.is_file()]
    # A class defined in a notebook has no file.
    code = None if hasattr(sys.modules.get(policy.__module__), "__file__") else _hash_object(policy)
    return compute_digest(code, policy.__module__, *sources, *files)
