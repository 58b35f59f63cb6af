"""The facts that `unswayed info` shows about a model file.

They include the model's threat, its training data and its rates, and a list in words of what its
guarantee does not cover. `export` prints the same list.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from unswayed.modelfile import holds_image_classifier, read_model
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.results.info import CoreKind, DetectorInfo, ImageInfo
from unswayed.scoring import Scorer
from unswayed.threats.counts import respells_words
from unswayed.threats.rules import Rule
from unswayed.util.extras import require_torch
from unswayed.util.text import format_count, format_list


def read_info(path: Path) -> DetectorInfo | ImageInfo:
    """Describe the detector or image classifier in a model file."""
    if holds_image_classifier(path):
        return _image_classifier_info(path)
    return describe_detector(read_model(path))


def guarantee_limits(model: DetectorModel) -> Iterator[str]:
    """Yield a list item for each thing that the detector's certificates do not cover."""
    if not model.core:
        yield (
            f"Any verdict: the method {model.method} gives no guarantee. "
            "Run `unswayed audit` to test its verdicts."
        )
        return
    threat = model.threat
    yield from _changes_outside_rule(threat.add, "Adding", "addition", bool(threat.change))
    yield from _changes_outside_rule(threat.remove, "Removing", "removal", bool(threat.change))
    if model.values:
        yield "Moving a number or a category further than the threat's rules allow."
        yield (
            "Samples outside the domains of the training data, such as a count in a 0/1 feature or "
            "text in a numeric one."
        )
    if respells_words(threat):
        yield "Misspelling a word, splitting it, or putting it in an image or an attachment."
    elif (threat.naming or "").startswith("windows-api"):
        yield "Packing, and APIs that are resolved at run time."
    if threat.naming or threat.swap:
        yield "Swapping a feature for an alias that the threat does not include."
    else:
        yield "Swapping a feature for an alias."
    if model.free:
        yield (
            "Samples that only the uncertified submodel (the free part) flags. "
            "`scan` shows them as not certified."
        )
    yield "Whether a verdict is correct: a false positive can be certified too."


def _changes_outside_rule(
    rule: Rule | None, verb: str, noun: str, has_change_rules: bool
) -> Iterator[str]:
    """Yield the additions, or the removals, that the threat's rule for them does not allow."""
    proviso = ", unless a [[change]] rule allows it" if has_change_rules else ""
    if not rule or rule.budget == 0 or not rule.features:
        yield f"{verb} a feature{proviso}."
        return
    if "*" not in rule.features:
        yield f"{verb} anything but {format_list(rule.features)}{proviso}."
    if rule.exceptions:
        yield f"{verb} {format_list(rule.exceptions)}{proviso}: your extractor must rule that out."
    if rule.budget:
        yield f"More than {format_count(rule.budget, noun)}, unless a verdict's radius covers them."


def describe_detector(bundle: ModelBundle) -> DetectorInfo:
    """Describe a detector that has been loaded."""
    model = bundle.model
    history = bundle.history  # old model files have none
    return DetectorInfo(
        method=model.method,
        model=bundle.config.kind,
        threat=model.threat.describe(),
        rules=msgspec.to_builtins(model.threat),
        leaves_out=list(guarantee_limits(model)),
        core=_core_kind(model),
        has_free_part=model.free is not None,
        features_known=_count_known_features(model),
        features_read=int(model.used_features.sum()) if model.values else len(model.features),
        target_fpr=bundle.config.fpr,
        trained_on=history.training if history else None,
        validated_on=history.validation if history else None,
        validation=bundle.validation,
        calibration=bundle.calibration,
        domains=msgspec.to_builtins(model.domains),
        extractor=bundle.extractor,
        judges=Scorer.from_bundle(bundle).kinds.descriptions(),
    )


def _count_known_features(model: DetectorModel) -> int:
    """Count the swap groups of the 0/1 features, and each other feature by itself."""
    plain_names = (name for name in model.vocabulary if name not in model.domains)
    return len(set(map(model.encoder.canonicalizer.normal_form, plain_names))) + len(model.domains)


def _core_kind(model: DetectorModel) -> CoreKind | None:
    if not model.core:
        return None
    if model.is_monotone:
        return "monotone"
    return "bounded" if model.values else "leaning"


def _image_classifier_info(path: Path) -> ImageInfo:
    require_torch()
    from unswayed.modelfile.images import read_image_classifier

    classifier = read_image_classifier(path)
    return ImageInfo(
        method=classifier.recipe.method,
        model=str(classifier.recipe.model),
        threat=classifier.threat.describe(),
        rules=msgspec.to_builtins(classifier.threat),
        leaves_out=[
            "Any particular image, until `unswayed audit` has proved it.",
            "Perturbations that are larger than the threat's radius.",
        ],
        classes=classifier.classes,
        shape=classifier.shape,
        fit=classifier.fit,
    )
