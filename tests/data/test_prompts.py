import types

import numpy as np
import pytest

from cl_jax.data import prompts
from cl_jax.data.benchmarks import demo
from cl_jax.data.example import Example
from cl_jax.models import hub
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.tokens.templates import Prompt, Template
from cl_jax.runtime.tokens.tokenizer import OffsetlessTokenizer


@pytest.fixture(scope="module")
def words(encoder):
    tokenizer = hub.load_tokenizer(encoder)

    def words(text, entities=None, max_length=32, **options):
        spans = entities and tuple((text.index(e), text.index(e) + len(e)) for e in entities)
        example = Example(text, 0, spans, origin="file, line 3")
        rows = prompts.tokenize([example], Template(Prompt(**options), tokenizer), max_length)
        tokens = map(tokenizer.backend.id_to_token, rows.tokens[0, : rows.lengths[0]].tolist())
        return " ".join(tokens), rows

    return words


def test_the_prompt_is_read_at_its_mask(words):
    text, rows = words("topicb worda topica wordb", ("topica wordb", "topicb"), token_types=True)
    assert text == "[CLS] topica wordb [MASK] topicb [SEP] topicb worda topica wordb [SEP]"
    assert (rows.readout[0], rows.type_start[0]) == (3, 6)
    assert rows.entities[0].tolist() == [[8, 10], [6, 7]]


def test_truncation_keeps_the_prompt_and_both_entities(words):
    sentence = "worda " * 30 + "wordb topica wordc " + "wordd " * 30 + "worde topicb wordf wordg"
    text, rows = words(sentence, ("topica", "topicb"), max_length=12)
    assert rows.entities[0].tolist() == [[6, 7], [9, 10]]
    assert text == "[CLS] topica [MASK] topicb [SEP] wordb topica wordc worde topicb wordf [SEP]"


def test_entities_that_cannot_fit_are_an_error(words):
    with pytest.raises(UserError, match=r"file, line 3: .*max_length.* by at least 2"):
        words("topica worda topicb", ("topica worda", "topicb"), max_length=8)


def test_plain_text_is_cut_and_a_literal_mask_is_text(words):
    assert words("worda [MASK] wordb wordc wordd", max_length=7)[0] == (
        "[CLS] worda [ mask ] wordb [SEP]"
    )


def test_the_demo_marks_two_entities_and_shares_no_sentence_between_splits():
    benchmark = demo.load(5)
    assert len({example.text for example in [*benchmark.train, *benchmark.test]}) == 120
    example = benchmark.train[1]
    assert [example.text[slice(*span)] for span in example.entities] == ["Owen Tarrow", "Glasgow"]


def test_another_template(words):
    options = {"template": "{sentence} [SEP] {head} [MASK] {tail} wordt", "token_types": True}
    text, rows = words("wordb topica worda topicb wordc", ("topica", "topicb"), 11, **options)
    assert text == "[CLS] wordb topica worda topicb [SEP] topica [MASK] topicb wordt [SEP]"
    assert (rows.readout[0], rows.type_start[0]) == (7, 6)
    assert rows.entities[0].tolist() == [[2, 3], [4, 5]]
    with pytest.raises(UserError, match=r"needs one {sentence} and one \[MASK]"):
        Prompt("{head} {tail} {sentence}")


def test_markers_surround_entities_that_touch(words):
    options = {"template": "[MASK] {sentence}", "marked": True}
    text, rows = words("topicb topica wordb worda", ("topica wordb", "topicb"), 10, **options)
    assert text == "[CLS] [MASK] [unused2] topicb [unused3] [unused0] topica wordb [unused1] [SEP]"
    assert rows.entities[0].tolist() == [[6, 8], [3, 4]]


def test_without_offsets_an_export_builds_the_same_rows(encoder):
    usual = hub.load_tokenizer(encoder)

    class Compiled:  # As in tokenizers 1.
        def __getattr__(self, name):
            return getattr(usual.backend, name)

        def encode(self, text, add_special_tokens, encode_special_tokens):
            return usual.backend.encode(text, add_special_tokens=add_special_tokens)

    other = OffsetlessTokenizer(types.SimpleNamespace(compile=Compiled), usual.special)
    pair = Example("worda [topica wordb] topicb", 0, ((7, 19), (21, 27)))
    examples = [pair, Example("\u0e01\u0e02 [", 0), Example("[MASK] worda", 0)]
    rows = [Template(Prompt(), own).rows(examples, 32) for own in (usual, other)]
    np.testing.assert_equal(*rows)
