"""The user's own source files: which ones a model's file imports, and running it as it is now."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import cloudpickle

from widthtune.errors import WidthtuneError, first_line

# Libraries even when they are used from a checkout.
_LIBRARIES = sys.stdlib_module_names | {"widthtune", "torch", "torchvision", "timm", "numpy"}
_loaded: dict[tuple[Path, str], ModuleType] = {}
_not_the_callers: set[str] = set()


def _installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The leading dots and the parts of each name imported, inside functions too."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError, ValueError, OSError:
        return  # reported if the file is run
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module, names, level):
                package = module.split(".") if module else []
                yield from ((level, [*package, alias.name]) for alias in names)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module"),
                [ast.Constant(str(name))],
            ):
                yield 0, name.split(".")


def _folders_holding(name: str, first: Path) -> list[Path]:
    spec = None if name in _LIBRARIES else PathFinder.find_spec(name, [str(first), *sys.path])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if not _installed(Path(place))]


def _local_imports(path: Path) -> dict[Path, str]:
    """Each file of the user's that `path` imports, however indirectly, with its top-level name."""
    importlib.invalidate_caches()
    found, waiting = {path: ""}, [] if _installed(path) else [path]
    while waiting:
        file = waiting.pop()
        for dots, parts in _imports(file):
            folders = (
                file.parents[dots - 1 : dots] if dots else _folders_holding(parts[0], path.parent)
            )
            for stem in (f.joinpath(*parts[: n + 1]) for f in folders for n in range(len(parts))):
                for source in (Path(f"{stem}.py"), stem / "__init__.py"):
                    if source not in found and source.is_file():
                        found[source] = found[file] if dots else parts[0]
                        waiting.append(source)
    del found[path]
    return found


def digest(code: bytes, path: Path) -> str:
    """Of `code`, which lies in `path`, and of the user's files that `path` imports."""
    imported = sorted(hashlib.sha256(file.read_bytes()).digest() for file in _local_imports(path))
    return hashlib.sha256(b"".join([code, *imported])).hexdigest()


class _SourceOnly(SourceFileLoader):
    """Ignores bytecode, which passes for current after an edit within the same second."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


@dataclass(frozen=True)
class _SourceFinder:
    files: frozenset[Path]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and Path(spec.origin) in self.files):
            return None
        spec.loader = _SourceOnly(name, spec.origin)
        return spec


def import_file(path: Path) -> tuple[ModuleType, str]:
    """The module and its digest. It is run again if it, or a file that it imports, has changed."""
    code = digest(path.read_bytes(), path)
    if (path, code) not in _loaded:
        module = _run(path, f"{path.stem}_{code[:8]}")
        code = digest(path.read_bytes(), path)  # it may have added to sys.path
        _loaded[path, code] = module
    return _loaded[path, code], code


def _run(path: Path, name: str) -> ModuleType:
    imported = _local_imports(path)
    tops, finder = set(imported.values()), _SourceFinder(frozenset(imported))
    # Modules of these names may be older, or come from another model's folder.
    _not_the_callers.update(tops - sys.modules.keys())
    hidden = {key: sys.modules.pop(key) for key in list(sys.modules) if key.split(".")[0] in tops}
    spec = importlib.util.spec_from_file_location(name, path, loader=_SourceOnly(name, str(path)))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as when it is run, so that it finds its neighbours
    sys.meta_path.insert(0, finder)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise WidthtuneError(
            f"{path} fails when imported: {type(error).__name__}: {first_line(error)}. Mend it."
        ) from error
    finally:
        sys.meta_path.remove(finder)
        sys.path.remove(str(path.parent))
        sys.modules.update(
            {key: old for key, old in hidden.items() if key.split(".")[0] not in _not_the_callers}
        )
    for key in {name, *(tops & _not_the_callers)} & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[key])  # workers don't have the files
    return module
