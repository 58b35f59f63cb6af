"""Progress bars and status messages on standard error.

They are shown only if the `unswayed` logger is enabled for INFO. The command line enables it, so
the Python interface is silent unless its caller does the same.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from math import inf

from unswayed.util.text import escape_unprintable

ProgressCallback = Callable[[int], object]
"""A function that moves a progress bar forward by a number of units."""

_TERMINAL_REFRESH_SECONDS = 0.2
# Each refresh adds to a log file, which should get a few lines and not hundreds.
_LOG_REFRESH_SECONDS = 10
# Work that takes less time than this never shows a bar.
_MIN_DELAY_SECONDS = 0.5

_recorded_status: ContextVar[list[str] | None] = ContextVar("recorded_status", default=None)


@contextmanager
def progress_bar(
    title: str | None, unit: str, total: int | None = None
) -> Iterator[ProgressCallback]:
    """Show a progress bar, and yield the function that advances it.

    Nothing is shown if `title` is None.
    """
    is_terminal = sys.stderr.isatty()
    interval = _TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS
    delay = max(interval, _MIN_DELAY_SECONDS) if title and _is_info_enabled() else inf
    start = time.time()
    bar = None
    n_done = 0

    def advance(n_units: int) -> None:
        nonlocal bar, n_done
        if bar is not None:
            bar.update(n_units)
            return
        n_done += n_units
        if time.time() - start >= delay:
            from tqdm import tqdm  # Importing it would be a large part of a short command.

            bar = tqdm(
                desc=title,
                unit=f" {unit}",
                total=total,
                delay=delay,
                mininterval=interval,
                leave=not is_terminal,
            )
            stack.enter_context(bar)
            bar.start_t = bar.last_print_t = start
            bar.update(n_done)

    with ExitStack() as stack:
        yield advance


def print_status(message: str) -> None:
    """Print a status message, if the `unswayed` logger is enabled for INFO."""
    if (recorded := _recorded_status.get()) is not None:
        recorded.append(message)
    elif _is_info_enabled():
        print_to_stderr(message)


@contextmanager
def recorded_status() -> Iterator[list[str]]:
    """Collect the status messages of a block, so that a worker can send them to its client."""
    messages: list[str] = []
    token = _recorded_status.set(messages)
    try:
        yield messages
    finally:
        _recorded_status.reset(token)


def print_to_stderr(message: str) -> None:
    """Print a message on standard error, whatever the logger's level.

    On a terminal, tqdm prints it above the progress bars. It is not used for a log file, because
    it would redraw every bar there, even those whose delay has not yet passed.
    """
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(escape_unprintable(message), file=sys.stderr)
    else:
        print(escape_unprintable(message), file=sys.stderr)


def _is_info_enabled() -> bool:
    return logging.getLogger("unswayed").isEnabledFor(logging.INFO)
