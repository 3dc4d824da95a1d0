"""A plain text as passages, each with a weight. No passage is ever left out for its role.

A text's feature mixes those of its roles' words. A model of short texts also scores each passage
alone, and lets the one that says the most decide, so a wrong guess of a role costs little.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import layout, markup
from .layout import Passage, Role
from .records.record import Record


class Weights(NamedTuple):
    """What a role's words count for in a mixture, and when they are scored alone."""

    mixed: float
    alone: float


# They were chosen on training rows of the text suite, in its tuning wordings.
WEIGHTS = {
    Role.OWN: Weights(1.0, 1.0),
    Role.ANSWERED: Weights(0.6, 0.4),
    Role.QUOTED: Weights(0.1, 0.3),
    Role.FRAME: Weights(0.005, 0.3),
}
_WEIGHT_OF_PART = 0.8
_DWARFS = 8
_MOST_ALONE = 24
_MOST_WORDS_OF_FRAME = 80
_FEWEST_WORDS_OF_GIST = 6
_LONGEST_TEXT = 100_000
_REFERENCE = re.compile(
    r"(?P<link><?\b(?:https?://|www\.)[^\s<>]*[\w/=]>?)"
    r"|(?P<email><?(?<![\w.+-])[\w.+-]++@[\w-]+\.[\w.-]*\w>?)"
    r"|(?P<tag></?[a-z]\w{0,15}/?>)"
    r"|(?P<number>#?(?<![\w$£€.,:/-])(?=(?:[a-zA-Z:/-]{0,8}\d){5})[a-zA-Z\d:/-]*[a-zA-Z\d]\b(?![.,]\d))"
)
# After a sentence or a colon, around brackets and dashes, and before `Ticket 48213` at the end.
_CUT = re.compile(
    rf"(?<=[{layout.SENTENCE_ENDS}:)\]])\s+|(?<!\s)\s++(?=[(\[]|[-–—|] )"  # noqa: RUF001
    r"|(?<=[a-z,;])\s++(?=[A-Z][a-z]+(?: [\w.]+)?:? #?[A-Z-]*\d{5}\S*$)"
)
_CLAUSE = re.compile(r"(?<=,)\s+")
_FEWEST_WORDS_BESIDE_REFERENCE = 4
# Accents, and signs such as those of `C++`, belong to a word.
_WORD = re.compile(r"""[^\s.,;:!?¡¿'"()\[\]{}<>/*_\u2010-\u2027\u3001\u3002\uff01\uff0c\uff1f-]+""")
# Words to encode, and their weight in a feature.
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
    """Joins each role's passages, the heaviest first. A role weighs by the root of its length.

    A quotation that dwarfs the sender's words is likely to be what they send, and weighs more.
    """
    sizes = {passage: len(passage.text.split()) for passage in _joined(passages)}
    said = sum(size for passage, size in sizes.items() if passage.role is Role.OWN)

    def weight(role: Role, size: int) -> float:
        dwarfing = size / (_DWARFS * max(said, 1)) if role is Role.QUOTED else 1
        return float(WEIGHTS[role].mixed * size**0.5 * max(dwarfing, 1))

    parts = [(text, weight(role, size)) for (text, role), size in sizes.items()]
    return sorted(parts, key=lambda part: -part[1])


def gist(passages: Sequence[Passage]) -> str:
    """Gives the sender's words, and if they are few also those quoted: a text without its frame."""
    words: list[str] = []
    for text, role in _joined(passages):
        if len(words) < (1 if role is Role.FRAME else _FEWEST_WORDS_OF_GIST):
            words += text.split()
    return " ".join(words)


def readings(passages: Sequence[Passage]) -> dict[Passage, float]:
    """Lists what a model of short texts scores, with weights: each role's words, and each part."""
    joined = _joined(passages)
    found = {x: WEIGHTS[x.role].alone for x in joined if x.role is not Role.FRAME or x is joined[0]}
    parts = sorted(passages, key=lambda passage: -WEIGHTS[passage.role].alone)
    worded = [x for x in parts if any(map(str.isalpha, x.text))]
    for part in [x for x in worded if x.text not in _REFERENCE.groupindex][:_MOST_ALONE]:
        found.setdefault(part, _WEIGHT_OF_PART * WEIGHTS[part.role].alone)
    return found


def texts(mixtures: Iterable[Mixture]) -> list[str]:
    """Lists what must be encoded, each text once."""
    return list(dict.fromkeys(words for parts in mixtures for words, _ in parts))


def mixed(
    mixtures: Sequence[Mixture],
    known: Mapping[str, np.ndarray],
    substance: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Gives each mixture's feature from those of its `texts`. It is as long as they are."""

    def feature(parts: Mixture) -> np.ndarray:
        if len(parts) == 1:
            return known[parts[0][0]]
        features = np.array([known[words] for words, _ in parts])
        weights = substance(features) * [weight for _, weight in parts]
        shares = (weights / weights.sum()).astype(np.float32)
        mean = shares @ features
        return mean * (shares @ np.linalg.norm(features, axis=1)) / np.linalg.norm(mean).clip(1e-9)

    return np.array(list(map(feature, mixtures)))


def _joined(passages: Sequence[Passage]) -> list[Passage]:
    found = []
    for role in WEIGHTS:
        words = " ".join(text for text, its_role in passages if its_role is role).split()
        if words := words[: _MOST_WORDS_OF_FRAME if role is Role.FRAME else None]:
            found.append(Passage(" ".join(words), role))
    return found or [Passage(" ", Role.OWN)]


def _parts(paragraph: Passage) -> Iterator[Passage]:
    """A link or a long reference is one plain word of the frame, as is any label that it has."""
    sentences = filter(None, _CUT.split(paragraph.text))
    parts = [x for s in sentences for x in (_CLAUSE.split(s) if _REFERENCE.search(s) else [s])]
    for part in parts:
        found = list(_REFERENCE.finditer(part))
        rest = " ".join(_REFERENCE.sub(" ", part).split()) if found else part
        is_label = found and len(_WORD.findall(rest)) < _FEWEST_WORDS_BESIDE_REFERENCE
        is_label = is_label and (len(parts) > 1 or layout.is_name(rest))
        if rest:
            yield Passage(rest, Role.FRAME if is_label else paragraph.role)
        yield from (Passage(x["tag"] or str(x.lastgroup), Role.FRAME) for x in found)
