"""Telling the user when an encoder cannot read their texts well."""

import collections
import functools
import re
from collections.abc import Sequence
from typing import Any

from .errors import warn
from .records.record import Record
from .tokens.tokenizer import Tokenizer

# So large a share of rows must be hard to read before it matters.
HARD_TO_READ_SHARE = 0.2
_TEXTS_TRIED = 40
_CHARACTERS_TRIED = 300
_PLAIN_WORD = re.compile(r"(?<![\w./@-])[^\W\d_]+(?![\w/@(-]|\.\w)")
_USUAL_TOKENS_A_WORD = 1.3
_LARGEST_VOCABULARY = 100_000  # That of an encoder of one language.
_LANGUAGES_NAMED = 3
_CURE = (
    "For other languages, teach with --encoder multilingual, or move a model to it with "
    "`cl-jax migrate`."
)


def warn_if_hard_to_read(
    records: Sequence[Record], is_hard: Sequence[bool], tokenizer: Tokenizer
) -> bool:
    """Warns if the encoder could not read many of the rows well, and says whether it did."""
    hard = [record for record, flag in zip(records, is_hard, strict=True) if flag]
    if not hard or len(hard) < HARD_TO_READ_SHARE * len(records):
        if notice := language_notice([record.text for record in records], tokenizer):
            warn(notice)
        return notice is not None
    warn(
        f"In {len(hard):,} of {len(records):,} rows, much of the text is unknown to the encoder or "
        f"is cut into single letters; see {hard[0].origin}. {_CURE}"
    )
    return True


def other_languages(texts: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    """Names the languages of a sample of the texts, if many are not the encoder's own.

    Only a text that the tokenizer cuts very finely is looked at, since the detector loads slowly.
    """
    sample = _sample(texts)
    doubtful = _finely_cut(sample, tokenizer)
    if (
        not doubtful
        or len(doubtful) < HARD_TO_READ_SHARE * len(sample)
        or len(tokenizer) > _LARGEST_VOCABULARY
    ):
        return []
    guesses = (_detector().classify(text) for text in doubtful)
    found = collections.Counter(name for name, sure in guesses if name != "en" and sure > 0.5)
    is_many = found.total() >= HARD_TO_READ_SHARE * len(sample)
    return [name for name, _ in found.most_common(_LANGUAGES_NAMED)] if is_many else []


def why_unlabelled(texts: Sequence[str], tokenizer: Tokenizer) -> str:
    """Gives the likely cause, where most texts of a file got no label."""
    if 2 * len(_finely_cut(_sample(texts), tokenizer)) > len(_sample(texts)):
        return (
            "Many of their words are not in the encoder's language, as when another language is "
            "written in Latin letters. Teach some rows that are written like them."
        )
    return (
        "They are unlike the taught rows: on other subjects, or read from the wrong column. "
        "`cl-jax suggest` picks some to teach."
    )


def language_notice(texts: Sequence[str], tokenizer: Tokenizer) -> str | None:
    if not (names := other_languages(texts, tokenizer)):
        return None
    return (
        f"Some texts are in a language that the encoder does not know ({', '.join(names)}). {_CURE}"
    )


def _sample(texts: Sequence[str]) -> list[str]:
    return [text[:_CHARACTERS_TRIED] for text in texts[:: max(len(texts) // _TEXTS_TRIED, 1)]]


def _finely_cut(texts: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    prose = [" ".join(_PLAIN_WORD.findall(text)) for text in texts]
    return [
        text
        for text, encoded in zip(prose, tokenizer.encode(prose), strict=True)
        if 2 < len(text.split()) < len(encoded.ids) / _USUAL_TOKENS_A_WORD
    ]


@functools.cache
def _detector() -> Any:
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
