"""Facts about entities, from the raw text of Re-DocRED's documents.

    python experiments/learner/prose.py DATA/redocred/dev.json --output prose.json

It teaches six relations from 40 documents. With --tuning it scores others of the first 250, and
without it documents of the last 250. It also runs from an older checkout.
"""

import argparse
import collections
import itertools
import json
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

from cl_jax import Learner
from cl_jax._util import process, provenance

Document = dict[str, Any]
RELATIONS = {
    "P27": ("citizen of", "{head} is a citizen of {tail}."),
    "P131": ("located in", "{head} is located in {tail}."),
    "P19": ("born in", "{head} was born in {tail}."),
    "P569": ("born on", "{head} was born on {tail}."),
    "P463": ("member of", "{head} is a member of {tail}."),
    "P175": ("performed by", "{head} was performed by {tail}."),
}
_TAUGHT = 40
_AFTER_PRONOUN = "after a pronoun"
_PRONOUN = re.compile(r"(He|She|It)\b|.{0,40}, (he|she|it)\b")


def converted(item: Document) -> Document:
    """A fact joins its nearest two mentions in each sentence that has both, or else in the text."""
    text, places, sentences = "", list[list[tuple[int, int]]](), []
    for tokens in item["sents"]:
        places.append([])
        for token in tokens:
            text += " " * bool(
                text and token not in (",", ".", ")", ";", ":", "'s") and text[-1] != "("
            )
            places[-1].append((len(text), len(text) + len(token)))
            text += token
        sentences.append(text[places[-1][0][0] :])
    entities = [
        {
            "start": places[mention["sent_id"]][mention["pos"][0]][0],
            "end": places[mention["sent_id"]][mention["pos"][1] - 1][1],
            "type": mention["type"],
            "entity": number,
            "sentence": mention["sent_id"],
        }
        for number, mentions in enumerate(item["vertexSet"])
        for mention in mentions
    ]
    subject = min(entities, key=lambda mention: mention["start"])["entity"]
    relations, facts = [], {}
    for fact in (fact for fact in item["labels"] if fact["r"] in RELATIONS):
        heads, tails = ([n for n, e in enumerate(entities) if e["entity"] == fact[k]] for k in "ht")
        nearest: dict[int | None, tuple[int, int]] = {}
        for head, tail in sorted(
            itertools.product(heads, tails),
            key=lambda pair: abs(entities[pair[0]]["start"] - entities[pair[1]]["start"]),
        ):
            shared = entities[head]["sentence"] == entities[tail]["sentence"]
            nearest.setdefault(entities[head]["sentence"] if shared else None, (head, tail))
        name, place = RELATIONS[fact["r"]][0], "across sentences"
        if nearest.keys() - {None}:
            place = "in one sentence"
            nearest.pop(None, None)
        elif fact["h"] == subject and any(
            _PRONOUN.match(sentences[entities[n]["sentence"]]) for n in tails
        ):
            place = _AFTER_PRONOUN
        facts[fact["h"], name, fact["t"]] = place
        relations += [{"head": head, "tail": tail, "type": name} for head, tail in nearest.values()]
    return {"text": text, "entities": entities, "relations": relations, "facts": facts}


def scored(documents: list[Document], results: list[Any]) -> dict[str, Any]:
    """A triple's entity is the annotated one that overlaps it most."""
    found, wanted, given = collections.Counter[str](), collections.Counter[str](), 0
    for document, result in zip(documents, results, strict=True):
        triples = {
            (_entity(document, t["head"]), t["relation"], _entity(document, t["tail"]))
            for t in result["triples"]
        }
        given += len(triples)
        wanted.update(document["facts"].values())
        found.update(place for fact, place in document["facts"].items() if fact in triples)
    return {
        "triples": given,
        "precision": round(100 * found.total() / max(given, 1), 2),
        "recall": round(100 * found.total() / wanted.total(), 2),
        "f1": round(200 * found.total() / (given + wanted.total()), 2),
        "found_of_facts": {place: [found[place], count] for place, count in sorted(wanted.items())},
    }


def at_recall(documents: list[Document], results: list[Any], recall: float) -> dict[str, Any]:
    """Scores the results under the highest threshold that keeps the recall, or else all of them."""
    for lowest in sorted({t["score"] for r in results for t in r["triples"]}, reverse=True):
        kept = [{"triples": [t for t in r["triples"] if t["score"] >= lowest]} for r in results]
        if (figures := scored(documents, kept))["recall"] >= recall:
            return figures
    return scored(documents, results)


def _entity(document: Document, found: Any) -> int | str:
    def overlap(mention: Document) -> float:
        starts, ends = ((mention[key], found[key]) for key in ("start", "end"))
        return float((min(ends) - max(starts)) / (max(ends) - min(starts)))

    best = max(document["entities"], key=overlap)
    return best["entity"] if overlap(best) > 0 else found["text"]


def split(path: Path, tuning: bool) -> tuple[list[Document], list[Document]]:
    documents = list(map(converted, json.loads(path.read_bytes())))
    first, last = ([d for d in half if d["facts"]] for half in (documents[:250], documents[250:]))
    return first[:_TAUGHT], first[_TAUGHT:] if tuning else last


def taught(folder: str, documents: list[Document], **options: Any) -> tuple[Learner, Any]:
    model = Learner(folder)
    model.describe([{"label": n, "description": d} for n, d in RELATIONS.values()], relations=True)
    rows = [{key: d[key] for key in ("text", "entities", "relations")} for d in documents]
    return model, model.learn(rows, **options)["held_out"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--documents", type=int, default=60, help="how many to score")
    parser.add_argument(
        "--pronouns", action="store_true", help="only documents with a fact after a pronoun"
    )
    parser.add_argument("--verifier", help="in place of the default")
    parser.add_argument("--also-unverified", action="store_true")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore")
    train, test = split(arguments.file, arguments.tuning)
    test = [d for d in test if not arguments.pronouns or _AFTER_PRONOUN in d["facts"].values()]
    test = test[: arguments.documents]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"verify": arguments.verifier} if arguments.verifier else {}
        model, expected = taught(scratch, train, **options)
        figures = {"documents": len(test), "expected": expected}
        texts = [document["text"] for document in test]
        figures["verified"] = scored(test, model.extract(texts))
        if arguments.also_unverified:
            results = model.extract(texts, verify=False)
            figures["unverified"] = scored(test, results)
            figures["unverified_at_equal_recall"] = at_recall(
                test, results, figures["verified"]["recall"]
            )
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
