"""What the command line reports as one message, without a traceback."""

import contextlib
import warnings
from collections.abc import Iterator


class UserError(Exception):
    """A fault that the user can mend: a bad setting, a damaged file, a diverged run."""


class DataWarning(UserWarning):
    """Something in the user's data that was handled, but may be a mistake."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports of optional packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f'This needs {error.name}. In a clone of cl_jax, run: pip install ".[{extra}]"'
        ) from error


def quote(text: object, limit: int = 60) -> str:
    """A user's text for a message: on one line, cut short, with control characters escaped."""
    whole = str(text)
    return repr(whole if len(whole) <= limit else whole[: limit - 1] + "…")
