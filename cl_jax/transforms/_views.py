"""Following a stored kernel through the operations that prepare it for its product.

A kernel may be cast, transposed, reshaped, sliced, joined to others, scaled or added to. Each of
those acts on one group of axes at a time, and is linear. A `View` keeps that linear map for each
group, so that a product's input can be taken back to the stored kernel's own axes.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.transforms._layout import Shape
from cl_jax.transforms._meshes import replicated

Linear = Callable[[jax.Array], jax.Array]
# Each result of these has the numbers of the operand in its place.
_UNCHANGED = {
    "convert_element_type",
    "copy",
    "device_put",
    "layout_constraint",
    "name",
    "neg",
    "optimization_barrier",
    "pvary",
    "reduce_precision",
    "reshard",
    "sharding_constraint",
    "stop_gradient",
}


class NotFollowed(Exception):
    """The operation does something to a kernel that a `View` cannot describe."""


class Span(NamedTuple):
    """Some axes of a value, and the axes of the stored kernel that they come from.

    Attributes:
      forward: takes a flat vector over `stored` to one over `axes`. `None` changes nothing.
    """

    axes: tuple[int, ...]
    stored: tuple[int, ...]
    forward: Linear | None = None


@dataclasses.dataclass(frozen=True)
class View:
    """How a value of some `shape` depends on one stored kernel.

    Attributes:
      spans: they leave out axes of size one, and those along which the kernel is only repeated.
      scanned: for each scan that the value is inside, the stored axis that it runs over, if any.
      fallback: protects the kernel where it was multiplied by other weights or looked up. It is
        called if the result of that turns out to be no kernel.
    """

    name: str
    stored_shape: Shape
    shape: Shape
    spans: tuple[Span, ...]
    scanned: tuple[int | None, ...] = ()
    fallback: Callable[[], None] | None = None

    @classmethod
    def whole(cls, name: str, shape: Shape) -> "View":
        spans = (Span((axis,), (axis,)) for axis, size in enumerate(shape) if size > 1)
        return cls(name, shape, shape, tuple(spans))

    def size(self, span: Span) -> int:
        return math.prod(self.stored_shape[axis] for axis in span.stored)

    def split(self, axes: Iterable[int]) -> tuple[Span, "View"]:
        """Joins the spans that have any of these axes into one, and gives the view without it."""
        wanted = set(axes)
        parts = [span for span in self.spans if wanted & set(span.axes)]
        rest = tuple(span for span in self.spans if not wanted & set(span.axes))
        for axis in wanted.difference(*(span.axes for span in parts)):
            if self.shape[axis] > 1:
                parts.append(Span((axis,), (), functools.partial(jnp.tile, reps=self.shape[axis])))
        return self.joined(parts), dataclasses.replace(self, spans=rest)

    def joined(self, parts: Sequence[Span]) -> Span:
        """Gives one span, whose axes and stored axes are each in rising order."""
        parts = sorted(parts, key=lambda span: span.stored)
        axes = [axis for span in parts for axis in span.axes]
        stored = [axis for span in parts for axis in span.stored]
        span = Span(tuple(sorted(axes)), tuple(sorted(stored)))
        if (axes, stored) == (sorted(axes), sorted(stored)) and not any(s.forward for s in parts):
            return span

        def forward(vector: jax.Array) -> jax.Array:
            x = vector.reshape([self.stored_shape[axis] for axis in span.stored])
            x = x.transpose([span.stored.index(axis) for axis in stored])
            x = x.reshape([self.size(part) for part in parts])
            for place, part in enumerate(parts):
                x = jnp.apply_along_axis(part.forward, place, x) if part.forward else x
            x = x.reshape([self.shape[axis] for axis in axes])
            return x.transpose([axes.index(axis) for axis in span.axes]).ravel()

        return span._replace(forward=forward)

    def with_span(self, span: Span) -> "View":
        return dataclasses.replace(self, spans=(*self.spans, span))

    def moved(self, places: Mapping[int, Iterable[int]], shape: Shape) -> "View":
        """Gives the view of a value of another shape, in which each axis has become its places."""

        def move(span: Span) -> Span:
            axes = (new for old in span.axes for new in places.get(old, ()))
            return span._replace(axes=tuple(axis for axis in axes if shape[axis] > 1))

        return dataclasses.replace(self, shape=shape, spans=tuple(map(move, self.spans)))

    def along(self, axis: int, size: int, change: Callable[..., jax.Array]) -> "View":
        """Gives the view after `change(x, axis=...)`, which gives one axis another size."""
        span, rest = self.split([axis])
        axes = sorted({*span.axes, axis})

        def forward(vector: jax.Array) -> jax.Array:
            x = span.forward(vector) if span.forward else vector
            return change(x.reshape([self.shape[a] for a in axes]), axis=axes.index(axis)).ravel()

        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        changed = rest.with_span(Span(tuple(axes), span.stored, forward))
        return changed.moved({a: [a] for a in range(len(shape))}, shape)

    def sliced(self, axis: int, start: Any, size: int, stride: int = 1) -> "View":
        if size == self.shape[axis]:
            return self
        places = start + stride * jnp.arange(size)
        return self.along(axis, size, functools.partial(jnp.take, indices=places, mode="clip"))

    def placed(self, axis: int, start: int, size: int) -> "View":
        """Gives the view of a longer value, which has this one from `start` on."""

        def padded(x: jax.Array, axis: int) -> jax.Array:
            margins = [(0, 0)] * x.ndim
            margins[axis] = start, size - start - x.shape[axis]
            return jnp.pad(x, margins)

        return self if size == self.shape[axis] else self.along(axis, size, padded)

    def reshaped(self, shape: Shape) -> "View":
        view, places = self, {}
        for before, after in _groups(self.shape, shape):
            if len(before) > 1 or len(after) > 1:
                span, rest = view.split(before)
                view = rest.with_span(span)
            places[before[0]] = after
        return view.moved(places, shape)

    def broadcast(self, shape: Shape, places: Iterable[int]) -> "View":
        return self.moved({old: [new] for old, new in enumerate(places)}, shape)

    def scaled(self, scale: jax.Array) -> "View":
        """Follows a scale that varies along one axis at most."""
        match [axis for axis, size in enumerate(jnp.shape(scale)) if size > 1]:
            case []:
                return self
            case [axis]:
                numbers = replicated(scale).ravel()

                def times(x: jax.Array, axis: int) -> jax.Array:
                    return jnp.apply_along_axis(lambda v: v * numbers.astype(v.dtype), axis, x)

                return self.along(axis, self.shape[axis], times)
        raise NotFollowed


def follow(view: View, place: int, equation: Any, operands: Sequence[Any]) -> dict[int, View]:
    """Gives the views of an operation's results, by their number. `view` is operand `place`'s."""
    name, options = equation.primitive.name, equation.params
    shapes = [result.aval.shape for result in equation.outvars]
    if name in _UNCHANGED:
        return {place: view}
    if name == "unstack":
        layers = (view.sliced(options["axis"], number, 1) for number in range(len(shapes)))
        return {number: layer.reshaped(shapes[0]) for number, layer in enumerate(layers)}
    if name == "split":
        starts = itertools.accumulate(options["sizes"], initial=0)
        parts = zip(starts, options["sizes"], strict=False)
        return {n: view.sliced(options["axis"], *map(int, part)) for n, part in enumerate(parts)}
    return {0: _of_one_result(view, place, name, options, operands, shapes[0] if shapes else ())}


def _of_one_result(
    view: View, place: int, name: str, options: Any, operands: Sequence[Any], shape: Shape
) -> View:
    match name:
        case "transpose":
            return view.moved({old: [new] for new, old in enumerate(options["permutation"])}, shape)
        case "reshape" | "squeeze" if name == "squeeze" or options["dimensions"] is None:
            return view.reshaped(shape)
        case "broadcast_in_dim":
            return view.broadcast(shape, options["broadcast_dimensions"])
        case "add" | "sub":
            return view.broadcast(shape, range(len(view.shape)))
        case "mul" | "div" if name == "mul" or place == 0:
            scale = operands[1 - place] if name == "mul" else 1 / operands[1]
            return view.broadcast(shape, range(len(view.shape))).scaled(scale)
        case "rev":
            for axis in options["dimensions"]:
                view = view.along(axis, shape[axis], jnp.flip)
            return view
        case "slice" | "dynamic_slice":
            starts = options.get("start_indices") or operands[1:]
            strides = options.get("strides") or [1] * len(shape)
            for axis, part in enumerate(zip(starts, shape, strides, strict=True)):
                view = view.sliced(axis, *part)
            return view
        case "concatenate":
            axis = options["dimension"]
            start = sum(operand.shape[axis] for operand in operands[:place])
            return view.placed(axis, start, shape[axis])
        case "stack":
            axis = options["axis"]
            alone = view.reshaped((*shape[:axis], 1, *shape[axis + 1 :]))
            return alone.placed(axis, place, shape[axis])
    raise NotFollowed


def _groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the shortest runs of axes that hold the same numbers in both shapes."""

    def ends(shape: Shape) -> dict[int, int]:
        return {math.prod(shape[: a + 1]): a for a, size in enumerate(shape) if size > 1}

    old, new = ends(before), ends(after)
    bounds = itertools.pairwise([1, *sorted(old.keys() & new.keys())])
    return [
        (
            [axis for end, axis in old.items() if low < end <= high],
            [axis for end, axis in new.items() if low < end <= high],
        )
        for low, high in bounds
    ]
