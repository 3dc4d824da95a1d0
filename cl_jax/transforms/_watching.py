"""Running a model's program, and noting each use of the masked kernels."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from cl_jax.transforms import _products, _views
from cl_jax.transforms._meshes import replicated
from cl_jax.transforms._products import Use
from cl_jax.transforms._views import NotFollowed, View

# These only run the one program that they hold.
_CALLS = {"jit", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call"}


class Value(NamedTuple):
    """An array of the program.

    Attributes:
      is_weight: whether it was made from the params and single numbers alone.
      views: one for each way in which it is made of a masked kernel.
    """

    array: Any
    is_weight: bool = False
    views: tuple[View, ...] = ()


@dataclasses.dataclass
class Watcher:
    """Gathers the `uses` of one program. The body of a scan or a `shard_map` has its own."""

    where: jax.Array | None
    uses: list[Use] = dataclasses.field(default_factory=list)

    def run(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(program, "jaxpr", program)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= zip(jaxpr.constvars, map(Value, getattr(program, "consts", ())), strict=True)

        def read(variables: Sequence[Any]) -> list[Value]:
            return [Value(v.val) if isinstance(v, core.Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            results = self._results(equation, read(equation.invars))
            values |= zip(equation.outvars, results, strict=True)
        return read(jaxpr.outvars)

    def _results(self, equation: Any, operands: Sequence[Value]) -> list[Value]:
        primitive, options = equation.primitive, equation.params
        if any(operand.views for operand in operands):
            if primitive.name in _CALLS:
                return self.run(options.get("call_jaxpr") or options["jaxpr"], operands)
            if primitive.name == "scan":
                return self._scan(equation, operands)
            if primitive.name == "shard_map":
                return self._shard_map(options, operands)
        with equation.ctx.manager:
            found = primitive.bind(*_arrays(operands), **primitive.get_bind_params(options))
        arrays = found if primitive.multiple_results else [found]
        views: list[list[View]] = [[] for _ in arrays]
        for place, operand in enumerate(operands):
            for view in operand.views:
                try:
                    for number, result in self._follow(view, place, equation, operands).items():
                        views[number].append(result)
                except NotFollowed:
                    give_up(view, primitive.name)
        sized = [
            operand for operand in operands if operand.is_weight or jnp.size(operand.array) > 1
        ]
        is_weight = bool(sized) and all(operand.is_weight for operand in sized)
        return [Value(x, is_weight, tuple(its)) for x, its in zip(arrays, views, strict=True)]

    def _follow(
        self, view: View, place: int, equation: Any, operands: Sequence[Value]
    ) -> dict[int, View]:
        """Notes the use of a kernel, or gives the views of the results that are kernels in turn."""
        name, options, arrays = equation.primitive.name, equation.params, _arrays(operands)
        if name == "mul" and view.name in (other.name for other in operands[1 - place].views):
            raise NotFollowed  # It is no longer linear in the kernel.
        match name, place:
            case "dot_general", _:
                return self._product(view, place, equation, operands)
            case "conv_general_dilated", 1:
                self.uses.append(_products.of_convolution(view, arrays[0], options, self.where))
                return {}
            case "ragged_dot_general", 1:
                self.uses.append(_products.of_ragged_product(view, arrays[0], arrays[2]))
                return {}
            case "gather", 0:
                shape = equation.outvars[0].aval.shape
                rows, use = _products.looked_up(view, arrays[1], options, shape)
                rows = self._with_fallback(rows, lambda: use)
                if len(view.shape) > 2:  # Each token may be given its expert's kernel.
                    return {0: rows}
                give_up(rows, name)
                return {}
        return _views.follow(view, place, equation, arrays)

    def _product(
        self, view: View, side: int, equation: Any, operands: Sequence[Value]
    ) -> dict[int, View]:
        this, other = operands[side], operands[1 - side]
        contracted, batch = (
            (pair[side], pair[1 - side]) for pair in equation.params["dimension_numbers"]
        )
        use = functools.partial(
            _products.of_product, view, other.array, contracted, batch, self.where
        )
        if this.is_weight and other.is_weight:
            shape = equation.outvars[0].aval.shape
            product = _products.times_weights(view, other.array, side, contracted, batch, shape)
            return {0: self._with_fallback(product, use)}
        if other.is_weight and view.fallback:  # So this side is the input of that weight.
            raise NotFollowed
        self.uses.append(use())
        return {}

    def _with_fallback(self, view: View, use: Callable[[], Use]) -> View:
        """The first fallback stays, since it is the nearest to the stored kernel."""
        once = functools.cache(lambda: self.uses.append(use()))
        return dataclasses.replace(view, fallback=view.fallback or once)

    def _scan(self, equation: Any, operands: Sequence[Value]) -> list[Value]:
        """A scanned kernel is one for each layer. A constant one has the rows of every step."""
        options, body = equation.params, equation.params["jaxpr"]
        # What is scanned over or stacked has one more axis outside the body. Unlike the options
        # that say so, that holds in every version of JAX.
        first_scanned = _same_rank(equation.invars, body.in_avals)
        carried = _same_rank(equation.outvars, body.out_avals)
        first_carried = first_scanned - carried
        constants = [_in_scan(x, False) for x in operands[:first_carried]]
        scanned = [_in_scan(x, True) for x in operands[first_scanned:]]
        _give_up_all(operands[first_carried:first_scanned], "the carry of a scan")

        def step(carry: Any, slices: Any) -> tuple[Any, Any]:
            layer = [x._replace(array=array) for x, array in zip(scanned, slices, strict=True)]
            watcher = Watcher(self.where)
            results = watcher.run(body, [*constants, *map(Value, carry), *layer])
            _give_up_all(results, "the result of a scan")
            return _arrays(results[:carried]), (_arrays(results[carried:]), watcher.uses)

        carry, (stacked, uses) = jax.lax.scan(
            step,
            _arrays(operands[first_carried:first_scanned]),
            _arrays(scanned),
            options["length"],
            options["reverse"],
        )
        for use in uses:
            *outer, axis = use.scanned
            use = dataclasses.replace(use, scanned=tuple(outer))
            if axis is None:
                self.uses.append(_with_first_axis_as_rows(use))
            else:
                self.uses.append(dataclasses.replace(use, stack=(axis, *use.stack)))
        return list(map(Value, [*carry, *stacked]))

    def _shard_map(self, options: Any, operands: Sequence[Value]) -> list[Value]:
        """Each device has its own rows, and perhaps its own part of a kernel."""
        specs, manual = options["in_specs"], options["newly_manual_axes"]
        mesh_axes = tuple(name for name in options["mesh"].axis_names if name in manual)
        where, where_spec = self.where, jax.P()
        if where is not None:  # It is split as the input is.
            for x, spec in zip(operands, specs, strict=True):
                if not (x.is_weight or x.views) and jnp.shape(x.array)[: where.ndim] == where.shape:
                    where_spec = jax.P(*tuple(spec)[: where.ndim])
            if options["mesh"].explicit_axes:
                where = jax.sharding.reshard(where, jax.NamedSharding(options["mesh"], where_spec))

        def body(arrays: Any, where: Any) -> tuple[Any, Any]:
            watcher = Watcher(where)
            results = watcher.run(options["jaxpr"], list(map(_on_device, operands, arrays, specs)))
            _give_up_all(results, "the result of a shard_map")
            return tuple(_arrays(results)), jax.tree.map(lambda rows: rows[None], watcher.uses)

        arrays, uses = jax.shard_map(
            body,
            mesh=options["mesh"],
            in_specs=(tuple(specs), where_spec),
            out_specs=(tuple(options["out_specs"]), jax.P(mesh_axes)),
            axis_names=manual,
            check_vma=options["check_vma"],
        )(tuple(_arrays(operands)), where)
        self.uses += map(_with_first_axis_as_rows, uses)
        return list(map(Value, arrays))


def give_up(view: View, operation: str) -> None:
    if not view.fallback:
        raise ValueError(
            f"kernel_inputs cannot follow {view.name} through {operation}. Leave it out of the "
            "mask, or give protect its inputs yourself."
        )
    view.fallback()


def _give_up_all(values: Sequence[Value], operation: str) -> None:
    for value in values:
        for view in value.views:
            give_up(view, operation)


def _arrays(values: Sequence[Value]) -> list[Any]:
    return [value.array for value in values]


def _same_rank(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(x.aval.ndim == aval.ndim for x, aval in zip(outside, inside, strict=True))


def _in_scan(value: Value, is_scanned: bool) -> Value:
    """Gives the value with the views that the body of a scan has of it."""

    def views() -> Iterator[View]:
        for view in value.views:
            axis = None
            if is_scanned:
                layers, rest = view.split([0])
                if len(layers.axes) > 1 or len(layers.stored) > 1 or layers.forward:
                    give_up(view, "a scan over its layers after they were sliced or reshaped")
                    continue
                axis = next(iter(layers.stored), None)
                view = rest.moved({a: [a - 1] for a in range(1, len(view.shape))}, view.shape[1:])
            yield dataclasses.replace(view, scanned=(*view.scanned, axis))

    return value._replace(views=tuple(views()))


def _on_device(value: Value, array: jax.Array, spec: Any) -> Value:
    """Gives the part of a value that one device of a `shard_map` has."""

    def part(view: View) -> View:
        for axis, names in enumerate(spec):
            if names:
                size = array.shape[axis]
                view = view.sliced(axis, jax.lax.axis_index(names) * size, size)
        return view

    return Value(array, value.is_weight, tuple(map(part, value.views)))


def _with_first_axis_as_rows(use: Use) -> Use:
    rows = jnp.moveaxis(replicated(use.rows), 0, -3)
    return dataclasses.replace(use, rows=rows.reshape(*rows.shape[:-3], -1, rows.shape[-1]))
