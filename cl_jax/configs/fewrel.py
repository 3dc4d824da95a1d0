"""AGCKD on FewRel, 10-way 5-shot, with BERT-base: the paper's main result.

    python experiments/run.py --config fewrel.py

One order takes about 20 minutes on two CPU cores. experiments/README.md has the expected scores.
"""

from ml_collections import ConfigDict

from cl_jax.configs import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "fewrel"
    config.encoder.name = "google-bert/bert-base-uncased"
    config.method.name = "agckd"
    return config
