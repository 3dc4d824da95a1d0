"""Eq. 8-10 of the AGCKD paper for one kernel, with the correction matrix in factored form."""

import jax
import jax.numpy as jnp

from cl_jax.transforms._layout import Layout

# Accelerators otherwise round the inputs of a float32 product, and the projection leaks.
EXACT = jax.lax.Precision.HIGHEST
_RIDGE_FLOOR = 1e-12


def adaptive_ridge(rows: jax.Array, count: jax.Array) -> jax.Array:
    """The alpha of Eq. 8, after Guo et al. (2022). `[n, d_in]` rows stand for `count` inputs."""
    second_moment = jnp.matmul(rows.T, rows, precision=EXACT)
    return jnp.maximum(jnp.abs(second_moment).mean() / jnp.maximum(count, 1), _RIDGE_FLOOR)


def correction_factor(
    rows: jax.Array, ridge: jax.Array, capacity: int
) -> tuple[jax.Array, jax.Array]:
    """Eq. 8: the factor U with `I - U U^T = I - H^T (ridge I + H H^T)^-1 H`.

    It gives U's `capacity` strongest columns, and their singular values. The SVD of H, unlike the
    inverse, stays accurate on dependent rows with a ridge near zero.
    """
    basis, singular, _ = jnp.linalg.svd(rows.T, full_matrices=False)
    noise = jnp.finfo(rows.dtype).eps * max(rows.shape) ** 0.5 * singular[0]
    singular = jnp.where(singular <= noise, 0, singular)[:capacity]
    scale = jnp.where(singular == 0, 0, singular / jnp.hypot(singular, jnp.sqrt(ridge)))
    spare = capacity - len(singular)
    factor = jnp.pad(basis[:, :capacity] * scale[None], ((0, 0), (0, spare)))
    return factor, jnp.pad(singular, (0, spare))


def summary_rows(factor: jax.Array, strengths: jax.Array) -> jax.Array:
    """`[capacity, d_in]` rows that have the protected rows' `H^T H`, as far as it was kept."""
    lengths = jnp.linalg.norm(factor, axis=0)
    return (factor * (strengths / jnp.where(lengths > 0, lengths, 1))[None]).T


def project(update: jax.Array, factor: jax.Array, layout: Layout) -> jax.Array:
    """Eq. 9 and 10: each layer's `C @ update`, computed in the factor's precision."""
    axes = layout.stack_axes + layout.input_axes
    # The update is read twice. Without the barrier, a CPU stores it and also the step before it.
    update = jax.lax.platform_dependent(
        update, cpu=jax.lax.optimization_barrier, default=lambda update: update
    )
    moved = jnp.moveaxis(update, axes, range(len(axes))).astype(factor.dtype)
    u, matrices = layout.as_matrices(factor), moved.reshape(layout.layers, layout.width, -1)
    inside = jnp.einsum("lic,lio->lco", u, matrices, precision=EXACT)
    kept = matrices - jnp.matmul(u, inside, precision=EXACT)
    return jnp.moveaxis(kept.reshape(moved.shape), range(len(axes)), axes).astype(update.dtype)
