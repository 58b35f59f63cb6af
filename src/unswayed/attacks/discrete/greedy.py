"""The attacks of Wang, Meng, Christodorescu and Jha on 0/1 features.

They come from "Robust Learning against Logical Adversaries". Unlike the additive attacks, they also
swap names within a swap group and apply rewrite rules. Throughout, the "gain" of a change is the
amount by which it lowers the score, as estimated from the gradient.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.discrete.additive import RFGSM
from unswayed.attacks.discrete.base import DiscreteAttack, DiscreteBatch
from unswayed.attacks.discrete.gradients import VariantScorer
from unswayed.attacks.module_attack import BestSoFar
from unswayed.perturbations.discrete_torch import TorchDiscreteSet, over_budget
from unswayed.perturbations.rewrite_trace import RewriteTrace
from unswayed.util.torch import Precision, uses_bfloat16


@dataclass(frozen=True)
class GreedyByGrad(DiscreteAttack):
    """A greedy attack that ranks changes by the gradient, for a discrete threat.

    This is Algorithm 2 of [1]_. Each iteration makes the `moves` changes that lower the score most
    according to the gradient. Rewrites that rank among them are made first, one at a time. After
    that each swap group is changed at most once, so that no two changes conflict. The gradient is
    taken at the current perturbed sample, whereas the paper takes it at the original.

    Parameters
    ----------
    iterations : int, default=5
        The number of iterations, each of which computes one gradient.
    moves : int, default=10
        The greatest number of changes to a sample in one iteration.
    swaps : bool, default=True
        Whether to use swaps, removals and rewrites. If False, the attack only adds features.
    precision : {"auto", "float32", "bfloat16"}, default="float32"
        The precision of the gradients. "auto" is bfloat16 if the hardware supports it. The result
        is always scored in at least float32.

    References
    ----------
    .. [1] Wang, Meng, Christodorescu and Jha, "Robust Learning against Logical Adversaries".

    Examples
    --------
    The attacker may exchange "a" and "b", and "b" has the lower weight.

    >>> import torch
    >>> from unswayed.attacks import GreedyByGrad
    >>> module = torch.nn.Linear(3, 1, bias=False)
    >>> module.weight.data = torch.tensor([[3.0, 1.0, -2.0]])
    >>> threat = {"swap": [["a", "b"]]}
    >>> result = GreedyByGrad()(module, [[1, 0, 1]], [1], threat, feature_names=["a", "b", "c"])
    >>> result.inputs.tolist()
    [[0, 1, 1]]
    """

    iterations: int = 5
    moves: int = 10
    swaps: bool = True
    precision: Precision = "float32"

    def search(self, batch: DiscreteBatch) -> Tensor:
        """Run the iterations, and return the lowest-scoring version of each sample."""
        rows = batch.start.clone()
        best = BestSoFar(batch.start, batch.scores)
        bfloat16 = uses_bfloat16(self.precision, rows.device)
        trace = batch.start_rewrite_trace() if self.swaps else None
        for _ in range(self.iterations):
            scores, gradient = batch.target.gradient(rows, bfloat16)
            best.offer(rows, scores)
            gradient = gradient.contiguous()
            if trace is None:
                self._change_groups(batch.columns, batch.start, rows, gradient, self.moves)
            else:
                rows, changes_left = self._apply_rewrites(trace, rows, gradient)
                self._change_groups(
                    trace.remaining_perturbations, trace.latest.rows, rows, gradient, changes_left
                )
        best.offer(rows, batch.target.variant_scorer(rows).original_scores)
        return best.rows

    def _apply_rewrites(
        self, trace: RewriteTrace, rows: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Make the rewrites that rank among each sample's best changes of this iteration.

        Returns the new rows, and the number of changes that each has left, as (n_samples, 1).
        """
        changes_left = torch.full((len(rows), 1), self.moves, device=rows.device)
        group_gains = _estimate_gains(
            trace.remaining_perturbations, trace.latest.rows, rows, gradient, swaps=True
        ).best
        # The zeros stand in for missing changes if there are fewer groups than `moves`.
        ranked_gains = functional.pad(group_gains.clamp(min=0), (0, self.moves))
        ranked_gains = ranked_gains.topk(self.moves).values
        for _ in range(self.moves):
            gains, rewrites = trace.gains(rows, gradient).max(dim=1)
            # A rewrite takes the place of the weakest other change that would still be made.
            displaced_gains = ranked_gains.gather(1, changes_left - 1)[:, 0]
            chosen = (gains > 0) & (gains >= displaced_gains)
            if not chosen.any():
                break
            rows = trace.apply(rows, gradient, rewrites, chosen)
            changes_left -= chosen[:, None].long()
        return rows, changes_left

    def _change_groups(
        self,
        perturbations: TorchDiscreteSet,
        start: Tensor,
        rows: Tensor,
        gradient: Tensor,
        max_changes: Tensor | int,
    ) -> None:
        """Make each sample's best additions, removals and swaps, by changing `rows` in place."""
        gains = _estimate_gains(perturbations, start, rows, gradient, self.swaps)
        top_gains, top_groups = gains.best.topk(min(self.moves, gains.best.shape[1]))
        is_within_limit = torch.arange(top_gains.shape[1], device=top_gains.device) < max_changes
        # From here on, each tensor has one entry for each change that is made.
        sample, rank = ((top_gains > 0) & is_within_limit).nonzero().T
        gain = top_gains[sample, rank]
        group = top_groups[sample, rank]
        members = perturbations.members(group, int(perturbations.sizes.max()))

        def set_best_column(column_gains: Tensor, value: float, selected: Tensor) -> None:
            best_member = column_gains[sample[:, None], members].argmax(1, keepdim=True)
            column = members.gather(1, best_member)
            rows[sample[selected], column[selected, 0]] = value

        turns_on_only = gain == gains.group_on[sample, group]
        if not self.swaps:
            set_best_column(gains.column_on, 1, turns_on_only)
            return
        # A change that neither only turns a column on nor only turns one off is a swap.
        turns_off_only = ~turns_on_only & (gain == gains.group_off[sample, group])
        set_best_column(gains.column_on, 1, ~turns_off_only)
        set_best_column(gains.column_off, 0, ~turns_on_only)


