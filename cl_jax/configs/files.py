"""Your own labelled files as a benchmark, with `analytic` on all-MiniLM-L6-v2.

    cl-jax run --config files.py --config.data.train=train.csv --config.data.test=test.csv \\
      --config.data.classes_per_task=7 --config.data.shots=5

docs/data.md describes the other ways to cut the classes into tasks.
"""

from ml_collections import ConfigDict

from cl_jax.configs import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "files"
    config.data.shots = None
    config.encoder.name = "sentence-transformers/all-MiniLM-L6-v2"
    config.method.name = "analytic"
    return config
