import ast
import re
import sys
import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A module may import its own package, and any in an earlier layer.
LAYERS = [
    {"runtime"},
    {"_util"},
    {"core", "transforms"},
    {"data"},
    {"storage", "fitting"},
    {"models"},
    {"heads"},
    {"method", "steps"},
    {"inference"},
    {"training"},
    {"methods"},
    {"configs"},
    {"loading"},
    {"kinds"},
    {"quality", "export"},
    {"learner", "serving"},
    {"runs", "sklearn", "spark"},
    {"cli"},
    {"__main__"},
]
MUTUAL = {"learner", "serving"}  # `Learner.serve` starts a server, which teaches through it.
SOURCES = [p for p in sorted((ROOT / "cl_jax").rglob("*.py")) if p != ROOT / "cl_jax/__init__.py"]
PROVIDERS = metadata.packages_distributions()


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            if node.level:  # Exports copy this one package under another name.
                assert part(path) == "runtime", f"{path} has a relative import"
                continue
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def libraries(paths):
    return {name[0] for p in paths for name in imports(p)} - sys.stdlib_module_names - {"cl_jax"}


def part(path):
    return Path(path.relative_to(ROOT).parts[1]).stem


def test_imports_point_one_way():
    for path in SOURCES:
        own = {name[1] for name in imports(path) if name[0] == "cl_jax" and name[1:]}
        level = next(n for n, layer in enumerate(LAYERS) if part(path) in layer)
        assert own <= {part(path)}.union(*LAYERS[: level + (part(path) in MUTUAL)]), path


def test_the_top_of_the_package_has_few_files():
    assert len([path for path in (ROOT / "cl_jax").iterdir() if path.is_file()]) <= 8


def test_the_core_needs_few_libraries():
    assert libraries(p for p in SOURCES if part(p) == "core") == {"jax", "flax", "numpy"}


def test_the_runtime_stands_alone_and_storage_needs_no_jax():
    runtime = [path for path in SOURCES if part(path) == "runtime"]
    assert "cl_jax" not in {name[0] for path in runtime for name in imports(path)}
    storage = [path for path in SOURCES if part(path) == "storage"]
    assert not libraries(runtime + storage) & {"jax", "flax", "optax", "scipy", "transformers"}


def test_only_a_users_own_method_is_imported_by_name():
    importing = [path for path in SOURCES if "import_module" in path.read_text(encoding="utf-8")]
    assert importing == [ROOT / "cl_jax/methods/__init__.py"]


def test_the_transforms_stand_alone():
    paths = [path for path in SOURCES if part(path) == "transforms"]
    assert libraries(paths) == {"jax", "optax", "chex"}
    assert {name[1] for p in paths for name in imports(p) if name[0] == "cl_jax"} == {"transforms"}


@pytest.mark.parametrize("library", sorted(libraries(SOURCES)))
def test_each_imported_library_is_declared(library):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (
        project["optional-dependencies"][name] for name in ("graph", "serve", "sklearn", "spark")
    )
    declared = {re.match(r"[\w-]+", own)[0] for own in chain(project["dependencies"], *extras)}
    providers = {name.lower().replace("_", "-") for name in PROVIDERS.get(library, [library])}
    assert providers & declared
    assert library not in ("torch", "tensorflow")
