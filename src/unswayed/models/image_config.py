"""The choices that training under a ball takes, checked once for the command, Python and files."""

from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from unswayed.errors import UnswayedError
from unswayed.models.architectures import Architecture
from unswayed.threats.ball import Ball
from unswayed.util.checks import check_count, check_number
from unswayed.util.text import format_list, quoted

BallMethod = Literal[
    "natural", "adversarial", "kurakin", "stability", "gradient-penalty", "trades", "certified"
]
BALL_METHODS = get_args(BallMethod)
BETAS = {"trades": 6.0, "kurakin": 1.0, "stability": 1.0, "gradient-penalty": 1.0}
SEARCHING = ("adversarial", "kurakin", "trades")
_STEPS = 10


class ImageTrainingConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """What is None gets its default from `completed`, if the method has any use for it."""

    method: BallMethod
    model: Architecture | None = None
    """None for the caller's own module."""
    epochs: int | None = None
    beta: float | None = None
    steps: int | None = None
    step_size: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value, known in (
            ("method", self.method, BALL_METHODS),
            ("model", self.model or "cnn", get_args(Architecture)),
        ):
            if value not in known:
                raise UnswayedError(
                    f"Under a ball the {name} is one of {format_list(known, 9)}, not "
                    f"{quoted(value)}."
                )
        for name in "epochs", "steps", "batch_size":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in "beta", "step_size", "learning_rate":
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), may_be_zero=name == "beta")
        if self.beta is not None and self.method not in BETAS:
            raise UnswayedError(f"The method {self.method} has no beta. Leave it out.")
        if (self.steps or self.step_size) and self.method not in SEARCHING:
            raise UnswayedError(f"The method {self.method} has no search. Leave out its steps.")

    @property
    def is_residual(self) -> bool:
        """These follow the published CIFAR-10 recipe: SGD, crops and flips."""
        return self.model in ("resnet18", "wrn-34-10")

    def completed(self, ball: Ball) -> "ImageTrainingConfig":
        if self.method == "certified" and ball.norm != "linf":
            raise UnswayedError("certified needs an linf ball. Under l2, use the method trades.")
        if ball.norm == "linf" and ball.radius >= ball.span:
            raise UnswayedError(
                f"A radius of {ball.radius:g} lets any input become any other. Images run from 0 "
                "to 1, so 8 levels are linf:8/255."
            )
        epochs, batch_size, learning_rate = (76, 128, 0.1) if self.is_residual else (5, 64, 2e-3)
        return replace(
            self,
            epochs=self.epochs or epochs,
            beta=BETAS.get(self.method) if self.beta is None else self.beta,
            steps=self.steps or (_STEPS if self.method in SEARCHING else None),
            batch_size=self.batch_size or batch_size,
            learning_rate=self.learning_rate or learning_rate,
        )

    def rate_at(self, done: float) -> float:
        """The share of the learning rate, when this share of the training is done."""
        if self.is_residual:  # as published, a tenth from the 75th epoch; we stop after the 76th
            return 1.0 if done < 74 / 76 else 0.1
        return min(0.1 + done / 0.03, 1.0, 2 * (1 - done))

    def radius_at(self, done: float) -> float:
        """The share of the radius. Given all of it at once, a small network may turn constant."""
        if self.method == "certified":  # at first its bounds are a million times the radius
            return min(1.0, max(0.0, done - 0.1) / 0.6) ** 2
        return 1.0 if self.is_residual else min(1.0, done / 0.15)


def default_method(ball: Ball) -> BallMethod:
    return "certified" if ball.norm == "linf" else "trades"
