"""Answering a stream of rows, and writing the answers beside them."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cl_jax.data.readers import Source
from cl_jax.learner import history, inputs, writing
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.answers import Answer, AnswerOptions, Scored
from cl_jax.runtime.chunks import chunks, rows_at_once
from cl_jax.runtime.errors import plural, warn
from cl_jax.runtime.legibility import warn_if_hard_to_read, why_unlabelled
from cl_jax.runtime.pipeline import Known, Pipeline
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.labels import joined
from cl_jax.runtime.records.record import Record

Answered = Iterator[tuple[Record, tuple[Answer, ...]]]
STALE_PROMISE = (
    "The model has changed since its threshold was set for a precision of {:g}%, so that promise "
    "needs renewing: run `cl-jax calibrate` again."
)
_IF_FILLED = "parent", "parent_score", "by", "reason"
_FEWEST_ROWS, _TEXTS_LOOKED_AT = 5, 40
NOT_CALIBRATED = "The scores are not yet calibrated: most classes have too few rows."


def stream(
    folder: ModelFolder,
    data: Source,
    options: AnswerOptions,
    number: int | None,
    output: writing.Target | None,
    reading: ReadOptions,
    asking: Callable[..., Answered] | None = None,
) -> Iterator[Answer]:
    """`asking` is `Asker.stream`."""
    pipeline = folder.pipeline(number)
    version = pipeline.version
    pipeline.require_classes()
    if options.explain and not version.settings.keeps_rows:
        warn(f"The nearest rows need the taught texts. {inputs.NOT_KEPT}.")
    records = inputs.unlabelled(data, reading, version)
    live = inputs.is_pipe(data)
    if asking:
        answered = asking(records, options, number, live=live)
    else:
        warn_of_scores(version)
        answered = answers([pipeline], records, options, live=live, keep_going=reading.keep_going)
        if options.abstain and options.threshold is None and not pipeline.pairs:
            answered = _noting_abstentions(answered, pipeline)
    if output is None:
        return (answer for _, (answer,) in answered)
    return _written(answered, output, data, options, version)


def _noting_abstentions(answered: Answered, pipeline: Pipeline) -> Answered:
    rows, unlabelled = 0, 0
    texts: list[str] = []
    for record, found in answered:
        rows += 1
        if found[0]["label"] is None and record.text and "parent" not in found[0]:
            unlabelled += 1
            texts += [record.text][: _TEXTS_LOOKED_AT - len(texts)]
        yield record, found
    if 2 * unlabelled > rows >= _FEWEST_ROWS:
        cause = why_unlabelled(texts, pipeline.template.tokenizer)
        warn(f"{unlabelled:,} of {rows:,} rows got no label. {cause}")


def warn_of_scores(version: Version) -> None:
    target = version.rule.target
    if target and target.stale and target.precision:
        warn(STALE_PROMISE.format(target.precision))
    is_described = any(entry.described for entry in version.classes.entries)
    if is_described and not version.rule.held_out_rows and not target:
        warn(NOT_CALIBRATED)


def answers(
    pipelines: Sequence[Pipeline],
    records: Iterable[Record],
    options: AnswerOptions,
    *,
    live: bool = False,
    keep_going: bool = False,
) -> Answered:
    """Yields each record with each pipeline's answer."""
    first = pipelines[0]
    most_classes = max(len(pipeline.labels) for pipeline in pipelines)
    has_warned = False
    faults: collections.Counter[bool] = collections.Counter()
    for chunk in chunks(records, rows_at_once(most_classes), live=live):
        if keep_going:
            chunk = first.with_faults_marked(chunk)
            faults.update(record.fault is not None for record in chunk)
        known: Known | None = {} if len(pipelines) > 1 else None
        assessed = [pipeline.assess(chunk, options.abstain, known) for pipeline in pipelines]
        hard = assessed[-1].hard_to_read.tolist()
        has_warned = has_warned or warn_if_hard_to_read(chunk, hard, first.template.tokenizer)
        by_pipeline = [
            p.answers(chunk, options, a) for p, a in zip(pipelines, assessed, strict=True)
        ]
        yield from zip(chunk, zip(*by_pipeline, strict=True), strict=True)
    if faults[True]:
        warn(f"{plural(faults[True], 'row')} could not be read, and got a `reason` but no label.")


def guess_columns(count: int) -> list[str]:
    return [f"{name}_{rank}" for rank in range(1, count + 1) for name in ("guess", "chance")]


def guess_cells(top: Sequence[Scored], count: int) -> list[Any]:
    cells = [cell for guess in top[:count] for cell in (guess["label"], guess["score"])]
    return cells + [None] * (2 * count - len(cells))


def _written(
    answered: Answered,
    output: writing.Target,
    data: Source,
    options: AnswerOptions,
    version: Version,
) -> Iterator[Answer]:
    """Passes the answers on. After the last, `output` has the user's table with them beside it."""
    keys = ["labels"] if version.rule.gives_sets else []
    keys += ["nearest", "evidence"] if options.explain else []
    guesses = min(options.top_k or 0, len(version.classes))
    columns = ["prediction", "score", *keys, *guess_columns(guesses), *_IF_FILLED]
    layout = writing.Layout(
        choices={"prediction": history.label_choices(version)},
        if_filled=_IF_FILLED,
    )
    with writing.table(output, columns, data, layout) as add:
        for record, (answer,) in answered:
            shown: dict[str, Any] = dict(answer)
            shown["labels"] = joined([scored["label"] for scored in answer.get("labels", ())])
            cells = [shown.get(key) for key in ("label", "score", *keys)]
            cells += guess_cells(answer.get("top", []), guesses)
            cells += guess_cells([answer["parent"]] if "parent" in answer else [], 1)
            reason = answer.get("reason") if record.fault or "by" in answer else None
            add(record.cells(), [*cells, answer.get("by"), reason])
            yield answer
