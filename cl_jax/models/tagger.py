"""A token-classification model that finds named entities, on our own encoder."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from cl_jax._util import process
from cl_jax._util.compiler import Arithmetic, Program
from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models import hub, pretrained
from cl_jax.models.network import Network
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.documents import Mention

_WINDOW, _SLOTS = 128, 16
# A word: its characters, and its tokens.
_Word = tuple[int, int, list[int]]


class Tagger:
    """A word has the tag of its first token. A long sentence is cut between words."""

    def __init__(self, name: str) -> None:
        process.require_unforked()
        folder = hub.locate(name)
        config = hub.read_json(folder / "config.json", dict)
        kinds = config.get("architectures") or ["ForTokenClassification"]
        if not kinds[0].endswith("ForTokenClassification") or kinds[0].startswith("ModernBert"):
            raise UserError(f"{name} is a {kinds[0]}, which cannot serve as a tagger of entities.")
        self._model = model = pretrained.load(folder, pairs=False, window=_WINDOW)
        self._tokenizer = hub.load_tokenizer(folder)
        read = hub.open_weights(folder, hub.weight_files(folder))
        head = read("classifier.weight").T, read("classifier.bias")
        self._tags = [str(config.get("id2label", {}).get(str(n), n)) for n in range(len(head[1]))]
        self._params = jax.device_put(
            (model.init(0, Rows.from_tokens([], 0, 0), Arithmetic()), *head)
        )

        def best(params: tuple[Params, jax.Array, jax.Array], batch: Batch) -> jax.Array:
            states: PyTree = Network(model.blueprint).apply(
                {"params": params[0]}, batch, until="tokens"
            )
            return (states @ params[1] + params[2][None, None]).argmax(axis=-1)

        self._program = Program("entities", best)

    def __call__(self, sentences: Sequence[str]) -> list[list[Mention]]:
        return [list(_mentions(tagged)) for tagged in self.tags(sentences)]

    def tags(self, sentences: Sequence[str]) -> list[list[tuple[int, int, str]]]:
        """Each word's characters and tag."""
        special, window = self._tokenizer.special, self._model.window
        pieces = [(n, piece) for n, text in enumerate(sentences) for piece in self._pieces(text)]
        tokens = [
            [special.start, *(t for *_, ids in piece for t in ids), special.separator]
            for _, piece in pieces
        ]
        rows, found = Rows.from_tokens(tokens, 0, window), {}
        counts = 1, max(self._model.plan.inference_tokens // window, 1)
        for batch in packing.pack_to_fit(rows, window, _SLOTS, counts):
            best = np.asarray(self._program(self._params, batch))
            for pack, slot in zip(*np.nonzero(batch.rows >= 0), strict=True):
                found[int(batch.rows[pack, slot])] = best[pack, batch.slots[pack] == slot]
        tagged: list[list[tuple[int, int, str]]] = [[] for _ in sentences]
        for row, (number, words) in enumerate(pieces):
            firsts = itertools.accumulate((len(ids) for *_, ids in words), initial=1)
            tags = (self._tags[found[row][first]] for first in firsts)
            tagged[number] += [(*word[:2], tag) for word, tag in zip(words, tags, strict=False)]
        return tagged

    def _pieces(self, text: str) -> Iterator[list[_Word]]:
        encoded = self._tokenizer.backend.encode(text, add_special_tokens=False)
        tokens = zip(encoded.word_ids, encoded.offsets, encoded.ids, strict=True)
        room, piece, used = self._model.window - 2, list[_Word](), 0
        for _, group in itertools.groupby(tokens, lambda token: token[0]):
            _, offsets, ids = zip(*group, strict=True)
            start, end = offsets[0][0], offsets[-1][1]
            start += len(text[start:end]) - len(text[start:end].lstrip())
            while end < len(text) and unicodedata.combining(text[end]):  # It may strip accents.
                end += 1
            if piece and used + len(ids) > room:
                yield piece
                piece, used = [], 0
            piece.append((start, end, list(ids[:room])))
            used += len(ids)
        yield from filter(None, [piece])


def _mentions(words: list[tuple[int, int, str]]) -> Iterator[Mention]:
    """From tags such as B-PER and I-PER. Those that end an entity, as in BILOU, work too."""
    last, is_open = None, False
    for start, end, tag in words:
        place, kind = (tag[0], tag[2:]) if re.match("[BIESLU][-_]", tag) else ("I", tag)
        if last and is_open and kind == last.type and place in "IEL":
            last = last._replace(end=end)
        else:
            yield from filter(None, [last])
            last = None if tag == "O" or start >= end else Mention(start, end, kind)
        is_open = place in "BI"
    yield from filter(None, [last])
