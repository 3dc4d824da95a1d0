"""Rows to batches of a few fixed shapes, with as little padding as possible."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from cl_jax.core.rows import Batch, Rows
from cl_jax.runtime.tokens.windows import windows as windows_of

# Attention costs the square of a pack's length, so a large training batch takes several packs.
_TRAINING_SLOTS = 8
# Each length costs seconds of compiling, so they lie close only where five sentences mostly fall.
_LENGTHS = (32, 64, 96, 128, 192, 224, 256)
_TRAINING_LENGTHS = sorted((*_LENGTHS, 208, 288, 320))  # The last two are where eight fall.
# Rows that fill at least half of a grid this wide are attended one by one.
_GRID_WIDTH = 64


def lay_out(rows: Rows, packs: Sequence[Sequence[int]], length: int, slots: int) -> Batch:
    """Writes the rows that each pack lists end to end, into `length` tokens."""
    placed = np.full((len(packs), slots), -1, np.int32)
    for offsets, members in zip(placed, packs, strict=True):
        offsets[: len(members)] = members
    pack, slot = np.nonzero(real := placed >= 0)
    chosen, sizes = placed[real], np.zeros_like(placed)
    sizes[real] = lengths = rows.lengths[chosen]
    starts = (sizes.cumsum(axis=1) - sizes)[real]
    owner = np.repeat(np.arange(len(chosen)), lengths)  # Of each real token.
    position = np.arange(len(owner)) - (lengths.cumsum() - lengths)[owner]

    def by_token(values: np.ndarray, padding: int = 0) -> np.ndarray:
        laid = np.full((len(packs), length), padding, np.int32)
        laid[pack[owner], starts[owner] + position] = values
        return laid

    def by_slot(values: np.ndarray) -> np.ndarray:
        laid = np.zeros((*placed.shape, *values.shape[1:]), np.int32)
        laid[real] = values
        return laid

    return Batch(
        tokens=by_token(rows.tokens[chosen[owner], position]),
        positions=by_token(position),
        types=by_token(position >= rows.type_start[chosen[owner]]),
        slots=by_token(slot[owner], padding=-1),
        readout=by_slot(starts + rows.readout[chosen]),
        entities=by_slot(starts[:, None, None] + rows.entities[chosen]),
        rows=placed,
    )


def places(batch: Batch) -> Iterator[tuple[int, int, int]]:
    """Yields each row's number, its pack, and the token there that it is read out from."""
    for pack, slot in zip(*np.nonzero(batch.rows >= 0), strict=True):
        yield int(batch.rows[pack, slot]), int(pack), int(batch.readout[pack, slot])


def one_per_pack(
    rows: Rows, members: Sequence[int], size: int, shards: int, length: int | None = None
) -> Batch:
    """An ordinary padded batch. Weightless rows at its end fill it to a multiple of `shards`."""
    packs: list[list[int]] = [[] for _ in range(_round_up(size, shards))]
    packs[: len(members)] = [[row] for row in members]
    return lay_out(rows, packs, length or rows.tokens.shape[1], slots=1)


def pack_for_training(rows: Rows, members: Sequence[int], size: int, shards: int) -> Batch:
    """One batch of up to `size` rows, spread evenly over packs whose count `shards` divides."""
    packs: list[list[int]] = [[] for _ in range(_round_up(size / _TRAINING_SLOTS, shards))]
    slots = math.ceil(size / len(packs))

    def filled(pack: list[int]) -> int:
        return int(rows.lengths[pack].sum())

    for row in sorted(members, key=lambda row: -rows.lengths[row]):
        min((pack for pack in packs if len(pack) < slots), key=filled).append(row)
    length = _bucket(max(map(filled, packs)), _TRAINING_LENGTHS)
    if 2 * length <= slots * _GRID_WIDTH:
        return lay_out(rows, packs, length, slots)
    if rows.lengths[list(members)].max(initial=0) <= _GRID_WIDTH:
        return _with_grid(lay_out(rows, packs, length, slots))
    # Few batches have a row that is too long for the grid, so they share fewer lengths.
    return lay_out(rows, packs, max(length, _LENGTHS[-1]) if length > 128 else length, slots)


def _with_grid(batch: Batch) -> Batch:
    grid = np.full((*batch.rows.shape, _GRID_WIDTH), -1, np.int32)
    pack, place = np.nonzero(batch.slots >= 0)
    grid[pack, batch.slots[pack, place], batch.positions[pack, place]] = place
    return batch._replace(grid=grid)


def pack_for_inference(rows: Rows, packs: int, slots: int) -> Iterator[Batch]:
    """All rows, in at least one batch of `packs` packs as long as the rows' maximum length."""
    length = rows.tokens.shape[1]
    filled = _fill_packs(rows.lengths, length, slots)
    filled += [[]] * (_round_up(max(len(filled), 1), packs) - len(filled))
    for start in range(0, len(filled), packs):
        yield lay_out(rows, filled[start : start + packs], length, slots)


def pack_to_fit(rows: Rows, length: int, slots: int, counts: Sequence[int]) -> Iterator[Batch]:
    """All rows, in batches of any of these `counts` of packs: few batches, and few empty packs."""
    filled = _fill_packs(rows.lengths, length, slots)
    while filled:
        count = max((n for n in counts if 3 * n <= 4 * len(filled)), default=min(counts))
        yield lay_out(rows, (filled[:count] + [[]] * count)[:count], length, slots)
        del filled[:count]


def windows(rows: Rows, size: int, lead: int = 1) -> tuple[Rows, np.ndarray]:
    """Each row's `windows`, in order, and the index of each row's first."""
    long = {
        row: windows_of(rows.tokens[row, : rows.lengths[row]].tolist(), size, lead)
        for row in np.flatnonzero(rows.lengths > size)
    }
    counts = np.ones(len(rows), int)
    counts[list(long)] = list(map(len, long.values()))
    owners, firsts = np.repeat(np.arange(len(rows)), counts), counts.cumsum() - counts
    pieces = dataclasses.replace(rows, tokens=rows.tokens[:, :size])[owners]
    for row, parts in long.items():
        for index, part in enumerate(parts, firsts[row]):
            pieces.tokens[index], pieces.lengths[index] = (
                np.pad(part, (0, size - len(part))),
                len(part),
            )
    return pieces, firsts


def _fill_packs(lengths: np.ndarray, capacity: int, slots: int) -> list[list[int]]:
    """Bin packing over the histogram of lengths, in time linear in the number of rows.

    A pack opens with the longest row left. It then takes the commonest length until one row, or
    two, can fill it exactly: drawing on the commonest keeps every length in stock to the end.
    """
    stock = np.bincount(lengths, minlength=capacity + 1)
    by_length = np.split(np.argsort(lengths, kind="stable"), stock.cumsum()[:-1])
    packs = []
    while stock.any():
        pack, room, length = [], capacity, np.flatnonzero(stock)[-1]
        for used in itertools.count(1):
            stock[length] -= 1
            pack.append(int(by_length[length][stock[length]]))
            room -= length
            fitting = stock[: room + 1]
            if used == slots or not fitting.any():
                break
            pairs = np.minimum(fitting, fitting[::-1])
            length = room if fitting[room] else (pairs if pairs.any() else fitting).argmax()
        packs.append(pack)
    return packs


def _bucket(length: int, table: Sequence[int]) -> int:
    """The pack length for `length` tokens. Past the table there are two lengths an octave."""
    fitting = (known for known in table if known >= length)
    return next(fitting, None) or _round_up(length, 2 ** ((length - 1).bit_length() - 2))


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
