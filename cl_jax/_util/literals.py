"""Values that are given on the command line."""

import ast
from typing import Any


def literal(text: str) -> Any:
    """The Python value that a text spells, or else the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
