"""The classes' names as the encoder reads them. A model keeps them, and so reads each only once."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.learner.kinds.kind import Reader


class Names(NamedTuple):
    """It has the classes in order of name, and its fields are the model's state.

    Attributes:
      identities: `[classes, 16]`, the digest of each name's row.
      states, lengths: the tokens' states end to end, and how many each name has.
    """

    identities: np.ndarray
    features: np.ndarray
    states: np.ndarray
    lengths: np.ndarray

    @property
    def tokens(self) -> list[np.ndarray]:
        return np.split(self.states, self.lengths.cumsum()[:-1])


def read(
    rows: Rows,
    state: Mapping[str, np.ndarray],
    features: Reader,
    token_states: Callable[[Rows], list[np.ndarray]],
) -> Names:
    """Reads only the rows that an earlier `state` lacks."""
    known = {}
    if state:
        earlier = Names(**state)
        both = zip(earlier.features, earlier.tokens, strict=True)
        known = dict(zip(map(bytes, earlier.identities), both, strict=True))
    identities = rows.identities()
    new = rows[np.array([identity not in known for identity in identities])]
    both = zip(features(new), token_states(new), strict=True)
    known.update(zip(new.identities(), both, strict=True))
    of_names, of_tokens = zip(*(known[identity] for identity in identities), strict=True)
    return Names(
        identities=np.array([list(identity) for identity in identities], np.uint8),
        features=np.array(of_names),
        states=np.concatenate(of_tokens),
        lengths=np.array([len(tokens) for tokens in of_tokens], np.int32),
    )
