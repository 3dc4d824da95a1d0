"""How a text's token vectors become its embedding, as a sentence-transformers folder says."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_jax._util.errors import UserError
from cl_jax.core.arrays import Params, unit
from cl_jax.models import hub
from cl_jax.models.architectures.base import dense_weights
from cl_jax.models.layers import gelu

# In the order in which a folder's pooled vectors are joined.
Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens"]
_OLD_MODES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
_OLD_ORDER = *_OLD_MODES, "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"
_ACTIVATIONS: dict[str, Any] = {
    "Identity": lambda x: x,
    "Tanh": jnp.tanh,
    "ReLU": nn.relu,
    "GELU": gelu,
    "Sigmoid": nn.sigmoid,
}


class Step(NamedTuple):
    """A module after the pooling. All fields but the first are for `Dense`."""

    kind: Literal["Dense", "Normalize"]
    path: str = ""
    width: int = 0
    bias: bool = False
    activation: str = "Identity"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The default is the mean of the tokens, and is what a folder without modules has.

    Attributes:
      prefix: what comes before each text.
      pools_prefix: whether the tokens before the text count in the pooling.
      length: the most tokens that the encoder is meant to read at once.
    """

    pooling: tuple[Mode, ...] = ("mean",)
    steps: tuple[Step, ...] = ()
    prefix: str = ""
    pools_prefix: bool = True
    length: int | None = None
    lower_case: bool = False

    @classmethod
    def of(cls, folder: Path) -> Self:
        if not (folder / "modules.json").exists():
            return cls()
        try:
            return cls(**_pipeline(folder), **_reading(folder))
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The modules of {folder} are not as expected: {error!r}.") from error
        except ValueError as error:
            raise UserError(f"{folder} has {error}, which is not supported.") from error

    def width(self, tokens: int) -> int:
        """The embedding's, given that of a token's vector."""
        return [tokens * len(self.pooling), *(s.width for s in self.steps if s.width)][-1]

    def files(self) -> list[str]:
        return [f"{step.path}/model.safetensors" for step in self.steps if step.kind == "Dense"]

    def weights(self, folder: Path) -> Params:
        params = {}
        for number, step in enumerate(self.steps):
            if step.kind == "Dense":
                read = hub.open_weights(folder / step.path, ["model.safetensors"])
                plain = None if step.bias else {"kernel": read("linear.weight").T}
                params[f"step_{number}"] = plain or dense_weights(read, "linear")
        return params

    def apply(self, pooled: jax.Array) -> jax.Array:
        """The steps, inside a Flax module whose params are `weights`."""
        for number, step in enumerate(self.steps):
            if step.kind == "Dense":
                pooled = nn.Dense(step.width, step.bias, name=f"step_{number}")(pooled)
            pooled = _ACTIVATIONS[step.activation](pooled) if step.width else unit(pooled)
        return pooled


def _pipeline(folder: Path) -> dict[str, Any]:
    listed = hub.read_json(folder / "modules.json", list)
    modules = [(own["type"].rpartition(".")[2], own["path"]) for own in listed]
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
    }


def _dense(folder: Path, path: str) -> Step:
    config = hub.read_json(folder / path / "config.json", dict)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise ValueError(
            f"a Dense module with {'a residual' * (activation in _ACTIVATIONS) or activation}"
        )
    return Step("Dense", path, config["out_features"], config.get("bias", True), activation)


def _reading(folder: Path) -> dict[str, Any]:
    files = "sentence_bert_config", "config_sentence_transformers", "tokenizer_config"
    paths = (folder / f"{name}.json" for name in files)
    own, whole, tokenizer = (hub.read_json(path, dict) if path.exists() else {} for path in paths)
    return {
        "prefix": (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        "length": own.get("max_seq_length") or tokenizer.get("model_max_length"),
        "lower_case": bool(own.get("do_lower_case")),
    }
