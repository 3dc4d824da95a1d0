"""From triples to a graph, in which an entity is one node and a fact is one edge."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cl_jax.runtime.answers import Entity, Extraction, Triple
from cl_jax.runtime.entity_types import family

_BRACKETED = re.compile(r"\s*\(([^()\s]{2,10})\)")
_NOT_OF_A_NAME = re.compile(
    r"^the |,? (inc|incorporated|ltd|limited|llc|plc|corp|corporation|gmbh|ag)\.?$"
)
_INITIAL = re.compile(r" [^\W\d]\.?(?= )")
_WORD = re.compile(r"[^\W_]+")


class _Key(NamedTuple):
    """What mentions of one entity share: the user's id, or else a folded name and a type."""

    id: str = ""
    name: str = ""
    type: str = ""


@dataclasses.dataclass
class Node:
    id: str
    type: str
    spellings: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def name(self) -> str:
        """The fullest spelling, and of those the commonest."""
        return max(self.spellings, key=lambda text: (len(text), self.spellings[text], text))

    @property
    def aliases(self) -> list[str]:
        return sorted(self.spellings.keys() - {self.name})


@dataclasses.dataclass
class Edge:
    """`evidence` has each statement's document, sentence and score, and the document's columns."""

    head: str
    relation: str
    tail: str
    evidence: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def score(self) -> float:
        return float(max(statement["score"] for statement in self.evidence))


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]


def build(results: Iterable[Extraction]) -> Graph:
    """An abbreviation or a short name stands for its long form only within one document."""
    nodes: dict[_Key, Node] = {}
    edges: dict[tuple[str, str, str], Edge] = {}
    for number, result in enumerate(results, 1):
        long_forms = dict(_short_names(result["triples"])) | dict(_abbreviations(result["triples"]))
        for ends in ((triple["head"], triple["tail"]) for triple in result["triples"]):
            for short, long in (ends, ends[::-1]):  # Two ends of one fact are two entities.
                is_person = family(short["type"]) == "person"
                if is_person and long_forms.get(short["text"], short)["text"] == long["text"]:
                    long_forms.pop(short["text"], None)
        for triple in result["triples"]:
            head = _node(nodes, triple["head"], long_forms)
            tail = _node(nodes, triple["tail"], long_forms)
            if head is tail:
                continue
            fact = head.id, triple["relation"], tail.id
            statement = {
                "document": result.get("id", str(number)),
                "sentence": triple["sentence"],
                "score": triple["score"],
                "columns": result.get("columns", {}),
            }
            evidence = edges.setdefault(fact, Edge(*fact)).evidence
            if statement | {"score": 0} not in [known | {"score": 0} for known in evidence[-20:]]:
                evidence.append(statement)
    joined = {end for edge in edges.values() for end in (edge.head, edge.tail)}
    return Graph([node for node in nodes.values() if node.id in joined], list(edges.values()))


def _node(nodes: dict[_Key, Node], entity: Entity, long_forms: dict[str, Entity]) -> Node:
    meant = entity if "id" in entity else long_forms.get(entity["text"], entity)
    if "id" in meant:
        key = _Key(id=meant["id"])
    else:
        key = _Key(name=_folded(meant["text"]), type=meant["type"] or "")
    node = nodes.setdefault(key, Node(key.id or f"{key.type}:{key.name}", meant["type"] or ""))
    node.spellings[" ".join(entity["text"].split())] += 1
    return node


def _folded(name: str) -> str:
    """Drops what varies in one name: case, a leading `the`, a legal form, a kind of apostrophe."""
    plain = " ".join(name.casefold().replace("\u2019", "'").split())
    return _NOT_OF_A_NAME.sub("", plain) or plain


def _short_names(triples: Sequence[Triple]) -> Iterator[tuple[str, Entity]]:
    """Finds each surname, and each name without its middle initial, that fits just one person."""
    entities = [entity for triple in triples for entity in (triple["head"], triple["tail"])]
    people = {_folded(x["text"]): x for x in entities if family(x["type"]) == "person"}
    others = {x["text"] for x in entities if family(x["type"]) != "person"}
    plain = {_INITIAL.sub("", name) for name in people if _INITIAL.search(name)}
    longer: dict[str, list[Entity]] = collections.defaultdict(list)
    for entity in (x for name, x in people.items() if name not in plain):
        for short in {entity["text"].rpartition(" ")[2], _INITIAL.sub("", entity["text"])}:
            longer[short] += [entity] * (short != entity["text"])
    for short, names in longer.items():
        if len(names) == 1 and short not in others:
            yield short, names[0]


def _abbreviations(triples: Sequence[Triple]) -> Iterator[tuple[str, Entity]]:
    """Finds entities that are followed by their own initials in brackets."""
    for triple in triples:
        for entity in (triple["head"], triple["tail"]):
            for place in re.finditer(re.escape(entity["text"]), triple["sentence"]):
                found = _BRACKETED.match(triple["sentence"], place.end())
                if found and _abbreviates(found[1], entity["text"]):
                    yield found[1], entity


def _abbreviates(short: str, long: str) -> bool:
    """The first letters agree, and all of `short`'s come in order (Schwartz and Hearst 2003)."""
    wanted = "".join(_WORD.findall(short.casefold()))
    letters = iter(long.casefold())
    has_capital = short != short.lower()
    return has_capital and long.casefold()[:1] == wanted[:1] and all(c in letters for c in wanted)
