"""From a head's scores to answers. `cl_jax.decision` fits what is applied here."""

from .familiarity import Familiarity
from .gates import Gates
from .relations import Relations
from .rule import Calibration, Decision, GateCurve, Promise
from .several_labels import SeveralLabels

__all__ = [
    "Calibration",
    "Decision",
    "Familiarity",
    "GateCurve",
    "Gates",
    "Promise",
    "Relations",
    "SeveralLabels",
]
