"""The lowest threshold that keeps a precision with a stated confidence.

This is Learn-then-Test (Angelopoulos et al. 2021) with a fixed sequence. Thresholds are tried from
strict to lenient, each by an exact binomial test, and the search ends at the first that fails. A
false promise needs the first threshold that is too lenient to pass, so its chance is at most
1 - confidence however many are tried. That assumes two things: later rows are drawn like these, and
a lower score never means a better chance of being right.

MAPIE's controller shares the confidence among all its thresholds, and on a few hundred rows it
then seldom finds one.
"""

import math

import numpy as np
import scipy

# The search starts near the size at which a few errors are already allowed, but not far down.
_LARGEST_STARTING_SHARE = 0.2


def rows_needed(precision: float, confidence: float, errors: int = 0) -> int:
    """Says how many answered rows show a precision if so many of them are wrong."""
    rows = max(math.ceil(errors / (1 - precision)), errors + 1)
    while not _passes(rows, errors, precision, confidence):
        rows += 1
    return rows


def threshold(
    scores: np.ndarray, is_right: np.ndarray, precision: float, confidence: float
) -> float | None:
    """Takes each row's score, and whether its best label is right. None if no threshold passes."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    rising = -ranked
    errors_among_first = np.cumsum(~is_right[order])
    found = None
    for size in _sizes_to_try(len(ranked), precision, confidence):
        candidate = ranked[size - 1]
        answered = int(np.searchsorted(rising, -candidate, "right"))  # With any that are tied.
        if not _passes(answered, int(errors_among_first[answered - 1]), precision, confidence):
            break
        found = float(candidate)
    return found


def interval(hits: int, rows: int, confidence: float = 0.95) -> tuple[float, float]:
    """Gives the exact (Clopper-Pearson) interval of a share."""
    tail = (1 - confidence) / 2
    low = scipy.special.betaincinv(hits, rows - hits + 1, tail) if hits else 0.0
    high = scipy.special.betaincinv(hits + 1, rows - hits, 1 - tail) if hits < rows else 1.0
    return float(low), float(high)


def confidence_of_drop(broke: int, mended: int) -> float:
    """Says in percent how sure it is that breaking is likelier than mending, by a sign test."""
    return round(100 * (1 - float(scipy.special.bdtr(mended, broke + mended, 0.5))), 2)


def _passes(rows: int, errors: int, precision: float, confidence: float) -> bool:
    """Tests whether so few errors would be a surprise at just the asked precision."""
    return bool(scipy.special.bdtr(errors, rows, 1 - precision) <= 1 - confidence)


def _sizes_to_try(rows: int, precision: float, confidence: float) -> list[int]:
    """Lists the counts of answered rows at which one more error is allowed, and then all rows.

    A test between two of these could only fail sooner. No label decides this list.
    """
    errors = np.arange(math.floor(rows * (1 - precision)) + 1)
    # For each count of errors, bisects for the fewest rows that pass with it.
    low, high = errors.copy(), np.full(len(errors), rows + 1)
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        passes = scipy.special.bdtr(errors, middle, 1 - precision) <= 1 - confidence
        low, high = (
            np.where(passes, low, np.minimum(middle, high - 1)),
            np.where(passes, middle, high),
        )
    sizes = high[high <= rows].tolist()
    start = min(_LARGEST_STARTING_SHARE * rows, 0.2 * math.sqrt(rows) / (1 - precision))
    skipped = max(sum(size <= start for size in sizes) - 1, 0)
    return [*sizes[skipped:], rows] if sizes else []
