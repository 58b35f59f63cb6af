"""A file reader that fails on request, for testing the parser pool.

It has a module of its own because each child process must import it.
"""

import os
import time

from unswayed.data.rows import Row
from unswayed.extractors.pool import processes


def faulty_parser(path):
    """Crash, hang or raise if the file's name says so, and otherwise return an empty row."""
    processes._MAX_SECONDS_PER_FILE = 1
    if path.name == "crash":
        os._exit(1)
    if path.name == "hang":
        time.sleep(600)
    if path.name == "raise":
        raise MemoryError
    return Row(str(path), features=[])
