"""Reading a sentence-transformers folder's `Recipe`, and applying its steps."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_jax.core.arrays import Params, unit
from cl_jax.data.recipe import Mode, Recipe, Step
from cl_jax.models import hub
from cl_jax.models.architectures.base import dense_weights
from cl_jax.models.layers import gelu
from cl_jax.runtime.errors import UserError

_OLD_MODES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
_OLD_ORDER = *_OLD_MODES, "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"
_ACTIVATIONS: dict[str, Any] = {
    "Identity": lambda x: x,
    "Tanh": jnp.tanh,
    "ReLU": nn.relu,
    "GELU": gelu,
    "Sigmoid": nn.sigmoid,
}
# The library has called its settings file by each of these names.
_FAMILIES = "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"


def read(folder: Path) -> Recipe:
    if not (folder / "modules.json").exists():
        return Recipe()
    try:
        return _with_settings(Recipe(**_pipeline(folder)), folder)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The modules of {folder} are not as expected: {error!r}.") from error
    except ValueError as error:
        raise UserError(f"{folder} has {error}, which is not supported.") from error


def weights(recipe: Recipe, folder: Path) -> Params:
    params = {}
    for number, step in enumerate(recipe.steps):
        if step.kind == "Dense":
            tensor = hub.open_weights(folder / step.path, ["model.safetensors"])
            without_bias = None if step.bias else {"kernel": tensor("linear.weight").T}
            params[f"step_{number}"] = without_bias or dense_weights(tensor, "linear")
    return params


def apply(recipe: Recipe, pooled: jax.Array) -> jax.Array:
    """Runs the steps, inside a Flax module whose params are `weights`."""
    for number, step in enumerate(recipe.steps):
        if step.kind == "Dense":
            pooled = nn.Dense(step.width, step.bias, name=f"step_{number}")(pooled)
            pooled = _ACTIVATIONS[step.activation](pooled)
        else:
            pooled = unit(pooled) if step.kind == "Normalize" else pooled[..., : step.width]
    return pooled


def _pipeline(folder: Path) -> dict[str, Any]:
    listed = hub.read_json(folder / "modules.json", list)
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not {*kinds[2:]} <= {"Dense", "Normalize"}:
        raise ValueError(f"the modules {', '.join(kinds)}")
    if modules[0][1] or any(len(Path(path).parts) != 1 or ".." in path for _, path in modules[1:]):
        raise ValueError("modules outside the usual folders")
    config = hub.read_json(folder / modules[1][1] / "config.json", dict)
    old = [_OLD_MODES.get(key, key) for key in _OLD_ORDER if config.get(f"pooling_mode_{key}")]
    modes = config.get("pooling_mode") or old or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not {*modes} <= {*get_args(Mode)}:
        raise ValueError(f"the pooling {', '.join(modes)}")
    steps = (_dense(folder, at) if kind == "Dense" else Step(kind) for kind, at in modules[2:])
    return {
        "pooling": modes,
        "steps": tuple(steps),
        "pools_prefix": config.get("include_prompt", True),
        "cls_follows_prefix": "cls" in modes and not config.get("include_prompt", True),
    }


def _dense(folder: Path, path: str) -> Step:
    config = hub.read_json(folder / path / "config.json", dict)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise ValueError(
            f"a Dense module with {'a residual' * (activation in _ACTIVATIONS) or activation}"
        )
    return Step("Dense", path, config["out_features"], config.get("bias", True), activation)


def _with_settings(recipe: Recipe, folder: Path) -> Recipe:
    def first_of(*names: str) -> dict[str, Any]:
        paths = [folder / name for name in names if (folder / name).exists()]
        return hub.read_json(paths[0], dict) if paths else {}

    encoder = first_of(*(f"sentence_{family}_config.json" for family in _FAMILIES))
    model = first_of("config_sentence_transformers.json")
    tokenizer = first_of("tokenizer_config.json")
    kept_width = model.get("truncate_dim")
    return dataclasses.replace(
        recipe,
        steps=(*recipe.steps, Step("Truncate", width=kept_width)) if kept_width else recipe.steps,
        prefix=(model.get("prompts") or {}).get(model.get("default_prompt_name")) or "",
        length=encoder.get("max_seq_length") or tokenizer.get("model_max_length"),
        lower_case=bool(encoder.get("do_lower_case")),
    )
