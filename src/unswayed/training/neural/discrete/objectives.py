"""The loss that each training method minimises under a discrete threat.

The basic loss is that of Wang et al., "Robust Learning against Logical Adversaries": the negative
log-likelihood, with extra weight on malware. The methods differ in the attack that they run first.
Only malicious samples are attacked, because the attacker's aim is to have malware called benign.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.discrete.additive import RFGSM
from unswayed.attacks.discrete.base import DiscreteAttack, DiscreteBatch
from unswayed.attacks.discrete.greedy import Meta
from unswayed.data.table import LabelledMatrix
from unswayed.models.detector_model import Method
from unswayed.models.logits import logits_of
from unswayed.models.mlp import MLP, SparseRows, dense_rows
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.trades import kl_divergence
from unswayed.training.neural.distributed import shard
from unswayed.training.neural.loop import Objective

MALWARE_WEIGHT = 1.2


@dataclass(frozen=True, kw_only=True)
class DiscreteStep:
    """One batch of sparse 0/1 samples, with everything that an objective may need."""

    module: MLP
    X: csr_matrix
    labels: Tensor
    """1.0 for a malicious sample and 0.0 for a benign one, on the module's device."""
    n_samples: int
    """The size of the whole batch, of which `X` may be one process's shard."""
    perturbations: TorchDiscreteSet
    beta: float
    """The weight of the divergence in TRADES. The other methods ignore it."""
    generator: torch.Generator


def discrete_steps(
    module: MLP,
    rows: LabelledMatrix,
    perturbations: TorchDiscreteSet,
    beta: float,
    batch_size: int,
    generator: torch.Generator,
) -> Iterator[DiscreteStep]:
    """Shuffle the samples, and yield this process's shard of each batch."""
    X, y = rows
    device = perturbations.group.device
    for batch in torch.randperm(len(y), generator=generator).split(batch_size):
        local_rows = shard(batch).numpy()
        yield DiscreteStep(
            module=module,
            X=X[local_rows],
            labels=torch.from_numpy(y[local_rows]).to(device, torch.float32),
            n_samples=len(batch),
            perturbations=perturbations,
            beta=beta,
            generator=generator,
        )


def natural(step: DiscreteStep) -> Tensor:
    """Return the loss on the unperturbed samples."""
    logits = step.module(SparseRows.from_csr(step.X, step.labels.device))
    return _weighted_nll(logits, step.labels)


def additive(step: DiscreteStep) -> Tensor:
    """Return the loss after rFGSM has added features (Al-Dujaili et al., 2018)."""
    return _adversarial_loss(step, RFGSM(), step.perturbations.without_removals())


def adversarial(step: DiscreteStep) -> Tensor:
    """Return the loss after the Meta attack, which makes every kind of allowed change."""
    return _adversarial_loss(step, Meta(), step.perturbations)


def unified(step: DiscreteStep) -> Tensor:
    """Return the loss after an attack on the normal forms (Wang et al.).

    The columns are normal forms, so swaps need no attack. rFGSM is enough for the other changes,
    unless the threat has rewrites.
    """
    attack = Meta() if step.perturbations.rewrites else RFGSM()
    return _adversarial_loss(step, attack, step.perturbations)


def trades(step: DiscreteStep) -> Tensor:
    """Return the unperturbed loss plus beta times the divergence that an attack causes.

    This is TRADES (Zhang et al., 2019), except that the attack lowers the score and does not
    maximise the divergence. A higher score would diverge too, but is no evasion.
    """
    is_malicious = step.labels == 1
    if not (step.beta and is_malicious.any()):
        return natural(step)
    inputs = dense_rows(step.X, step.labels.device)
    attacked = _run_attack(step, Meta(), step.perturbations, inputs[is_malicious])
    logits = logits_of(step.module, inputs)  # Column 1 is the score, and column 0 is zero.
    divergences = kl_divergence(logits[is_malicious], logits_of(step.module, attacked))
    mean_divergence = divergences.sum() / len(step.labels)
    return _weighted_nll(logits[:, 1:], step.labels) + step.beta * mean_divergence


OBJECTIVES: dict[Method, Objective[DiscreteStep]] = {
    "natural": natural,
    # These two need no attack. Their robustness comes from normal forms and from monotonicity.
    "normalized": natural,
    "certified": natural,
    "additive": additive,
    "adversarial": adversarial,
    "unified": unified,
    "trades": trades,
}


def _adversarial_loss(
    step: DiscreteStep, attack: DiscreteAttack, perturbations: TorchDiscreteSet
) -> Tensor:
    """Return the loss with each malicious sample replaced by the attack's result."""
    is_malicious = step.labels == 1
    if not is_malicious.any():
        return natural(step)
    inputs = dense_rows(step.X, step.labels.device)
    inputs[is_malicious] = _run_attack(step, attack, perturbations, inputs[is_malicious])
    return _weighted_nll(step.module(inputs), step.labels)


def _run_attack(
    step: DiscreteStep, attack: DiscreteAttack, perturbations: TorchDiscreteSet, malware: Tensor
) -> Tensor:
    batch = DiscreteBatch.from_rows(step.module, perturbations, malware, step.generator)
    return attack.run(batch).rows


def _weighted_nll(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean weighted negative log-likelihood of logits with the shape (n, 1)."""
    weights = torch.where(labels == 1, MALWARE_WEIGHT, 1.0)
    return functional.binary_cross_entropy_with_logits(logits[:, 0], labels, weights)
