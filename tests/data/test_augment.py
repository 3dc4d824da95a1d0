import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.data import augment


def tokens(rows):
    return [own[:length].tolist() for own, length in zip(rows.tokens, rows.lengths, strict=True)]


def prompt(length=16):
    """`[CLS] 7 [MASK] 8 7 [SEP] 9 8 7 7 [SEP]`, whose head 7 is also inside its tail."""
    row = [2, 7, 4, 8, 7, 3, 9, 8, 7, 7, 3]
    return Rows.from_tokens([row], 0, length, 2, 6, [[9, 10], [7, 9]])


def test_an_entity_is_replaced_in_the_prompt_too_and_the_marks_move():
    donor = Rows.from_tokens([[5, 6, 1]], 0, 16, entities=[[0, 2], [2, 3]])
    new = augment.with_entities(prompt(), augment.HEAD, donor)
    assert tokens(new) == [[2, 5, 6, 4, 8, 7, 3, 9, 8, 7, 5, 6, 3]]
    assert (new.readout, new.type_start, new.entities.tolist()) == (3, 7, [[[10, 12], [8, 10]]])
    assert tokens(augment.with_entities(prompt(), augment.TAIL, donor)) == [
        [2, 7, 4, 1, 3, 9, 1, 7, 3]
    ]
    assert tokens(augment.with_entities(prompt(12), augment.HEAD, donor)) == tokens(prompt())


def test_another_sentence_joins_after_and_before_without_its_markers():
    rows = Rows.from_tokens([[2, 20, 7, 21, 22, 8, 23, 3]] * 2, 0, 12, 0, 12, [[2, 3], [5, 6]])
    new = augment.joined(rows, rows)
    assert tokens(new) == [[2, 20, 7, 21, 22, 8, 23, 7, 8, 3], [2, 7, 8, 20, 7, 21, 22, 8, 23, 3]]
    np.testing.assert_array_equal(new.entities, [[[2, 3], [5, 6]], [[4, 5], [7, 8]]])
    assert new.type_start.tolist() == [12, 12] and not new.readout.any()
