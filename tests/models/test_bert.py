import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cl_jax.data import packing
from cl_jax.models import pretrained
from cl_jax.models.features import Features
from cl_jax.runtime.errors import UserError
from tests.helpers import random_rows

ROWS = random_rows([9, 17, 4, 32, 12])
KERNELS = {
    "query": "attention.self.query",
    "ffn_in": "intermediate.dense",
    "ffn_out": "output.dense",
}


def load(folder, pooling="readout", **options):
    model = pretrained.load(folder, pooling == "readout", 64, **options)
    return model, model.init(0, ROWS, None)


def in_row_order(values, batch):
    """`[..., packs, slots, d] -> [..., rows, d]`."""
    flat = values.reshape(*values.shape[:-3], -1, values.shape[-1])
    return flat[..., np.argsort(batch.rows.ravel())[-len(ROWS) :], :]


def features(model, params, batch, key=None):
    return in_row_order(jax.jit(model.features)(params, batch, key, None), batch)


@pytest.mark.parametrize("pooling", ["readout", "mean"])
def test_outputs_gradients_and_kernel_inputs_match_pytorch(encoder, pooling):
    torch = pytest.importorskip("torch")
    import transformers

    peer = transformers.BertModel.from_pretrained(encoder, add_pooling_layer=False).eval()
    positions = np.arange(32)
    mask = torch.tensor(positions < ROWS.lengths[:, None])

    def pool(x):
        if pooling == "readout":
            return x[range(len(ROWS)), ROWS.readout.tolist()]
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    seen = {}
    for module in peer.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda m, args: seen.update({m: pool(args[0])}))
    types = torch.tensor(positions >= ROWS.type_start[:, None]).long()
    expected = pool(peer(torch.tensor(ROWS.tokens).long(), mask, types).last_hidden_state)
    (expected**3).sum().backward()

    model, params = load(encoder, pooling=pooling)
    batch = model.training_batch(ROWS, range(5), 5, 1)
    np.testing.assert_allclose(features(model, params, batch), expected.detach(), atol=2e-5)
    grads = jax.grad(lambda p: (features(model, p, batch) ** 3).sum())(params)
    inputs = model.kernel_inputs(params, batch, None)

    def of_layer(tree, name, index):
        kernels = (tree[part][name]["kernel"] for part in ("layers", "last_layer"))
        return [*next(kernels), next(kernels)][index]

    for index, layer in enumerate(peer.encoder.layer):
        for ours, theirs in KERNELS.items():
            dense = layer.get_submodule(theirs)
            np.testing.assert_allclose(of_layer(grads, ours, index), dense.weight.grad.T, atol=1e-3)
            recorded = in_row_order(of_layer(inputs, ours, index), batch)
            np.testing.assert_allclose(recorded, seen[dense].detach(), atol=2e-5)
    words = peer.embeddings.word_embeddings.weight.grad
    np.testing.assert_allclose(grads["words"]["embedding"], words, atol=2e-3)


@pytest.mark.parametrize("pooling", ["readout", "mean"])
def test_packed_rows_match_unpacked(encoder, pooling):
    model, params = load(encoder, pooling=pooling)
    unpacked = features(model, params, packing.one_per_pack(ROWS, range(5), 5, 1))
    (for_inference,) = model.inference_batches(ROWS, 1)
    for batch in (for_inference, *(model.training_batch(ROWS, range(5), 5, n) for n in (1, 4))):
        np.testing.assert_allclose(features(model, params, batch), unpacked, atol=1e-5)


@pytest.mark.parametrize(("pooling", "size", "shards"), [("readout", 5, 1), ("mean", 6, 2)])
def test_attention_in_a_grid_gives_the_features_and_gradients_of_the_pack(
    encoder, pooling, size, shards
):
    model, params = load(encoder, pooling=pooling)
    rows = random_rows([64, 37, 20, 51, 45], max_length=64)
    batch = model.training_batch(rows, range(5), size, shards)
    assert batch.grid is not None

    def results(batch):
        def loss(params):
            own = in_row_order(model.features(params, batch, None, None), batch)
            return (own**3).mean(), own

        return jax.jit(jax.grad(loss, has_aux=True))(params)

    in_grid, in_pack = results(batch), results(batch._replace(grid=None))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), in_grid, in_pack)


def test_bfloat16_products_give_close_float32_features(encoder):
    batch = packing.one_per_pack(ROWS, range(5), 5, 1)
    exact, rounded = (features(*load(encoder, dtype=t), batch) for t in (jnp.float32, jnp.bfloat16))
    assert rounded.dtype == jnp.float32
    assert 1e-4 < np.abs(exact - rounded).max() < 0.1


