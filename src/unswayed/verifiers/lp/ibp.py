"""Interval bound propagation (IBP) on a PyTorch module (Gowal et al. 2018; Mirman et al. 2018).

The module is called with an `Interval` in place of a tensor, which gives bounds on its logits.
Certified training uses the same bounds, with their gradients.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.errors import UnsupportedModelError
from unswayed.models.logits import exact_logits, margins, other_logits, without_data_parallel
from unswayed.perturbations.lp_ball import LpBall
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.lp import LpProblem
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.lp.interval import Interval

# These three are relative to the module's largest logit.
_MAX_DISAGREEMENT = 1e-4
_MIN_MARGIN = 1e-5
_HOPELESS_BOUND = -1e3
_MARGIN_PER_DISAGREEMENT = 10


class IntervalBounds(Verifier[LpProblem]):
    """Bounds the scores by IBP in float64, and checks that IBP computes the module's function."""

    name = "interval bound propagation"
    problem_type = LpProblem
    stage = Stage.BOUNDS
    priority = 10

    def applies(self, problem: LpProblem) -> bool:
        return problem.is_verifiable

    def bound(self, problem: LpProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        _, labels = problem.samples(rows)
        bounds = score_lower_bounds(problem.module, problem.over_approximation(rows), labels)
        values = bounds.numpy(force=True)
        margin = 0.0
        if (values > 0).any():
            disagreement = _disagreement(problem, rows[values > 0])
            margin = _MIN_MARGIN * problem.largest_logit + _MARGIN_PER_DISAGREEMENT * disagreement
        is_hopeless = bool(values.max() < _HOPELESS_BOUND * problem.largest_logit)
        return LowerBounds(values, margin=margin, is_hopeless=is_hopeless)


def score_lower_bounds(module: nn.Module, balls: LpBall, labels: Tensor) -> Tensor:
    """Return a lower bound, in float64, on each sample's score anywhere in its ball."""
    with torch.no_grad():
        bounds = margin_lower_bounds(module, balls, labels, torch.float64)
    return -other_logits(-bounds, labels).amax(dim=1)


def margin_lower_bounds(
    module: nn.Module, balls: LpBall, labels: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return, for each sample and class, a lower bound on the true logit less that class's logit.

    The module must be in eval mode. The bounds are computed in `dtype`, and have gradients.

    Raises
    ------
    UnsupportedModelError
        If the module uses an operation that `Interval` does not cover.
    """
    low, high = balls.box()
    l2_ball = (balls.centre.to(dtype), balls.radius) if balls.norm == "l2" else None
    try:
        output = module(Interval(low.to(dtype), high.to(dtype), l2_ball=l2_ball))
    except (UnsupportedModelError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # A module may reject an Interval with any exception.
        raise UnsupportedModelError(
            f"it does not accept intervals as input ({type(error).__name__})"
        ) from error
    if not isinstance(output, Interval) or output.ndim > 2:
        raise UnsupportedModelError("its output is not a row of logits")

    if output.last_linear and output.shape[1] > 1:
        # Folding the differences into the last layer is tighter than subtracting its bounds.
        low, high, weight, bias = output.last_linear
        differences = weight[labels, None] - weight
        middle = ((low + high) / 2)[..., None]
        radius = ((high - low) / 2)[..., None]
        bounds = (differences @ middle - differences.abs() @ radius)[..., 0]
        return bounds if bias is None else bounds + (bias[labels, None] - bias)

    low = output.low.reshape(len(labels), -1)
    high = output.high.reshape(len(labels), -1)
    if low.shape[1] == 1:  # A single score z stands for the two logits (0, z).
        low, high = functional.pad(low, (1, 0)), functional.pad(high, (1, 0))
    return (low.gather(1, labels[:, None]) - high).scatter(1, labels[:, None], 0)


def _disagreement(problem: LpProblem, rows: IndexArray) -> float:
    """Return how far IBP on single points is from the module's own scores.

    The points are the samples and a random point of each ball. A module could treat an `Interval`
    differently from a tensor, and this is the check against that.

    Raises
    ------
    UnsupportedModelError
        If the two differ by more than rounding can explain.
    """
    module = without_data_parallel(problem.module)
    _, labels = problem.samples(rows)
    balls = problem.under_approximation(rows)
    largest = 0.0
    for points in balls.centre, balls.random(problem.generator):
        single_points = LpBall.around(points.double(), "linf", radius=0, bounds=None)
        by_intervals = score_lower_bounds(module, single_points, labels)
        by_module = margins(exact_logits(module, points), labels)
        difference = float((by_intervals - by_module).abs().max())
        scale = max(problem.largest_logit, float(by_module.abs().max()))
        if not difference <= _MAX_DISAGREEMENT * scale:
            raise UnsupportedModelError("its bounds on single inputs differ from its own logits")
        largest = max(largest, difference)
    return largest


VERIFIERS.register(IntervalBounds())
