"""The recipe for a new verifier in docs/architecture.md, followed with a toy in this one file."""

from itertools import product

import numpy as np
import pytest
import torch

import unswayed
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.problems.base import Stage
from unswayed.problems.discrete import DiscreteProblem
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier


class BoxBounds(Verifier[DiscreteProblem]):
    """Interval bound propagation through a converted ReLU network, from each sample's box."""

    name = "box bounds"
    problem_type = DiscreteProblem
    stage = Stage.BOUNDS

    def applies(self, problem):
        # A full verifier would take the best bound of all submodels, and cover OR-features.
        submodels = problem.model.submodels
        return (
            len(submodels) == 1
            and isinstance(submodels[0].model, ReLUNetwork)
            and not submodels[0].or_features
        )

    def bound(self, problem, rows, deadline):
        [submodel] = problem.model.submodels
        low, high = problem.over_approximation(rows).box()
        for weight, bias in submodel.model.layers:
            low, high = np.maximum(low, 0), np.maximum(high, 0)
            positive, negative = np.maximum(weight, 0), np.minimum(weight, 0)
            low, high = (
                low @ positive + high @ negative + bias,
                high @ positive + low @ negative + bias,
            )
        # The engine compares the bound with its margin, so the threshold is subtracted here.
        return LowerBounds(low[:, 0] - submodel.threshold)


@pytest.fixture
def _registered():
    VERIFIERS.register(BoxBounds())
    yield
    VERIFIERS.unregister(BoxBounds.name)


ROWS = np.array(list(product((0, 1), repeat=6)), np.float32)


def count_proofs_by_bound(seed):
    """Audit a random network on every row, and check each status against enumeration."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        module = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.ReLU(), torch.nn.Linear(5, 1))
    with torch.no_grad():
        module[2].bias -= module(torch.tensor(ROWS)).quantile(0.1) + 1e-3
        is_flagged = module(torch.tensor(ROWS))[:, 0].numpy() > 0
    report = unswayed.audit(module, ROWS, [1] * len(ROWS), "add")
    for row, result in zip(ROWS, report.rows, strict=True):
        is_reachable = (row <= ROWS).all(axis=1)
        assert (result.status == "proved") == is_flagged[is_reachable].all(), f"seed {seed}"
    return sum(result.proof == "bound" for result in report.rows)


def test_the_new_verifier_proves_rows_that_needed_enumeration_and_no_others(request):
    before = [count_proofs_by_bound(seed) for seed in range(4)]
    request.getfixturevalue("_registered")
    after = [count_proofs_by_bound(seed) for seed in range(4)]
    assert sum(after) > sum(before)


@pytest.mark.usefixtures("_registered")
def test_the_report_says_why_a_verifier_gave_up(monkeypatch):
    def give_up(*_):
        raise UnsupportedModelError("it is too deep")

    monkeypatch.setattr(BoxBounds, "bound", give_up)
    module = torch.nn.Sequential(torch.nn.Linear(6, 2), torch.nn.ReLU(), torch.nn.Linear(2, 1))
    torch.nn.init.constant_(module[2].bias, 100)
    report = unswayed.audit(module, ROWS, [1] * len(ROWS), "add")
    assert report.notes.count("Nothing is proved by box bounds, because it is too deep.") == 1
