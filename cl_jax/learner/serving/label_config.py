"""What a Label Studio project asks its labellers, from its labelling configuration."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from cl_jax.runtime import markup
from cl_jax.runtime.errors import UserError, quote
from cl_jax.runtime.pipeline import Pipeline

_VARIABLE = re.compile(r"\$([\w\[\]{}-]+(?:\.[\w\[\]{}-]+)*)")
_NAMES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Question:
    """The one control of a project that a model answers.

    Attributes:
      name, target: the control's name, and that of the first text that it is about.
      texts: the tag and the `value` of each such text, as in ("Text", "$subject $body").
      options: the values that it offers: classes, or for a model of entity pairs, entity types.
      relations: those that the project offers; None for a model of plain texts.
    """

    name: str
    target: str
    texts: Sequence[tuple[str, str]]
    options: Sequence[str]
    relations: Sequence[str] | None

    def of_tasks(self, tasks: Iterable[Mapping[str, Any]]) -> list[str | None]:
        return list(map(self.text, tasks))

    def text(self, task: Mapping[str, Any]) -> str | None:
        """Gives what the labeller reads, with each text on lines of its own."""
        data = task.get("data")
        if not isinstance(data, dict):
            return None

        def shown(tag: str, value: str) -> str:
            text = _VARIABLE.sub(lambda variable: _field(data, variable[1]), value)
            return markup.plain_text(text) if tag == "HyperText" and text.strip() else text

        if not any(
            _field(data, name) for _, value in self.texts for name in _VARIABLE.findall(value)
        ):
            return None
        return "\n".join(filter(None, (shown(*text) for text in self.texts)))


def question(config: Any, pipeline: Pipeline, former_names: Collection[str] = ()) -> Question:
    """Picks `<Labels>` for a model of entity pairs, or else the `<Choices>` with its classes."""
    try:
        root = ElementTree.fromstring(config)
    except (ElementTree.ParseError, ValueError, TypeError) as error:
        raise UserError(
            f"The labelling configuration is missing or is not XML: {error}."
        ) from error
    control, option = ("Labels", "Label") if pipeline.pairs else ("Choices", "Choice")
    if not (controls := list(root.iter(control))):
        raise UserError(f"The labelling configuration has no <{control}> about a <Text>.")
    known = {*pipeline.labels, *former_names, *pipeline.type_rules.seen}
    best = max(controls, key=lambda node: len(known.intersection(_values(node, option))))
    targets = [name.strip() for name in best.get("toName", "").split(",")]
    asked = Question(
        name=best.get("name", ""),
        target=targets[0],
        texts=_texts(root, targets, pipeline.pairs),
        options=_values(best, option),
        relations=_values(root, "Relation") if pipeline.pairs else None,
    )
    # Choices that each task brings for itself cannot be known here.
    if known.isdisjoint([*asked.options, *(asked.relations or ())]) and not best.get("value"):
        offered = ", ".join(map(quote, asked.options[:_NAMES_SHOWN]))
        raise UserError(
            f"The project seems to be about something else: the model has none of its labels "
            f"({offered}). If they are new classes, list them first with `cl-jax describe`."
        )
    return asked


def _texts(root: Element, names: Sequence[str], pairs: bool) -> list[tuple[str, str]]:
    if pairs and len(names) > 1:
        raise UserError("Entities must be marked in one <Text>, but <Labels> is about several.")
    by_name = {node.get("name"): node for node in root.iter()}
    texts = []
    for name in names:
        node = by_name.get(name)
        # Label Studio does not count a page's characters as its text does.
        if node is None or node.tag not in (("Text",) if pairs else ("Text", "HyperText")):
            what = "nothing" if node is None else f"a <{node.tag}>"
            raise UserError(f"{quote(name)} is {what}, but the model needs a <Text> there.")
        if node.get("valueType", node.get("valuetype")) == "url":
            raise UserError(
                f'{quote(name)} has valueType="url", so a task holds an address and not its text.'
            )
        texts.append((node.tag, node.get("value", "")))
    if not any(_VARIABLE.search(value) for _, value in texts):
        raise UserError(f"{quote(names[0])} shows no field of a task, such as $text.")
    return texts


def _field(data: Mapping[str, Any], path: str) -> str:
    """Takes a path such as `mail.parts[0]`. A task that was a bare text has a placeholder key."""
    value: Any = data
    for key in [path] if path in data else re.findall(r"[^.\[\]]+", path):
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    value = data.get("$undefined$") if value is None else value
    return str(value) if isinstance(value, str | int | float) else ""


def _values(parent: Element, tag: str) -> list[str]:
    """An alias takes a value's place in every result."""
    return [node.get("alias") or node.get("value", "") for node in parent.iter(tag)]
