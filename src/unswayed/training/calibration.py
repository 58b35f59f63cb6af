"""Setting a trained detector's thresholds again, on the user's own benign samples.

A threshold that was chosen on public data can give a very different false-positive rate (FPR)
elsewhere. Calibration chooses new thresholds from the scores of local benign samples, and estimates
what they cost in detections from the validation scores that the model file keeps. Nothing is
trained, and the certificate still holds.

This module is handed the scores. `scoring.calibrate_on_rows` computes them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unswayed.data.groups import Groups
from unswayed.errors import UnswayedError, warn
from unswayed.models.bundle import ModelBundle
from unswayed.results.detection import Rate
from unswayed.results.training_history import Calibration, CalibrationGroups, ValidationScores
from unswayed.training.drift import DriftMonitor
from unswayed.training.group_thresholds import choose_group_thresholds, group_rates
from unswayed.training.seen_rows import were_seen
from unswayed.training.thresholds import (
    benign_samples_needed,
    choose_thresholds,
    false_positives_by_submodel,
    supported_free_share,
    warn_if_too_few,
)
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import format_list, format_percent

# A higher false-negative rate than this suggests that the "benign" samples include malware.
_MAX_PLAUSIBLE_FNR = 0.9
_MAX_FEATURELESS_SHARE = 0.5


@dataclass(frozen=True)
class BenignScores:
    """What a scan of the calibration samples found."""

    scores: Mapping[str, FloatArray]
    """Each submodel's raw score of each sample."""
    fingerprints: NDArray[np.int64]
    """Each sample's fingerprint, which tells whether the model was trained on it."""
    drift: DriftMonitor
    """A monitor that has watched the samples."""
    files: list[str]
    """The base names of the files that the samples came from."""
    n_repeats: int
    """How many copies of the same file were left out."""
    groups: NDArray[np.intp] | None = None
    """The number of each sample's group, if the groups are the independent draws."""

    @property
    def n_samples(self) -> int:
        return len(self.fingerprints)

    @property
    def n_draws(self) -> int:
        """The number of groups, or of samples if they are not grouped."""
        return self.n_samples if self.groups is None else int(self.groups.max()) + 1

    def grouped(self, groups: Groups) -> "BenignScores":
        """Return the samples that count in their groups."""
        return replace(
            self,
            scores={name: scores[groups.is_counted] for name, scores in self.scores.items()},
            fingerprints=self.fingerprints[groups.is_counted],
            n_repeats=self.n_repeats + self.n_samples - len(groups.numbers),
            groups=groups.numbers,
        )


def calibrate(
    bundle: ModelBundle, benign: BenignScores, fpr: float, confidence: float | None
) -> ModelBundle:
    """Return a copy of a detector whose thresholds flag at most `fpr` of the benign samples.

    With `confidence`, the thresholds are raised until the true FPR is under `fpr` with that
    probability, provided that the samples are independent draws. If the samples have groups, those
    are the draws, and `fpr` limits the mean FPR per group.

    Raises UnswayedError if there are too few samples or groups, or if the model knows too few of
    the samples' features.
    """
    if not benign.n_samples:
        raise UnswayedError("There is no benign row or readable file to calibrate on.")
    _check_samples_have_known_features(bundle, benign.drift)
    bundle.model.expected_columns.check_names(benign.drift.first_names)
    benign.drift.warn_if_drifted(
        "The detection rates may not hold for malware from the same source."
    )
    on_seen_rows = _was_trained_on(bundle, benign)
    if on_seen_rows:
        warn(
            "The model was trained or validated on many of these rows, so the true FPR may be far "
            f"above {format_percent(fpr)}, whatever the confidence. Calibrate on other rows."
        )

    old_thresholds = {name: sub.threshold for name, sub in bundle.model.named_submodels.items()}
    thresholds = choose_new_thresholds(bundle, benign, fpr, confidence)
    is_lowered = any(threshold < old_thresholds[name] for name, threshold in thresholds.items())
    if is_lowered and benign.n_draws < benign_samples_needed(fpr):
        draws = "samples" if benign.groups is None else "groups"
        warn(
            f"The threshold was lowered on too few {draws}, so the new model may flag far more "
            "benign files than the old one. Test it on other benign files before you deploy it."
        )
    fnr = certified_fnr = None
    if bundle.history:
        fnr, certified_fnr = false_negative_rates(bundle.history.malware, thresholds)
        if fnr.value > _MAX_PLAUSIBLE_FNR:
            warn(
                f"At the new threshold the model misses {fnr.value:.0%} of its validation malware. "
                "Check that these rows are benign, and that their labels were not read in reverse."
            )
    was_flagged = _is_flagged(benign.scores, old_thresholds)
    is_flagged = _is_flagged(benign.scores, thresholds)
    groups = None
    if benign.groups is not None:
        groups = CalibrationGroups(
            count=benign.n_draws,
            fpr_before=float(group_rates(was_flagged, benign.groups).mean()),
            fpr=float(group_rates(is_flagged, benign.groups).mean()),
        )
    record = Calibration(
        target_fpr=float(fpr),
        confidence=None if confidence is None else float(confidence),
        files=benign.files,
        repeats=benign.n_repeats,
        usual=benign.drift.profile,
        fpr_before=Rate.from_flags(was_flagged),
        fpr=Rate.from_flags(is_flagged),
        fnr=fnr,
        certified_fnr=certified_fnr,
        on_seen_rows=on_seen_rows,
        groups=groups,
    )
    return replace(bundle, model=bundle.model.with_thresholds(thresholds), calibration=record)


