"""Describe a saved model as text: how it was trained and calibrated, and what it guarantees."""

from unswayed.report.rates import fnr_lines, rate_line, titled_line
from unswayed.report.training import fit_text, validation_lines
from unswayed.results.detection import Rate
from unswayed.results.info import DetectorInfo, ImageInfo
from unswayed.results.training_history import Calibration, DatasetSummary
from unswayed.util.text import escape_unprintable, format_count, format_list, format_percent

_MAX_CLASSES_LISTED = 10
_MAX_FEATURES_LISTED = 5
_CORE_DESCRIPTIONS = {
    "monotone": "Its certified submodel (the core) is monotone: no allowed change can lower "
    "its score.",
    "leaning": "Its certified submodel (the core) is budget-bounded: allowed changes can lower its "
    "score, but only by a known amount.",
    "bounded": "Its certified submodel (the core) is bounded: allowed changes can lower its "
    "score, but only as far as each sample's floor.",
}
_DOMAIN_TITLES = {
    "numeric": "Numeric",
    "categorical": "Categorical",
    "binary": "0/1 with missing values",
}


def info_text(info: DetectorInfo | ImageInfo) -> str:
    """Return the output of `info` for either kind of model."""
    lines = _image_lines(info) if isinstance(info, ImageInfo) else _detector_lines(info)
    lines += ["", "The guarantee does not cover:", *(f"  - {case}" for case in info.leaves_out)]
    return "\n".join(map(escape_unprintable, lines))


def calibration_text(calibration: Calibration) -> str:
    """Return the output of `calibrate`, which `info` repeats for a calibrated model."""
    return "\n".join(map(escape_unprintable, _calibration_lines(calibration)))


def _image_lines(info: ImageInfo) -> list[str]:
    training = fit_text(f"{info.model} with {info.method}", info.threat, info.fit)
    classes = format_list(info.classes, _MAX_CLASSES_LISTED)
    return [
        *training.split("\n"),
        f"It takes inputs of shape {info.shape}, and its classes are {classes}.",
    ]


def _detector_lines(info: DetectorInfo) -> list[str]:
    lines = [*_structure_lines(info), info.threat, "", *_dataset_lines(info)]
    if info.calibration:
        # The validation rates were measured at thresholds that the calibration has replaced.
        return [*lines, "", *_calibration_lines(info.calibration)]
    lines += validation_lines(info.validation)
    if info.core in ("leaning", "bounded"):
        lines.append(
            "A core that is not monotone may flag benign files that are unlike its training data. "
            "Run `unswayed calibrate` on files like those that you will scan."
        )
    return lines


def _structure_lines(info: DetectorInfo) -> list[str]:
    """Say what kind of detector this is, and which submodels it has."""
    known = format_count(info.features_known, "known feature")
    lines = [
        f"Method: {info.method}. Model: {info.model}. It uses {info.features_read:,} of {known}, "
        "counting each swap group once."
    ]
    lines += [_kinds_line(info), *_domain_lines(info)]
    if info.core:
        lines.append(_CORE_DESCRIPTIONS[info.core])
        if info.has_free_part:
            lines.append(
                "It also has an uncertified submodel (the free part), which flags more samples "
                "but with no guarantee."
            )
    return lines


def _kinds_line(info: DetectorInfo) -> str:
    kinds = " and ".join(["tables", *info.judges])
    if info.extractor:
        return f"It is for the features of the extractor {info.extractor}, so it scans {kinds}."
    return f"It does not record which extractor made its training rows, and scans {kinds}."


def _domain_lines(info: DetectorInfo) -> list[str]:
    """List the features of each domain, and say where to find those that are left out."""
    lines = []
    is_shortened = False
    for kind, title in _DOMAIN_TITLES.items():
        if names := [name for name, domain in info.domains.items() if domain["kind"] == kind]:
            lines.append(f"{title}: {format_list(names, _MAX_FEATURES_LISTED)}.")
            is_shortened |= len(names) > _MAX_FEATURES_LISTED
    if lines:
        lines.append("Every other feature is 0 or 1.")
    if is_shortened:
        lines.append("`unswayed info --json` gives the full list, under `domains`.")
    return lines


