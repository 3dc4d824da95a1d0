"""The encoder of a model of several labels, which also gives each token's state."""

import dataclasses

from cl_jax.learner.loading.jax_encoder import JaxEncoder
from cl_jax.models.features import Features
from cl_jax.models.pretrained import Pretrained


class MultiLabelEncoder(JaxEncoder):
    def view(self, model: Pretrained) -> Pretrained:
        """Saved models depend on these layers."""
        model = model.with_features(Features.from_words_up(model.depth))
        blueprint = dataclasses.replace(model.blueprint, states_layer=max(model.depth * 2 // 3, 1))
        return dataclasses.replace(model, blueprint=blueprint)
