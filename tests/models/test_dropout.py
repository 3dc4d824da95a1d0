import flax.linen as nn
import jax
import numpy as np
import pytest

from cl_jax.models.layers import Dropout

ONES = np.ones((4, 256, 256), np.float32)


class Twice(nn.Module):
    @nn.compact
    def __call__(self, x):
        dropout = Dropout(0.5, deterministic=False)
        return dropout(x), dropout(x)


def dropped(rate, x=ONES):
    return Dropout(rate, False).apply({}, x, rngs={"dropout": jax.random.key(0)})


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_it_drops_its_share_and_scales_the_rest(rate):
    values = np.asarray(dropped(rate))
    assert (values == 0).mean() == pytest.approx(rate, abs=0.004)
    np.testing.assert_allclose(values[values != 0], 1 / (1 - rate), rtol=1e-6)


def test_masks_are_unrelated_across_places_calls_and_keys():
    first, second = Twice().apply({}, ONES, rngs={"dropout": jax.random.key(0)})
    others = [second, *(np.roll(first, 1, axis) for axis in range(3))]
    others += [Twice().apply({}, ONES, rngs={"dropout": jax.random.key(1)})[0]]
    for other in others:
        assert np.mean(first == other) == pytest.approx(0.5, abs=0.004)  # Four standard errors.


def test_the_gradient_has_the_same_mask():
    np.testing.assert_allclose(jax.grad(lambda x: dropped(0.1, x=x).sum())(ONES), dropped(0.1))


def test_it_keeps_the_dtype_and_needs_no_key_when_off():
    assert dropped(0.1, x=jax.numpy.bfloat16(ONES)).dtype == jax.numpy.bfloat16
    assert Dropout(0.1, True).apply({}, ONES) is ONES
    assert Dropout(0.0, False).apply({}, ONES) is ONES
