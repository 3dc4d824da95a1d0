"""Rasa's training data in YAML. Only the intents' examples are rows."""

import re
from collections.abc import Iterator

import yaml

from cl_jax._util.errors import UserError
from cl_jax.data.readers.lines import Lines
from cl_jax.data.readers.rows import Fields, Format

START = re.compile(r"nlu:\s*(#.*)?$")
_ENTITY = re.compile(r"\[([^][]+)](\([^()]+\)|\{(?:[^{}]|\{[^{}]*})*}|\[\{.*?}])")


def read(lines: Lines) -> Iterator[Fields]:
    """Nodes, unlike loaded values, know their lines, and leave an intent named `no` as text."""
    try:
        documents = list(yaml.compose_all(lines.rest("the YAML document"), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise lines.error(line, f"invalid YAML: {getattr(error, 'problem', error)}") from error
    sections = [_fields(document).get("nlu") for document in documents]
    if not (lists := [own for own in sections if isinstance(own, yaml.SequenceNode)]):
        raise UserError(f"{lines.name} is not Rasa's training data: it has no list under `nlu`.")
    yield lines.name, Format("Rasa YAML")
    for item in (_fields(node) for own in lists for node in own.value):
        if "intent" in item and "examples" in item:
            for number, text in _examples(item["examples"], lines):
                row = {"text": _ENTITY.sub(r"\1", text.strip()), "intent": item["intent"].value}
                yield f"{lines.name}, line {number}", row


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def _examples(node: yaml.Node, lines: Lines) -> Iterator[tuple[int, str]]:
    if isinstance(node, yaml.SequenceNode):
        for example in node.value:
            if not isinstance(text := _fields(example).get("text", example), yaml.ScalarNode):
                raise lines.error(example.start_mark.line + 1, "an example needs a text")
            yield text.start_mark.line + 1, text.value
        return
    for number, line in enumerate(str(node.value).split("\n"), node.start_mark.line + 2):
        if line.strip().startswith("-"):
            yield number, line.strip()[1:]
        elif line.strip() and not line.strip().startswith("#"):
            raise lines.error(number, "an example must start with '- '")
