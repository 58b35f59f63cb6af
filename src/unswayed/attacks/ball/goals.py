"""What searches within a ball climb. Only a gradient's direction counts, so none saturates."""

import torch
from torch import Tensor


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's logit less the highest other. At 0, a tie, the row is already lost."""
    return _own(logits, labels) - others(logits, labels).amax(dim=1)


def others(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)


def log_odds_of_error(logits: Tensor, labels: Tensor) -> Tensor:
    """It rises with the cross-entropy, whose own gradient rounds to 0 on a confident model."""
    return others(logits, labels).logsumexp(dim=1) - _own(logits, labels)


def lead_of_target(logits: Tensor, label_and_target: Tensor) -> Tensor:
    """The targeted DLR loss of Croce and Hein. Its scale needs four classes."""
    lead = logits.gather(1, label_and_target).diff()[:, 0]
    if logits.shape[1] < 4:
        return lead
    top = logits.topk(4).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def along_divergence(logits: Tensor, clean: Tensor) -> Tensor:
    """Its gradient points where that of KL(p ‖ q) does, for `clean` = log p: along q - p.

    The difference is scaled before it can underflow, and its largest class is taken from the rest.
    """
    top = clean.argmax(dim=1)
    log_p, log_q = others(clean, top), others(logits.detach().log_softmax(dim=1), top)
    scale = log_p.maximum(log_q).amax(dim=1, keepdim=True)
    slope = (log_q - scale).exp() - (log_p - scale).exp()
    slope = slope.scatter(1, top[:, None], -slope.sum(dim=1, keepdim=True))
    return (slope * logits).sum(dim=1)


def _own(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0]
