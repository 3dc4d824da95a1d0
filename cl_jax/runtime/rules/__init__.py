"""From features to answers: one rule for each kind of model. `cl_jax.learner.kinds` fits them."""

from .documents import DocumentsRule
from .multi_label import MultiLabelRule
from .one_label import OneLabelRule
from .rule import Rule

RULES: dict[str, type[Rule]] = {
    rule.name: rule for rule in (OneLabelRule, MultiLabelRule, DocumentsRule)
}
