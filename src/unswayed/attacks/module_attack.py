"""The base class of every attack on a PyTorch module, and the result that an attack returns.

The base class does the work that all attacks share, so that each one implements only its search:

- `__call__` validates the arguments, splits the samples into batches, and leaves the module as it
  found it.
- `run` attacks one batch. It does not trust the search: it checks that the threat allows the
  result, and scores the result again. Training and audits make their own batches and call `run`.
- `search` is the algorithm itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError, warn
from unswayed.models.probability import as_logit_module
from unswayed.threats import Threat, ThreatLike
from unswayed.util.checks import check_count, check_number
from unswayed.util.progress import progress_bar
from unswayed.util.text import format_count
from unswayed.util.torch import (
    at_least_float32,
    check_precision,
    device_and_dtype,
    fork_rng,
    preserve_state,
)

# Every other numeric setting of an attack must be positive.
_SETTINGS_THAT_MAY_BE_ZERO = ("seed", "targets", "momentum")


@dataclass(frozen=True)
class AttackResult:
    """The result of an attack, with one entry for each sample.

    An attack lowers each sample's score, and has succeeded if the score is 0 or below.

    - Under a discrete threat, the score is the module's single logit, or its second (malicious)
      logit minus its first. Only malicious samples are attacked.
    - Under an Lp-ball threat, the score is the logit of the true class minus the highest other
      logit.

    If the module's single output is a probability, the logit of that probability is used.

    Attributes
    ----------
    inputs : torch.Tensor
        The perturbed samples, with the shape, dtype and device of the original ones. The threat
        allows every one of them.
    scores : torch.Tensor of shape (n_samples,)
        The scores of `inputs`. None is higher than the corresponding entry of `clean_scores`.
    clean_scores : torch.Tensor of shape (n_samples,)
        The scores of the unperturbed samples.
    moved : torch.Tensor of shape (n_samples,) and dtype bool
        Whether the attack lowered the score. The other samples are returned unchanged.
    stuck : torch.Tensor of shape (n_samples,) and dtype bool
        Whether the sample is unchanged and its gradient was zero or missing. The attack says
        nothing about the robustness of such a sample.

    Examples
    --------
    The second feature lowers the score, and the second sample already has it.

    >>> import torch
    >>> from unswayed.attacks import BCA
    >>> module = torch.nn.Linear(2, 1, bias=False)
    >>> module.weight.data = torch.tensor([[2.0, -1.0]])
    >>> result = BCA()(module, x=[[1, 0], [1, 1]], y=[1, 1], threat="add")
    >>> result.inputs.tolist()
    [[1, 1], [1, 1]]
    >>> result.moved.tolist()
    [True, False]
    """

    inputs: Tensor
    scores: Tensor
    clean_scores: Tensor
    moved: Tensor
    stuck: Tensor


@dataclass(frozen=True)
class Batch(ABC):
    """A batch of samples, together with the module and the threat that a search needs.

    There is one subclass for discrete threats and one for Lp-ball threats.
    """

    start: Tensor
    """The unperturbed samples."""
    scores: Tensor
    """The scores of the unperturbed samples."""
    generator: torch.Generator
    """The source of all of the attack's randomness."""

    @abstractmethod
    def score(self, rows: Tensor) -> Tensor:
        """Score a perturbed version of the batch with the whole module, in at least float32."""

    @abstractmethod
    def allows(self, rows: Tensor) -> bool:
        """Return whether the threat allows every sample of a perturbed version of the batch."""

    @abstractmethod
    def lacks_gradient(self, selection: Tensor) -> Tensor:
        """Return whether the gradient is zero or missing at each selected unperturbed sample.

        `selection` is a mask or a tensor of indices.
        """

    def random(self, *shape: int) -> Tensor:
        """Draw numbers uniformly from [0, 1), on the batch's device.

        They are drawn on the CPU, so that a seed gives the same numbers on every device.
        """
        return torch.rand(shape, generator=self.generator).to(self.start.device)


class BestSoFar:
    """The lowest-scoring version of each sample that a search has seen.

    Attributes
    ----------
    rows : torch.Tensor
        The best version of each sample.
    scores : torch.Tensor of shape (n_samples,)
        Their scores.
    """

    def __init__(self, rows: Tensor, scores: Tensor) -> None:
        self.rows = rows.clone()
        self.scores = scores.clone()

    def offer(self, rows: Tensor, scores: Tensor, indices: Tensor | None = None) -> None:
        """Keep each candidate in `rows` that scores lower than its sample's best version.

        If the candidates are for only some of the samples, `indices` says which.
        """
        best_scores = self.scores if indices is None else self.scores[indices]
        improved = (scores < best_scores).nonzero()[:, 0]
        destinations = improved if indices is None else indices[improved]
        self.rows[destinations] = rows[improved]
        self.scores[destinations] = scores[improved]


BatchType = TypeVar("BatchType", bound=Batch)


class IndexedBatch(NamedTuple, Generic[BatchType]):
    """A batch, and its place among all the samples that an attack was called on."""

    indices: Tensor
    batch: BatchType
    should_attack: bool
    """False for a batch that is only scored, as benign samples are under a discrete threat."""


