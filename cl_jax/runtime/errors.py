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


def plural(number: int, one: str, many: str = "") -> str:
    """Writes a count with its noun, as in `1 row` and `1,200 rows`."""
    noun = one if number == 1 else many or f"{one}s"
    return f"{number:,} {noun}"


def printable(value: object) -> str:
    """Escapes control characters, so that a user's text cannot steer a terminal or forge a log."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