class _Gains(NamedTuple):
    """The gains of the changes within each swap group. An impossible change has minus infinity."""

    best: Tensor
    """For each sample and group, the best of turning a column on, turning one off, or both."""
    group_on: Tensor
    """For each sample and group, the best gain from turning one column on."""
    group_off: Tensor
    """For each sample and group, the best gain from turning one column off."""
    column_on: Tensor
    """For each sample and column, the gain from turning it on."""
    column_off: Tensor
    """For each sample and column, the gain from turning it off."""


def _estimate_gains(
    perturbations: TorchDiscreteSet, start: Tensor, rows: Tensor, gradient: Tensor, swaps: bool
) -> _Gains:
    """Estimate the gain of every change. Without `swaps`, the `*_off` fields have no meaning."""
    ones_in_group = perturbations.by_group(rows)
    additions_left, removals_left = perturbations.budgets_left(start, rows)

    column_on = (-gradient).masked_fill_(rows > 0, -torch.inf)
    best_on = perturbations.by_group(column_on, "amax")
    group_on = _mask_forbidden(best_on, ones_in_group == 0, perturbations.addable, additions_left)
    if not swaps:
        return _Gains(
            best=group_on,
            group_on=group_on,
            group_off=group_on,
            column_on=column_on,
            column_off=column_on,
        )

    column_off = gradient.masked_fill(rows == 0, -torch.inf)
    best_off = perturbations.by_group(column_off, "amax")
    group_off = _mask_forbidden(
        best_off, ones_in_group == 1, perturbations.removable, removals_left
    )
    if perturbations.signers is not None:  # Removing one needs no budget.
        is_free = (ones_in_group == 1) & perturbations.signers & perturbations.removable
        group_off = torch.where(is_free, best_off, group_off)
    swap = best_on + best_off  # A swap keeps the group present, so it is always allowed.
    return _Gains(
        best=group_on.maximum(group_off).maximum(swap),
        group_on=group_on,
        group_off=group_off,
        column_on=column_on,
        column_off=column_off,
    )


def _mask_forbidden(
    gains: Tensor, changes_presence: Tensor, is_allowed: Tensor, budget: Tensor | None
) -> Tensor:
    """Set the gain of each change that the threat forbids to minus infinity.

    A change that makes a group present or absent must be allowed for that group. It must also fit
    in the budget, which goes to the changes with the highest gains.
    """
    breaks_a_rule = changes_presence & ~is_allowed
    exceeds_budget = over_budget(changes_presence & is_allowed, gains, budget)
    return gains.masked_fill(breaks_a_rule | exceeds_budget, -torch.inf)


