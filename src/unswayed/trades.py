"""The TRADES loss of Zhang, Yu, Jiao, Xing, El Ghaoui and Jordan (2019)."""

from typing import Any

from unswayed.util.extras import require_torch

require_torch()

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.attacks.lp.gradients import Classifier
from unswayed.attacks.lp.losses import kl_direction_loss
from unswayed.attacks.lp.pgd import ProjectedAscent
from unswayed.errors import UnswayedError, warn
from unswayed.models.logits import check_classes, class_numbers, logits_of
from unswayed.perturbations.lp_ball import LpBall
from unswayed.theory.surrogates import Surrogate, surrogate
from unswayed.threats.ball import Norm
from unswayed.util.checks import check_count, check_number
from unswayed.util.text import format_list
from unswayed.util.torch import Precision, check_precision, preserve_state

__all__ = ["binary_trades_loss", "trades_loss", "trades_objective", "trades_perturbation"]

_NORMS: dict[str, Norm] = {"l_inf": "linf", "l_2": "l2", "linf": "linf", "l2": "l2"}
_NOISE = 0.001


def trades_loss(
    model: nn.Module,
    x_natural: Tensor,
    y: Tensor,
    optimizer: torch.optim.Optimizer | None = None,
    step_size: float = 0.003,
    epsilon: float = 0.031,
    perturb_steps: int = 10,
    beta: float = 1.0,
    distance: str = "l_inf",
    *,
    bounds: Any = (0.0, 1.0),
    precision: Precision = "auto",
) -> Tensor:
    """Algorithm 1: the mean of CE(f(x), y) + beta * KL(f(x) ‖ f(x')), for the worst x' found.

    Parameters
    ----------
    model : returns a row of logits, or one score, for each input. It is searched in eval mode, and
        the loss is computed in the modes that it came in.
    x_natural, y : a batch of any shape; class numbers, or a row of probabilities for each input.
    optimizer : if given, its gradients are cleared.
    step_size, epsilon, perturb_steps : the search's step, radius and length, in either distance.
    beta : 1/λ. At 0 there is no search.
    distance : "l_inf" or "l_2".
    bounds : the inputs' range, as numbers or as tensors that broadcast to them; None for no limit.
    precision : of the search alone. "auto" is bfloat16 where the device has it, else "float32".

    A wrong call raises ValueError.
    """
    region, ascent = _plan(x_natural, step_size, epsilon, perturb_steps, distance, bounds)
    _check_rest(model, optimizer, beta, precision)
    perturbed = most_divergent(model, region, ascent, precision) if beta else x_natural
    if optimizer is not None:
        optimizer.zero_grad()
    return trades_objective(model, x_natural, perturbed, y, beta)


def trades_perturbation(
    model: nn.Module,
    x_natural: Tensor,
    step_size: float = 0.003,
    epsilon: float = 0.031,
    perturb_steps: int = 10,
    distance: str = "l_inf",
    *,
    bounds: Any = (0.0, 1.0),
    precision: Precision = "auto",
) -> Tensor:
    """The search of `trades_loss` alone: x' for each input."""
    region, ascent = _plan(x_natural, step_size, epsilon, perturb_steps, distance, bounds)
    _check_rest(model, None, 1, precision)
    return most_divergent(model, region, ascent, precision)


def trades_objective(
    model: nn.Module, x_natural: Tensor, x_perturbed: Tensor, y: Tensor, beta: float = 1.0
) -> Tensor:
    """The loss of `trades_loss` for a given x'. The gradient flows through f(x) and f(x')."""
    check_number("beta", beta, may_be_zero=True)
    if x_perturbed.shape != x_natural.shape:
        raise UnswayedError("x_perturbed must have the shape of x_natural.")
    logits = logits_of(model, x_natural)
    if not (isinstance(y, Tensor) and y.is_floating_point() and y.shape == logits.shape):
        y = class_numbers(y, x_natural)
        check_classes(y, logits)
    loss = functional.cross_entropy(logits, y)
    if beta:
        loss = loss + beta * divergence(logits, logits_of(model, x_perturbed.detach())).mean()
    return _finite(loss)


def binary_trades_loss(
    model: nn.Module,
    x_natural: Tensor,
    y: Tensor,
    optimizer: torch.optim.Optimizer | None = None,
    step_size: float = 0.003,
    epsilon: float = 0.031,
    perturb_steps: int = 10,
    beta: float = 1.0,
    distance: str = "l_inf",
    *,
    phi: str | Surrogate = "hinge",
    bounds: Any = (0.0, 1.0),
    precision: Precision = "auto",
) -> Tensor:
    """The mean of φ(f(x) y) + max φ(beta f(x) f(x')), for one score f and labels ±1 or 0 and 1.

    `phi` is a function of a tensor, or a name from `unswayed.theory.SURROGATES`. The rest is as in
    `trades_loss`. Here beta stands inside φ, so at 0 the second term is the constant φ(0).
    """
    region, ascent = _plan(x_natural, step_size, epsilon, perturb_steps, distance, bounds)
    _check_rest(model, optimizer, beta, precision)
    phi, labels = surrogate(phi), class_numbers(y, x_natural)
    if not any(set(labels.unique().tolist()) <= {low, 1} for low in (-1, 0)):
        raise UnswayedError("The binary loss takes the labels -1 and 1, or 0 and 1.")
    perturbed = _most_opposed(model, region, ascent, precision, phi, beta) if beta else None
    if optimizer is not None:
        optimizer.zero_grad()
    scores = _scores(logits_of(model, x_natural))
    moved = scores if perturbed is None else _scores(logits_of(model, perturbed))
    natural = phi(torch.where(labels == 1, scores, -scores))
    return _finite((natural + phi(beta * scores * moved)).mean())


