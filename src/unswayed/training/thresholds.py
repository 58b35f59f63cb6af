"""Choose thresholds that keep the false-positive rate (FPR) within a target.

The target is first turned into the number of benign samples that may be flagged. That number is
divided between the certified submodel ("core") and the uncertified one ("free"), and each gets the
lowest threshold that keeps it within its share. Training and calibration both use this.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import bdtr

from unswayed.errors import UnswayedError, warn
from unswayed.util.arrays import FloatArray
from unswayed.util.text import format_count, format_percent

# If none of n benign samples is flagged, the FPR is under 3 / n with 95% confidence.
RULE_OF_THREE = 3
# We round before we take a floor or a ceiling, because 0.29 * 100 is 28.999... in floating point.
_DECIMALS = 9


def false_positives_allowed(fpr: float, n_benign: int) -> int:
    """Return the largest number of false positives whose observed rate is within `fpr`."""
    return math.floor(round(fpr * n_benign, _DECIMALS))


def false_positives_with_confidence(fpr: float, n_benign: int, confidence: float) -> int:
    """Return the largest number of false positives that shows a true rate within `fpr`.

    A threshold whose true rate is higher flags so few samples with a probability of at most
    1 - `confidence`. Raises UnswayedError if not even zero false positives would show it.
    """
    # The result is near fpr * n_benign, so we need not try counts that are far above it.
    counts = np.arange(min(n_benign, 2 * false_positives_allowed(fpr, n_benign) + 50))
    is_unlikely = bdtr(counts, n_benign, fpr) <= 1 - confidence  # bdtr is the binomial CDF.
    if not is_unlikely.any():
        needed = draws_needed(fpr, confidence)
        raise UnswayedError(
            f"A false-positive rate under {format_percent(fpr)} at {format_percent(confidence)} "
            f"confidence takes {needed:,} distinct benign samples, and there are {n_benign:,}. "
            "Give more, or ask for a higher rate or a lower confidence."
        )
    return int(np.sum(is_unlikely)) - 1


def draws_needed(fpr: float, confidence: float) -> int:
    """Return how many independent draws without a false positive show a rate with `confidence`."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-fpr))


def benign_samples_needed(fpr: float) -> int:
    """Return how many benign samples it takes to show this rate, if none of them is flagged."""
    return math.ceil(round(RULE_OF_THREE / fpr, _DECIMALS))


def warn_if_too_few(fpr: float, n_benign: int, role: str) -> None:
    """Warn if the "validation" or "calibration" data is too small to show this rate."""
    needed = benign_samples_needed(fpr)
    if n_benign < needed:
        warn(
            f"The {role} data has {format_count(n_benign, 'benign sample')}, too few to support "
            f"a false-positive rate of {format_percent(fpr)}: that takes {needed:,}. "
            "Give more, or ask for a higher rate."
        )


def supported_free_share(free_share: float, fpr: float, n_benign: int, role: str) -> float:
    """Return the uncertified submodel's share of the FPR, or 0 if the data cannot support it.

    If its threshold is set on few samples, that submodel causes many false positives on files that
    are unlike the training data.
    """
    if not free_share:
        return free_share
    needed = benign_samples_needed(free_share * fpr)
    if n_benign < needed:
        warn(
            "The uncertified submodel (the free part) is left out: setting its threshold takes "
            f"{needed:,} benign {role} samples, and there are {n_benign:,}. Give more to use it."
        )
        return 0.0
    return free_share


def submodel_shares(free_share: float) -> dict[str, float]:
    """Return the shares of the FPR of "core" and "free", in that order, leaving out one of 0."""
    shares = {"core": 1 - free_share, "free": free_share}
    return {name: share for name, share in shares.items() if share}


def false_positives_by_submodel(
    fpr: float, free_share: float, n_benign: int, confidence: float | None = None
) -> dict[str, int]:
    """Divide the allowed false positives between "core" and "free", in that order.

    A submodel without a share is left out of the result. With `confidence`, the total is lowered
    until the true rate, and not only the observed one, is within `fpr`.
    """
    shares = submodel_shares(free_share)
    if confidence is None:
        return {
            name: false_positives_allowed(fpr * share, n_benign) for name, share in shares.items()
        }
    total = false_positives_with_confidence(fpr, n_benign, confidence)
    if len(shares) == 1 or not total:
        first_submodel = next(iter(shares))
        return {first_submodel: total}
    # The sample that lies on a second threshold counts as one more false positive, by the theory
    # of statistically equivalent blocks (Tukey, 1947).
    remaining = total - 1
    for_free = false_positives_allowed(free_share, remaining)
    return {"core": remaining - for_free, "free": for_free}


def choose_thresholds(
    benign_scores: Mapping[str, FloatArray], false_positives: Mapping[str, int]
) -> dict[str, float]:
    """Choose a threshold for each submodel in `false_positives`, in order.

    A sample that an earlier submodel flags does not count against a later one.
    """
    n_benign = len(next(iter(benign_scores.values())))
    is_unflagged = np.ones(n_benign, bool)
    thresholds: dict[str, float] = {}
    for name, allowed in false_positives.items():
        thresholds[name] = choose_threshold(benign_scores[name][is_unflagged], allowed)
        is_unflagged &= benign_scores[name] <= thresholds[name]
    return thresholds


def choose_threshold(benign_scores: FloatArray, false_positives: int) -> float:
    """Return the lowest of the scores that at most `false_positives` of them exceed."""
    return float(np.sort(benign_scores)[max(len(benign_scores) - 1 - false_positives, 0)])
