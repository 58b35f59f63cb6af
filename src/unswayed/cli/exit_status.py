"""The exit statuses of the `unswayed` command. Scripts rely on them, so they never change."""

GATE_FAILED = 1
BAD_INPUT = 2
SOME_UNREADABLE = 3

# These follow the shell's convention of 128 plus the number of the signal.
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143
