"""A model's threat, rows and rates, and where its guarantee ends."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from unswayed.modelfile import holds_image_classifier, read_model
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.results.info import DetectorInfo, ImageInfo
from unswayed.threats.rules import Rule
from unswayed.util.extras import require_torch
from unswayed.util.text import format_count, format_list


def read_info(path: Path) -> DetectorInfo | ImageInfo:
    return _image_info(path) if holds_image_classifier(path) else info_of(read_model(path))


def info_of(model: ModelBundle) -> DetectorInfo:
    scorer, history = model.model, model.history
    return DetectorInfo(
        method=scorer.method,
        model=model.config.kind,
        threat=scorer.threat.describe(),
        rules=msgspec.to_builtins(scorer.threat),
        leaves_out=list(left_out(scorer)),
        core=("leaning" if scorer.sensitivity else "monotone") if scorer.core else None,
        has_free_part=scorer.free is not None,
        features_known=len(scorer.encoder.known),
        features_read=len(scorer.features),
        target_fpr=model.config.fpr,
        trained_on=history.training if history else None,
        validated_on=history.validation if history else None,
        validation=model.validation,
        calibration=model.calibration,
    )


def left_out(scorer: DetectorModel) -> Iterator[str]:
    threat = scorer.threat
    if not scorer.core:
        yield f"Everything: the method {scorer.method} proves no floor. `audit` tests its verdicts."
        return
    yield from _beyond(threat.add, "Adding", "addition")
    yield from _beyond(threat.remove, "Removing", "removal")
    if threat.naming:
        yield "Packing, and APIs that are resolved at run time."
    if threat.naming or threat.swap:
        yield "Swaps for twins that the threat lacks."
    else:
        yield "Swapping a feature for a twin."
    if scorer.free:
        yield "Verdicts that only the free part gives. `scan` shows them as not certified."
    yield "Whether a verdict is right: a false alarm can be certified too."


def _beyond(rule: Rule | None, verb: str, noun: str) -> Iterator[str]:
    if not rule or rule.budget == 0 or not rule.features:
        yield f"{verb} a feature."
        return
    if "*" not in rule.features:
        yield f"{verb} anything but {format_list(rule.features)}."
    if rule.exceptions:
        yield f"{verb} {format_list(rule.exceptions)}: your extractor must rule that out."
    if rule.budget:
        yield f"More than {format_count(rule.budget, noun)}, unless a verdict's radius covers them."


def _image_info(path: Path) -> ImageInfo:
    require_torch()
    from unswayed.modelfile.images import read_image_classifier

    model = read_image_classifier(path)
    uncovered = ["Any one image, until `audit` has proved it.", "Changes beyond the ball."]
    threat, recipe = model.threat, model.recipe
    about = recipe.method, str(recipe.model), threat.describe(), msgspec.to_builtins(threat)
    return ImageInfo(*about, uncovered, model.classes, model.shape, model.fit)
