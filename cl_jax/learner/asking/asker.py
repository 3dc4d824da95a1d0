"""Deciding which rows go to the LLM, and putting its answers in place of the model's."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

from cl_jax.learner.asking import teaching
from cl_jax.learner.asking.llm import Function, Llm, NoAnswer
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.ledger import Ledger, Said
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.answers import Answer, AnswerOptions, Scored
from cl_jax.runtime.chunks import chunks
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record

CALLS_AT_ONCE = 8
SURE = 0.6
# One in so many sure rows is asked too. Its digest decides, so a text is always or never picked.
CHECKED_ONE_IN = 40
_ROWS_A_CLASS = 4  # Scores that were fitted on fewer are too often sure.
_GUESSES = 16
_ROWS_AT_ONCE = 64


class Pending(NamedTuple):
    """The model's answers, and for each unsure row the LLM's, which may be yet to come."""

    answers: Sequence[Answer]
    calls: dict[int, "Future[Said]"]
    options: AnswerOptions
    version: Version


class Asker:
    """Use it inside `with`. Many threads can."""

    def __init__(
        self, folder: ModelFolder, ask: str | Function, name: str | None, *, teaches: bool
    ) -> None:
        version = folder.version()
        if version.settings.pairs:
            raise UserError("--ask is for plain texts, not entity pairs.")
        self._folder, self._several, self.teaches = folder, version.rule.gives_sets, teaches
        self.llm = Llm.of(ask, name, self._several)
        self._ledger = Ledger(folder.store.folder)
        self._pool = ThreadPoolExecutor(CALLS_AT_ONCE, "cl_jax_llm")
        self._in_flight: dict[bytes, Future[Said]] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """A call that has begun is paid for, so its answer is awaited and kept."""
        self._pool.shutdown(cancel_futures=kind is not None)

    def stream(
        self, records: Iterable[Record], options: AnswerOptions, number: int | None, *, live: bool
    ) -> Iterator[tuple[Record, tuple[Answer, ...]]]:
        """Each chunk is answered by the version that the chunks before it have led to."""
        with self:
            for chunk in chunks(records, _ROWS_AT_ONCE, live=live):
                self.teach()
                pipeline = self._folder.pipeline(number)
                answers = pipeline.answers(chunk, self.widened(options))
                pending = self.start(pipeline, chunk, answers, options)
                yield from zip(chunk, zip(self.finish(pending, stops=True)), strict=True)
        self.teach(all_that_wait=True)

    def teach(self, *, all_that_wait: bool = False) -> None:
        if self.teaches:
            teaching.teach(self._folder, self._ledger, self.llm.source, all_that_wait)

    @property
    def backlog(self) -> int:
        return len(self._in_flight)

    def are_sure(
        self, pipeline: ModelPipeline, answers: Sequence[Answer], options: AnswerOptions
    ) -> bool:
        return all(_is_sure(answer, pipeline.version, options) for answer in answers)

    def widened(self, options: AnswerOptions) -> AnswerOptions:
        """Gives the options for the answers that `start` takes."""
        return options._replace(top_k=max(options.top_k or 0, _GUESSES))

    def start(
        self,
        pipeline: ModelPipeline,
        records: Sequence[Record],
        answers: Sequence[Answer],
        options: AnswerOptions,
    ) -> Pending:
        """It waits for no call. A row that a person has labelled is never asked."""
        version, unsure = pipeline.version, []
        asked: dict[bytes, tuple[Record, Answer | None]] = {}
        for place, (record, answer) in enumerate(zip(records, answers, strict=True)):
            row = version.table.get(digest := record.digest())
            if not record.text or (row and not all(fact.is_model_labelled for fact in row.facts)):
                continue
            if not _is_sure(answer, version, options):
                unsure.append(place)
                asked[digest] = record, None
            elif int.from_bytes(digest[-4:]) % CHECKED_ONE_IN == 0 and not row:
                asked[digest] = record, answer
        calls = self._calls(asked, version)
        self._ledger.count(self.llm.source, len(records), len(records) - len(unsure))
        return Pending(answers, {n: calls[records[n].digest()] for n in unsure}, options, version)

    def finish(self, pending: Pending, *, stops: bool) -> Iterator[Answer]:
        """With `stops`, a wrong key or address raises. Otherwise it is a row's `reason`."""
        for place, answer in enumerate(pending.answers):
            answer["by"] = "model"
            if place in pending.calls:
                try:
                    said = pending.calls[place].result()
                    _replace(answer, teaching.present(said.labels, pending.version))
                except (NoAnswer, UserError) as error:
                    if stops and isinstance(error, UserError):
                        raise
                    answer["reason"] = str(error)
            answer["top"] = answer["top"][: pending.options.top_k]
            if not pending.options.top_k:
                del answer["top"]
            yield answer

    def _calls(
        self, asked: dict[bytes, tuple[Record, Answer | None]], version: Version
    ) -> dict[bytes, "Future[Said]"]:
        """An answer that is on the disk or on its way is not asked for again."""
        calls: dict[bytes, Future[Said]] = {}
        with self._lock:
            said = self._ledger.said(self.llm.source, asked) if asked else {}
            kept = {digest: x for digest, x in said.items() if _still_holds(x, version)}
            if new := asked.keys() - said.keys():
                self._ledger.expect(self.llm.source, new)
            for digest, (record, sure) in asked.items():
                if digest in kept:
                    calls[digest] = Future()
                    calls[digest].set_result(kept[digest])
                    continue
                if digest not in self._in_flight:
                    self._in_flight[digest] = self._pool.submit(self._call, record, sure, version)
                calls[digest] = self._in_flight[digest]
        untaught = [(asked[d][0].text, d) for d in kept if d not in version.table]
        if untaught and self.teaches:
            self._ledger.set_texts(self.llm.source, untaught)
        return calls

    def _call(self, record: Record, sure: Answer | None, version: Version) -> Said:
        classes = {name: entry.description for name, entry in version.classes.by_name.items()}
        try:
            labels = self.llm.labels(record.text, classes, self._several)
            said = Said(labels, [*classes] if self._several or not labels else [])
            agreed = None if sure is None else set(labels) == _labels(sure)
            text = record.text if self.teaches else None
            self._ledger.add(self.llm.source, record.digest(), said, agreed, text)
            return said
        finally:
            with self._lock:
                del self._in_flight[record.digest()]


