"""How a text's token vectors become its embedding, as a sentence-transformers folder says."""

import dataclasses
from typing import Literal, NamedTuple

# In the order in which a folder's pooled vectors are joined.
Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens"]


class Step(NamedTuple):
    """A module after the pooling. `Truncate` has a `width`, and the rest is for `Dense`."""

    kind: Literal["Dense", "Normalize", "Truncate"]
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
      cls_follows_prefix: whether `cls` is then the text's first token, rather than the row's.
      length: the most tokens that the encoder is meant to read at once.
    """

    pooling: tuple[Mode, ...] = ("mean",)
    steps: tuple[Step, ...] = ()
    prefix: str = ""
    pools_prefix: bool = True
    cls_follows_prefix: bool = False
    length: int | None = None
    lower_case: bool = False

    def width(self, token_width: int) -> int:
        """Gives the embedding's width."""
        width = token_width * len(self.pooling)
        for step in self.steps:
            width = min(width, step.width) if step.kind == "Truncate" else step.width or width
        return width

    def files(self) -> list[str]:
        return [f"{step.path}/model.safetensors" for step in self.steps if step.kind == "Dense"]
