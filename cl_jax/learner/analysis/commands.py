"""`evaluate` and `diff`: answering labelled rows, and turning the answers into figures."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from cl_jax.data import readers, writing
from cl_jax.data.readers import Record, Source
from cl_jax.learner import history, inputs, prediction
from cl_jax.learner.analysis import difference, evaluation, page, raw, several_labels
from cl_jax.learner.analysis.several_labels import given
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.results import Difference, EntityChange, Evaluation
from cl_jax.learner.teaching import notices
from cl_jax.runtime.answers import Answer, AnswerOptions, Scored
from cl_jax.runtime.extraction import Extractor, Finding
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.documents import Document
from cl_jax.storage.version import Version


def evaluate(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    number: int | None,
    html: writing.Target | None,
    reading: inputs.Options,
) -> Evaluation:
    path = None if html is None else writing.checked_path(html, data)
    number = folder.store.find(number).number
    pipeline = folder.pipeline(number)
    version = pipeline.version
    prediction.warn_of_scores(version)
    records = _renamed(inputs.labelled(data, reading, version), version.classes.renamed)
    answered = prediction.answers([pipeline], records, options._replace(top_k=1))
    series = page.Series(number, _threshold(version, options))

    def rows() -> Iterator[tuple[Record, Answer]]:
        for record, (answer,) in answered:
            if path:
                series.add(record, answer)
            yield record, answer

    taught = set(pipeline.labels)
    if pipeline.several_labels:
        result = several_labels.evaluate([(r, given(answer)) for r, answer in rows()], taught)
    else:
        labels = ((record, answer["label"]) for record, answer in rows())
        result = evaluation.evaluation(labels, taught, version.out_of_scope.labels)
    notices.look_alikes(taught, result["classes"])
    if path:
        page.write(
            path, folder.store.folder.name, inputs.file_name(data), [series], version, result
        )
    return result


def evaluate_raw(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    number: int | None,
    finding: Finding,
    reading: inputs.Options,
) -> Evaluation:
    pipeline = folder.pipeline(number)
    documents = readers.read_documents(data, readers.ReadOptions.of(reading))
    threshold = _threshold(pipeline.version, options)
    results = raw.analysed(Extractor(pipeline, finding), documents, threshold)
    return raw.evaluate(results, pipeline.labels, pipeline.version.classes.renamed)


def diff(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    before: int | None,
    after: int | None,
    html: writing.Target | None,
    reading: inputs.Options,
) -> Difference:
    path = None if html is None else writing.checked_path(html, data)
    later = folder.store.find(after)
    earlier = folder.store.find(history.parent_of(later) if before is None else before)
    pipelines = [folder.pipeline(entry.number) for entry in (earlier, later)]
    old, new = (pipeline.version for pipeline in pipelines)
    renamed = difference.successors(old, new)
    # A test file may use any name that a class has had, unless another class has it now.
    former = {name: renamed.get(target, target) for name, target in old.classes.renamed.items()}
    former |= {**new.classes.renamed, **renamed}
    gold_names = {name: target for name, target in former.items() if name not in new.classes}
    read = readers.Reading() if any(pipeline.finder for pipeline in pipelines) else None
    records = _renamed(inputs.labelled(data, reading, new, read), gold_names)
    answered = prediction.answers(pipelines, records, options._replace(top_k=1))
    old_series = page.Series(earlier.number, _threshold(old, options))
    new_series = page.Series(later.number, _threshold(new, options))

    def rows() -> Iterator[tuple[Record, Answer, Answer]]:
        for record, (first, second) in answered:
            first = _under_later_names(first, renamed)
            if path:
                old_series.add(record, first)
                new_series.add(record, second)
            yield record, first, second

    knew = {renamed.get(name, name) for name in old.classes.names()}
    knows = set(new.classes.names())
    none_labels = {*old.out_of_scope.labels, *new.out_of_scope.labels}
    numbers = earlier.number, later.number
    if new.settings.several_labels:
        sets = [(record, given(first), given(second)) for record, first, second in rows()]
        result = several_labels.diff(sets, numbers, knew, knows)
    else:
        labels = ((record, first["label"], second["label"]) for record, first, second in rows())
        result = difference.difference(labels, numbers, knew, knows, none_labels)
    result["renamed"] = dict(sorted(renamed.items()))
    if read and read.documents:
        _add_entities(result, pipelines, read.documents)
    notices.look_alikes(knew | knows, result["classes"])
    if path:
        both = [old_series, new_series]
        page.write(path, folder.store.folder.name, inputs.file_name(data), both, new, result)
    return result


def _add_entities(
    result: Difference, pipelines: Sequence[Pipeline], documents: Sequence[Document]
) -> None:
    """Adds what each version's taught finder makes of the documents' bare texts."""
    before, after = tallies = [raw.EntityTally(), raw.EntityTally()]
    listing = [document for document in documents if document.mentions is not None]
    finding = Finding(lambda sentences: [[] for _ in sentences])
    for pipeline, tally in zip(pipelines, tallies, strict=True):
        for gold, analysis in raw.analysed(Extractor(pipeline, finding), listing, None):
            tally.add(gold, analysis.mentions)
    changes = {
        kind: EntityChange(
            f1_before=before.f1(kind),
            f1_after=after.f1(kind),
            change=round(after.f1(kind) - before.f1(kind), 2),
        )
        for kind in after.annotated_types()
    }
    result["entity_f1_before"] = before.f1()
    result["entity_f1_after"] = after.f1()
    result["entity_types"] = dict(sorted(changes.items(), key=lambda item: item[1]["change"]))
    drops = (-change["change"] for change in changes.values())
    result["largest_drop"] = max([result["largest_drop"], *drops])


def _threshold(version: Version, options: AnswerOptions) -> float:
    if not options.abstain:
        return 0.0
    return version.decision.threshold if options.threshold is None else options.threshold


def _renamed(records: Iterator[Record], names: Mapping[str, str]) -> Iterator[Record]:
    for record in records:
        labels = record.labels and tuple(names.get(label, label) for label in record.labels)
        label = names.get(record.label, record.label)
        yield dataclasses.replace(record, label=label, labels=labels) if names else record


def _under_later_names(answer: Answer, names: Mapping[str, str]) -> Answer:
    def renamed(guesses: list[Scored]) -> list[Scored]:
        return [Scored(label=names.get(g["label"], g["label"]), score=g["score"]) for g in guesses]

    label = answer["label"]
    return Answer(
        label=label and names.get(label, label),
        score=answer["score"],
        top=renamed(answer["top"]),
        labels=renamed(answer.get("labels", [])),
    )
