"""What does not change a text's meaning does not change its answer."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from cl_jax import Learner, UserError
from cl_jax.runtime import courtesy, export, markup, passages
from cl_jax.runtime.layout import Role
from cl_jax.runtime.network import OnnxNetwork
from cl_jax.runtime.records import parsing
from cl_jax.runtime.records.record import Record
from tests.helpers import FILLER, TOPICS, assert_close, text_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*one edit")
ASKED = "Where is my card?"
OLD = "Your loan is approved."


def of_role(text, *roles):
    return " ".join(passage.text for passage in passages.read(text) if passage.role in roles)


@pytest.mark.parametrize(
    "text",
    [
        f"Hi,\n{ASKED}\n\nOn 3 May 2024 at 10:02, Bo wrote:\n> {OLD}",
        f"Am 03.05.24 um 10:02 schrieb Bo:\n> {OLD}\n\n{ASKED}",
        f"{ASKED}\n-- \nAnn Lee\nCards Ltd\n\nLe 3 mai, <bo@example.org> a écrit :\n\n{OLD}",
        f"Where is\nmy card?\r\n\r\nVon: bo@example.org\r\nAn: a@example.org\r\n\r\n{OLD}",
        f"<style>p {{}}</style><p>Where is <b>my</b>\ncard&#63;</p><blockquote>{OLD}</blockquote>",
        f"Agent: {OLD}\nCustomer: {ASKED}",
    ],
    ids=range(6),
)
def test_layout_tells_the_senders_words_from_those_of_others(text):
    assert of_role(text, Role.OWN) == ASKED
    assert of_role(text, Role.QUOTED, Role.ANSWERED) == OLD


@pytest.mark.parametrize(
    "line",
    [
        "My 2024 invoice shows 19.99 twice:",
        "Cancel my order please,",
        "I was charged at 10:30 and saw: \nmy card is blocked",
        "Date: 3 May\nEmail: ann@example.org\nMessage: My card was stolen.",
    ],
)
def test_a_request_is_not_taken_for_layout(line):
    assert line.split(": ")[-1].strip() in of_role(f"Hi,\n{line}\n\nCheers\nAnn", Role.OWN)


@pytest.mark.parametrize(
    "text",
    [
        "is 3 < 5 > 2?",
        "My <div> and <span> tags vanish",
        "a <script> fails",
        "<see the note>",
        "handlers[i](request_id) gives 2**10",
        'Error in <Button label="Refund me"> here',
        "I use <!-- and then --> here",
        "?!",
    ],
)
def test_what_is_not_surely_markup_stays(text):
    assert markup.plain_text(text) == text


PIECES = ["\n", "\n\n", "\n> ", "\n-- \n", ",\n", ": ", ". ", " < ", " > ", " (", ") ", "\n### "]
PIECES += ["\nFrom: ", "\nAgent: ", "\n- [ ] ", "\nOn 3 May at 10:02, Bo wrote:\n", " ", " ", " "]


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12), st.randoms())
def test_every_word_of_a_plain_text_reaches_the_encoder(base, pieces, random):
    words = (TOPICS + FILLER)[: len(pieces)]
    cased = [random.choice([word, word.title()]) for word in words]
    text = "".join(piece + word for piece, word in zip(pieces, cased, strict=True))
    answering, read, run = base._folder.pipeline(), set(), OnnxNetwork.run

    def watched(network, rows):
        read.update(token for row in rows for token in row.tokens)
        return run(network, rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxNetwork, "run", watched)
        for encode in (answering.features, answering.assess):  # As taught, and as asked.
            read.clear()
            encode([Record.of_text(text)])
            assert set(map(answering.template.tokenizer.backend.token_to_id, words)) <= read


def wrapped(text):
    return f"wordb,\n\n{text}\n\n-- \ntopicc topicc\n\n> topicd topicd topicd"


def labels(model, texts):
    return [answer["label"] for answer in model.predict(texts)]


def test_a_model_of_emails_learns_and_answers_from_the_request(new, tmp_path):
    rows, (texts, gold) = text_rows(TOPICS[:4]), zip(*text_rows(TOPICS[:3], seed=3), strict=True)
    mails, asked = [(wrapped(text), label) for text, label in rows], list(map(wrapped, texts))
    model, bare = new("mails"), new("bare", rows)
    model.learn(mails, email=True, keep_rows=True)
    for taught in (model, bare):
        assert labels(taught, asked) == labels(taught, texts) == list(gold)
    assert labels(model, [f"FYI\n\n> {texts[0]}"]) == ["topica"]
    with pytest.raises(UserError, match="started without --email"):
        bare.learn(mails, email=True)

    assert not model.audit()
    assert Learner(tmp_path / "mails").forget(rows=[mails[0][0]])["rows"] == len(rows) - 1
    model.export(tmp_path / "export")
    assert_close(export.load(tmp_path / "export").predict(asked), model.predict(asked), 1e-3)


def test_near_copies_weigh_as_one_row_and_are_held_out_together(new):
    rows = text_rows(TOPICS[:3]) + [(text, "twin") for text, _ in text_rows(["topica"], seed=5)]
    copies = [
        (f"{text.upper() if n % 2 else text} [#4821{n}{row}]", label)
        for row, (text, label) in enumerate(rows)
        for n in range(3)
    ]
    once, thrice = new("once"), new("thrice")
    assert thrice.learn(copies)["held_out"]["rows"] == once.learn(rows)["held_out"]["rows"]
    test = parsing.of_objects(text_rows(TOPICS[:3], seed=2), "row")
    found = (model._folder.pipeline().assess(test).scores for model in (once, thrice))
    np.testing.assert_allclose(*found, atol=0.05)


def test_a_line_that_taught_rows_share_says_nothing_of_what_is_familiar(new):
    preamble = "topice topicf topice topicf worda wordb wordc."
    model = new("form", [(f"{preamble}\n{text}", label) for text, label in text_rows(TOPICS[:3])])
    texts, gold = zip(*text_rows(TOPICS[:3], seed=3), strict=True)
    assert labels(model, texts) == list(gold)


def test_a_request_beats_thanks_even_where_that_is_a_class(new, monkeypatch):
    (request, _), (thanks, _) = text_rows(TOPICS[:2], 1, seed=4)[0], text_rows(["topicb"])[0]
    monkeypatch.setattr(courtesy, "PHRASES", [thanks, *FILLER[:4]])
    model = new("polite", text_rows(TOPICS[:3]))
    assert labels(model, [f"{request}\n\n{thanks}"]) == ["topica"]


@pytest.mark.parametrize(
    "texts",
    [
        ("काम", "कौम"),
        ("C++ bug", "C# bug"),
        ("Help\nSubject: Card Stolen", "Help\nSubject: New Pin"),
    ],
)
def test_different_texts_are_no_copies(texts):
    assert len({passages.group(Record.of_text(text)) for text in texts}) == 2
