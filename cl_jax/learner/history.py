"""The commands on a model's list of versions. None of them reads a text, or needs JAX."""

from collections.abc import Iterator

from cl_jax.learner import writing
from cl_jax.learner.folder import ModelFolder, outcome
from cl_jax.learner.inputs import NOT_KEPT, class_name
from cl_jax.learner.quality.evaluation import percent, percent_interval
from cl_jax.learner.results import ClassInfo, Info, KeptRow, LlmInfo, Outcome, VersionInfo
from cl_jax.learner.storage import formats
from cl_jax.learner.storage.facts import LLM, counted
from cl_jax.learner.storage.index import Entry
from cl_jax.learner.storage.ledger import Ledger
from cl_jax.learner.storage.table import Row
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.labels import joined


def parent_of(entry: Entry) -> int:
    if entry.parent is None:
        raise UserError(f"Version {entry.number} is the first; there is none before it.")
    return entry.parent


def rollback(folder: ModelFolder, number: int | None) -> Outcome:
    with folder.writing():
        current = folder.store.find()
        target = folder.store.find(parent_of(current) if number is None else number)
        folder.store.make_current(target)
        return outcome(target, changed=target != current)


def prune(folder: ModelFolder, keep: int) -> list[int]:
    if keep < 1:
        raise UserError(f"keep must be at least 1, not {keep}.")
    with folder.writing():
        return folder.store.prune(keep)


def info(folder: ModelFolder, number: int | None) -> Info:
    entry = folder.store.find(number)
    index = folder.store.index()
    sizes = folder.store.sizes()
    version = folder.version(entry.number)
    header = formats.header_of(version)
    return {
        "format": index.format,
        "version": entry.number,
        "kind": "relation" if version.settings.pairs else "text",
        "model_kind": version.settings.kind,
        "encoder": header["encoder"],
        "method": header["method"],
        "calibration": {"threshold": version.rule.threshold, "rows": version.rule.held_out_rows},
        "promise": header["rule"]["target"],
        "keeps_rows": version.settings.keeps_rows,
        "text_columns": header["text_columns"],
        "closed": version.classes.closed,
        "email": version.settings.email,
        "none": {
            "labels": header["none_labels"],
            "rows": version.none_count(),
            "share": version.out_of_scope_share,
        },
        "joins": {
            label: {"head": list(heads), "tail": list(tails)}
            for label, (heads, tails) in version.type_rules.joins.items()
        },
        "entity_types": version.table.entity_counts,
        "rows": entry.rows,
        "classes": version.row_counts(),
        "class_details": {
            name: ClassInfo(description=item.description, former_names=list(item.former_names))
            for name, item in version.classes.by_name.items()
            if item.description or item.former_names
        },
        "llms": llms(folder),
        "model_labelled": {k: n for k, n in version.table.sources.items() if k.startswith(LLM)},
        "versions": [_listed(item, sizes.get(item.number, 0)) for item in index.versions],
    }


def llms(folder: ModelFolder) -> dict[str, LlmInfo]:
    ledger = Ledger.existing(folder.store.folder)
    return {
        source: LlmInfo(
            rows=counts.rows,
            taken_over=percent(counts.taken_over, counts.rows),
            calls=counts.calls,
            checked=counts.checked,
            agreement=percent(counts.agreed, counts.checked),
            agreement_interval=percent_interval(counts.agreed, counts.checked),
        )
        for source, counts in (ledger.counts() if ledger else {}).items()
    }


def _listed(entry: Entry, size: int) -> VersionInfo:
    return {
        "number": entry.number,
        "parent": entry.parent,
        "created": entry.created,
        "action": entry.action,
        "classes": entry.classes,
        "rows": entry.rows,
        "bytes": size,
    }


def rows(
    folder: ModelFolder, label: str | None, number: int | None, output: writing.Target | None
) -> list[KeptRow]:
    version = folder.version(number)
    if not version.settings.keeps_rows:
        raise UserError(f"rows needs the taught texts. {NOT_KEPT}.")
    found = list(_kept_rows(version))
    if label in version.table.sources:
        found = [row for row in found if row.get("model_labelled") == label]
    elif label is not None:
        name = class_name(label)
        if name not in version.classes and name not in version.settings.none_labels:
            raise UserError(f"The model has no class {name!r}. {version.classes.hint(name)}")
        is_class = name in version.classes
        found = [
            row
            for row in found
            if name in row.get("labels", [row["label"]]) or not (is_class or row["in_scope"])
        ]
    if output is not None:
        layout = writing.Layout(choices={"label": label_choices(version)})
        with writing.table(output, ["text", "label"], layout=layout) as add:
            for row in found:
                add([], [row["text"], joined(row["labels"]) if "labels" in row else row["label"]])
    return found


def label_choices(version: Version) -> list[str]:
    """Lists what a workbook's drop-down offers."""
    return [*version.classes.names(), *version.settings.none_labels]


def _kept_rows(version: Version) -> Iterator[KeptRow]:
    def listed(row: Row, text: str, label: str | None, in_scope: bool) -> KeptRow:
        found = KeptRow(text=text, label=label, in_scope=in_scope)
        for fact in (fact for fact in counted(row.facts) if fact.is_model_labelled):
            found["model_labelled"] = fact.source
        return found

    kept = [(row, record.marked()) for row, record in version.table.records()]
    kept = [(row, text) for row, text in kept if row.labels or row.is_negative]
    if version.rule.gives_sets:
        for row, text in kept:
            first = min(row.labels, default=None)
            yield {**listed(row, text, first, bool(first)), "labels": row.labels}
        return
    labelled = (listed(row, text, label, True) for row, text in kept for label in row.labels)
    yield from sorted(labelled, key=lambda row: (row["label"], row["text"]))
    none_label = next(iter(version.settings.none_labels), None)
    for row, text in (item for item in kept if item[0].is_negative):
        yield listed(row, text, none_label if row.verdict.out_of_scope else None, False)
