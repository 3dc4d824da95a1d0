"""A chat that is a list of turns, as one text with a line for each."""

from collections.abc import Mapping
from typing import Any

_SPEAKER_AND_WORDS = (
    *(("role", "content"), ("role", "text"), ("from", "value")),
    *(("speaker", "text"), ("speaker", "utterance"), ("speaker", "content")),
)


def starts_chat(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and bool(cell) and _turn(cell[0]) is not None


def transcript(cell: Any) -> str | None:
    """Gives lines such as `user: Where is my order?`, or None if the cell is no list of turns."""
    if not starts_chat(cell):
        return None
    turns = list(map(_turn, cell))
    if None in turns:
        raise ValueError(f"turn {turns.index(None) + 1} of the chat has no speaker, or no text")
    return "\n".join(f"{speaker}: {words}" for speaker, words in filter(None, turns) if words)


def _turn(item: Any) -> tuple[str, str] | None:
    if isinstance(item, Mapping) and "label" not in item:
        keys = next((keys for keys in _SPEAKER_AND_WORDS if item.keys() >= set(keys)), None)
        item = keys and [item[keys[0]], _words(item[keys[1]])]
    is_turn = isinstance(item, list | tuple) and [isinstance(x, str) for x in item] == [True, True]
    return (item[0], item[1]) if is_turn else None


def _words(content: Any) -> Any:
    """A turn that only calls a tool has no content, and one with a picture has several parts."""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return " ".join(str(part["text"]) for part in content if "text" in part)
    return "" if content is None else content
