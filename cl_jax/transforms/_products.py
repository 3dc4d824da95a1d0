"""The rows that a kernel meets in a product, a convolution or a look-up."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.transforms._layout import Shape
from cl_jax.transforms._linalg import EXACT
from cl_jax.transforms._meshes import replicated
from cl_jax.transforms._views import NotFollowed, Span, View

# For each of a product's two operands, some of its axes, paired in order.
_Pairs = tuple[Sequence[int], Sequence[int]]


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["rows"],
    meta_fields=["name", "stack", "inputs", "scanned", "is_look_up", "is_masked"],
)
@dataclasses.dataclass(frozen=True)
class Use:
    """The rows of one product, `[*stack, n, d_in]`.

    Attributes:
      stack, inputs: the stored kernel's axes behind those of the rows.
      scanned: as in its `View`.
      is_look_up: whether the one row is not an input, but nonzero where the kernel is looked up.
      is_masked: whether the rows are one for each token, so that padding was left out.
    """

    rows: jax.Array
    name: str
    stack: tuple[int, ...]
    inputs: tuple[int, ...]
    scanned: tuple[int | None, ...]
    is_look_up: bool = False
    is_masked: bool = False


def of_product(
    view: View, x: jax.Array, contracted: _Pairs, batch: _Pairs, where: jax.Array | None
) -> Use:
    """The kernel's axes come first in each pair, and `x`'s second."""
    inner, rest = view.split(contracted[0])
    if not set(inner.axes) <= set(contracted[0]):
        raise NotFollowed
    layers = rest.joined([span for span in rest.spans if set(span.axes) <= set(batch[0])])
    in_x = dict(zip([*contracted[0], *batch[0]], [*contracted[1], *batch[1]], strict=True))
    first, last = [in_x[axis] for axis in layers.axes], [in_x[axis] for axis in inner.axes]
    between = [axis for axis in range(x.ndim) if axis not in first + last]
    is_real = _real_rows(where, tuple(x.shape[axis] for axis in between))

    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (first, between, last)]
    rows = replicated(x).transpose([*first, *between, *last]).reshape(sizes)  # [layers, n, d]
    if is_real is not None:
        rows = jnp.where(is_real.reshape(1, -1, 1), rows, 0)
    if inner.forward:
        rows = _taken_back(rows.astype(jnp.float32), inner, view.size(inner))
    if layers.forward:  # Each stored layer gets the rows of the places that hold it.
        shares = jax.vmap(layers.forward)(jnp.eye(view.size(layers)))
        rows = jnp.where(shares[:, :, None, None] != 0, rows[None], 0)
    rows = rows.reshape(*(view.stored_shape[axis] for axis in layers.stored), -1, view.size(inner))
    masked = is_real is not None
    return Use(rows, view.name, layers.stored, inner.stored, view.scanned, is_masked=masked)


def of_convolution(view: View, x: jax.Array, options: Any, where: jax.Array | None) -> Use:
    """A convolution multiplies its kernel with patches of its input."""
    if options["batch_group_count"] > 1:
        raise NotFollowed
    numbers, groups = options["dimension_numbers"], options["feature_group_count"]
    outputs, channels, *window = numbers.rhs_spec
    window_shape = [view.shape[axis] for axis in window]
    patches = jax.lax.conv_general_dilated_patches(
        replicated(x),
        window_shape,
        **{k: options[k] for k in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")},
        dimension_numbers=numbers,
        precision=EXACT,
    )
    examples, features, *places = numbers.out_spec
    patches = patches.transpose([examples, *places, features])
    patches = patches.reshape(*patches.shape[:-1], groups, -1, *window_shape)
    group = len(places) + 1
    contracted = [channels, *window], range(group + 1, patches.ndim)
    if groups == 1:
        return of_product(view, patches, contracted, ((), ()), where)
    of_each_output = jnp.repeat(patches, view.shape[outputs] // groups, axis=group)
    return of_product(view, of_each_output, contracted, ([outputs], [group]), where)


def of_ragged_product(view: View, x: jax.Array, group_sizes: jax.Array) -> Use:
    """In `jax.lax.ragged_dot`, each expert of `[experts, d_in, d_out]` has a run of the rows."""
    if (x.ndim, len(view.shape)) != (2, 3):
        raise NotFollowed
    ends = jnp.cumsum(replicated(group_sizes))
    experts = jax.nn.one_hot(jnp.searchsorted(ends, jnp.arange(len(x)), "right"), len(ends), axis=0)
    rows = jnp.where(experts[:, :, None] > 0, replicated(x)[None], 0)
    return of_product(view, rows, ([1], [2]), ([0], [0]), None)


def times_weights(
    view: View, weights: jax.Array, side: int, contracted: _Pairs, batch: _Pairs, shape: Shape
) -> View:
    """Gives the view of a product of two weights, such as LoRA's `A @ B`: a kernel in turn."""
    inner, rest = view.split(contracted[0])
    if not set(inner.axes) <= set(contracted[0]):
        raise NotFollowed
    free = [axis for axis in range(len(view.shape)) if axis not in (*contracted[0], *batch[0])]
    new = [axis for axis in range(weights.ndim) if axis not in (*contracted[1], *batch[1])]
    # A product's axes are those of its batch, then the left operand's, then the right one's.
    first_free = len(batch[0]) + side * len(new)
    first_new = len(batch[0]) + (1 - side) * len(free)
    places = {axis: [place] for place, axis in enumerate(batch[0])}
    places |= {axis: [place] for place, axis in enumerate(free, first_free)}

    def forward(vector: jax.Array) -> jax.Array:
        if batch[0]:  # The map would differ from layer to layer.
            raise ValueError(
                f"kernel_inputs cannot follow {view.name} through a dot_general with a stack of "
                "other weights. Multiply them inside the layer, or leave it out of the mask."
            )
        order = [axis for _, axis in sorted(zip(*contracted, strict=True))]
        matrix = replicated(weights).transpose([*order, *new]).astype(vector.dtype)
        vector = inner.forward(vector) if inner.forward else vector
        return jnp.matmul(vector, matrix.reshape(len(vector), -1), precision=EXACT)

    axes = tuple(axis for axis in range(first_new, first_new + len(new)) if shape[axis] > 1)
    return rest.moved(places, shape).with_span(Span(axes, inner.stored, forward))


