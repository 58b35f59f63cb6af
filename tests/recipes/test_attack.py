"""The recipe for a new attack in docs/architecture.md, followed with a toy in this one file."""

import numpy as np
import pytest

import unswayed
from unswayed.attacks.interface import ATTACKS, Attack
from unswayed.problems.base import Candidates
from unswayed.problems.discrete import DiscreteProblem


class AddEveryOtherFeature(Attack[DiscreteProblem]):
    """Proposes each sample with all of its even-numbered features set."""

    name = "every other feature"
    problem_type = DiscreteProblem

    def propose(self, problem, rows, deadline):
        candidates = problem.under_approximation(rows).original.copy()
        candidates[:, ::2] = True
        return Candidates(rows, candidates)


@pytest.fixture
def _registered():
    ATTACKS.register(AddEveryOtherFeature())
    yield
    ATTACKS.unregister(AddEveryOtherFeature.name)


N_FEATURES = 60
PASSWORD = np.arange(N_FEATURES) % 2 == 0


def model_with_a_backdoor(X):
    """Flag every row but one, which no search by scores can find."""
    return np.where((X == PASSWORD).all(axis=1), -1.0, 2.0)


def audit_the_empty_row(model, threat):
    [row] = unswayed.audit(model, np.zeros((1, N_FEATURES)), [1], threat).rows
    return row


def test_the_built_in_attacks_do_not_find_the_backdoor():
    assert audit_the_empty_row(model_with_a_backdoor, "add").status == "unknown"


@pytest.mark.usefixtures("_registered")
def test_the_audit_runs_the_new_attack():
    row = audit_the_empty_row(model_with_a_backdoor, "add")
    assert row.status == "evaded"
    assert len(row.witness.add) == PASSWORD.sum()


@pytest.mark.usefixtures("_registered")
def test_a_candidate_beyond_the_threat_is_no_witness():
    assert audit_the_empty_row(model_with_a_backdoor, {"add": {"budget": 29}}).status == "unknown"


@pytest.mark.usefixtures("_registered")
def test_a_candidate_that_the_model_flags_is_no_witness():
    assert audit_the_empty_row(lambda X: np.full(len(X), 2.0), "add").status == "unknown"
