"""Inter-batch cross-attention (IBCA), for the first layer of any transformer.

Axes: B rows, L tokens, D width.
"""

import functools
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_jax.models.layers import attend
from cl_jax.transforms._meshes import sharded_like

__all__ = ["IBCA"]

TestContext = Literal["neighbour", "empty", "saved"]
# Keys, values, and the mask that travels with them.
_Context = tuple[jax.Array, jax.Array, jax.Array]


class SelfAttention(nn.Module):
    """Ordinary multi-head attention, with the same params as `IBCA`.

    Attributes:
      dropout: the rate on the attention weights. It draws from the `dropout` RNG stream.
      dtype: the dtype of the products.
    """

    heads: int
    dropout: float = 0.0
    dtype: Any = jnp.float32
    kernel_init: Any = nn.linear.default_kernel_init

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        mask: jax.Array,
        *,
        train: bool = False,
        saved: tuple[jax.Array, jax.Array] | None = None,
    ) -> jax.Array:
        """Maps `[B, L, D]` to `[B, L, D]`. The residual and the norm are the caller's.

        The attention weights, `[B, heads, L, keys]`, are sown as `intermediates/weights`. The
        last L keys are the row's own.

        Args:
          mask: `[B, L]`, true at real tokens.
          saved: for IBCA's saved context, embedded training rows `[n, L', D]` and their mask.
        """
        if x.ndim != 3 or mask.shape != x.shape[:2] or x.shape[-1] % self.heads:
            raise ValueError(
                f"Expected x [B, L, D] with D a multiple of {self.heads} heads and mask [B, L], "
                f"not {x.shape} and {mask.shape}."
            )
        dense = functools.partial(
            nn.Dense, x.shape[-1], dtype=self.dtype, kernel_init=self.kernel_init
        )
        to_key, to_value = dense(name="key"), dense(name="value")

        def project(tokens: jax.Array, visible: jax.Array) -> _Context:
            return to_key(tokens), to_value(tokens), visible.astype(bool)

        own = project(x, mask)
        contexts = self._contexts(own, project, train, saved)
        parts = [*(jax.tree.map(_sharded_as, context, own) for context in contexts), own]
        key, value, visible = (jnp.concatenate(part, axis=1) for part in zip(*parts, strict=True))
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        query = dense(name="query")(x)
        mixed, weights = attend(query, key, value, visible[:, None], self.heads, dropout)
        if not self.is_initializing():
            self.sow("intermediates", "weights", weights)
        return dense(name="mix")(mixed)

    def _contexts(self, own: _Context, project: Any, train: bool, saved: Any) -> list[_Context]:
        return []


