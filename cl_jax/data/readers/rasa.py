"""Rasa's training data in YAML. Only the intents' examples are rows."""

import re
from collections.abc import Iterator

import yaml

from cl_jax.data.readers.events import Event, Format, unread
from cl_jax.data.readers.lines import Lines
from cl_jax.runtime.errors import UserError

START = re.compile(r"nlu:\s*(#.*)?$")
_ENTITY = re.compile(r"\[([^][]+)](\([^()]+\)|\{(?:[^{}]|\{[^{}]*})*}|\[\{.*?}])")


class NoExamples(UserError):
    """The file is YAML, but of stories, rules or anything else."""


def read(lines: Lines) -> Iterator[Event]:
    """It works on nodes, which know their lines, and leave an intent named `no` as text."""
    try:
        documents = list(yaml.compose_all(lines.rest("the YAML document"), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise lines.error(line, f"invalid YAML: {getattr(error, 'problem', error)}") from error
    sections = [section for document in documents for section in _fields(document).items()]
    lists = [node for key, node in sections if key == "nlu" and isinstance(node, yaml.SequenceNode)]
    if not lists:
        raise NoExamples(f"{lines.name} is not Rasa's training data: it has no list under `nlu`.")
    yield lines.name, Format("Rasa YAML")
    for key, node in sections:
        if key not in ("nlu", "version"):
            yield lines.origin(node.start_mark.line + 1), unread(f"Rasa's {key!r}")
    for node in (node for items in lists for node in items.value):
        item = _fields(node)
        if not ("intent" in item and "examples" in item):
            kind = next(iter(item), "item")
            yield lines.origin(node.start_mark.line + 1), unread(f"Rasa's {kind!r}")
            continue
        for number, text in _examples(item["examples"], lines):
            row = {"text": _ENTITY.sub(r"\1", text.strip()), "intent": item["intent"].value}
            yield lines.origin(number), row


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def _examples(node: yaml.Node, lines: Lines) -> Iterator[tuple[int, str]]:
    if isinstance(node, yaml.SequenceNode):
        for example in node.value:
            text = _fields(example).get("text", example)
            if not isinstance(text, yaml.ScalarNode):
                raise lines.error(example.start_mark.line + 1, "an example needs a text")
            yield text.start_mark.line + 1, text.value
        return
    for number, line in enumerate(str(node.value).split("\n"), node.start_mark.line + 2):
        if line.strip().startswith("-"):
            yield number, line.strip()[1:]
        elif line.strip() and not line.strip().startswith("#"):
            raise lines.error(number, "an example must start with '- '")
