"""Importing a plug-in file, with the sibling files that it imports, as a private package.

Each import of a sibling is made relative to that package, so two plug-ins can each have a `helpers.py`. The
sources are held in memory, where a worker with none of the files can import them too.
"""

import ast
import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from dispatchlab.runtime.cache import compute_digest

PACKAGE_PREFIX = "dispatchlab_plugin_"


class ModuleSource(NamedTuple):
    """The `path` and the `code` of one module. A package with no `__init__.py` gets an empty one."""

    path: str
    code: bytes


type PackageSources = Mapping[str, ModuleSource]  # By module name within the package. Its own name is "".

_sources_by_package: dict[str, PackageSources] = {}


def import_plugin_file(path: Path, imported_packages: set[str]) -> ModuleType:
    """Return the module of the plug-in file `path`, as that file and its siblings are now.

    It is run again unless its package is in `imported_packages`, to which that is added.
    """
    module_name = path.stem.replace(".", "_")
    # A file with the name of a library, such as `xgboost.py`, must not hide it.
    module_name += "_plugin" * _is_provided_elsewhere(module_name, path.parent)
    sources = {
        "": ModuleSource(str(path.parent / "__init__.py"), b""),
        module_name: ModuleSource(str(path), path.read_bytes()),
    }
    _collect_siblings(sources, path.parent)
    package = f"{PACKAGE_PREFIX}{compute_digest(sources)}"
    if package not in imported_packages:
        for name in sources:
            sys.modules.pop(f"{package}.{name}".rstrip("."), None)
        register_sources({package: sources})
        imported_packages.add(package)
    return importlib.import_module(f"{package}.{module_name}")


def get_sources() -> dict[str, PackageSources]:
    """Return the sources of the plug-in packages that are imported, for `register_sources` on a worker."""
    return {package: sources for package, sources in _sources_by_package.items() if package in sys.modules}


def register_sources(sources_by_package: Mapping[str, PackageSources]) -> None:
    """Make each package of `sources_by_package` importable in this process."""
    _sources_by_package.update(sources_by_package)
    if _SourceImporter not in sys.meta_path:
        sys.meta_path.insert(0, _SourceImporter)


def _collect_siblings(sources: dict[str, ModuleSource], directory: Path) -> None:
    """Add to `sources` each module or package in `directory` that they import, directly or not."""
    pending = list(sources.values())
    while pending:
        for name in _list_imported_names(pending.pop()):
            if name not in sources and (files := _list_module_files(directory, name)):
                if _is_provided_elsewhere(name, directory):
                    continue
                for file in files:
                    parts = file.relative_to(directory).with_suffix("").parts
                    for depth in range(1, len(parts)):
                        package_source = ModuleSource(
                            str(directory.joinpath(*parts[:depth], "__init__.py")), b""
                        )
                        sources.setdefault(".".join(parts[:depth]), package_source)
                    pending.append(ModuleSource(str(file), file.read_bytes()))
                    sources[".".join(parts).removesuffix(".__init__")] = pending[-1]


def _list_imported_names(source: ModuleSource) -> list[str]:
    """Return the first component of each name that `source` imports anywhere, in a function too."""
    names: list[str] = []
    with suppress(SyntaxError):  # It is reported if the module is imported.
        for node in ast.walk(ast.parse(source.code)):
            if isinstance(node, ast.ImportFrom) and node.module:
                names.append(node.module)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names += (alias.name for alias in node.names)
    return [name.partition(".")[0] for name in names]


def _list_module_files(directory: Path, name: str) -> list[Path]:
    """Return the source files of the module or package `name` in `directory`."""
    if (directory / f"{name}.py").is_file():
        return [directory / f"{name}.py"]
    return sorted((directory / name).rglob("*.py"))


def _is_provided_elsewhere(name: str, directory: Path) -> bool:
    """Return True if `name` is a library, or a module in `directory` that the user's program has imported."""
    if name in sys.stdlib_module_names or name == "dispatchlab":
        return True
    if file := getattr(sys.modules.get(name), "__file__", None):
        return "-packages" in file or Path(file).parent in (directory, directory / name)
    return PathFinder.find_spec(name, [entry for entry in sys.path if "-packages" in entry]) is not None


class _SourceImporter:
    """The finder and the loader of registered sources. Python's bytecode cache can miss a recent edit."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, module_name = name.partition(".")
        if (source := _sources_by_package.get(package, {}).get(module_name)) is None:
            return None
        is_package = Path(source.path).name == "__init__.py"
        spec = ModuleSpec(name, cls, origin=source.path, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        package, _, module_name = module.__name__.partition(".")
        sources = _sources_by_package[package]
        source = sources[module_name]
        level = str(module.__package__).count(".") + 1
        tree = _SiblingImportRewriter(sources, level).visit(ast.parse(source.code, source.path))
        exec(compile(ast.fix_missing_locations(tree), source.path, "exec"), vars(module))


class _SiblingImportRewriter(ast.NodeTransformer):
    """Makes each import of a module in `sources` relative, by `level` packages."""

    def __init__(self, sources: PackageSources, level: int) -> None:
        self._sources = sources
        self._level = level

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if not node.level and str(node.module).partition(".")[0] in self._sources:
            node.level = self._level
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.AST]:
        statements: list[ast.AST] = []
        for alias in node.names:
            top_name = alias.name.partition(".")[0]
            parent, _, name = alias.name.rpartition(".")
            if top_name not in self._sources:
                statements.append(ast.Import([alias], node.is_lazy))
            elif parent and not alias.asname:  # `import a.b` loads `a.b` and binds `a`.
                statements.append(ast.ImportFrom(parent, [ast.alias(name, top_name)], self._level))
                statements.append(ast.ImportFrom(None, [ast.alias(top_name)], self._level))
            else:
                names = [ast.alias(name, alias.asname)]
                statements.append(ast.ImportFrom(parent or None, names, self._level, node.is_lazy))
        return [ast.copy_location(statement, node) for statement in statements]
