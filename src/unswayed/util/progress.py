"""Progress bars and status messages on standard error.

They are shown only if the `unswayed` logger is enabled for INFO. The command line enables it, so
the Python interface is silent unless its caller does the same.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from unswayed.util.text import escape_unprintable

ProgressCallback = Callable[[int], object]
"""A function that moves a progress bar forward by a number of units."""

_TERMINAL_REFRESH_SECONDS = 0.2
# Each refresh adds to a log file, which should get a few lines and not hundreds.
_LOG_REFRESH_SECONDS = 10
# Work that takes less time than this never shows a bar.
_MIN_DELAY_SECONDS = 0.5


@contextmanager
def progress_bar(
    title: str | None, unit: str, total: int | None = None
) -> Iterator[ProgressCallback]:
    """Show a progress bar, and yield the function that advances it.

    Nothing is shown if `title` is None.
    """
    is_terminal = sys.stderr.isatty()
    interval = _TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS
    with tqdm(
        desc=title,
        unit=f" {unit}",
        total=total,
        delay=max(interval, _MIN_DELAY_SECONDS),
        mininterval=interval,
        leave=not is_terminal,
        disable=not (title and _is_info_enabled()),
    ) as bar:
        yield bar.update


def print_status(message: str) -> None:
    """Print a status message, if the `unswayed` logger is enabled for INFO."""
    if _is_info_enabled():
        print_to_stderr(message)


def print_to_stderr(message: str) -> None:
    """Print a message on standard error, whatever the logger's level.

    On a terminal, tqdm prints it above the progress bars. It is not used for a log file, because
    it would redraw every bar there, even those whose delay has not yet passed.
    """
    write = tqdm.write if sys.stderr.isatty() else print
    write(escape_unprintable(message), file=sys.stderr)


def _is_info_enabled() -> bool:
    return logging.getLogger("unswayed").isEnabledFor(logging.INFO)
