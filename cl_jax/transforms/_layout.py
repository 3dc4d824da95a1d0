"""Which axes of a kernel count layers, and which meet its input."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Two shapes that broadcast against the kernel. An axis that has neither role is an output.

    A state's arrays have these shapes, so a checkpoint keeps the layout with the numbers.

    Attributes:
      stack: the kernel's shape, with 1 at each axis but those that count layers or experts.
      inputs: the same, with 1 at each axis but those that meet the input.
    """

    stack: Shape
    inputs: Shape

    @classmethod
    def of_kernel(cls, shape: Shape, stack: Iterable[int], inputs: Iterable[int]) -> "Layout":
        return cls(only(shape, stack), only(shape, inputs))

    @classmethod
    def of_state(cls, factor: jax.Array, count: jax.Array) -> "Layout":
        sizes = zip(factor.shape[:-1], count.shape, strict=True)
        return cls(count.shape, tuple(size // layers for size, layers in sizes))

    @property
    def stack_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.stack) if size > 1)

    @property
    def input_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.inputs) if size > 1)

    @property
    def layers(self) -> int:
        return math.prod(self.stack)

    @property
    def width(self) -> int:
        return math.prod(self.inputs)

    def as_matrices(self, factor: jax.Array) -> jax.Array:
        """Gives a state's factor as `[layers, d_in, capacity]`."""
        moved = jnp.moveaxis(factor, self.stack_axes, range(len(self.stack_axes)))
        return moved.reshape(self.layers, self.width, -1)

    def as_factor(self, matrices: jax.Array) -> jax.Array:
        """Undoes `as_matrices`."""
        stack = self.stack_axes
        others = [size for axis, size in enumerate(self.inputs) if axis not in stack]
        moved = matrices.reshape(*(self.stack[axis] for axis in stack), *others, -1)
        return jnp.moveaxis(moved, range(len(stack)), stack)


def only(shape: Shape, axes: Iterable[int]) -> Shape:
    """Gives the shape with 1 at every other axis."""
    kept = set(axes)
    return tuple(size if axis in kept else 1 for axis, size in enumerate(shape))
