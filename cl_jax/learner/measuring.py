"""`evaluate`, `diff` and `calibrate`: answering labelled rows, and judging the answers."""

from collections.abc import Iterable, Sequence

from cl_jax.data import readers
from cl_jax.data.readers import Source
from cl_jax.learner import history, inputs, prediction, writing
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.quality import calibration, difference, evaluation, page, raw
from cl_jax.learner.quality.judged import Judge, JudgedRow
from cl_jax.learner.quality.results import Difference, Evaluation
from cl_jax.learner.results import Calibrated
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.version import Version
from cl_jax.learner.teaching import notices
from cl_jax.runtime import paths
from cl_jax.runtime.answers import AnswerOptions
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.extraction import Extractor, Finding
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules.rule import PrecisionTarget

# `calibrate` considers every answer that scores so much.
_LOWEST_SCORE = 0.0


def evaluate(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    number: int | None,
    html: writing.Target | None,
    reading: ReadOptions,
) -> Evaluation:
    path = None if html is None else writing.checked_path(html, data)
    number = folder.store.find(number).number
    pipeline = folder.pipeline(number)
    version = pipeline.version
    prediction.warn_of_scores(version)
    rows = _judged(pipeline, inputs.labelled(data, reading, version), options)
    result = evaluation.evaluation(rows, pipeline.labels, version.settings.none_labels)
    notices.look_alikes(pipeline.labels, result["classes"])
    if path:
        series = page.Series(number, version.rule.threshold_for(options), rows)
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
    reading: ReadOptions,
) -> Evaluation:
    pipeline = folder.pipeline(number)
    prediction.warn_of_scores(pipeline.version)
    documents = readers.read_documents(data, reading)
    threshold = options.threshold if options.abstain else 0.0
    results = raw.analysed(Extractor(pipeline, finding), documents, threshold)
    return raw.evaluate(results, pipeline.labels, pipeline.version.classes.renamed)


def diff(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    before: int | None,
    after: int | None,
    html: writing.Target | None,
    reading: ReadOptions,
) -> Difference:
    path = None if html is None else writing.checked_path(html, data)
    later = folder.store.find(after)
    earlier = folder.store.find(history.parent_of(later) if before is None else before)
    pipelines = [folder.pipeline(entry.number) for entry in (earlier, later)]
    old, new = (pipeline.version for pipeline in pipelines)
    prediction.warn_of_scores(new)
    renamed = difference.successors(old.classes, new.classes)
    # A test file may use any name that a class has had, unless another class has it now.
    former = {name: renamed.get(target, target) for name, target in old.classes.renamed.items()}
    former |= {**new.classes.renamed, **renamed}
    gold_names = {name: target for name, target in former.items() if name not in new.classes}
    none_labels = {*old.settings.none_labels, *new.settings.none_labels}
    judges = Judge(old, gold_names, renamed, none_labels), Judge(new, gold_names, {}, none_labels)

    read = (
        readers.Reading()
        if any(p.documents and p.documents.recognizer for p in pipelines)
        else None
    )
    records = inputs.labelled(data, reading, new, read)
    answered = prediction.answers(pipelines, records, options._replace(top_k=1))
    rows = [
        (judges[0](record, first), judges[1](record, second))
        for record, (first, second) in answered
    ]
    knew = {renamed.get(name, name) for name in old.classes.names()} - none_labels
    knows = set(new.classes.names())
    result = difference.difference(rows, (earlier.number, later.number), (knew, knows), none_labels)
    result["renamed"] = dict(sorted(renamed.items()))
    if read and read.documents:
        raw.add_entity_changes(result, pipelines, read.documents)
    notices.look_alikes(knew | knows, result["classes"])
    if path:
        series = [
            page.Series(
                entry.number, version.rule.threshold_for(options), [row[side] for row in rows]
            )
            for side, (entry, version) in enumerate([(earlier, old), (later, new)])
        ]
        page.write(path, folder.store.folder.name, inputs.file_name(data), series, new, result)
    return difference.with_drops(result)


def calibrate(
    folder: ModelFolder,
    data: Source,
    precision: float,
    confidence: float,
    finding: Finding | None,
    options: ReadOptions,
) -> Calibrated:
    """Both shares are in percent. With a `finding`, the rows are the triples that it leads to."""
    for name, value in (("precision", precision), ("confidence", confidence)):
        if not 50 <= value < 100:
            raise UserError(f"The {name} is in percent, from 50 to under 100, not {value:g}.")
    with folder.writing():
        version, pipeline = folder.version(), folder.pipeline()
        if finding:
            documents = calibration.new_documents(readers.read_documents(data, options), version)
            results = raw.analysed(Extractor(pipeline, finding), documents, _LOWEST_SCORE)
            triples = list(raw.judged(results, version.classes.renamed))
            rows = [row for row in triples if row.is_answered]
        else:
            records = calibration.new_rows(inputs.labelled(data, options, version), version)
            lowest = version.rule.lowest_useful_threshold
            rows = list(_judged(pipeline, records, AnswerOptions(threshold=lowest)))
            if any(record.annotated for record in records):
                warn("This promise is for given entities. For triples from raw text, give --raw.")
        has_parents = not (finding or version.rule.gives_sets) and paths.levels(pipeline.labels)
        target, observed = calibration.target(
            rows, precision, confidence, readers.describe(data), pipeline if has_parents else None
        )
        name = inputs.file_name(data)
        summary = (
            f"calibrate {name}: precision {precision:g}% at the threshold {target.threshold:g}"
        )
        result = _saved(
            folder, version, target, Change(kind="calibrate", summary=summary, file=name)
        )
    result["precision"] = precision
    result["confidence"] = confidence
    result["calibration_rows"] = target.rows
    result["coverage"] = target.coverage or 0.0
    result["observed_precision"] = observed
    if finding:
        wanted = [unit for row in triples for unit in row.units if unit.gold]
        hits = sum(unit.gold == unit.given and unit.score >= target.threshold for unit in wanted)
        result["recall"] = evaluation.percent(hits, len(wanted)) or 0.0
    return result


def set_threshold(folder: ModelFolder, threshold: float | None) -> Calibrated:
    """Stores the user's threshold. None goes back to the fitted one."""
    AnswerOptions(threshold=threshold).checked()
    target = None if threshold is None else PrecisionTarget(threshold)
    summary = "calibrate: the fitted threshold" if target is None else f"calibrate: {threshold:g}"
    with folder.writing():
        return _saved(folder, folder.version(), target, Change(kind="calibrate", summary=summary))


def _judged(
    pipeline: ModelPipeline, records: Iterable[Record], options: AnswerOptions
) -> Sequence[JudgedRow]:
    judge = Judge.of(pipeline.version)
    answered = prediction.answers([pipeline], records, options._replace(top_k=1))
    return [judge(record, answer) for record, (answer,) in answered]


def _saved(
    folder: ModelFolder, version: Version, target: PrecisionTarget | None, change: Change
) -> Calibrated:
    changed, rule = target != version.rule.target, version.rule.replace(target=target)
    if changed:
        folder.save(version.replace(rule=rule), change)
    entry = folder.store.find()
    return Calibrated(
        version=entry.number,
        changed=changed,
        action=entry.action,
        classes=entry.classes,
        rows=entry.rows,
        threshold=rule.threshold,
    )