def _check_samples_have_known_features(bundle: ModelBundle, drift: DriftMonitor) -> None:
    """Refuse samples that mostly lack any feature that the model knows.

    All such samples get the same score, and the threshold would end up at that score. A majority
    of them is accepted if the training data had empty samples too.
    """
    share = drift.featureless_share
    trained_on_empty_samples = bundle.history is None or bundle.history.usual.fewest == 0
    if share == 1 or (share > _MAX_FEATURELESS_SHARE and not trained_on_empty_samples):
        raise UnswayedError(
            f"{share:.0%} of the rows are empty or share no feature with the model (it knows "
            f"{format_list(bundle.model.vocabulary, 3)}), so they cannot set its threshold. Check "
            "how their features were extracted, and their spelling and letter case."
        )


def _was_trained_on(bundle: ModelBundle, benign: BenignScores) -> bool:
    """Return whether many of the samples were in the model's training or validation data."""
    if not bundle.history or bundle.history.seen is None:
        return False
    seen_benign, _ = bundle.history.seen
    return were_seen(seen_benign, benign.fingerprints)


def choose_new_thresholds(
    bundle: ModelBundle, benign: BenignScores, fpr: float, confidence: float | None
) -> dict[str, float]:
    """Divide the allowed false positives between the submodels, and set a threshold for each.

    The uncertified submodel gets no threshold, and so is dropped, if it stands beside a core and
    there are too few samples to measure its share of the FPR.
    """
    if not bundle.model.core:
        free_share = 1.0
    elif not bundle.model.free:
        free_share = 0.0
    else:
        free_share = bundle.config.free_share
    if benign.groups is not None:
        return choose_group_thresholds(benign.scores, benign.groups, fpr, free_share, confidence)
    if bundle.model.core:
        free_share = supported_free_share(free_share, fpr, benign.n_samples, "calibration")
    if confidence is None:
        warn_if_too_few(fpr, benign.n_samples, "calibration")
    allowed = false_positives_by_submodel(fpr, free_share, benign.n_samples, confidence)
    return choose_thresholds(benign.scores, allowed)


def _is_flagged(scores: Mapping[str, ArrayLike], thresholds: Mapping[str, float]) -> BoolArray:
    """Mark the samples that some submodel scores above its threshold."""
    by_submodel = [np.greater(scores[name], threshold) for name, threshold in thresholds.items()]
    is_flagged: BoolArray = np.any(by_submodel, axis=0)
    return is_flagged


def false_negative_rates(
    malware: ValidationScores, thresholds: Mapping[str, float]
) -> tuple[Rate, Rate | None]:
    """Return the FNR and the certified FNR (None without a core) of the validation malware."""
    fnr = Rate.from_flags(~_is_flagged(malware.parts, thresholds))
    if not malware.floors:
        return fnr, None
    return fnr, Rate.from_flags(np.less_equal(malware.floors, thresholds["core"]))
