"""What SCKD and CEAR share: marked entities, small layers on top of the encoder, and a teacher.

The layers take NumPy or JAX arrays, so that using one on the host compiles nothing.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy  # It loads `special` only when that is used.

from cl_jax.core.arrays import Array, Params
from cl_jax.method import Encoder, Features, Method, Model, Prompt, Rows, State, Tap


@dataclasses.dataclass(frozen=True)
class OnMarkers(Method):
    """Reads a pair at its entities' opening markers, and a plain text as its mean token."""

    def prompt(self) -> Prompt:
        return Prompt("{sentence}", marked=True)

    def view(self, model: Model) -> Model:
        if model.pooling == "mean":
            return model
        taps = Tap("head_marker", model.depth, None), Tap("tail_marker", model.depth, None)
        return model.with_features(Features(taps))

    def encoder_dropout(self) -> float:
        return 0.1


class Teacher:
    """The features that the encoder gave some rows before a task trained it."""

    def look(self, encoder: Encoder, state: State, rows: Rows) -> None:
        self._features = dict(zip(rows.identities(), encoder.features(state, rows), strict=True))

    def targets(self, encoder: Encoder, state: State, rows: Rows) -> np.ndarray:
        return np.stack([self._features[key] for key in rows.identities()])


def new_linear(rng: np.random.Generator, inputs: int, outputs: int, bias: bool = True) -> Params:
    """Drawn as PyTorch draws a `Linear`."""
    shapes = {"kernel": (inputs, outputs)} | ({"bias": (1, outputs)} if bias else {})
    bound = inputs**-0.5
    return {k: rng.uniform(-bound, bound, shape).astype(np.float32) for k, shape in shapes.items()}


def new_norm(width: int) -> Params:
    return {"scale": np.ones((1, width), np.float32), "bias": np.zeros((1, width), np.float32)}


def linear(params: Params, x: Array) -> Array:
    return x @ params["kernel"] + params.get("bias", 0)


def gelu(x: Array) -> Array:
    erf = scipy.special.erf if isinstance(x, np.ndarray) else jax.lax.erf
    return 0.5 * x * (1 + erf(x * 2**-0.5))


def layer_norm(x: Array, params: Params | None = None) -> Array:
    x = x - x.mean(axis=-1, keepdims=True)
    x = x / ((x * x).mean(axis=-1, keepdims=True) + 1e-5) ** 0.5
    return x if params is None else x * params["scale"] + params["bias"]


def among(classes: Array, logits: Array) -> jax.Array:
    """Leaves out the other classes. Unlike `-inf`, this keeps a loss finite if there are none."""
    return jnp.where(classes, logits, -1e9)


def soft_cross_entropy(logits: Array, targets: Array) -> jax.Array:
    """One value a row. The targets need not sum to one, and get no gradient."""
    return -(jax.lax.stop_gradient(targets) * jax.nn.log_softmax(logits)).sum(axis=-1)


def classifier_apart(
    classifier: optax.GradientTransformation, others: optax.GradientTransformation
) -> optax.GradientTransformation:
    return optax.partition(
        {"own": classifier, "shared": others},
        lambda params: {name: "own" if name == "classifier" else "shared" for name in params},
    )


def on_host(params: Params) -> Params:
    """A copy, which outlives training."""
    return jax.tree.map(np.array, params)
