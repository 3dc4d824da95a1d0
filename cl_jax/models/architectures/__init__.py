"""The kinds of pretrained encoder that load, one file each."""

from cl_jax.models.architectures.base import Architecture
from cl_jax.models.architectures.bert import Bert
from cl_jax.models.architectures.distilbert import DistilBert
from cl_jax.models.architectures.modernbert import ModernBert
from cl_jax.models.architectures.mpnet import MPNet
from cl_jax.models.architectures.roberta import Roberta, XlmRoberta

# By the `model_type` of a folder's config.json.
PACKAGED: dict[str, type[Architecture]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "roberta": Roberta,
    "xlm-roberta": XlmRoberta,
}
