"""Where the sentences of a raw document end, when no listed entity holds them together.

The splitter is shown a copy of the same length, in which what would mislead it is changed.
"""

import dataclasses
import itertools
import re
from collections.abc import Sequence

from ..records import sentences
from ..records.documents import Document, Mention
from ..records.entities import Span

_QUOTES = '"“”'
_COMPANY = r"(?:Inc|Ltd|Corp|Co|LLC|Plc)"
_ROLE = r"(?:Chair|President|Chief|Vice|Executive|Senior|Director|[A-Z]{2})"
# A capitalized word without a vowel, or a common short form of a longer one.
_SHORT_FORM = re.compile(
    r"\b([B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]{1,3}|Pty|Intl|Assn|Assoc|Univ|Dept|Natl|Bros)\.(?= \w)"
)
# After a company's name a capital starts a sentence, if a verb has come and no title follows.
_AFTER_COMPANY = re.compile(
    rf"\b[a-z]+(?:ed|s|ght) (?:[A-Z&][\w&-]*,? ){{1,5}}{_COMPANY}\. +"
    rf"(?!{_COMPANY}\b|{_ROLE})(?=[A-Z])"
)
# A first line that has only capitalized and short words, and does not end in mid-phrase.
_HEADING = re.compile(
    r"(?:\A|(?<=\n\n)|(?<=\n\r\n)|(?<=[.!?]\n))"
    r"((?:(?:[^\W_a-z][\w'&-]{0,30}|[a-z&]{1,3}) ){0,7}[^\W_a-z][\w'&-]{0,30}) *\r?\n"
    r"(?=([^\W_a-z]\S*)([^\r\n]*))"
)


def split(document: Document, names: Sequence[Mention] = ()) -> list[Span]:
    """No sentence ends inside one of the `names`."""
    text = document.text
    shown = text.translate(dict.fromkeys(map(ord, _QUOTES), " "))
    shown = _SHORT_FORM.sub(r"\1 ", shown)
    starts = {start for start, _ in sentences.split(dataclasses.replace(document, text=shown))}
    starts = {start - (start > 0 and text[start - 1] in _QUOTES) for start in starts}
    starts |= {found.end() for found in _AFTER_COMPANY.finditer(text)}
    # A line that was only wrapped would have had room for the next word.
    starts |= {found.end() for found in _HEADING.finditer(text) if len(found[1]) < len(found[3])}
    spans = itertools.pairwise([*sentences.outside_entities(sorted(starts), names), len(text)])
    return [(start, start + len(text[start:end].rstrip())) for start, end in spans]
