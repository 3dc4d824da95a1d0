"""The classes' names as a frozen encoder reads them. A model keeps them, so it reads each once."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.version import Version


class Names(NamedTuple):
    """It has the classes in order of name, and its fields are keys of the model's state.

    Attributes:
      identities: `[classes, 16]`, the digest of each name's row.
      states, lengths: the tokens' states end to end, if the encoder gives them, and how many each
        name has.
    """

    identities: np.ndarray
    features: np.ndarray
    states: np.ndarray
    lengths: np.ndarray

    @classmethod
    def stored(cls, state: Mapping[str, np.ndarray]) -> "Names":
        return cls(*(state[key] for key in cls._fields))

    @property
    def tokens(self) -> list[np.ndarray]:
        return np.split(self.states, self.lengths.cumsum()[:-1])

    def placed(self, version: Version) -> "Names":
        """A class without rows may have a centre in place of its name's feature."""
        features = np.array(self.features)
        for place, entry in enumerate(version.classes.by_name.values()):
            if entry.centre and entry.name not in version.table.members:
                features[place] = entry.centre
        return self._replace(features=features)


def read(version: Version, encoder: Encoder) -> Names:
    """Reads only the names that the version's state lacks."""
    known = {}
    if "identities" in version.state:
        earlier = Names.stored(version.state)
        both = zip(earlier.features, earlier.tokens, strict=True)
        known = dict(zip(map(bytes, earlier.identities), both, strict=True))
    rows = encoder.names(list(version.classes.by_name.values()))
    identities = [hashlib.blake2b(repr(row[:4]).encode(), digest_size=16).digest() for row in rows]
    new = [place for place, identity in enumerate(identities) if identity not in known]
    for number, outputs in encoder.network.each([rows[place] for place in new]) if new else ():
        states = outputs.get("states", np.zeros((0, 0))).astype(np.float16)
        known[identities[new[number]]] = outputs["features"], states
    features, tokens = zip(*(known[identity] for identity in identities), strict=True)
    return Names(
        identities=np.array(list(map(list, identities)), np.uint8),
        features=np.array(features),
        states=np.concatenate(tokens),
        lengths=np.array(list(map(len, tokens)), np.int32),
    )
