"""The error that the command line reports as one message, without a traceback."""


class UserError(Exception):
    """A fault that the user can mend: a bad setting, a damaged file, a diverged run."""
