"""`unswayed.train`: the caller's own module and loaders, under a ball."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unswayed.errors import UnswayedError
from unswayed.models.image_config import BallMethod, ImageTrainingConfig
from unswayed.results.detection import Fit
from unswayed.threats import Threat, ThreatLike
from unswayed.util.checks import check_count
from unswayed.util.extras import require_torch
from unswayed.util.files import StrPath

if TYPE_CHECKING:
    import torch

    from unswayed.util.torch import Precision


def train(
    module: "torch.nn.Module",
    batches: Iterable[Any],
    threat: ThreatLike,
    *,
    validation: Iterable[Any],
    method: BallMethod = "trades",
    epochs: int | None = None,
    beta: float | None = None,
    steps: int | None = None,
    step_size: float | None = None,
    optimizer: "torch.optim.Optimizer | None" = None,
    schedule: Callable[[float], float] | None = None,
    precision: "Precision" = "auto",
    checkpoint: StrPath | None = None,
    seed: int = 0,
) -> Fit:
    """Train `module` where it is, and leave it at its most robust epoch, in eval mode.

    Parameters
    ----------
    batches, validation : DataLoaders, or lists, of pairs of inputs and class numbers.
    threat : a ball, such as "linf:0.3".
    method : "trades", "adversarial", "kurakin", "stability", "gradient-penalty", "certified" or
        "natural".
    epochs, beta, steps, step_size : as the command's options. One that the method lacks is refused.
    optimizer : by default Adam, warmed up and then slowed down. Yours keeps its own rate.
    schedule : from the share of the training that is done to a factor on the learning rate.
    precision : of the inner search.
    checkpoint : a file that keeps the progress until the end, so that a second call resumes.
    """
    require_torch()
    import torch

    from unswayed.training.ball_fit import BallFit
    from unswayed.util.torch import check_precision

    if not isinstance(module, torch.nn.Module):
        raise UnswayedError("train takes a torch module. For tables of features, use Detector.")
    check_precision(precision)
    check_count("seed", seed, 0)
    ball, path = Threat.load(threat).as_ball(), Path(checkpoint) if checkpoint else None
    recipe = ImageTrainingConfig(method, None, epochs, beta, steps, step_size, seed=seed).completed(
        ball
    )
    fit, _ = BallFit(module, ball, recipe, batches, validation, precision).run(
        path, optimizer, schedule
    )
    if path:
        path.unlink(missing_ok=True)
    return fit
