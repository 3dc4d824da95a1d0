"""Eq. 8-10 of the AGCKD paper for one kernel, with the correction matrix in factored form."""

import jax
import jax.numpy as jnp

# Accelerators otherwise round the inputs of a float32 product, and the projection leaks.
_EXACT = jax.lax.Precision.HIGHEST
_RIDGE_FLOOR = 1e-12


def adaptive_ridge(rows: jax.Array) -> jax.Array:
    """The alpha of Eq. 8, after Guo et al. (2022), over the non-zero rows of `[n, d_in]`."""
    count = jnp.maximum(jnp.any(rows != 0, axis=1).sum(dtype=rows.dtype), 1)
    second_moment = jnp.matmul(rows.T, rows, precision=_EXACT)
    return jnp.maximum(jnp.abs(second_moment).mean() / count, _RIDGE_FLOOR)


def correction_factor(rows: jax.Array, ridge: jax.Array) -> jax.Array:
    """Eq. 8: the `[d_in, n]` factor U with `I - U U^T = I - H^T (ridge I + H H^T)^-1 H`.

    The SVD of H, unlike the inverse, stays accurate on dependent rows with a ridge near zero.
    """
    basis, singular, _ = jnp.linalg.svd(rows.T, full_matrices=False)
    noise = jnp.finfo(rows.dtype).eps * max(rows.shape) ** 0.5 * singular[0]
    scale = jnp.where(singular <= noise, 0, singular / jnp.hypot(singular, jnp.sqrt(ridge)))
    return jnp.pad(basis * scale[None], ((0, 0), (0, len(rows) - len(scale))))


def project(update: jax.Array, factor: jax.Array, input_axis: int) -> jax.Array:
    """Eq. 9 and 10: `C @ update` along `input_axis`, computed in the factor's precision."""
    moved = jnp.moveaxis(update, input_axis, 0).astype(factor.dtype)
    inside = jnp.tensordot(factor, moved, axes=(0, 0), precision=_EXACT)
    kept = moved - jnp.tensordot(factor, inside, axes=1, precision=_EXACT)
    return jnp.moveaxis(kept, 0, input_axis).astype(update.dtype)
