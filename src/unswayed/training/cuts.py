"""Cut-offs that keep false alarms on benign validation rows within a rate."""

import math

import numpy as np

from unswayed.models.rows import Floats


def alarms_allowed(rate: float, benign_rows: int) -> int:
    return math.floor(round(rate * benign_rows, 9))


def rows_needed(rate: float) -> int:
    """The rule of three: with fewer rows, even no alarm at all does not show a rate this low."""
    return math.ceil(round(3 / rate, 9))


def cut_for(benign_scores: Floats, alarms: int) -> float:
    """The lowest cut that at most `alarms` of the scores exceed."""
    return float(np.sort(benign_scores)[max(len(benign_scores) - 1 - alarms, 0)])
