"""Cut-offs that keep false alarms on benign rows within a rate."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import bdtr

from unswayed.errors import UnswayedError, warn
from unswayed.util.arrays import FloatArray
from unswayed.util.text import format_count, format_percent

RULE_OF_THREE = 3


def false_positives_allowed(rate: float, benign_rows: int) -> int:
    return math.floor(round(rate * benign_rows, 9))


def false_positives_with_confidence(rate: float, benign_rows: int, confidence: float) -> int:
    """The most alarms that a cut with a true rate above `rate` is unlikely to stay within."""
    counts = np.arange(min(benign_rows, 2 * false_positives_allowed(rate, benign_rows) + 50))
    alarms = int(np.sum(bdtr(counts, benign_rows, rate) <= 1 - confidence)) - 1
    if alarms < 0:
        needed = math.ceil(math.log1p(-confidence) / math.log1p(-rate))
        raise UnswayedError(
            f"A false-positive rate under {format_percent(rate)} at "
            f"{format_percent(confidence)} confidence "
            f"takes {needed:,} distinct benign rows or files, and there are {benign_rows:,}. "
            "Give more, or ask for a higher rate or a lower confidence."
        )
    return alarms


def rows_needed(rate: float) -> int:
    """With fewer rows, even no alarm at all does not show a rate this low."""
    return math.ceil(round(RULE_OF_THREE / rate, 9))


def warn_if_too_few(fpr: float, benign_rows: int, role: str) -> None:
    if benign_rows < rows_needed(fpr):
        warn(
            f"{role.capitalize()} has {format_count(benign_rows, 'benign row')}, too few to "
            "support a "
            f"false-positive rate of {format_percent(fpr)}: that takes {rows_needed(fpr):,}."
        )


def supported_share(share: float, fpr: float, benign_rows: int, role: str) -> float:
    """A free part cut on few rows raises many false alarms on files unlike the training rows."""
    if share and benign_rows < rows_needed(share * fpr):
        warn(
            f"The free part is left out: its share of the false alarms takes "
            f"{rows_needed(share * fpr):,} benign {role} rows, and there are {benign_rows:,}."
        )
        return 0.0
    return share


def false_positives_by_submodel(
    fpr: float, free_share: float, benign_rows: int, confidence: float | None = None
) -> dict[str, int]:
    """A part without a share is left out."""
    shares = {"core": 1 - free_share, "free": free_share}
    shares = {part: share for part, share in shares.items() if share}
    if confidence is None:
        return {
            part: false_positives_allowed(fpr * share, benign_rows)
            for part, share in shares.items()
        }
    alarms = false_positives_with_confidence(fpr, benign_rows, confidence)
    if len(shares) == 1 or not alarms:
        return {next(iter(shares)): alarms}
    # The row on a second cut counts as an alarm (Tukey's statistically equivalent blocks).
    free = false_positives_allowed(free_share, alarms - 1)
    return {"core": alarms - 1 - free, "free": free}


def choose_thresholds(
    benign_scores: Mapping[str, FloatArray], alarms: Mapping[str, int]
) -> dict[str, float]:
    """The free part spends its alarms on rows that the core has not flagged already."""
    cuts: dict[str, float] = {}
    unflagged = np.ones(len(next(iter(benign_scores.values()))), bool)
    for part, allowed in alarms.items():
        cuts[part] = choose_threshold(benign_scores[part][unflagged], allowed)
        unflagged &= benign_scores[part] <= cuts[part]
    return cuts


def choose_threshold(benign_scores: FloatArray, alarms: int) -> float:
    """The lowest cut that at most `alarms` of the scores exceed."""
    return float(np.sort(benign_scores)[max(len(benign_scores) - 1 - alarms, 0)])