def test_bfloat16_products_give_close_float32_gradients(encoder):
    batch = packing.one_per_pack(ROWS, range(5), 5, 1)

    def gradients(dtype):
        model, params = load(encoder, dtype=dtype)
        weights = np.random.default_rng(0).normal(size=model.width)

        def loss(params):
            return (model.features(params, batch, None, None) * weights).sum()

        return jax.tree.leaves_with_path(jax.jit(jax.grad(loss))(params))

    pairs = zip(gradients(jnp.float32), gradients(jnp.bfloat16), strict=True)
    kernels = [(exact, own) for (path, exact), (_, own) in pairs if path[-1].key == "kernel"]
    assert kernels
    for exact, rounded in kernels:
        assert rounded.dtype == jnp.float32
        assert 0 < np.linalg.norm(exact - rounded) < 0.05 * np.linalg.norm(exact)


def test_dropout_acts_in_training_only(encoder):
    batch = packing.one_per_pack(ROWS, range(5), 5, 1)
    plain, noisy = load(encoder), load(encoder, dropout=0.2)
    np.testing.assert_array_equal(features(*noisy, batch), features(*plain, batch))
    assert np.abs(features(*noisy, batch, jax.random.key(0)) - features(*plain, batch)).max() > 0.1


def test_current_weight_names_and_bfloat16_files_load(encoder, tmp_path):
    shutil.copy(encoder / "config.json", tmp_path)
    renamed = {
        name[5:].replace("gamma", "weight").replace("beta", "bias"): value.astype(jnp.bfloat16)
        for name, value in load_file(encoder / "model.safetensors").items()
    }
    save_file(renamed, tmp_path / "model.safetensors")
    expected = jax.tree.map(lambda x: np.float32(x.astype(jnp.bfloat16)), load(encoder)[1])
    jax.tree.map(np.testing.assert_array_equal, load(tmp_path)[1], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "is a 't5' model"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"num_hidden_layers": 4}, "lack encoder.layer.3"),
    ],
)
def test_other_architectures_are_refused_by_name(encoder, tmp_path, change, message):
    shutil.copy(encoder / "model.safetensors", tmp_path)
    config = json.loads((encoder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("pooling", ["readout", "mean"])
def test_a_widened_feature_matches_pytorchs_hidden_states(encoder, pooling):
    torch = pytest.importorskip("torch")
    import transformers

    rows = dataclasses.replace(ROWS, entities=np.tile([[2, 4], [1, 2]], (len(ROWS), 1, 1)))
    model = load(encoder, pooling=pooling)[0]
    model = model.with_features(Features.wide(model.depth, pooling))
    ours = features(model, model.init(0, rows, None), model.training_batch(rows, range(5), 5, 1))
    peer = transformers.BertModel.from_pretrained(encoder, add_pooling_layer=False).eval()
    for row, length in enumerate(rows.lengths):
        tokens = torch.tensor(rows.tokens[row : row + 1, :length]).long()
        types = (torch.arange(length) >= rows.type_start[row]).long()[None]
        states = peer(tokens, token_type_ids=types, output_hidden_states=True).hidden_states
        _, first, second, third = (state[0].detach().numpy() for state in states)
        parts = {
            "mean": [(second.mean(0), 1 / 2), (third.mean(0), 1 / 2)],
            "readout": [
                (second[rows.readout[row]], 1 / 2),
                (first[2:4].mean(0), 1 / 4),
                (first[1], 1 / 4),
            ],
        }[pooling]
        expected = np.concatenate([x / np.linalg.norm(x) * share**0.5 for x, share in parts])
        np.testing.assert_allclose(ours[row], expected, atol=1e-5)


def test_lower_layers_change_the_layout_but_not_the_feature(encoder):
    model, _ = load(encoder, pooling="mean")
    wide, half = (
        model.with_features(own(model.depth, model.pooling))
        for own in (Features.wide, Features.upper_half)
    )
    batch, params = model.training_batch(ROWS, range(5), 5, 1), half.init(0, ROWS, None)
    assert len(params["lower_layers"]["query"]["kernel"]) == 1
    assert half.kernel_inputs(params, batch, None).keys() == {"layers", "last_layer"}
    expected = features(wide, wide.init(0, ROWS, None), batch)
    np.testing.assert_allclose(features(half, params, batch), expected, atol=1e-6)