def _dataset_lines(info: DetectorInfo) -> list[str]:
    """Describe the training and validation data, of which older files keep only a count."""
    if info.trained_on:
        training = _describe_dataset(info.trained_on)
    else:
        training = format_count(info.validation.training_rows, "sample")
    lines = [f"Trained for an FPR of {format_percent(info.target_fpr)} on {training}."]
    if info.validated_on:
        lines.append(f"Validated on {_describe_dataset(info.validated_on)}.")
    return lines


def _describe_dataset(dataset: DatasetSummary) -> str:
    text = f"{dataset.malicious:,} malicious and {format_count(dataset.benign, 'benign sample')}"
    if dataset.files:
        text += f" from {format_list(dataset.files)}"
    if dataset.period:
        earliest, latest = dataset.period
        text += f", dated {earliest} to {latest}"
    return text


def _calibration_lines(calibration: Calibration) -> list[str]:
    samples = format_count(calibration.fpr.total, "benign sample")
    if calibration.groups:
        samples += f" in {format_count(calibration.groups.count, 'group')}"
    if calibration.files:
        samples += f" from {format_list(calibration.files)}"
    if calibration.repeats:
        samples += f", not counting {format_count(calibration.repeats, 'repeated file')}"
    lines = [
        f"Calibrated to an FPR of {format_percent(calibration.target_fpr)} on {samples}:",
        *_fpr_lines(calibration),
    ]
    if calibration.fnr:
        lines.append("On the model's malicious validation samples, at the new threshold:")
        lines += fnr_lines(calibration.fnr, calibration.certified_fnr)
    else:
        lines.append(
            "This older model keeps no scores of malicious samples, so its new FNR is not known. "
            "Run `unswayed audit` to measure it."
        )
    return [*lines, *_true_fpr_lines(calibration)]


def _fpr_lines(calibration: Calibration) -> list[str]:
    groups = calibration.groups
    if not groups:
        return [rate_line("FPR before", calibration.fpr_before), rate_line("FPR", calibration.fpr)]
    return [
        _group_rate_line("FPR before", groups.fpr_before, calibration.fpr_before),
        _group_rate_line("FPR", groups.fpr, calibration.fpr),
    ]


def _group_rate_line(title: str, mean: float, overall: Rate) -> str:
    """Give no confidence interval for the overall rate, as that would assume independent files."""
    counts = f"{overall.count:,} of all {overall.total:,} samples"
    return titled_line(title, f"{mean:>6.2%}  (the mean per group; {counts})")


def _true_fpr_lines(calibration: Calibration) -> list[str]:
    """Say how far the calibrated FPR can be trusted on new files."""
    target = format_percent(calibration.target_fpr)
    if calibration.on_seen_rows:
        return [
            "The model had seen many of these samples in training or validation, so the true FPR "
            f"may exceed {target}."
        ]
    if calibration.confidence is None:
        return [
            f"The true FPR on new files may exceed {target}. Use --confidence to keep it under "
            "that with a chosen probability."
        ]
    confidence = format_percent(calibration.confidence)
    if calibration.groups:
        return [
            f"With {confidence} confidence the mean FPR per group is under {target} on new groups.",
            "Each group counts equally, so a single group, or all files together, may be above it.",
            "That assumes independent groups, drawn from the sources that you will scan, none of "
            "which the model was trained on.",
        ]
    return [
        f"With {confidence} confidence the true FPR is under {target}.",
        "That assumes independent draws from the files that you will scan, none of which the model "
        "was trained on.",
        "Files from one package or author are not independent. Use --group-by to allow for that.",
    ]
