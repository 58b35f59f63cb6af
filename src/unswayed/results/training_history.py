"""What a detector remembers about the data that it was trained and calibrated on.

A model file stores these records. They let later commands describe the model, warn about inputs
that are unlike its training data, and tell what a new threshold would miss without that data.
"""

from typing import Annotated

from msgspec import Meta, Struct

from unswayed.results.detection import Rate


class DatasetSummary(Struct, frozen=True):
    """The size and the origin of a training or validation set.

    Attributes
    ----------
    malicious, benign : int
        The number of samples of each class.
    files : list of str
        The files that they were read from.
    period : tuple of str or None
        The earliest and the latest time of a sample, if the data was split by time.
    """

    malicious: int
    benign: int
    files: list[str]
    period: tuple[str, str] | None = None


class InputProfile(Struct, frozen=True):
    """What the samples that a model has seen look like, so that very different ones stand out.

    Attributes
    ----------
    unknown : float
        The mean share of a new sample's features that the model does not know.
    fewest, most : int
        The 1st and the 99th percentile of the number of features in a sample.
    """

    unknown: float
    fewest: int
    most: int


class ValidationScores(Struct, frozen=True):
    """The scores of malicious validation samples, before any threshold is subtracted.

    Calibration sees only benign samples, and uses these to tell what its thresholds would miss.

    Attributes
    ----------
    parts : dict of str to list of float
        The scores from each submodel: "core" is the certified one, and "free" the uncertified one.
    floors : list of float or None
        The certified lower bounds on the core's scores, or None if there is no core.
    """

    parts: dict[str, list[float]]
    floors: list[float] | None


class Fingerprints(Struct, frozen=True):
    """The 32-bit fingerprints of one class's training and validation samples.

    They show whether later data repeats those samples. Of a large set, only the smallest
    fingerprints are kept, which are a random sample of them.

    Attributes
    ----------
    values : list of int
        The distinct fingerprints that are at most `limit`.
    limit : int
        Fingerprints above this value were not kept.
    rows : int
        The number of samples that have one of the `values`.
    singletons : int
        How many of those samples share their fingerprint with no other.
    """

    values: list[int]
    limit: int
    rows: int
    singletons: int


class History(Struct, frozen=True):
    """Everything that a detector remembers about its training and validation data.

    Attributes
    ----------
    training, validation : DatasetSummary
        The two data sets.
    usual : InputProfile
        What their samples look like.
    malware : ValidationScores
        The scores of the malicious validation samples.
    seen : tuple of Fingerprints or None
        The fingerprints of the benign samples, then those of the malicious ones. Model files older
        than format 7 have none.
    """

    training: DatasetSummary
    validation: DatasetSummary
    usual: InputProfile
    malware: ValidationScores
    seen: tuple[Fingerprints, Fingerprints] | None = None


class CalibrationGroups(Struct, frozen=True):
    """The groups of a calibration that treated each source of samples as one independent draw.

    Attributes
    ----------
    count : int
        The number of groups.
    fpr_before, fpr : float
        The share of a group's samples that is flagged, averaged over the groups, with the old and
        with the new thresholds.
    """

    count: Annotated[int, Meta(ge=1)]
    fpr_before: float
    fpr: float


class Calibration(Struct, frozen=True):
    """The result of setting a detector's thresholds again, on the user's own benign samples.

    Attributes
    ----------
    target_fpr : float
        The false-positive rate that was asked for.
    confidence : float or None
        The probability with which the true FPR is under `target_fpr`, if one was asked for.
    files : list of str
        The files and folders that the benign samples were read from.
    repeats : int
        The number of samples that were left out as copies of an earlier file.
    usual : InputProfile
        What the benign samples look like.
    fpr_before, fpr : Rate
        The FPR on those samples, with the old and with the new thresholds.
    fnr, certified_fnr : Rate or None
        The shares of the model's validation malware that the new thresholds do not flag, and do not
        certify. Both are None for an older model that stores no scores, and `certified_fnr` is
        also None if the training method certifies nothing.
    on_seen_rows : bool
        Whether the model was trained or validated on many of these samples, in which case
        `confidence` does not hold.
    groups : CalibrationGroups or None
        The groups, if the samples were grouped. `target_fpr` and `confidence` then refer to the
        mean FPR per group, and not to the rate over all samples that `fpr` gives.
    """

    target_fpr: float
    confidence: float | None
    files: list[str]
    repeats: int
    usual: InputProfile
    fpr_before: Rate
    fpr: Rate
    fnr: Rate | None
    certified_fnr: Rate | None
    on_seen_rows: bool = False
    groups: CalibrationGroups | None = None
