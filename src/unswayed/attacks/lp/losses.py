"""What searches within a ball climb. Only a gradient's direction counts, so none saturates."""

from torch import Tensor

from unswayed.models.logits import _own, other_logits


def log_odds_of_error(logits: Tensor, labels: Tensor) -> Tensor:
    """It rises with the cross-entropy, whose own gradient rounds to 0 on a confident model."""
    return other_logits(logits, labels).logsumexp(dim=1) - _own(logits, labels)


def targeted_dlr_loss(logits: Tensor, label_and_target: Tensor) -> Tensor:
    """The targeted DLR loss of Croce and Hein. Its scale needs four classes."""
    lead = logits.gather(1, label_and_target).diff()[:, 0]
    if logits.shape[1] < 4:
        return lead
    top = logits.topk(4).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def kl_direction_loss(logits: Tensor, clean: Tensor) -> Tensor:
    """Its gradient points where that of KL(p ‖ q) does, for `clean` = log p: along q - p.

    The difference is scaled before it can underflow, and its largest class is taken from the rest.
    """
    top = clean.argmax(dim=1)
    log_p, log_q = other_logits(clean, top), other_logits(logits.detach().log_softmax(dim=1), top)
    scale = log_p.maximum(log_q).amax(dim=1, keepdim=True)
    slope = (log_q - scale).exp() - (log_p - scale).exp()
    slope = slope.scatter(1, top[:, None], -slope.sum(dim=1, keepdim=True))
    return (slope * logits).sum(dim=1)
