"""How much a passage says, beyond a courtesy. The encoder judges that, by its likeness to a few."""

from typing import NamedTuple

import numpy as np

from .network import Network
from .records.record import Record
from .tokens.templates import Template
from .vectors import logistic, unit

# Model-written phrases that ask for nothing.
PHRASES = (
    *("Hello", "Good morning", "Dear Sir or Madam", "I hope you are well", "How can I help you?"),
    *("Thank you", "Thanks in advance for your help", "Best regards", "Goodbye", "Okay"),
    *("Sorry for the trouble", "Looking forward to hearing from you", "Sent from my phone"),
    *("FYI", "Please see the message below", "Forwarding this to you", "Can you handle this?"),
    *("Any update on this?", "This email is confidential", "Message from the contact form"),
)
# These were chosen on training rows of the text suite, in its tuning wordings.
_HALF_AT, _STEEPNESS, _LEAST = 0.4, 12.0, 0.005


class Courtesies(NamedTuple):
    """`usual` is the cosine between two phrases, which says how an encoder's cosines are spread."""

    points: np.ndarray
    usual: float

    @classmethod
    def of(cls, network: Network, template: Template) -> "Courtesies":
        rows = template.rows(list(map(Record.of_text, PHRASES)), network.window)
        points = unit(network.features(rows))
        return cls(points, min(float(np.median(points @ points.T)), 0.99))

    def substance(self, features: np.ndarray) -> np.ndarray:
        """Gives a weight for each feature: near zero for a courtesy, and near one for the rest."""
        cosines = (unit(features[:, : self.points.shape[1]]) @ self.points.T).max(axis=1)
        likeness = (cosines - self.usual) / (1 - self.usual)
        return _LEAST + logistic(_STEEPNESS * (_HALF_AT - likeness))
