"""On its own, because each parser's process imports it."""

import os
import time

from unswayed.extractors import pool as parsers


def faulty_parser(path):
    parsers._SECONDS_PER_FILE = 1
    if path.name == "crash":
        os._exit(1)
    if path.name == "hang":
        time.sleep(600)
    if path.name == "raise":
        raise MemoryError
    return parsers.Row(str(path), features=[])
