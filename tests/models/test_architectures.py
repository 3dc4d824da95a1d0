import jax
import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from cl_jax import Learner
from cl_jax.core.rows import Batch
from cl_jax.data import packing
from cl_jax.data.example import Example
from cl_jax.learner.translation import translate
from cl_jax.models import hub, network, pretrained
from cl_jax.runtime import export as runtime
from cl_jax.runtime.tokens.templates import Prompt, Template
from tests import encoders
from tests.helpers import TOPICS, assert_close, pair_rows, random_rows

ROWS = random_rows([9, 17, 4, 32, 12])
ROWS = ROWS.replace(tokens=np.maximum(ROWS.tokens, 5))  # transformers gives padding no position.


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: encoders.write(tmp_path_factory.mktemp(kind), kind) for kind in encoders.CONFIGS}


@pytest.mark.parametrize(
    ("kind", "pairs"),
    [*((kind, False) for kind in encoders.CONFIGS), ("mpnet", True), ("modernbert", True)],
)
def test_packed_outputs_and_gradients_and_the_export_match_transformers(
    folders, tmp_path, kind, pairs
):
    peer = transformers.AutoModel.from_pretrained(folders[kind]).eval()
    alone = (
        torch.tensor(ROWS.tokens[[n], :length]).long() for n, length in enumerate(ROWS.lengths)
    )
    states = [peer(tokens).last_hidden_state[0] for tokens in alone]
    expected = torch.stack(
        [x[at] if pairs else x.mean(0) for x, at in zip(states, ROWS.readout, strict=True)]
    )
    (expected**3).sum().backward()

    model = pretrained.load(folders[kind], pairs, 64)
    params, batch = model.init(0, ROWS, None), model.training_batch(ROWS, range(5), 5, 1)

    def loss(params):
        features = model.features(params, batch, None, None)[0, np.argsort(batch.rows[0])]
        return (features**3).sum(), features

    grads, ours = jax.jit(jax.grad(loss, has_aux=True))(params)
    np.testing.assert_allclose(ours, expected.detach(), atol=3e-5)
    theirs = {
        name: own.grad.numpy() for name, own in peer.named_parameters() if own.grad is not None
    }
    architecture = model.blueprint.architecture
    for name, own in architecture.embedding_weights(theirs.get).items():
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=5e-3, rtol=1e-3), grads[name], own
        )
    middle = jax.tree.map(lambda stack: stack[1], grads["layers"])
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3),
        middle,
        architecture.layer_weights(theirs.get, 1),
    )

    unpacked = packing.one_per_pack(ROWS, range(5), 5, 1)._asdict()
    del unpacked["states"], unpacked["grid"]
    rows, length = jax.export.symbolic_shape("rows, length")
    inputs = {
        name: jax.ShapeDtypeStruct(
            (rows, *(length if n == 32 else n for n in x.shape[1:])), x.dtype
        )
        for name, x in unpacked.items()
    }
    translate.save(
        lambda own, **batch: {"y": model.unrolled().features(own, Batch(**batch), None, None)},
        network.unstacked(params),
        inputs,
        tmp_path / "a.onnx",
    )
    (exported,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, unpacked)
    np.testing.assert_allclose(exported[:, 0], expected.detach(), atol=3e-5)


@pytest.mark.parametrize("kind", encoders.CONFIGS)
def test_prompts_have_the_tokenizers_own_tokens_and_literal_ones_stay_text(folders, kind):
    library, tokenizer = (
        transformers.AutoTokenizer.from_pretrained(folders[kind]),
        hub.load_tokenizer(folders[kind]),
    )
    template = Template(Prompt("{head} [MASK] {tail} wordt [SEP] {sentence}"), tokenizer)
    (row,) = template.rows([Example("topica worda topicb", 0, ((0, 6), (13, 19)))], 64)
    parts = "topica", " topicb wordt", "topica worda topicb"
    head, tail, sentence = library(list(parts), add_special_tokens=False)["input_ids"]
    start, mask, end = library.cls_token_id, library.mask_token_id, library.sep_token_id
    assert row.tokens == [start, *head, mask, *tail, end, *sentence, end]
    assert row.tokens[row.readout] == mask and len(set(tokenizer.special.markers)) == 4

    (plain,) = template.rows([Example(f"worda {library.mask_token} {library.sep_token}", 0)], 64)
    assert len(plain.tokens) > 7 and not {start, mask, end} & {*plain.tokens[1:-1]}


@pytest.mark.slow
def test_modernbert_trains_with_gradient_correction_and_is_exported(folders, tmp_path):
    model = Learner(tmp_path / "model", encoder=folders["modernbert"], method="agckd_plus")
    for topics in (TOPICS[:2], TOPICS[2:4]):
        model.learn(pair_rows(topics), settings={"learning_rate": 1e-3})
    first, last = (
        model._folder.version(n).state["weights.last_layer.ffn_in.kernel"] for n in (1, 2)
    )
    test = pair_rows(TOPICS[:4], seed=1)
    assert np.abs(first - last).max() > 1e-4
    assert model.evaluate(test, abstain=False)["accuracy"] >= 75
    model.export(tmp_path / "export")
    assert_close(runtime.load(tmp_path / "export").predict(test), model.predict(test))
