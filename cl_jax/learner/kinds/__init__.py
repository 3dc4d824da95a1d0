"""The kinds of model. Each folder has all that is particular to one."""

import dataclasses

from cl_jax.learner.kinds.documents.kind import Documents
from cl_jax.learner.kinds.kind import Choices, Kind, Lesson
from cl_jax.learner.kinds.multi_label.kind import MultiLabel
from cl_jax.learner.kinds.one_label.kind import Pairs, Texts
from cl_jax.learner.storage.version import Settings

# A new model is of the first kind that suits its rows.
KINDS: list[Kind] = [MultiLabel(), Documents(), Pairs(), Texts()]


def of(settings: Settings) -> Kind:
    return next(kind for kind in KINDS if kind.is_of(settings))


def new_settings(choices: Choices, lesson: Lesson, encoder: str | None) -> Settings:
    settings = next(filter(None, (kind.settings(choices, lesson, encoder) for kind in KINDS)))
    keeps_rows = choices.keep_rows or settings.keeps_rows
    settings = dataclasses.replace(settings, keeps_rows=keeps_rows, email=choices.email)
    of(settings).require(choices, settings)
    return settings
