"""What every experiment on images starts from: a threat, training images and test images."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from unswayed.attacks.lp.base import LpAttack
from unswayed.data.images import Images, read_split
from unswayed.errors import UnswayedError, UnswayedWarning
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.ball_audit import Class
from unswayed.threats import Threat
from unswayed.threats.ball import Ball
from unswayed.training.image_classifiers import tensors
from unswayed.training.images import classes_of
from unswayed.util.text import format_list


@dataclass(frozen=True)
class Setup:
    threat: Threat
    train: Images
    x_test: Tensor
    y_test: Tensor
    device: str

    @classmethod
    def from_files(
        cls,
        data: Sequence[Path],
        threat: Threat,
        rows: int | None,
        sample: int | None,
        seed: int,
        device: str,
        only: Sequence[Class] = (),
    ) -> "Setup":
        """`only` picks some classes, by their labels as typed."""
        train, test = read_split(data, threat.as_ball(), seed)
        if only:
            train, test = (_of_classes(images, only) for images in (train, test))
        train, test = train[train.sample(rows, seed)], test[test.sample(sample, seed)]
        return cls(threat, train, *tensors(test, classes_of(train), threat), device)

    @property
    def ball(self) -> Ball:
        return self.threat.as_ball()

    def describe(self, recipe: ImageTrainingConfig) -> str:
        return (
            f"Network {recipe.model}; epochs: {recipe.epochs}; {len(self.train):,} images to train "
            f"and validate on, and {len(self.y_test):,} test images."
        )

    def attacked(self, module: nn.Module, attack: LpAttack) -> tuple[Tensor, Tensor]:
        """The test images after the attack, and their scores."""
        with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
            result = attack(module, self.x_test, self.y_test, self.threat)
        return result.inputs, result.scores


def _of_classes(images: Images, only: Sequence[Class]) -> Images:
    labels, wanted = images.y.astype(str), set(map(str, only))
    if len(wanted) < len(only) or not wanted <= set(labels):
        raise UnswayedError(
            f"{format_list(only)} must be distinct labels of both the training and the test "
            "images, "
            f"which hold {format_list(sorted(set(labels)), 10)}."
        )
    return images[[label in wanted for label in labels]]
