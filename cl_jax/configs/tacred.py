"""AGCKD on TACRED, 5-way 5-shot, with BERT-base. You supply the data; see docs/data.md.

python experiments/run.py --config tacred.py --config.data.dir=PATH
"""

from ml_collections import ConfigDict

from cl_jax.configs import fewrel


def get_config() -> ConfigDict:
    config = fewrel.get_config()
    config.data.name = "tacred"
    return config