class IBCA(SelfAttention):
    """Attention whose keys and values come from the previous rows of the batch and the row itself.

    The shift wraps over real rows only: the first row's context is the last real one, and a row
    alone is its own context. Rows whose mask is all false fill a short batch, and must come last.

    An empty context is a single zero token, so neither a neighbour's length nor the padding of
    the batch reaches the softmax. Training draws from the `context` RNG stream.

    Attributes:
      context_rows: how many previous rows each row sees. 0 is the paper's control, a tensor of
        standard normal noise: drawn afresh in training, and a fixed one in place of a neighbour.
      zero_probability: in training, the chance that a row's context is empty.
      test_context: outside training, the `neighbour` rows as in training, an `empty` context, or
        the rows passed as `saved`. Only `neighbour` lets a row's output depend on its batch.
      axis_name: inside `pmap` or `shard_map`, the axis that splits the batch; the context then
        crosses devices. Give all devices the same `context` key. Under `jit`, leave it out.

    Examples:
      >>> layer = IBCA(heads=2)
      >>> x, mask = jnp.ones((3, 5, 8)), jnp.ones((3, 5), bool)
      >>> variables = layer.init(jax.random.key(0), x, mask)
      >>> layer.apply(variables, x, mask, train=True, rngs={"context": jax.random.key(1)}).shape
      (3, 5, 8)
    """

    context_rows: int = 1
    zero_probability: float = 0.3
    test_context: TestContext = "empty"
    axis_name: str | None = None

    def _contexts(self, own: _Context, project: Any, train: bool, saved: Any) -> list[_Context]:
        if self.context_rows < 0 or not 0 <= self.zero_probability <= 1:
            raise ValueError("context_rows must be at least 0, and zero_probability from 0 to 1.")
        if self.test_context not in ("neighbour", "empty", "saved"):
            raise ValueError(f"test_context cannot be {self.test_context!r}.")
        rows, length, width = own[0].shape

        def for_every_row(tokens: jax.Array, visible: jax.Array) -> Any:
            shared = project(tokens.reshape(1, -1, width), visible.reshape(1, -1))
            return jax.tree.map(lambda part: jnp.repeat(part, rows, axis=0), shared)

        empty = for_every_row(jnp.zeros(width), jnp.ones(1))
        if self.is_initializing() or (not train and self.test_context == "empty"):
            return [empty]
        if not train and self.test_context == "saved":
            if saved is None:
                raise ValueError("test_context='saved' needs saved=(rows, mask).")
            return [for_every_row(*saved)]
        if not train and not self.context_rows:
            noise = jax.random.normal(jax.random.key(0), (length, width))
            return [for_every_row(noise, jnp.ones(length))]
        if not train:
            return self._previous(own)

        # A key for each row of the whole batch, so that no draw depends on the device count.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            self.make_rng("context"), _row_numbers(rows, self.axis_name)
        )
        zero_keys, noise_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        contexts = self._previous(own)
        if not self.context_rows:
            noise = jax.vmap(lambda key: jax.random.normal(key, (length, width)))(noise_keys)
            contexts = [project(noise, jnp.ones((rows, length)))]
        zeroed = jax.vmap(lambda key: jax.random.uniform(key) < self.zero_probability)(zero_keys)
        return [_emptied(part, empty, zeroed, first=i == 0) for i, part in enumerate(contexts)]

    def _previous(self, own: _Context) -> list[_Context]:
        # Shifting keys and values equals shifting tokens, and saves projecting them again.
        real = own[2].any(axis=1).sum()
        if self.axis_name is not None:
            real = jax.lax.psum(real, self.axis_name)
        contexts, shift = [own], functools.partial(_shift, axis_name=self.axis_name)
        for _ in range(self.context_rows):
            contexts.insert(0, jax.tree.map(lambda x: sharded_like(x, shift)(x, real), contexts[0]))
        return contexts[:-1]


def _emptied(context: _Context, empty: _Context, rows: jax.Array, first: bool) -> _Context:
    """Puts the empty context in the chosen rows. Its one token goes in the `first` context."""
    key, value, visible = context
    token = (jnp.arange(visible.shape[1]) == 0) & first
    return (
        jnp.where(rows[:, None, None], empty[0], key),
        jnp.where(rows[:, None, None], empty[1], value),
        jnp.where(rows[:, None], token[None], visible),
    )


def _sharded_as(x: jax.Array, like: jax.Array) -> jax.Array:
    return sharded_like(like, lambda same: same)(x)


def _row_numbers(rows: int, axis_name: str | None) -> jax.Array:
    offset = 0 if axis_name is None else jax.lax.axis_index(axis_name) * rows
    return offset + jnp.arange(rows)


def _shift(x: jax.Array, real: jax.Array, axis_name: str | None) -> jax.Array:
    """Row i takes row i - 1, and row 0 takes row `real - 1`, across all devices."""
    numbers = _row_numbers(len(x), axis_name)
    rolled = jnp.roll(x, 1, axis=0)
    last = jnp.take(x, real - 1 - numbers[0], axis=0, mode="clip")
    if axis_name is not None:
        devices = jax.lax.axis_size(axis_name)
        onward = [(device, (device + 1) % devices) for device in range(devices)]
        rolled = rolled.at[0].set(jax.lax.ppermute(x[-1], axis_name, onward))
        held = jnp.where((numbers == real - 1).any(), last, jnp.zeros_like(last))
        last = jax.lax.psum(held, axis_name).astype(x.dtype)
    return rolled.at[0].set(jnp.where(numbers[0] == 0, last, rolled[0]))
