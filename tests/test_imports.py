import ast
import re
import sys
import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A module may import its own part, and any in an earlier layer.
FLOOR = [
    {"runtime"},
    {"_util"},
    {"core", "transforms"},
    {"data"},
    {"models"},
    {"method", "steps"},
    {"training"},
    {"methods"},
]
PAPERS = [{"configs"}, {"runs"}]
LEARNER = [
    {"learner.storage", "learner.fitting", "learner.translation", "learner.writing"},
    {"learner.loading"},
    {"learner.kinds"},
    {"learner.quality", "learner.export"},
    {"learner"},
    {"learner.serving"},
    {"sklearn", "spark"},
]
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


def part_of(names):
    inner = ".".join(names[:2])
    return inner if any(inner in layer for layer in LEARNER) else names[0]


def part(path):
    return part_of(path.relative_to(ROOT / "cl_jax").with_suffix("").parts)


@pytest.mark.parametrize("wing", [PAPERS, LEARNER], ids=["papers", "learner"])
def test_imports_point_one_way_and_no_wing_knows_the_other(wing):
    below = set()
    for layer in FLOOR + wing:
        for path in (path for path in SOURCES if part(path) in layer):
            used = {part_of(name[1:]) for name in imports(path) if name[0] == "cl_jax" and name[1:]}
            starts_server = {"learner.serving"} if path.name == "learner.py" else set()
            assert used <= below | {part(path)} | starts_server, path
        below |= layer


def test_the_top_of_the_package_is_small_and_each_part_has_a_layer():
    top = [path for path in (ROOT / "cl_jax").iterdir() if path.name != "__pycache__"]
    assert sum(path.is_file() for path in top) <= 8 and sum(path.is_dir() for path in top) <= 12
    assert set(map(part, SOURCES)) == {"cli", "__main__"}.union(*FLOOR, *PAPERS, *LEARNER)


def test_the_core_needs_few_libraries():
    assert libraries(p for p in SOURCES if part(p) == "core") == {"jax", "flax", "numpy"}


def test_the_runtime_stands_alone_and_storage_needs_no_jax():
    runtime = [path for path in SOURCES if part(path) == "runtime"]
    assert "cl_jax" not in {name[0] for path in runtime for name in imports(path)}
    storage = [path for path in SOURCES if part(path) == "learner.storage"]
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
        project["optional-dependencies"][name]
        for name in ("graph", "llm", "serve", "sklearn", "spark")
    )
    declared = {re.match(r"[\w-]+", own)[0] for own in chain(project["dependencies"], *extras)}
    providers = {name.lower().replace("_", "-") for name in PROVIDERS.get(library, [library])}
    assert providers & declared
    assert library not in ("torch", "tensorflow")
