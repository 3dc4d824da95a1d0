"""A plain text as passages, each with a weight. No passage is ever left out for its role.

A text's feature mixes those of its roles' words. A model of short texts also scores each passage
alone, and lets the one that says the most decide, so a wrong guess of a role costs little.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import layout, markup
from .layout import Passage, Role
from .records.record import Record


class Weights(NamedTuple):
    """What a role's words count for in a mixture, and its passages alone; and the most read."""

    mixed: float
    alone: float
    most_words: int | None


# They were chosen on training rows of the text suite, in its tuning wordings.
WEIGHTS = {
    Role.OWN: Weights(1.0, 0.85, None),
    Role.ANSWERED: Weights(0.6, 0.5, 200),
    Role.QUOTED: Weights(0.1, 0.45, 200),
    Role.FRAME: Weights(0.02, 0.6, 80),
}
_MOST_ALONE = 24
_LONGEST_TEXT = 100_000
_REFERENCE = re.compile(
    r"(?P<link><?\b(?:https?://|www\.)[^\s<>]*[\w/=]>?)"
    r"|(?P<address><?(?<![\w.+-])[\w.+-]++@[\w-]+\.[\w.-]*\w>?)"
    r"|(?P<number>#?(?<![\w$£€.,:/-])(?=(?:[a-zA-Z:/-]{0,8}\d){5})[a-zA-Z\d:/-]*[a-zA-Z\d]\b(?![.,]\d))"
)
# After a sentence or a colon, around brackets and dashes, and before `Ticket 48213` at the end.
_CUT = re.compile(
    rf"(?<=[{layout.SENTENCE_ENDS}:)\]])\s+|\s+(?=[(\[]|[-–—|] )"  # noqa: RUF001
    r"|(?<=[a-z,;])\s+(?=[A-Z][a-z]+(?: [\w.]+)?:? #?[A-Z-]*\d{5}\S*$)"
)
_FEWEST_WORDS_BESIDE_REFERENCE = 4
_WORD = re.compile(r"\w+")
# Words to encode, and their share of a feature.
Mixture = Sequence[tuple[str, float]]


def read(text: str, boilerplate: Collection[int] = (), is_mail: bool = False) -> list[Passage]:
    """Cuts a text into sentences and smaller parts, in order.

    Args:
      boilerplate: the `key` of each passage that taught rows of several classes share.
    """
    plain = markup.plain_text(text[:_LONGEST_TEXT]).strip() or text
    paragraphs = layout.paragraphs(plain, is_mail) if "\n" in plain else [Passage(plain, Role.OWN)]
    found = [part for paragraph in paragraphs for part in _parts(paragraph)]
    return framed(found, boilerplate) or [Passage(text, Role.OWN)]


def framed(passages: list[Passage], boilerplate: Collection[int]) -> list[Passage]:
    if not boilerplate:
        return passages
    return [Passage(x.text, Role.FRAME) if key(x) in boilerplate else x for x in passages]


def key(passage: Passage) -> int:
    return zlib.crc32(spelling(passage.text).encode())


def spelling(text: str) -> str:
    """Gives what copies of a text share, whatever their case, spacing and punctuation."""
    return " ".join(_WORD.findall(text.casefold())) or text


def group(record: Record, boilerplate: Collection[int] = ()) -> str:
    """Gives what near copies of a row share. They differ only in their frames and spelling."""
    return spelling(record.marked() if record.entities else gist(read(record.text, boilerplate)))


def mixture(passages: Sequence[Passage]) -> Mixture:
    """Joins each role's passages, the heaviest first. A role weighs by the root of its length."""
    parts = []
    for role, weights in WEIGHTS.items():
        words = " ".join(text for text, its_role in passages if its_role is role).split()
        if words := words[: weights.most_words]:
            parts.append((" ".join(words), weights.mixed * len(words) ** 0.5))
    total = sum(weight for _, weight in parts)
    shares = ((words, weight / total) for words, weight in parts)
    return sorted(shares, key=lambda part: -part[1]) or [(passages[0].text, 1.0)]


def gist(passages: Sequence[Passage]) -> str:
    """Gives the words that carry most of a text's weight, for what can take only one text."""
    parts = mixture(passages)
    return " ".join(words for words, share in parts if 3 * share > parts[0][1])


def alone(passages: Sequence[Passage]) -> list[Passage]:
    """Lists the passages that are worth scoring by themselves: the first of the weightiest."""
    worded = dict.fromkeys(x for x in passages if any(map(str.isalpha, x.text)))
    if len(worded) < 2:
        return []
    return sorted(worded, key=lambda passage: -WEIGHTS[passage.role].alone)[:_MOST_ALONE]


def texts(mixtures: Iterable[Mixture]) -> list[str]:
    """Lists what must be encoded, each text once."""
    return list(dict.fromkeys(words for parts in mixtures for words, _ in parts))


def mixed(mixtures: Sequence[Mixture], known: Mapping[str, np.ndarray]) -> np.ndarray:
    """Gives each mixture's feature from those of its `texts`. It is as long as they are."""

    def feature(parts: Mixture) -> np.ndarray:
        if len(parts) == 1:
            return known[parts[0][0]]
        shares = np.array([share for _, share in parts], np.float32)
        features = np.array([known[words] for words, _ in parts])
        mean = shares @ features
        return mean * (shares @ np.linalg.norm(features, axis=1)) / np.linalg.norm(mean).clip(1e-9)

    return np.array(list(map(feature, mixtures)))


def _parts(paragraph: Passage) -> Iterator[Passage]:
    """A link or a long reference is one plain word of the frame, as is any label of its own."""
    parts = _CUT.split(paragraph.text)
    for part in filter(None, parts):
        references = [str(found.lastgroup) for found in _REFERENCE.finditer(part)]
        rest = " ".join(_REFERENCE.sub(" ", part).split()) if references else part
        is_label = references and len(_WORD.findall(rest)) < _FEWEST_WORDS_BESIDE_REFERENCE
        is_label = is_label and (len(parts) > 1 or layout.is_name(rest))
        if rest:
            yield Passage(rest, Role.FRAME if is_label else paragraph.role)
        yield from (Passage(word, Role.FRAME) for word in references)


def deciding(roles: Sequence[Role | None], strengths: np.ndarray) -> list[int]:
    """Gives the place of the best reading, and then those of the others by the same writer.

    Args:
      roles: of each passage that was scored alone, or None for the whole text.
    """
    weights = [WEIGHTS[role].alone if role else 1.0 for role in roles]
    order = np.argsort(-strengths * weights, kind="stable").tolist()
    writers = [role or Role.OWN for role in roles]
    return [place for place in order if writers[place] is writers[order[0]]]
