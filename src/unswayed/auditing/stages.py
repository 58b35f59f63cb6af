"""How the stages of the engine become the passes of an audit on a table."""

from collections.abc import Callable
from functools import partial

from unswayed.auditing.chunks import AuditPass, Chunk
from unswayed.problems.base import Stage

# The title and the chunk size of each stage's pass. Slower stages take smaller chunks, so that
# the work spreads evenly over a cluster.
_TITLES_AND_SIZES = {
    Stage.BOUNDS: ("Computing bounds", 1024),
    Stage.QUICK_SEARCH: ("Attacking", 256),
    Stage.WIDE_SEARCH: ("Attacking from other starting points", 128),
    Stage.SOLVER: ("Solving", 32),
    Stage.FULL_SOLVER: ("Solving the hardest samples", 8),
}


def stage_passes(run_stage: Callable[[Stage, Chunk], None]) -> list[AuditPass]:
    """Return a pass for each stage, the cheapest first, that calls `run_stage` on its chunks."""
    return [
        AuditPass(title, chunk_size, run=partial(run_stage, stage))
        for stage, (title, chunk_size) in _TITLES_AND_SIZES.items()
    ]
