"""The kinds of pretrained encoder that load, one file each."""

from cl_jax.models.architectures.base import Architecture
from cl_jax.models.architectures.bert import Bert

# By the `model_type` of a folder's config.json.
PACKAGED: dict[str, type[Architecture]] = {"bert": Bert}