def looked_up(view: View, indices: jax.Array, options: Any, shape: Shape) -> tuple[View, Use]:
    """Gives the view of `kernel[indices]`, and which of the kernel's rows those are."""
    numbers = options["dimension_numbers"]
    axis = numbers.start_index_map[0]
    whole_rows = (*view.shape[:axis], 1, *view.shape[axis + 1 :])
    if numbers.start_index_map != (axis,) or tuple(options["slice_sizes"]) != whole_rows:
        raise NotFollowed
    places = replicated(indices).ravel()
    rows = view.along(axis, len(places), functools.partial(jnp.take, indices=places, mode="clip"))
    span, _ = view.split([axis])
    if span.axes != (axis,) or len(span.stored) != 1:
        raise NotFollowed
    hits = jnp.zeros((1, 1, view.shape[axis])).at[..., places].set(1)
    hits = _taken_back(hits, span, view.size(span)) if span.forward else hits
    kept = [a for a in range(len(view.shape)) if a not in numbers.collapsed_slice_dims]
    moves = {old: [new] for old, new in zip(kept, numbers.offset_dims, strict=True)}
    moves[axis] = [new for new in range(len(shape)) if new not in numbers.offset_dims]
    use = Use(hits[0], view.name, (), span.stored, view.scanned, is_look_up=True)
    return rows.moved(moves, shape), use


def _taken_back(rows: jax.Array, span: Span, width: int) -> jax.Array:
    """Gives the rows that meet the stored kernel as these meet the changed one."""
    assert span.forward
    # A sum of nothing has the rows' type, which inside `shard_map` says that devices differ.
    _, backward = jax.vjp(span.forward, jnp.zeros(width) + rows[:0].sum())
    return jax.vmap(jax.vmap(backward))(rows)[0]


def _real_rows(where: jax.Array | None, shape: Shape) -> jax.Array | None:
    """Gives `where` for rows of this shape, or `None` if they are not one for each token."""
    if where is None:
        return None
    tokens, sizes = where.squeeze(), tuple(size for size in shape if size > 1)
    if sizes[: tokens.ndim] == tokens.shape:  # Heads or the like may follow.
        return jnp.repeat(tokens.ravel(), math.prod(sizes[tokens.ndim :]))
    if sizes == tokens.shape[::-1]:  # Time comes first.
        return tokens.T
    return tokens if math.prod(sizes) == tokens.size else None
