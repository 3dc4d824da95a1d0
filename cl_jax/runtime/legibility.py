"""Telling the user when an encoder cannot read their texts well."""

from collections.abc import Sequence

from .errors import warn
from .records.record import Record

# So large a share of rows must be hard to read before it matters.
HARD_TO_READ_SHARE = 0.2


def warn_if_hard_to_read(records: Sequence[Record], is_hard: Sequence[bool]) -> bool:
    """Warns if the encoder could not read many of the rows well, and says whether it did."""
    hard = [record for record, flag in zip(records, is_hard, strict=True) if flag]
    if not hard or len(hard) < HARD_TO_READ_SHARE * len(records):
        return False
    warn(
        f"In {len(hard):,} of {len(records):,} rows, much of the text is unknown to the encoder or "
        f"is cut into single letters; see {hard[0].origin}. For other languages, teach with "
        "--encoder multilingual, or move a model to it with `cl-jax migrate`."
    )
    return True
