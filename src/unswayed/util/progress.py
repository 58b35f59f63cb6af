"""Progress on standard error, shown where the `unswayed` logger is set to INFO."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from unswayed.util.text import printable

Advance = Callable[[int], object]


@contextmanager
def progress(title: str | None, unit: str, total: int | None = None) -> Iterator[Advance]:
    """Without a title nothing is shown."""
    live = sys.stderr.isatty()
    interval = 0.2 if live else 10  # a log gets a few lines, not hundreds
    with tqdm(
        desc=title,
        unit=f" {unit}",
        total=total,
        delay=max(interval, 0.5),
        mininterval=interval,
        leave=not live,
        disable=not (title and _is_wanted()),
    ) as bar:
        yield bar.update


def note(message: str) -> None:
    if _is_wanted():
        tell(message)


def tell(message: str) -> None:
    """On a terminal, above the bars. In a log, tqdm would draw even the bars that still wait."""
    write = tqdm.write if sys.stderr.isatty() else print
    write(printable(message), file=sys.stderr)


def _is_wanted() -> bool:
    return logging.getLogger("unswayed").isEnabledFor(logging.INFO)
