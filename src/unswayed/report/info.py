"""What a model was trained and cut on, for a person."""

from unswayed.report.text import fit_text, rate_line, rate_lines, validation_lines
from unswayed.results.info import DetectorInfo, ImageInfo
from unswayed.results.training_history import Calibration, DatasetSummary
from unswayed.util.text import format_count, format_list, format_percent, printable

_CORES = {
    "monotone": "a core that no allowed change lowers",
    "leaning": "a core that leans on movable features within the budget",
}


def info_text(info: DetectorInfo | ImageInfo) -> str:
    if isinstance(info, ImageInfo):
        lines = fit_text(f"{info.model} with {info.method}", info.threat, info.fit).split("\n")
        lines.append(
            f"It takes inputs of shape {info.shape}, and tells {format_list(info.classes, 10)}."
        )
    else:
        lines = [_kind(info), info.threat, "", *_rows_and_rates(info)]
    lines += ["", "The guarantee leaves out:", *(f"  - {case}" for case in info.leaves_out)]
    return "\n".join(map(printable, lines))


def calibration_text(calibration: Calibration) -> str:
    return "\n".join(map(printable, _calibration_lines(calibration)))


def _kind(info: DetectorInfo) -> str:
    parts = [_CORES[info.core], *["a free part"] * info.has_free_part] if info.core else []
    return (
        f"Method {info.method}, model {info.model}{', with ' * bool(parts)}{', and '.join(parts)}. "
        f"It reads {info.features_read:,} of {format_count(info.features_known, 'known feature')}."
    )


def _rows_and_rates(info: DetectorInfo) -> list[str]:
    trained, validated = info.trained_on, info.validated_on
    rows = _sample(trained) if trained else format_count(info.validation.training_rows, "row")
    lines = [f"Trained for an FPR of {format_percent(info.target_fpr)} on {rows}."]
    lines += [f"Validated on {_sample(validated)}."] if validated else []
    if info.calibration:
        return [*lines, "", *_calibration_lines(info.calibration)]
    return lines + validation_lines(info.validation)


def _sample(sample: DatasetSummary) -> str:
    period = " to ".join(sample.period or ())
    return (
        f"{sample.malicious:,} malicious and {format_count(sample.benign, 'benign row')}"
        f"{_from(sample.files)}{period and f', dated {period}'}"
    )


def _from(files: list[str]) -> str:
    return f" from {format_list(files)}" if files else ""


def _calibration_lines(calibration: Calibration) -> list[str]:
    rate, rows = (
        format_percent(calibration.target_fpr),
        format_count(calibration.fpr.total, "benign row"),
    )
    repeats = format_count(calibration.repeats, "repeated file")
    lines = [
        f"Calibrated to an FPR of {rate} on {rows}{_from(calibration.files)}"
        f"{f', not counting {repeats}' * bool(calibration.repeats)}:",
        rate_line("FPR before", calibration.fpr_before),
        rate_line("FPR", calibration.fpr),
    ]
    if calibration.fnr:
        lines.append("On the malware that validated the model, at the new cut-off:")
        lines += rate_lines(calibration.fnr, calibration.certified_fnr)
    else:
        lines.append(
            "This older model keeps no scores of malware. `audit` measures what it misses."
        )
    if calibration.on_seen_rows:
        return [
            *lines,
            f"The model had seen many of these rows, so the true FPR may exceed {rate}.",
        ]
    if calibration.confidence is None:
        return [*lines, f"The true FPR may lie above {rate}. --confidence keeps it under."]
    return [
        *lines,
        f"With {format_percent(calibration.confidence)} confidence the true FPR is under {rate}.",
        "That assumes independent draws from what you will scan, none of them trained on.",
        "Files of one package or author are not independent.",
    ]