def _is_sure(answer: Answer, version: Version, options: AnswerOptions) -> bool:
    """With several labels, each must be as surely given or left out."""
    rule = version.rule
    is_calibrated = rule.target or rule.held_out_rows >= _ROWS_A_CLASS * len(version.classes)
    if not is_calibrated or answer["label"] is None:
        return False
    threshold = rule.target.threshold if rule.target else SURE
    threshold = threshold if options.threshold is None else options.threshold
    if rule.gives_sets:
        return not any(1 - max(threshold, SURE) < x["score"] < threshold for x in answer["top"])
    return answer["score"] >= threshold


def _still_holds(said: Said, version: Version) -> bool:
    """It does not if its class is gone, or if no class fitted and there is a new one."""
    if said.labels:
        return len(teaching.present(said.labels, version)) == len(said.labels)
    return len(set(teaching.present(said.offered, version))) == len(version.classes)


def _labels(answer: Answer) -> set[str | None]:
    return {x["label"] for x in answer["labels"]} if "labels" in answer else {answer["label"]}


def _replace(answer: Answer, labels: Sequence[str]) -> None:
    """A score stays the model's own chance for that label."""
    chances = {guess["label"]: guess["score"] for guess in answer["top"]}
    scored = [Scored(label=label, score=chances.get(label, 0.0)) for label in labels]
    answer.pop("parent", None)
    answer.pop("reason", None)
    answer["label"], answer["score"] = (labels[0], scored[0]["score"]) if labels else (None, 0.0)
    answer["by"] = "llm"
    if "labels" in answer:
        answer["labels"] = scored
