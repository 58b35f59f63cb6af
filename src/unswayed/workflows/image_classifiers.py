"""From images to a model file, and from a model file and images to a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unswayed.auditing.ball import audit_ball
from unswayed.auditing.tracker import TimeLimits
from unswayed.data.images import read_images
from unswayed.errors import UnswayedError
from unswayed.modelfile.images import read_image_classifier
from unswayed.models.config import Runtime
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.ball_audit import BallReport
from unswayed.results.detection import Fit
from unswayed.threats import Threat
from unswayed.training.image_classifiers import fit_classifier, tensors
from unswayed.util.files import atomic_write
from unswayed.util.torch import find_device


def train(
    data: Sequence[Path],
    validation: Sequence[Path],
    threat: Threat,
    recipe: ImageTrainingConfig,
    output: Path,
    runtime: Runtime,
) -> Fit:
    images = read_images(data, "train", threat.as_ball())
    given = read_images(validation, "validation", threat.as_ball()) if validation else None
    model = fit_classifier(images, given, threat, recipe, runtime)
    if runtime.writes:
        model.save(output)
        runtime.discard_checkpoints()
    return model.fit


def audit(
    path: Path,
    data: Sequence[Path],
    threat: Threat | None,
    *,
    sample: int | None,
    limits: TimeLimits,
    seed: int,
    device: str,
) -> BallReport:
    """A row's id is its place in the data."""
    model = read_image_classifier(path).to(find_device(device))
    rules = threat or model.threat
    images = read_images(data, "test", rules.as_ball())
    if images.x.shape[1:] != model.shape:
        raise UnswayedError(
            f"{data[0]}: its images have shape {images.x.shape[1:]}, with the channels first, and "
            f"{path} takes {model.shape}."
        )
    rows = images.sample(sample, seed)
    x, y = tensors(images[rows], model.classes, rules)
    return audit_ball(model, x, y, rules, limits, seed, rows.tolist())


def write_witnesses(report: BallReport, path: Path) -> None:
    """With the true labels, so that the file can be audited or trained on in its turn."""
    rows = [row for row in report.rows if row.witness]
    x = np.array([row.witness.input for row in rows if row.witness], np.float32)
    with atomic_write(path) as stream:
        np.savez_compressed(stream, x=x, y=[r.label for r in rows], ids=[int(r.id) for r in rows])
