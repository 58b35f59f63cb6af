"""Choose thresholds when the independent draws are groups of samples, such as software packages.

A group's FPR is the share of its samples that are flagged. The rate that is kept within the target
is the mean FPR per group: the expected FPR of a new group, whatever its size. The samples within a
group may depend on each other in any way.

With a confidence, a threshold is accepted if a test rejects that this mean is above the target. A
lower threshold can only raise each group's FPR, so taking the lowest accepted threshold needs no
correction for multiple testing (Bates et al., 2021, "Distribution-free, risk-controlling prediction
sets").
"""

from bisect import bisect_left
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtbsv

from unswayed.errors import UnswayedError, warn
from unswayed.training.thresholds import benign_samples_needed, draws_needed, submodel_shares
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import format_count, format_percent

# A mean of group rates that equals the target may come out slightly above it in floating point.
_TOLERANCE = 1e-12


class _Target(NamedTuple):
    """A limit on the mean FPR per group, and the confidence with which it must hold, if any."""

    fpr: float
    confidence: float | None

    def part(self, share: float) -> "_Target":
        """Return a share of the FPR, with the same share of the probability of exceeding it."""
        if self.confidence is None or share == 1:
            return _Target(self.fpr * share, self.confidence)
        return _Target(self.fpr * share, 1 - (1 - self.confidence) * share)

    @property
    def groups_needed(self) -> int:
        """How many groups it takes to show this rate, if none of their samples is flagged."""
        if self.confidence is None:
            return benign_samples_needed(self.fpr)
        return draws_needed(self.fpr, self.confidence)

    def is_met_by(self, rates: FloatArray) -> bool:
        if rates.mean() > self.fpr + _TOLERANCE:
            return False
        return self.confidence is None or gaffke_p_value(rates, self.fpr) <= 1 - self.confidence


def group_rates(is_flagged: BoolArray, groups: NDArray[np.intp]) -> FloatArray:
    """Return the share of each group's samples that is flagged. Groups are numbered from 0."""
    rates: FloatArray = np.bincount(groups, is_flagged) / np.bincount(groups)
    return rates


def choose_group_thresholds(
    benign_scores: Mapping[str, FloatArray],
    groups: NDArray[np.intp],
    fpr: float,
    free_share: float,
    confidence: float | None,
) -> dict[str, float]:
    """Choose the lowest threshold for each submodel that keeps it within its share of `fpr`.

    `groups` numbers each sample's group, from 0 and without gaps. Two submodels also share the
    probability 1 - `confidence`, so that both limits hold together. The uncertified one is left out
    if there are too few groups for that.

    A sample that the core flags does not count against the free part. That keeps the confidence:
    whenever the core's own limit holds, its threshold is at least the lowest one that truly keeps
    that limit, so the free part is charged for no fewer samples than at that fixed threshold.

    Raises UnswayedError if there are too few groups for the confidence.
    """
    target = _Target(fpr, confidence)
    n_groups = int(groups.max()) + 1
    _check_enough_groups(target, n_groups)
    is_unflagged = np.ones(len(groups), bool)
    thresholds: dict[str, float] = {}
    for name, part in _targets_by_submodel(target, free_share, n_groups).items():
        scores = np.where(is_unflagged, benign_scores[name], -np.inf)
        thresholds[name] = _lowest_threshold(scores, groups, part)
        is_unflagged &= scores <= thresholds[name]
    return thresholds


def _check_enough_groups(target: _Target, n_groups: int) -> None:
    """Refuse a confidence that so few groups cannot give. Without one, only warn."""
    if n_groups >= target.groups_needed:
        return
    rate = format_percent(target.fpr)
    if target.confidence is None:
        warn(
            f"The calibration data has {format_count(n_groups, 'group')}, too few to support a "
            f"false-positive rate of {rate}: that takes {target.groups_needed:,}. Give samples "
            "from more sources, or ask for a higher rate."
        )
        return
    lowest_rate = 1 - (1 - target.confidence) ** (1 / n_groups)
    rounded_up = Context(prec=3, rounding=ROUND_CEILING).create_decimal(lowest_rate)
    raise UnswayedError(
        f"A false-positive rate under {rate} at {format_percent(target.confidence)} confidence "
        f"takes {target.groups_needed:,} groups, and the samples form {n_groups:,}. Give samples "
        "from more sources, or ask for a lower confidence or a higher rate. At this confidence, "
        f"the lowest rate that these groups support is {rounded_up}."
    )


def _targets_by_submodel(target: _Target, free_share: float, n_groups: int) -> dict[str, _Target]:
    parts = {name: target.part(share) for name, share in submodel_shares(free_share).items()}
    needed = max(part.groups_needed for part in parts.values())
    if len(parts) > 1 and n_groups < needed:
        warn(
            "The uncertified submodel (the free part) is left out: setting its threshold takes "
            f"{needed:,} groups, and the samples form {n_groups:,}. Give more to use it."
        )
        return {"core": target}
    return parts


def _lowest_threshold(scores: FloatArray, groups: NDArray[np.intp], target: _Target) -> float:
    """Return the lowest finite score that meets the target as a threshold.

    The highest score flags nothing, and so needs no test once there are enough groups.
    """
    candidates = np.unique(scores[scores > -np.inf])
    position = bisect_left(
        candidates,
        True,
        hi=len(candidates) - 1,
        key=lambda threshold: target.is_met_by(group_rates(scores > threshold, groups)),
    )
    return float(candidates[position])


def gaffke_p_value(rates: FloatArray, mean: float) -> float:
    """Return a p-value for the hypothesis that independent rates have at least this expectation.

    This is Gaffke's test, which is valid for any number of draws from any distribution on [0, 1]
    (Vlassis and Thomas, 2026, arXiv:2607.08415). It adds a rate of 1 to the observed ones, weights
    them by a point that is uniform on the simplex, and returns the probability that the weighted
    average exceeds `mean`. On rates of 0 and 1 that is the exact binomial test.

    The weights are normalised exponential variables, so the event is that one sum of exponential
    waiting times, with a term for each rate above `mean`, outlasts another, with a term for each
    rate below it. Waiting times have no memory, so we can follow the two sums term by term. That is
    exact, and adds only positive numbers.

    Examples
    --------
    >>> round(gaffke_p_value(np.zeros(59), 0.05), 6), round(0.95**59, 6)
    (0.048495, 0.048495)
    """
    rates = np.sort(rates)  # Not even the rounding depends on the order of the groups.
    above = np.append(rates[rates > mean], 1) - mean
    below = mean - rates[rates < mean]
    if not len(below):
        return 1.0
    # The probability that the second sum is at each of its terms when a term of the first begins.
    at_start = np.zeros(len(below))
    at_start[0] = 1
    p_value = 0.0
    bands = np.ones((2, len(below)), order="F")
    for waiting_time in above:
        outlasts = waiting_time / (waiting_time + below)
        # This solves reached[k] = at_start[k] + outlasts[k - 1] * reached[k - 1].
        bands[1] = -outlasts
        reached = dtbsv(1, bands, at_start, lower=True, diag=True)
        p_value += reached[-1] * outlasts[-1]
        at_start = reached * (1 - outlasts)
    return float(p_value)
