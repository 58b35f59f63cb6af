"""New cut-offs from benign rows of the user's own. Nothing is trained."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unswayed.data.rows import Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.inputs import warn_if_unreadable
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Rate
from unswayed.results.training_history import Calibration, ValidationScores
from unswayed.training.drift import Drift
from unswayed.training.seen import fingerprint_of, were_seen
from unswayed.training.thresholds import (
    choose_thresholds,
    false_positives_by_submodel,
    supported_share,
    warn_if_too_few,
)
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.checks import check_share
from unswayed.util.progress import progress
from unswayed.util.text import format_count, format_list, format_percent

_SUSPECT_FNR = 0.9


def calibrate(
    model: ModelBundle,
    rows: Iterable[Row],
    fpr: float,
    confidence: float | None,
    files: Sequence[str] = (),
) -> tuple[ModelBundle, int]:
    """The model with its new cut-offs, and how many rows were left out as unreadable."""
    check_share("fpr", fpr)
    if confidence is not None:
        check_share("confidence", confidence)
    scorer, drift, left_out = model.model, Drift(model), Counter[str]()
    scores, fingerprints = _scores(scorer, drift.watch(_distinct_benign(rows, left_out)))
    if left_out["malicious"]:
        warn(f"Left out {format_count(left_out['malicious'], 'row')} labelled malicious.")
    if not (count := len(next(iter(scores.values())))):
        raise UnswayedError("There is no benign row or readable program to calibrate on.")
    _check_rows_are_informative(model, drift)
    scorer.expected_columns.check_names(drift.first_names)
    drift.warn("The detection rates may not hold for malware from the same source.")
    seen = model.history.seen if model.history else None
    if on_seen_rows := seen is not None and were_seen(seen[0], fingerprints):
        warn(
            "The model was trained or validated on many of these rows, so the true FPR may be far "
            f"above {format_percent(fpr)}, whatever the confidence. Calibrate on other rows."
        )

    share = float(scorer.core is None)
    if scorer.core and scorer.free:
        share = supported_share(model.config.free_share, fpr, count, "calibration")
    if confidence is None:
        warn_if_too_few(fpr, count, "calibration")
    cuts = choose_thresholds(scores, false_positives_by_submodel(fpr, share, count, confidence))
    before = {name: part.threshold for name, part in scorer.named_submodels.items()}
    fnr, certified_fnr = _misses(model.history.malware, cuts) if model.history else (None, None)
    if fnr and fnr.value > _SUSPECT_FNR:
        warn(
            f"At the new cut-off the model misses {fnr.value:.0%} of its validation malware. "
            "Check that these rows are benign, and that their labels were not read in reverse."
        )
    record = Calibration(
        float(fpr),
        confidence and float(confidence),
        list(files),
        left_out["repeats"],
        drift.usual,
        Rate.of(_flagged(scores, before)),
        Rate.of(_flagged(scores, cuts)),
        fnr=fnr,
        certified_fnr=certified_fnr,
        on_seen_rows=on_seen_rows,
    )
    return replace(model, model=scorer.with_thresholds(cuts), calibration=record), left_out[
        "unreadable"
    ]


def _check_rows_are_informative(model: ModelBundle, drift: Drift) -> None:
    """Rows without a known feature all get one score, and the cut-off would be set at it."""
    empty_rows_are_usual = model.history is None or model.history.usual.fewest == 0
    share = drift.featureless_share
    if share == 1 or (share > 0.5 and not empty_rows_are_usual):
        raise UnswayedError(
            f"{share:.0%} of the rows are empty or share no feature with the model "
            f"({format_list(model.model.vocabulary, 3)}), so they cannot set its cut-off. Check "
            "how "
            "their features were extracted, and their spelling and letter case."
        )


def _distinct_benign(rows: Iterable[Row], left_out: Counter[str]) -> Iterator[Row]:
    """Copies of one file are one draw. Different files with equal features are several."""
    seen: set[str] = set()
    for row in rows:
        digest = (row.sha256 or "").strip().lower()
        if row.unreadable:
            warn_if_unreadable(row)
            left_out["unreadable"] += 1
        elif row.label == 1:
            left_out["malicious"] += 1
        elif digest and digest in seen:
            left_out["repeats"] += 1
        else:
            seen.add(digest)
            yield row


def _scores(
    scorer: DetectorModel, rows: Iterable[Row]
) -> tuple[dict[str, FloatArray], NDArray[np.int64]]:
    """Return each part's scores, and the rows' fingerprints."""
    fingerprints = array("q")
    pieces = {name: [np.empty(0)] for name in scorer.named_submodels}
    encoder = Encoder(scorer.encoder.column_of, len(scorer.features))
    with progress("Scoring", "inputs") as advance:
        for batch, X in encoder.batches(rows, keep_names=True):
            fingerprints.extend(fingerprint_of(row.features or ()) for row in batch)
            for name, part in scorer.named_submodels.items():
                pieces[name].append(part.score(X))
            advance(len(batch))
    return {name: np.concatenate(own) for name, own in pieces.items()}, np.array(
        fingerprints, np.int64
    )


def _flagged(scores: Mapping[str, ArrayLike], cuts: Mapping[str, float]) -> BoolArray:
    flagged: BoolArray = np.any(
        [np.greater(scores[name], cut) for name, cut in cuts.items()], axis=0
    )
    return flagged


def _misses(kept: ValidationScores, cuts: Mapping[str, float]) -> tuple[Rate, Rate | None]:
    uncertified = Rate.of(np.less_equal(kept.floors, cuts["core"])) if kept.floors else None
    return Rate.of(~_flagged(kept.parts, cuts)), uncertified
