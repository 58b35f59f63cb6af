"""What Unswayed raises and warns with, and how names appear in those messages."""

import warnings


class UnswayedError(ValueError):
    """A bad call or input. The message names the cause and the remedy."""


class UnswayedWarning(UserWarning):
    """The work was done, but its result needs a caveat."""


def warn(message: str) -> None:
    warnings.warn(message, UnswayedWarning, stacklevel=3)


class UnsupportedModelError(Exception):
    """The model is sound, but is of a kind that we cannot read. The message says why."""