def divergence(logits: Tensor, other: Tensor) -> Tensor:
    """KL(softmax(logits) ‖ softmax(other)) for each row, also where a probability rounds to 0."""
    least = torch.finfo(logits.dtype).min / 1e10  # a class that is masked with -inf
    log_p, log_q = (z.log_softmax(dim=1).clamp(min=least) for z in (logits, other))
    return (log_p.exp() * (log_p - log_q)).sum(dim=1)


@torch.inference_mode(False)
def most_divergent(
    model: nn.Module, region: LpBall, ascent: ProjectedAscent, precision: Precision
) -> Tensor:
    with preserve_state(model):
        classifier, start = Classifier(model, precision), _noisy(region)
        clean = classifier.logits(region.centre).log_softmax(dim=1)
        end = ascent(classifier, region, start, kl_direction_loss, clean)
    _warn_if_still(region, ascent, start.equal(end), clean)
    return region.inside(end)


@torch.inference_mode(False)
def _most_opposed(
    model: nn.Module,
    region: LpBall,
    ascent: ProjectedAscent,
    precision: Precision,
    phi: Surrogate,
    beta: float,
) -> Tensor:
    """φ is flat or nearly so at a confident input, so the search follows f(x) f(x') itself."""
    with preserve_state(model):
        classifier, start = Classifier(model, precision), _noisy(region)
        clean = _scores(classifier.logits(region.centre))

        def towards(signs: Tensor) -> Tensor:
            return ascent(classifier, region, start, lambda z, sign: sign * _scores(z), signs)

        end = towards(-clean.sign())
        _warn_if_still(region, ascent, start.equal(end), clean)
        if (phi(torch.logspace(-2, 4, 25)).diff() > 0).any():  # as the squared loss does, past 1
            ends = torch.stack([end, towards(clean.sign())])
            losses = [phi(beta * clean * _scores(classifier.logits(points))) for points in ends]
            end = ends[torch.stack(losses).argmax(dim=0), torch.arange(len(end))]
    return region.inside(end)


def _noisy(region: LpBall) -> Tensor:
    """The divergence is least at x itself, where its gradient is 0."""
    return region.project(region.centre + _NOISE * torch.randn_like(region.centre))


def _scores(logits: Tensor) -> Tensor:
    if logits.shape[1] != 2:
        raise UnswayedError(f"The binary loss needs one score or two, not {logits.shape[1]}.")
    return logits[:, 1] - logits[:, 0]


def _plan(
    x: Tensor, step_size: float, epsilon: float, steps: int, distance: str, bounds: Any
) -> tuple[LpBall, ProjectedAscent]:
    check_number("epsilon", epsilon, may_be_zero=True)
    check_number("step_size", step_size, may_be_zero=not epsilon)
    check_count("perturb_steps", steps, 0)
    if not isinstance(distance, str) or distance not in _NORMS:
        raise UnswayedError(
            f"distance must be one of {format_list(['l_inf', 'l_2'])}: {distance!r}."
        )
    if 0 < steps * step_size < epsilon / 2:
        warn(
            f"{steps} steps of {step_size:g} cover less than half of epsilon ({epsilon:g}), so the "
            f"search is weak. Try step_size={2.5 * epsilon / steps:g}."
        )
    return LpBall.around(x, _NORMS[distance], epsilon, bounds), ProjectedAscent(steps, step_size)


def _check_rest(model: object, optimizer: object, beta: float, precision: str) -> None:
    if not isinstance(model, nn.Module):
        raise UnswayedError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if optimizer is not None and not hasattr(optimizer, "zero_grad"):
        raise UnswayedError(f"The fourth argument is an optimizer or None, not {optimizer!r}.")
    check_number("beta", beta, may_be_zero=True)
    check_precision(precision)


def _warn_if_still(region: LpBall, ascent: ProjectedAscent, is_still: bool, clean: Tensor) -> None:
    """A network that starts out constant, as the published one does, has nothing to hide."""
    if is_still and ascent.steps and region.radius > 10 * _NOISE and (clean != clean[0]).any():
        warn("The search could not move any input: the model gives no gradient with respect to it.")


def _finite(loss: Tensor) -> Tensor:
    if not loss.isfinite():
        raise UnswayedError(
            f"The loss is {loss.item()}: the model's output is not finite, or far too large. "
            "Check its weights, and lower the learning rate."
        )
    return loss