@dataclass(frozen=True)
class ModuleAttack(ABC, Generic[BatchType]):
    """An attack on a PyTorch module. Its fields are its settings, and it has no other state."""

    def __post_init__(self) -> None:
        """Validate each setting according to its declared type."""
        for field in fields(self):
            value = getattr(self, field.name)
            may_be_zero = field.name in _SETTINGS_THAT_MAY_BE_ZERO
            if field.type is int:
                check_count(field.name, value, minimum=0 if may_be_zero else 1)
            if field.type is float or (field.type == float | None and value is not None):
                check_number(field.name, value, may_be_zero)
            if field.name == "precision":
                check_precision(value)

    def __call__(
        self,
        module: nn.Module,
        x: Any,
        y: Any,
        threat: ThreatLike,
        feature_names: Sequence[str] | None = None,
    ) -> AttackResult:
        """Search for the lowest-scoring version of each sample that the threat allows.

        Parameters
        ----------
        module : torch.nn.Module
            The model. It returns logits, or a single logit or probability, for each sample. It is
            run in eval mode, and its modes, parameters, buffers and gradients are left unchanged.
            A half-precision module is attacked through a float32 copy.
        x : tensor or array-like
            The samples. Under a discrete threat, this is a dense or sparse matrix of 0s and 1s, of
            shape (n_samples, n_features). Under an Lp-ball threat, it is a floating-point batch of
            any shape, with values inside the threat's bounds.
        y : tensor or array-like of shape (n_samples,)
            The true labels. Under a discrete threat, 1 is malicious and 0 is benign, and only the
            malicious samples are attacked. Under an Lp-ball threat, these are class numbers, and
            every sample is attacked.
        threat : Threat, str, path or mapping
            What the attacker may change, in any form that `Threat.load` accepts, such as "add" or
            "linf:0.3". It must be of the kind, discrete or Lp-ball, that this attack is for.
        feature_names : sequence of str, optional
            The name of each column of `x`. A discrete threat that refers to features by name needs
            them. They must be left out under an Lp-ball threat.

        Returns
        -------
        AttackResult
            The perturbed samples, and the scores before and after the attack.

        Raises
        ------
        UnswayedError
            If an argument is invalid, the threat is of the wrong kind, or the module's output has
            the wrong shape or is not finite.

        Warns
        -----
        UnswayedWarning
            If some samples had no gradient, or if no sample's score could be lowered. Neither is
            evidence of robustness.
        """
        with torch.inference_mode(False):
            threat = Threat.load(threat)
            x, y = self._validate(x, y, threat)
            module = as_logit_module(at_least_float32(module), x)
            result = self._attack_in_batches(module, x, y, threat, feature_names)
        name = type(self).__name__
        n_stuck = int(result.stuck.sum())
        if n_stuck:
            warn(
                f"{name} could not perturb {format_count(n_stuck, 'sample')}, because the gradient "
                "is zero or missing. That is no sign of robustness. Make the module return logits, "
                "or use `audit`."
            )
        elif not result.moved.any():
            warn(
                f"{name} could not lower the score of any sample. That does not prove that the "
                "model is robust. Use `audit` for a proof."
            )
        return result

    @abstractmethod
    def search(self, batch: BatchType) -> Tensor:
        """Return a perturbed version of each sample in the batch.

        The result has not been checked. Call `run` for a checked one.
        """

    def run(self, batch: BatchType) -> BestSoFar:
        """Search one batch, check the result, and keep the perturbations that lower the score.

        The module must already be in eval mode.

        Raises
        ------
        RuntimeError
            If `search` returned a sample that the threat does not allow, which is a bug.
        """
        rows = self.search(batch)
        if not batch.allows(rows):
            raise RuntimeError(
                f"{type(self).__name__} returned a sample that the threat does not allow. "
                "Please report this bug."
            )
        best = BestSoFar(batch.start, batch.scores)
        best.offer(rows, batch.score(rows))
        return best

    @abstractmethod
    def _validate(self, x: Any, y: Any, threat: Threat) -> tuple[Tensor, Tensor]:
        """Check that the samples, labels and threat suit this attack, and return two tensors."""

    @abstractmethod
    def _make_batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        feature_names: Sequence[str] | None,
        generator: torch.Generator,
    ) -> Iterator[IndexedBatch[BatchType]]:
        """Yield batches that together hold every sample exactly once."""

    def _attack_in_batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        feature_names: Sequence[str] | None,
    ) -> AttackResult:
        """Run the attack on each batch with a seeded generator, and gather the results."""
        device, dtype = device_and_dtype(module)
        seed = getattr(self, "seed", 0)  # A deterministic attack has no such setting.
        generator = torch.Generator().manual_seed(seed)
        inputs = x.clone()
        scores = torch.empty(len(x), dtype=dtype, device=x.device)
        clean_scores = torch.empty_like(scores)
        stuck = torch.zeros(len(x), dtype=torch.bool, device=x.device)
        with (
            preserve_state(module),
            fork_rng(seed + 1),  # A randomised module must not draw the attack's own numbers.
            torch.autocast(device.type, enabled=False),
            progress_bar(type(self).__name__, "samples", len(x)) as advance,
        ):
            batches = self._make_batches(module, x, y, threat, feature_names, generator)
            for indices, batch, should_attack in batches:
                if not batch.scores.isfinite().all():
                    raise UnswayedError("The module's scores are not finite. Check its weights.")
                clean_scores[indices] = scores[indices] = batch.scores.to(scores)
                if should_attack:
                    best = self.run(batch)
                    inputs[indices] = best.rows.to(x)
                    scores[indices] = best.scores.to(scores)
                    unchanged = best.scores == batch.scores
                    if unchanged.any():
                        lacks_gradient = batch.lacks_gradient(unchanged).to(x.device)
                        stuck[indices[unchanged.to(x.device)]] = lacks_gradient
                advance(len(indices))
        return AttackResult(
            inputs=inputs,
            scores=scores,
            clean_scores=clean_scores,
            moved=scores < clean_scores,
            stuck=stuck,
        )