@dataclass(frozen=True)
class GreedyByGroup(DiscreteAttack):
    """A greedy attack that tries out the names within each swap group, for a discrete threat.

    This is Algorithm 1 of [1]_. It runs `RFGSM`, then rounds of rewrites, and then rounds of swaps.
    In a round of swaps, each group that is present is scored with every non-empty subset of its
    names while the other groups stay fixed. All groups then take their best subsets at once.

    Parameters
    ----------
    rounds : int, default=20
        The greatest number of rounds of rewrites, and also of rounds of swaps.
    samples : int, default=1024
        The greatest number of subsets that are scored for one group in one round. For a group that
        has more, this many are drawn at random. It also limits the rewrites tried in one round.
    steps : int, default=50
        The number of steps of `RFGSM`.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        The precision of `RFGSM`'s search. "auto" is bfloat16 if the hardware supports it.
    seed : int, default=0
        The seed for `RFGSM`'s rounding and for the random subsets.

    References
    ----------
    .. [1] Wang, Meng, Christodorescu and Jha, "Robust Learning against Logical Adversaries".

    Examples
    --------
    The attacker may exchange "a" and "b", and "b" has the lower weight.

    >>> import torch
    >>> from unswayed.attacks import GreedyByGroup
    >>> module = torch.nn.Linear(3, 1, bias=False)
    >>> module.weight.data = torch.tensor([[3.0, 1.0, -2.0]])
    >>> threat = {"swap": [["a", "b"]]}
    >>> result = GreedyByGroup()(module, [[1, 0, 1]], [1], threat, feature_names=["a", "b", "c"])
    >>> result.inputs.tolist()
    [[0, 1, 1]]
    """

    rounds: int = 20
    samples: int = 1024
    steps: int = 50
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: DiscreteBatch) -> Tensor:
        """Add, rewrite and then swap, and return the lowest-scoring version of each sample."""
        best = RFGSM(steps=self.steps, precision=self.precision).run(batch)
        trace = batch.start_rewrite_trace()
        if trace is not None:
            self._run_rewrite_rounds(batch, trace, best)
        self._run_swap_rounds(batch, best)
        return best.rows

    def _run_rewrite_rounds(
        self, batch: DiscreteBatch, trace: RewriteTrace, best: BestSoFar
    ) -> None:
        """Improve `best` by giving each sample, in each round, the rewrite that scores lowest."""
        for _ in range(self.rounds):
            rows = best.rows
            _, gradient = batch.target.gradient(rows)
            # The gradient only shortlists the rewrites. The module's real scores decide.
            gains = trace.gains(rows, gradient)
            n_candidates = min(self.samples, int(gains.isfinite().sum(dim=1).max()))
            top_gains, top_rewrites = gains.topk(n_candidates)
            lowest_scores = best.scores
            best_rewrites = torch.zeros_like(best.scores, dtype=torch.long)
            for gain, rewrites in zip(top_gains.T, top_rewrites.T, strict=True):
                scores = batch.score(trace.preview(rows, gradient, rewrites))
                is_lower = gain.isfinite() & (scores < lowest_scores)
                lowest_scores = torch.where(is_lower, scores, lowest_scores)
                best_rewrites = torch.where(is_lower, rewrites, best_rewrites)
            improved = lowest_scores < best.scores
            if not improved.any():
                break
            best.offer(trace.apply(rows, gradient, best_rewrites, improved), lowest_scores)

    def _run_swap_rounds(self, batch: DiscreteBatch, best: BestSoFar) -> None:
        """Improve `best` by giving every swap group its best subset of names in each round."""
        sizes = batch.columns.sizes
        rows = previous_rows = best.rows.clone()
        # These masks are (n_samples, n_groups). Swaps never change which groups are present.
        is_swappable = (batch.columns.by_group(rows) > 0) & (sizes > 1)
        # A group is sampled if 2**size - 1 > samples. Written this way, the test cannot overflow.
        is_sampled = is_swappable & (sizes >= (self.samples + 1).bit_length())
        to_visit = is_swappable
        for _ in range(self.rounds):
            if not to_visit.any():
                break
            scorer = batch.target.variant_scorer(rows)
            swapped = rows.clone()
            for size in sizes[to_visit.any(dim=0)].unique().tolist():
                pairs = (to_visit & (sizes == size)).nonzero()
                self._choose_subsets(batch, scorer, swapped, pairs, size)
            best.offer(swapped, batch.score(swapped))
            # If a sample has stopped changing, or alternates between two versions, only new random
            # subsets can lead to anything new.
            has_changed = (swapped != rows).any(dim=1, keepdim=True)
            has_returned = (swapped == previous_rows).all(dim=1, keepdim=True)
            is_cycling = has_returned & ~is_sampled.any(dim=1, keepdim=True)
            to_visit = is_sampled | (is_swappable & has_changed & ~is_cycling)
            previous_rows, rows = rows, swapped

    def _choose_subsets(
        self, batch: DiscreteBatch, scorer: VariantScorer, rows: Tensor, pairs: Tensor, size: int
    ) -> None:
        """Give groups of one size their lowest-scoring subset of names, changing `rows` in place.

        Each row of `pairs` is a sample's index and a group's. Each group is scored with the
        sample's other groups as they were when `scorer` was made.
        """
        subsets = self._candidate_subsets(batch, size).to(rows)
        for chunk in pairs.split(max(1, scorer.max_variants // len(subsets))):
            sample = chunk[:, 0]
            members = batch.columns.members(chunk[:, 1], size)
            current = rows[sample[:, None], members]
            scores = scorer.scores(sample, members, changes=subsets - current[:, None])
            lowest_scores, best_subsets = scores.min(dim=1)
            is_lower = (lowest_scores < scorer.original_scores[sample])[:, None]
            rows[sample[:, None], members] = torch.where(is_lower, subsets[best_subsets], current)

    def _candidate_subsets(self, batch: DiscreteBatch, size: int) -> Tensor:
        """Return non-empty subsets of a group, as 0/1 rows: all of them, or `samples` at random."""
        if 2**size - 1 <= self.samples:
            # The rows are the binary digits of the numbers from 1 to 2**size - 1.
            return (torch.arange(1, 2**size)[:, None] >> torch.arange(size)) & 1
        draws = batch.random(self.samples, size)
        # The name with the smallest draw is always included, so that no subset is empty.
        return (draws < 0.5) | (draws == draws.amin(dim=1, keepdim=True))


@dataclass(frozen=True)
class Meta(DiscreteAttack):
    """A combination of three attacks, for a discrete threat.

    Following [1]_, it runs `RFGSM`, `GreedyByGrad` with swaps, and `GreedyByGrad` without swaps,
    and keeps the lowest-scoring result for each sample. Adversarial training uses this attack.

    Parameters
    ----------
    steps : int, default=50
        The number of steps of `RFGSM`.
    iterations : int, default=5
        The number of iterations of `GreedyByGrad`.
    moves : int, default=10
        The greatest number of changes to a sample in one iteration of `GreedyByGrad`.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        The precision of the searches. "auto" is bfloat16 if the hardware supports it. The result is
        always scored in at least float32.
    seed : int, default=0
        The seed for `RFGSM`'s rounding.

    References
    ----------
    .. [1] Wang, Meng, Christodorescu and Jha, "Robust Learning against Logical Adversaries".

    Examples
    --------
    The attacker may exchange "a" and "b", and "b" has the lower weight.

    >>> import torch
    >>> from unswayed.attacks import Meta
    >>> module = torch.nn.Linear(3, 1, bias=False)
    >>> module.weight.data = torch.tensor([[3.0, 1.0, -2.0]])
    >>> threat = {"swap": [["a", "b"]]}
    >>> result = Meta()(module, [[1, 0, 1]], [1], threat, feature_names=["a", "b", "c"])
    >>> result.inputs.tolist()
    [[0, 1, 1]]
    """

    steps: int = 50
    iterations: int = 5
    moves: int = 10
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: DiscreteBatch) -> Tensor:
        """Run each attack from the original samples, and keep the lowest-scoring results."""
        best = RFGSM(steps=self.steps, precision=self.precision).run(batch)
        # If the threat allows only additions, both forms of GreedyByGrad give the same result.
        swap_settings = (True, False) if batch.columns.goes_beyond_additions else (False,)
        for swaps in swap_settings:
            attack = GreedyByGrad(
                iterations=self.iterations, moves=self.moves, swaps=swaps, precision=self.precision
            )
            found = attack.run(batch)
            best.offer(found.rows, found.scores)
        return best.rows
