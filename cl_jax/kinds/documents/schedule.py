"""When the encoder of a model of documents trains, and on which sentences.

Training makes every stored feature stale, so each row keeps its text and is read again. A row is
marked once it has trained the encoder, and loses the mark when it is taught something new.
"""

import json
from collections.abc import Iterable
from typing import cast

import numpy as np

from cl_jax.kinds.documents import examples
from cl_jax.kinds.documents.encoder import DocumentsEncoder
from cl_jax.kinds.documents.entities import WORD_STATES
from cl_jax.kinds.documents.quadratic import TRAINED
from cl_jax.kinds.documents.training import Training
from cl_jax.kinds.kind import Edit
from cl_jax.methods.agckd_plus import AgckdPlus
from cl_jax.runtime.records.record import Record
from cl_jax.storage.table import FEATURE, Table
from cl_jax.training import stored

_TEXT = "text"
# Fewer new sentences wait for more. The rule learns from them at once.
_FEWEST_SENTENCES = 32
# One sentence in so many never trains the encoder, so that scores are fitted on unseen ones.
_HELD_OUT = 10
_PROTECTED_SENTENCES = 200


def with_training(edit: Edit, encoder: DocumentsEncoder) -> Edit:
    """If it trains, every row of the result lacks its arrays and is at hand."""
    version = edit.after.replace(table=_with_news(edit))
    table = version.table
    waiting = [d for d, row in table.items() if TRAINED not in row.arrays]
    waiting = [d for d in table.having(_TEXT, waiting) if table[d].context % _HELD_OUT]
    method = cast(AgckdPlus, encoder.method)
    epochs = method.epochs if version.state else method.first_epochs
    contexts = {table[digest].context for digest in waiting}
    if len(contexts) < _FEWEST_SENTENCES or not epochs:
        return edit._replace(after=version)

    records = taught_records(table)
    others = {table[digest].context for digest in table.having(TRAINED, table)} - contexts
    new, earlier = (
        examples.of(version, {d: r for d, r in records.items() if table[d].context in own}, encoder)
        for own in (contexts, set(sorted(others)[:_PROTECTED_SENTENCES]))
    )
    if not new:
        return edit._replace(after=version)
    training = Training(encoder, encoder.trained(version), earlier)
    trained = training.run(new, epochs, np.random.default_rng(len(table)))
    table = table.with_arrays(TRAINED, ((digest, np.zeros(0, np.uint8)) for digest in waiting))
    table = table.without_array(FEATURE, table).without_array(WORD_STATES, table)
    version = version.replace(table=table, state=stored.flatten(trained, "weights"))
    # Nothing that was fitted to the old features may serve again.
    return edit._replace(after=version.replace(rule=type(version.rule)()), at_hand=records)


def _with_news(edit: Edit) -> Table:
    before, table = edit.before.table, edit.after.table
    changed: Iterable[bytes] = (
        d
        for d in edit.at_hand
        if d in table and d in before and table[d].verdict != before[d].verdict
    )
    texts = (
        (digest, np.frombuffer(json.dumps([record.text, record.entities]).encode(), np.uint8))
        for digest, record in edit.lacking(_TEXT).items()
    )
    return table.without_array(TRAINED, changed).with_arrays(_TEXT, texts)


def taught_records(table: Table) -> dict[bytes, Record]:
    def record(digest: bytes) -> Record:
        text, spans = json.loads(table[digest].arrays[_TEXT].tobytes())
        return Record(text, spans and (tuple(spans[0]), tuple(spans[1])), "", None, "a taught row")

    return {digest: record(digest) for digest in table.having(_TEXT, table)}
