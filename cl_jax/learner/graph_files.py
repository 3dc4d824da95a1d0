"""A graph as GraphML, as Turtle, or as a folder for `neo4j-admin database import`."""

import codecs
import csv
import itertools
import re
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from cl_jax._util import atomic
from cl_jax.learner import writing
from cl_jax.learner.graph import Edge, Graph, Node
from cl_jax.learner.writing.cells import as_json
from cl_jax.runtime.errors import UserError, needs_extra

Writer = Callable[[Graph, Path], None]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_EVIDENCE_BYTES = 2**20  # Quoting may double it, and the importer stops at 4 MiB.
_NAMESPACE = "urn:cl-jax:"


def writer_for(target: writing.Target) -> Writer | None:
    """Gives None for a table's name. A missing library is named now, before any work."""
    suffix = Path(target).suffix.lower()
    if suffix in (".csv", ".xlsx", ".jsonl"):
        return None
    if not suffix or Path(target).is_dir():
        return _neo4j
    if suffix not in (".graphml", ".ttl"):
        raise UserError(
            f"{target}: the output must be a .csv, .xlsx, .jsonl, .graphml or .ttl file, or a "
            "folder."
        )
    with needs_extra("graph"):
        import networkx  # noqa: F401
        import rdflib  # noqa: F401
    return _graphml if suffix == ".graphml" else _turtle


def _node_fields(node: Node) -> dict[str, str]:
    return {"name": node.name, "type": node.type, "aliases": as_json(node.aliases)}


def _edge_fields(edge: Edge) -> dict[str, Any]:
    return {"count": len(edge.evidence), "score": edge.score, "evidence": as_json(edge.evidence)}


def _graphml(graph: Graph, path: Path) -> None:
    import networkx

    def clean(text: str) -> str:
        return _NOT_IN_XML.sub("\ufffd", text)

    network = networkx.MultiDiGraph()
    for node in graph.nodes:
        network.add_node(clean(node.id), **{k: clean(v) for k, v in _node_fields(node).items()})
    for number, edge in enumerate(graph.edges):
        fields = _edge_fields(edge) | {"relation": clean(edge.relation)}
        fields["evidence"] = clean(fields["evidence"])
        network.add_edge(clean(edge.head), clean(edge.tail), f"e{number}", **fields)
    with atomic.writing(path) as file:
        networkx.write_graphml(network, file)


def _turtle(graph: Graph, path: Path) -> None:
    """Each fact is a triple, and also an `rdf:Statement` that carries its evidence."""
    import rdflib
    from rdflib.namespace import RDF, RDFS, SKOS

    def uri(kind: str, name: str) -> rdflib.URIRef:
        return rdflib.URIRef(f"{_NAMESPACE}{kind}:{urllib.parse.quote(name, safe='')}")

    triples = rdflib.Graph()
    for node in graph.nodes:
        entity = uri("entity", node.id)
        triples.add((entity, RDFS.label, rdflib.Literal(node.name)))
        if node.type:
            triples.add((entity, RDF.type, uri("type", node.type)))
        for alias in node.aliases:
            triples.add((entity, SKOS.altLabel, rdflib.Literal(alias)))
    for number, edge in enumerate(graph.edges):
        fact = uri("entity", edge.head), uri("relation", edge.relation), uri("entity", edge.tail)
        triples.add(fact)
        statement = rdflib.BNode(f"fact{number}")
        triples.add((statement, RDF.type, RDF.Statement))
        for role, part in zip((RDF.subject, RDF.predicate, RDF.object), fact, strict=True):
            triples.add((statement, role, part))
        for name, value in _edge_fields(edge).items():
            triples.add((statement, uri("fact", name), rdflib.Literal(value)))
    atomic.write(path, triples.serialize(format="turtle", encoding="utf-8"))


def _neo4j(graph: Graph, folder: Path) -> None:
    """The files are for a database, so no value is changed to guard a spreadsheet."""
    folder.mkdir(exist_ok=True)
    nodes = (
        [node.id, node.type.replace(";", ",") or "Entity", *_node_fields(node).values()]
        for node in graph.nodes
    )
    _write_csv(folder / "nodes.csv", ["id:ID", ":LABEL", "name", "type", "aliases"], nodes)
    edges = (
        [edge.head, edge.relation, edge.tail, len(edge.evidence), edge.score, _best_evidence(edge)]
        for edge in graph.edges
    )
    names = [":START_ID", ":TYPE", ":END_ID", "count:int", "score:float", "evidence"]
    _write_csv(folder / "relationships.csv", names, edges)


def _best_evidence(edge: Edge) -> str:
    """Keeps the surest statements that fit the importer's buffer."""
    ranked = sorted(edge.evidence, key=lambda statement: -statement["score"])
    sizes = itertools.accumulate(len(as_json(statement).encode()) + 2 for statement in ranked)
    return as_json(ranked[: sum(size <= _EVIDENCE_BYTES for size in sizes)])


def _write_csv(path: Path, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic.writing(path) as file:
        table = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
        table.writerow(names)
        table.writerows(rows)
