"""A transformer with IBCA, trained from scratch on 20 Newsgroups in ten tasks, with replay.

    python experiments/run.py --config newsgroups.py
    python experiments/run.py --config newsgroups.py --config.model.ibca=False
    python experiments/run.py --config newsgroups.py:paper
    python experiments/run.py --config newsgroups.py:analytic

The default size takes about a minute on two CPU cores; the paper's size needs an accelerator.
`analytic` learns the same tasks on a frozen pretrained encoder, with no replay.
experiments/README.md has the expected scores.
"""

from ml_collections import ConfigDict

from cl_jax.configs import default_config


def get_config(variant: str = "cpu") -> ConfigDict:
    config = default_config()
    config.data.name = "newsgroups"
    config.data.shots = None
    config.eval.per_class = 0
    if variant == "analytic":
        config.encoder.name = "sentence-transformers/all-MiniLM-L6-v2"
        config.encoder.update(max_length=512, window=128)
        config.method.name = "analytic"
        return config
    config.model = {"ibca": True, "test_context": "neighbour"}
    config.method = {"name": "replay", "buffer": 2000, "batch_size": 32}
    if variant == "cpu":
        config.encoder.max_length = 96
        config.data.words_only = True
        config.model.update(width=32, layers=2, heads=1, ffn_width=64, word_dropout=0.5)
        config.method.update(learning_rate=5e-3, prototype_learning_rate=2e-2, epochs=2, decay=True)
    elif variant == "paper":
        config.encoder.max_length = 512
        config.model.update(width=512, layers=3, heads=4, ffn_width=2048)
        config.model.update(attention_dropout=0.5, dropout=0.2)
        config.method.update(
            learning_rate=1e-4, prototype_learning_rate=1e-4, epochs=40, balance=False
        )
    else:
        raise ValueError(f"the variant is 'cpu', 'paper' or 'analytic', not {variant!r}")
    return config
