"""When the encoder of a model of documents trains, and on which sentences.

Training makes every stored feature stale, so such a model keeps its rows and reads them again. A
row is marked as waiting from when it is taught something new until it has trained the encoder.
"""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from cl_jax.learner.kinds.documents.entities import WORD_STATES
from cl_jax.learner.kinds.documents.quadratic import TRAINED
from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.table import FEATURE, Row, Table

_WAITING = "waiting"
# Fewer new sentences wait for more. The rule learns from them at once.
FEWEST_SENTENCES = 32
# One sentence in so many never trains the encoder, so that scores are fitted on unseen ones.
_HELD_OUT = 10
_PROTECTED_SENTENCES = 200


def with_training(edit: Edit, encoder: Encoder) -> Edit:
    """If it trains, every row of the result lacks its features and is at hand."""
    table = _marked(edit.after.table, _WAITING, _with_news(edit))
    version, contexts = edit.after.replace(table=table), waiting_sentences(table)
    epochs = version.settings.method["epochs" if edit.before.state else "first_epochs"]
    if len(contexts) < FEWEST_SENTENCES or not epochs or edit.dry_run:
        return edit._replace(after=version)

    from cl_jax.learner.kinds.documents import examples  # Late: these need JAX.
    from cl_jax.learner.kinds.documents.training import Training
    from cl_jax.training import stored

    records, in_jax = table.by_digest(), cast(Any, encoder.in_jax)
    others = {table[digest].context for digest in table.having(TRAINED, table)} - contexts
    new, earlier = (
        examples.of(
            version, {d: r for d, r in records.items() if table[d].context in wanted}, encoder
        )
        for wanted in (contexts, set(sorted(others)[:_PROTECTED_SENTENCES]))
    )
    table = table.without_array(_WAITING, table)
    if not new:
        return edit._replace(after=version.replace(table=table))
    training = Training(in_jax, in_jax.trained(version), earlier)
    trained = training.run(new, epochs, np.random.default_rng(len(table)))
    table = _marked(table, TRAINED, [d for d, row in table.items() if row.context in contexts])
    table = table.without_array(FEATURE, table).without_array(WORD_STATES, table)
    version = version.replace(table=table, state=stored.flatten(trained, "weights"))
    # Nothing that was fitted to the old features may serve again.
    return edit._replace(after=version.replace(rule=type(version.rule)()), at_hand=records)


def waiting_sentences(table: Table) -> set[int]:
    """Gives their contexts."""
    return {table[digest].context for digest in table.having(_WAITING, table)}


def _with_news(edit: Edit) -> list[bytes]:
    """A class that was only renamed or forgotten is no news. An annotation taken back is."""

    def sources(row: Row) -> set[str]:
        return {fact.source for fact in row.facts}

    def has_news(digest: bytes, row: Row) -> bool:
        if (before := edit.before.table.get(digest)) is None:
            return True
        was_spoken_of = digest in edit.at_hand or sources(row) != sources(before)
        return was_spoken_of and row.verdict != before.verdict

    rows = edit.after.table.items()
    return [d for d, row in rows if row.context % _HELD_OUT and has_news(d, row)]


def _marked(table: Table, mark: str, digests: Iterable[bytes]) -> Table:
    return table.with_arrays(mark, ((digest, np.zeros(0, np.uint8)) for digest in digests))
