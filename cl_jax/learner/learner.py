"""`Learner`: each command of `cl-jax`, as a method.

It only checks arguments and passes them on. Each method imports what it needs, so all start fast.
"""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax.data import readers
from cl_jax.data.readers import Source
from cl_jax.learner import extraction, history, inputs, prediction
from cl_jax.learner.asking.llm import Function
from cl_jax.learner.export import Exported
from cl_jax.learner.extraction import Finders, Names
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.quality.results import Advice, Difference, Evaluation
from cl_jax.learner.results import Calibrated, Info, KeptRow, Outcome
from cl_jax.learner.writing import Target
from cl_jax.runtime.answers import Answer, AnswerOptions, Extraction
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.columns import ReadOptions


class Learner:
    """A text classifier or relation extractor in a folder, which every change saves as a version.

    `data` is a path (a file, a folder, a zip, or `"-"` for standard input), or an iterable of
    dicts, `(text, label)` pairs or, to predict, strings. `**options` say how to read it:
    `text_column` (or a list, to join), `label_column`, `head_column`, `tail_column`, `format`,
    `split`, `sheet` and `encoding`. `output` is a .csv, .xlsx or .jsonl file to write. With
    `dry_run`, a change is worked out and described, but not saved.

    Bad input raises `cl_jax.UserError` and leaves the model as it was. Doubtful input warns with
    `cl_jax.DataWarning`. Many threads can share one object, but a forked process cannot.

    Args:
      path: the model's folder. The first `learn` or `describe` creates it.
      encoder: a preset such as `accurate`, a hub name or a folder. For an existing model, a copy of
        the encoder that it has.
      method: a new model's method. If a model's method is your own `module:Class`, name it here
        whenever you open the model: a model's files alone never cause an import.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        encoder: str | os.PathLike[str] | None = None,
        method: str | None = None,
    ) -> None:
        encoder_name = None if encoder is None else os.fspath(encoder)
        self._folder = ModelFolder(Path(os.path.expanduser(path)), encoder_name, method)
        self._finders = Finders()

    # Teaching

    def learn(
        self,
        data: Source,
        *,
        method: str | None = None,
        settings: Mapping[str, Any] | None = None,
        keep_rows: bool = False,
        prefix: str | None = None,
        email: bool = False,
        several_labels: bool = False,
        verify: bool | str = True,
        none: str | Sequence[str] | None = None,
        none_share: float | None = None,
        replace: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> Outcome:
        """Adds new classes, or more rows to old ones.

        `method`, its `settings`, the `prefix` of every text and `keep_rows`, which stores the
        taught texts, are fixed when the model is created, as are `email` and `several_labels`.
        Like every change, this returns the
        current `version`, whether it `changed`, and its counts of `classes` and `rows`. It also
        says how `data` was `read`.

        Args:
          email: whether every text is an e-mail, even one that does not look like it.
          verify: whether a new model of documents has a second reader, which checks each triple.
            In place of True, `accurate`, a hub name or a folder chooses it.
          several_labels: whether a row has any number of labels. Answers then have `labels`.
          none: a label, or several, that marks out-of-scope rows. The model remembers it.
          none_share: the share of rows to be predicted that are out of scope, between 0 and 1.
          replace: whether a taught text takes its label here in place of its old one.
        """
        from cl_jax.learner.kinds.kind import Choices
        from cl_jax.learner.teaching import commands

        none_labels = none if isinstance(none, list | tuple | set) else [none]
        choices = Choices(
            method=method or self._folder.method,
            verify=verify,
            settings=settings or {},
            keep_rows=keep_rows,
            prefix=prefix,
            email=email,
            several_labels=several_labels,
        )
        return commands.learn(
            self._folder,
            data,
            choices,
            none_labels=[inputs.class_name(label) for label in none_labels if label is not None],
            none_share=none_share,
            replace=replace,
            dry_run=dry_run,
            options=ReadOptions.of(options),
        )

    def describe(
        self,
        data: Source,
        *,
        unlabelled: Source | None = None,
        closed: bool | None = None,
        relations: bool = False,
        keep_rows: bool = False,
        prefix: str | None = None,
        email: bool = False,
        several_labels: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> Outcome:
        """Lists classes by `label` and perhaps `description`. They need no rows to be answered.

        Args:
          unlabelled: texts like those to be predicted, to which classes without rows are fitted.
          closed: True refuses from now on any label that is not listed, and False lifts that.
          relations: whether a new model reads entity pairs.
        """
        from cl_jax.learner.kinds.kind import Choices
        from cl_jax.learner.teaching import commands

        choices = Choices(
            method=self._folder.method,
            relations=relations,
            keep_rows=keep_rows,
            prefix=prefix,
            email=email,
            several_labels=several_labels,
        )
        return commands.describe(
            self._folder,
            data,
            choices,
            unlabelled=unlabelled,
            closed=closed,
            dry_run=dry_run,
            options=ReadOptions.of(options),
        )

    def relabel(self, data: Source, *, dry_run: bool = False, **options: Any) -> Outcome:
        """Moves taught rows to the labels that they have in `data`."""
        from cl_jax.learner.teaching import commands

        return commands.relabel(
            self._folder, data, dry_run=dry_run, options=ReadOptions.of(options)
        )

    def rename(self, old: str, new: str, *, dry_run: bool = False) -> Outcome:
        """Renames a class or a branch of paths. If `new` is a class already, `old` joins it."""
        from cl_jax.learner.teaching import commands

        names = inputs.class_name(old), inputs.class_name(new)
        return commands.rename(self._folder, *names, dry_run=dry_run)

    def forget(
        self,
        label: str | None = None,
        *more: str,
        rows: Source | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Outcome:
        """Removes classes, entity types, all that `llm:NAME` said, or `rows`, in a new version."""
        from cl_jax.learner.teaching import commands

        if (label is None) == (rows is None):
            raise UserError("Name either the labels to forget, or the rows.")
        if rows is not None:
            return commands.forget_rows(
                self._folder, rows, dry_run=dry_run, options=ReadOptions.of(options)
            )
        names = list(dict.fromkeys(map(inputs.class_name, (label, *more))))
        return commands.forget_classes(self._folder, names, dry_run=dry_run)

    def migrate(
        self,
        *data: Source,
        encoder: str | os.PathLike[str],
        prefix: str | None = None,
        **options: Any,
    ) -> Outcome:
        """Teaches the current classes to another encoder, as a new version.

        `data` holds the taught rows, unless the model keeps them. Each goes under the label that
        it has in the model now, and rows that are not taught are left out.
        """
        from cl_jax.learner.teaching import commands

        return commands.migrate(self._folder, data, encoder, prefix, ReadOptions.of(options))

    def calibrate(
        self,
        data: Source | None = None,
        *,
        precision: float = 95,
        confidence: float = 90,
        threshold: float | None = None,
        reset: bool = False,
        raw: bool = False,
        **options: Any,
    ) -> Calibrated:
        """Stores the threshold that answers most while keeping a precision, as a new version.

        Args:
          data: labelled rows that were never taught, drawn like those to be predicted.
          precision: the percentage of answers that are to be right.
          confidence: the percentage of such files for which the precision then really holds.
          threshold: in place of `data`, one of your own to store.
          reset: in place of `data`, goes back to the threshold that teaching fits.
          raw: whether the promise is for triples from raw text, with the entities found too.
        """
        from cl_jax.learner import measuring

        if [data is not None, threshold is not None, reset].count(True) != 1:
            raise UserError("Give one of: labelled rows, --threshold or --reset.")
        if data is None:
            return measuring.set_threshold(self._folder, threshold)
        finding = self._finders.usual() if raw else None
        return measuring.calibrate(
            self._folder, data, precision, confidence, finding, ReadOptions.of(options)
        )

    # Answering

    def predict(self, data: Source, **options: Any) -> list[Answer]:
        """Gives the answers of `stream`, as a list."""
        return list(self.stream(data, **options))

    def stream(
        self,
        data: Source,
        *,
        top_k: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        explain: bool = False,
        output: Target | None = None,
        keep_going: bool = False,
        ask: str | Function | None = None,
        ask_model: str | None = None,
        teach: bool = False,
        **options: Any,
    ) -> Iterator[Answer]:
        """Yields each row's `label`, None if it abstains, and `score`, and its `id` if it has one.

        Args:
          top_k: adds `top`, the best so many labels with their scores.
          threshold: the score below which to abstain, in place of the stored one.
          explain: adds the `evidence` for the best label, and the `nearest` of any kept rows.
          output: gets every row and column of `data` with the answers, after the last of them.
          keep_going: whether a row that cannot be read gets a `reason`, rather than raise.
          ask: where unsure rows go: the address of an OpenAI-compatible endpoint, or a function
            of a text and a dict of the classes' descriptions. Answers then say who they are `by`.
          ask_model: the LLM's name.
          teach: whether its answers become new versions, as the work goes on.
        """
        from cl_jax.learner.asking.asker import Asker

        if ask is None and (ask_model or teach):
            raise UserError("--ask-model and --teach are for --ask.")
        if teach and version is not None:
            raise UserError("--teach makes new versions, so it cannot keep to --version.")
        asking = None if ask is None else Asker(self._folder, ask, ask_model, teaches=teach).stream
        asked = AnswerOptions(top_k, abstain, threshold, explain).checked()
        reading = dataclasses.replace(ReadOptions.of(options), keep_going=keep_going)
        return prediction.stream(self._folder, data, asked, version, output, reading, asking)

    def warm_up(self, version: int | None = None) -> None:
        """Loads the model and compiles all that `predict` can need, so that no call stalls."""
        self._folder.pipeline(version).warm_up()

    def extract(self, data: Source, **options: Any) -> list[Extraction]:
        """Gives the results of `stream_triples`, as a list."""
        return list(self.stream_triples(data, **options))

    def stream_triples(
        self,
        data: Source,
        *,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        ignore_case: bool = False,
        only_names: bool = False,
        types: Mapping[str, str] | None = None,
        threshold: float | None = None,
        version: int | None = None,
        verify: bool = True,
        explain: bool = False,
        output: Target | None = None,
        **options: Any,
    ) -> Iterator[Extraction]:
        """Yields each document's `triples`. A document is a text, or has `text` and `entities`.

        Args:
          tagger: a token-classification model that finds entities, in place of what was taught.
          names: a file of names, a list of them, or a dict of name to type. They add to the
            entities that documents have taught, unless `only_names`.
          ignore_case: whether the names match in any letter case.
          types: from an entity type that is found to the taught one that it stands for.
          verify: whether the second reader checks each triple, if the model has one.
          explain: adds the `entities` that were found, and the pairs that were `turned_down`.
          output: a table with a row for each triple, or a graph: .graphml, .ttl or a folder.
        """
        from cl_jax.runtime.extraction import Extractor

        finding = self._finders.choose(
            tagger, names, types, ignore_case=ignore_case, only_names=only_names
        )
        pipeline = self._folder.pipeline(version)
        prediction.warn_of_scores(pipeline.version)
        extractor = Extractor(pipeline, finding, verify=verify, explain=explain)
        documents = readers.read_documents(data, ReadOptions.of(options))
        results = extractor.stream(documents, threshold, live=inputs.is_pipe(data))
        return extraction.written(results, output, data)

    # Measuring and advice

    def evaluate(
        self,
        data: Source,
        *,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        html: Target | None = None,
        raw: bool = False,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        ignore_case: bool = False,
        only_names: bool = False,
        types: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Evaluation:
        """Gives `accuracy`, `coverage` and `precision` in percent, and each class's figures.

        `html` gets them as one page. With `raw`, it finds the entities of annotated documents
        itself, as `extract` does: `f1` is then end to end, beside `entity_f1`.
        """
        from cl_jax.learner import measuring

        asked = AnswerOptions(abstain=abstain, threshold=threshold).checked()
        if raw:
            if html:
                raise UserError("--html has no page for --raw. Use --json.")
            finding = self._finders.choose(
                tagger, names, types, ignore_case=ignore_case, only_names=only_names
            )
            return measuring.evaluate_raw(
                self._folder, data, asked, version, finding, ReadOptions.of(options)
            )
        if tagger or names or types:
            raise UserError("--tagger, --names and --type are for --raw.")
        return measuring.evaluate(self._folder, data, asked, version, html, ReadOptions.of(options))

    def diff(
        self,
        data: Source,
        *,
        before: int | None = None,
        after: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        html: Target | None = None,
        **options: Any,
    ) -> Difference:
        """Says what changed on labelled rows: by default, from the version before to this one."""
        from cl_jax.learner import measuring

        asked = AnswerOptions(abstain=abstain, threshold=threshold).checked()
        return measuring.diff(
            self._folder, data, asked, before, after, html, ReadOptions.of(options)
        )

    def audit(
        self, data: Source | None = None, *, output: Target | None = None, **options: Any
    ) -> list[Advice]:
        """Lists taught rows that are probably mislabelled, the likeliest first.

        `data` holds the taught rows, if the model does not keep them. Classes that overlap are
        named in warnings. Once its labels are corrected, `output` can go to `relabel`.
        """
        from cl_jax.learner import advice

        return advice.audit(self._folder, data, output, ReadOptions.of(options))

    def suggest(
        self, data: Source, *, count: int = 50, output: Target | None = None, **options: Any
    ) -> list[Advice]:
        """Picks the `count` rows of unlabelled `data` whose labels would teach the most.

        Groups of rows that may be new classes are named in warnings. Once its labels are filled
        in, `output` can go to `learn`.
        """
        from cl_jax.learner import advice

        return advice.suggest(self._folder, data, count, output, ReadOptions.of(options))

    # Deploying

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        int8: bool = False,
        version: int | None = None,
        check: Source | None = None,
        **options: Any,
    ) -> Exported:
        """Writes a folder that predicts with only onnxruntime, tokenizers and numpy.

        It returns the export's `agreement` with the model: on the rows of `check`, or else on kept
        rows, or else on made-up ones.
        """
        from cl_jax.learner import export

        number = self._folder.store.find(version).number
        pipeline, reading = self._folder.pipeline(number), ReadOptions.of(options)
        prediction.warn_of_scores(pipeline.version)
        rows = [] if check is None else inputs.rows_to_check(check, reading, pipeline.version)
        return export.write(
            pipeline, number, Path(os.path.expanduser(folder)), int8=int8, rows=rows
        )

    def serve(
        self,
        *,
        port: int = 8000,
        host: str = "127.0.0.1",
        token: str | None = None,
        no_token: bool = False,
        allow_hosts: Sequence[str] = (),
        threads: int | None = None,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        ignore_case: bool = False,
        only_names: bool = False,
        types: Mapping[str, str] | None = None,
        label_studio: bool = False,
        teach: bool = False,
        ask: str | Function | None = None,
        ask_model: str | None = None,
    ) -> None:
        """Answers over HTTP until the process is told to stop. The folder may be an export.

        Args:
          host: one other than loopback needs a `token`, or `no_token=True`.
          allow_hosts: the names under which a proxy reaches a server that has no token.
          threads: how many cores an export may use.
          label_studio: whether to be an ML backend of Label Studio too.
          teach: whether its annotations, and the LLM's answers, become new versions.
          ask, ask_model: as for `stream`.
        """
        from cl_jax.learner import serving
        from cl_jax.runtime.server.access import Access

        serving.serve(
            self._folder,
            Access.checked(host, port, token, no_token=no_token, allow_hosts=allow_hosts),
            self._finders.choose(
                tagger, names, types, ignore_case=ignore_case, only_names=only_names
            ),
            threads=threads,
            label_studio=label_studio,
            teach=teach,
            ask=ask,
            ask_model=ask_model,
        )

    # Versions

    def info(self, version: int | None = None) -> Info:
        """Gives a version's settings and each class's row count, and the list of `versions`."""
        return history.info(self._folder, version)

    def rows(
        self, *, label: str | None = None, version: int | None = None, output: Target | None = None
    ) -> list[KeptRow]:
        """Lists the kept rows, or those of one class, or those that `llm:NAME` has labelled."""
        return history.rows(self._folder, label, version, output)

    def rollback(self, version: int | None = None) -> Outcome:
        """Makes a version current: by default, the one before. No version is deleted."""
        return history.rollback(self._folder, version)

    def prune(self, keep: int = 1) -> list[int]:
        """Deletes all but the current version and the `keep - 1` before it; returns the deleted."""
        return history.prune(self._folder, keep)
