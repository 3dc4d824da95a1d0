"""What the command line reports as one message, without a traceback."""

import warnings


class UserError(Exception):
    """A fault that the user can mend: a bad setting, a damaged file, a diverged run."""


class DataWarning(UserWarning):
    """Something in the user's data that was handled, but may be a mistake."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def quote(text: object, limit: int = 60) -> str:
    """A user's text for a message: on one line, cut short, with control characters escaped."""
    whole = str(text)
    return repr(whole if len(whole) <= limit else whole[: limit - 1] + "…")
