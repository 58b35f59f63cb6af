"""The built-in attacks under a discrete threat: local search from four kinds of starting point."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.attacks.interface import ATTACKS
from unswayed.attacks.search.local_search import LocalSearch, LocalSearchAttack
from unswayed.attacks.search.oracles import oracle_for
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Stage
from unswayed.problems.discrete import MAX_BENIGN_SEEDS, DiscreteProblem
from unswayed.util.arrays import BoolArray

_N_SIGN_STEPS = 50
_RANDOM_FLIP_RATES = 0.05, 0.5, 0.2, 0.8


class GreedySearch(LocalSearchAttack):
    """Starts from the sample itself, one flip at first, which tends to give small witnesses."""

    name = "greedy search"
    stage = Stage.QUICK_SEARCH
    priority = 10
    first_step_size = 1

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        return allowed.original


class GradientSignStart(LocalSearchAttack):
    """Starts from the result of rFGSM^k (Al-Dujaili et al. 2018), for a model with a gradient.

    That attack takes small steps against the gradient's sign between 0 and 1, and then rounds at
    random. Here every step is projected back into the box.
    """

    name = "gradient sign steps"
    priority = 10

    def applies(self, problem: DiscreteProblem) -> bool:
        return oracle_for(problem).gradient is not None

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        gradient = search.oracle.gradient
        assert gradient is not None
        low, high = allowed.box()
        points: NDArray[Any] = allowed.original.astype(np.float32)
        for _ in range(_N_SIGN_STEPS):
            points = np.clip(points - np.sign(gradient(points)) / _N_SIGN_STEPS, low, high)
        rounded: BoolArray = points > problem.random.random(points.shape)
        return rounded


class Mimicry(LocalSearchAttack):
    """Starts from the sample with all features of one benign sample added."""

    def __init__(self, seed_index: int) -> None:
        self.name = f"mimicry of benign sample {seed_index + 1}"
        self.priority = 20 + seed_index
        self._seed_index = seed_index

    def applies(self, problem: DiscreteProblem) -> bool:
        return self._seed_index < len(problem.setting.benign_seeds)

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        rows: BoolArray = allowed.original | problem.setting.benign_seeds[self._seed_index]
        return rows


class AllFeaturesStart(LocalSearchAttack):
    """Starts from the sample with every feature added."""

    name = "all features"
    priority = 40

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        return np.ones_like(allowed.original)


class RandomRestart(LocalSearchAttack):
    """Starts from the sample with each feature flipped with a given probability."""

    def __init__(self, flip_rate: float, priority: int) -> None:
        self.name = f"random restart with {flip_rate:.0%} flipped"
        self.priority = priority
        self._flip_rate = flip_rate

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        flips = problem.random.random(allowed.original.shape) < self._flip_rate
        rows: BoolArray = allowed.original ^ flips
        return rows


ATTACKS.register(GreedySearch())
ATTACKS.register(GradientSignStart())
for _index in range(MAX_BENIGN_SEEDS):
    ATTACKS.register(Mimicry(_index))
ATTACKS.register(AllFeaturesStart())
for _index, _rate in enumerate(_RANDOM_FLIP_RATES):
    ATTACKS.register(RandomRestart(_rate, priority=50 + _index))
