"""Running the command as a process of its own."""

import resource

EACH_CALL = """
import contextlib, sys
from unswayed.cli import main
for call in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(call.split())
"""


def capped(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))
