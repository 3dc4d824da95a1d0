"""A small relation set that ships with the package. Its sentences and labels are model-written."""

import hashlib
import re
import tomllib
from importlib import resources

from cl_jax.data.example import Benchmark, Example
from cl_jax.runtime.errors import UserError

_SHOTS, _CLASSES_PER_TASK = 5, 3


def load(shots: int) -> Benchmark:
    """Each relation's first five sentences are for training and the rest for testing."""
    if shots > _SHOTS:
        raise UserError(f"data.shots is {shots}, but the demo has {_SHOTS} rows a relation.")
    content = resources.files(__package__).joinpath("demo.toml").read_text(encoding="utf-8")
    relations = tomllib.loads(content)
    examples = [
        [_example(line, label) for line in lines] for label, lines in enumerate(relations.values())
    ]
    starts = range(0, len(relations), _CLASSES_PER_TASK)
    return Benchmark(
        names=list(relations),
        train=[example for group in examples for example in group[:shots]],
        test=[example for group in examples for example in group[_SHOTS:]],
        tasks=[range(start, start + _CLASSES_PER_TASK) for start in starts],
        orders=[list(map(int, o)) for o in ("0123", "3210", "1302", "2031", "0312", "2130")],
        source={"sha256": {"demo.toml": hashlib.sha256(content.encode()).hexdigest()}},
    )


def _example(line: str, label: int) -> Example:
    """Reads a sentence with its head in [brackets] and its tail in {braces}."""

    def plain(marked: str) -> str:
        return re.sub(r"[][{}]", "", marked)

    head_start, head_end, tail_start, tail_end = (len(plain(line[: line.index(m)])) for m in "[]{}")
    entities = (head_start, head_end), (tail_start, tail_end)
    return Example(plain(line), label, entities, origin=f"demo.toml, {line!r}")
