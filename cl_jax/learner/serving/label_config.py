"""What a Label Studio project asks its labellers, from its labelling configuration."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from cl_jax.runtime.errors import UserError
from cl_jax.runtime.pipeline import Pipeline


@dataclasses.dataclass(frozen=True)
class Question:
    """The one control of a project that a model answers.

    Attributes:
      name, target: the control's name, and that of the text that it is about.
      text_key: where a task's `data` has that text.
      options: the values that it offers: classes, or for a model of entity pairs, entity types.
      relations: the relations that the project offers.
    """

    name: str
    target: str
    text_key: str
    options: Sequence[str]
    relations: Sequence[str]

    def text(self, task: Mapping[str, Any]) -> Any:
        """A task that was imported as a bare text has it under a placeholder key."""
        data = task.get("data")
        return data.get(self.text_key, data.get("$undefined$")) if isinstance(data, dict) else None


def question(config: Any, pipeline: Pipeline) -> Question:
    """Picks `<Labels>` for a model of entity pairs, or else the `<Choices>` with its classes."""
    try:
        root = ElementTree.fromstring(config)
    except (ElementTree.ParseError, ValueError, TypeError) as error:
        raise UserError(
            f"The labelling configuration is missing or is not XML: {error}."
        ) from error
    texts = {
        node.get("name"): found[1]
        for node in root.iter("Text")
        if (found := re.fullmatch(r"\$(\S+)", node.get("value", "")))
    }
    control, option = ("Labels", "Label") if pipeline.pairs else ("Choices", "Choice")
    controls = [node for node in root.iter(control) if node.get("toName") in texts]
    if not controls:
        raise UserError(f"The labelling configuration has no <{control}> about a <Text>.")
    known = set(pipeline.type_rules.seen if pipeline.pairs else pipeline.labels)
    best = max(controls, key=lambda node: len(known.intersection(_values(node, option))))
    return Question(
        name=best.get("name", ""),
        target=best.get("toName", ""),
        text_key=texts[best.get("toName")],
        options=_values(best, option),
        relations=_values(root, "Relation"),
    )


def _values(parent: Element, tag: str) -> list[str]:
    """An alias takes a value's place in every result."""
    return [node.get("alias") or node.get("value", "") for node in parent.iter(tag)]
