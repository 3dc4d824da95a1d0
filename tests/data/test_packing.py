import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cl_jax.data import packing
from tests.helpers import random_rows


def unpack(batch):
    for pack, slot in np.argwhere(batch.rows >= 0):
        tokens = batch.tokens[pack][batch.slots[pack] == slot]
        yield batch.rows[pack, slot], tokens.tolist(), batch.tokens[pack, batch.readout[pack, slot]]


def originals(rows):
    return [
        (i, rows.tokens[i, :length].tolist(), rows.tokens[i, rows.readout[i]])
        for i, length in enumerate(rows.lengths)
    ]


@given(st.lists(st.integers(1, 32), max_size=60), st.integers(1, 4), st.integers(1, 6))
def test_inference_batches_have_one_shape_and_hold_each_row_once(lengths, packs, slots):
    rows = random_rows(lengths)
    batches = list(packing.pack_for_inference(rows, packs, slots))
    assert {(b.tokens.shape, b.rows.shape) for b in batches} == {((packs, 32), (packs, slots))}
    assert sorted(row for batch in batches for row in unpack(batch)) == originals(rows)


@given(st.lists(st.integers(1, 32), min_size=1, max_size=20), st.integers(0, 3), st.integers(1, 8))
def test_a_training_batch_holds_each_row_once_and_splits_evenly(lengths, spare, shards):
    rows = random_rows(lengths)
    batch = packing.pack_for_training(rows, range(len(rows)), len(rows) + spare, shards)
    assert len(batch.tokens) % shards == 0
    assert sorted(unpack(batch)) == originals(rows)


def test_inference_wastes_under_two_percent_on_sentence_lengths():
    lengths = np.random.default_rng(0).normal(39, 9, 2000).clip(12, 90).astype(int)
    batches = packing.pack_for_inference(random_rows(lengths, max_length=128), 8, 8)
    assert lengths.sum() / sum(batch.tokens.size for batch in batches) > 0.98


@given(st.lists(st.integers(2, 32), min_size=1, max_size=6), st.integers(3, 12))
def test_windows_hold_each_token_once_between_the_rows_own_ends(lengths, size):
    rows = random_rows(lengths)
    pieces, firsts = packing.windows(rows, size)
    assert pieces.lengths.max() <= size
    for row, own in enumerate(np.split(np.arange(len(pieces)), firsts[1:])):
        whole = rows.tokens[row, : lengths[row]].tolist()
        parts = [pieces.tokens[index, : pieces.lengths[index]].tolist() for index in own]
        assert {(part[0], part[-1]) for part in parts} == {(whole[0], whole[-1])}
        assert [token for part in parts for token in part[1:-1]] == whole[1:-1]


def test_training_batches_of_sixteen_sentences_waste_under_a_sixteenth():
    lengths = np.random.default_rng(0).normal(35, 8, 320).clip(12, 90).astype(int)
    rows = random_rows(lengths, max_length=128)
    batches = [packing.pack_for_training(rows, range(i, i + 16), 16, 1) for i in range(0, 320, 16)]
    assert lengths.sum() / sum(batch.tokens.size for batch in batches) > 15 / 16
