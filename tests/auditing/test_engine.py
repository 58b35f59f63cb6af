"""The engine's own decisions, with scripted verifiers and attacks on a scripted problem."""

from dataclasses import dataclass

import numpy as np
import pytest

from unswayed.attacks.interface import Attack
from unswayed.auditing.engine import Engine, Methods
from unswayed.auditing.tracker import AuditTracker, TimeLimits
from unswayed.errors import UnsupportedModelError
from unswayed.problems.base import Candidates, Stage
from unswayed.results.audit import Witness
from unswayed.verifiers.base import LowerBounds, Verifier


@dataclass
class Problem:
    """A candidate is a name to add, and only the name "valid" evades."""

    margin: float = 0.5
    is_verifiable: bool = True
    batch_size: int = 1

    def validate(self, candidates, found_by):
        pairs = zip(candidates.rows.tolist(), candidates.inputs, strict=True)
        return {row: Witness([name], []) for row, name in pairs if name == "valid"}


class ScriptedVerifier(Verifier):
    name = "a script"

    def __init__(self, *answers, stage=Stage.BOUNDS):
        self.answers = answers
        self.stage = stage
        self.asked = []

    def bound(self, problem, rows, deadline):
        [row] = rows
        self.asked.append(row)
        if isinstance(self.answers[row], Exception):
            raise self.answers[row]
        return self.answers[row]


class ScriptedAttack(Attack):
    name = "a script"

    def __init__(self, *names):
        self.names = np.array(names)

    def propose(self, problem, rows, deadline):
        return Candidates(rows, self.names[rows])


def bound(value, **details):
    return LowerBounds(np.array([value]), **details)


def run(n_samples, verifiers=(), attacks=(), **problem):
    tracker = AuditTracker(n_samples, TimeLimits())
    engine = Engine(Problem(**problem), tracker, Methods(list(verifiers), list(attacks)))
    engine.run_all_stages()
    return engine, tracker


def test_only_a_bound_above_the_margin_is_a_proof():
    values = -np.inf, 0.1, 0.5, np.nan, 0.51, np.inf
    _, tracker = run(6, [ScriptedVerifier(*map(bound, values))])
    assert tracker.proved.tolist() == [4, 5]


def test_nothing_is_proved_about_a_model_that_is_not_verifiable():
    _, tracker = run(1, [ScriptedVerifier(bound(np.inf))], is_verifiable=False)
    assert not tracker.outcomes


def test_a_larger_margin_withdraws_the_proofs_under_it():
    engine, tracker = run(3, [ScriptedVerifier(bound(1), bound(3), bound(4, margin=2))])
    assert (engine.margin, tracker.proved.tolist()) == (2, [1, 2])


def test_a_verifier_that_gives_up_on_the_model_loses_its_proofs():
    verifier = ScriptedVerifier(bound(9), UnsupportedModelError("it is odd"), bound(9))
    _, tracker = run(3, [verifier])
    assert tracker.is_open.all()
    assert tracker.notes == {"Nothing is proved by a script, because it is odd."}


@pytest.mark.parametrize(("first", "proved"), [(9, [0, 2]), (-9, [])])
def test_hopeless_bounds_end_a_verifier_only_before_its_first_proof(first, proved):
    _, tracker = run(3, [ScriptedVerifier(bound(first), bound(-9, is_hopeless=True), bound(9))])
    assert tracker.proved.tolist() == proved


def test_a_final_answer_is_not_asked_for_again():
    answers = bound(0, is_final=True), bound(0)
    short, long = (ScriptedVerifier(*answers, stage=s) for s in (Stage.SOLVER, Stage.FULL_SOLVER))
    run(2, [short, long])
    assert (short.asked, long.asked) == ([0, 1], [1])


def test_only_a_validated_candidate_is_a_witness():
    engine, tracker = run(2, attacks=[ScriptedAttack("invalid", "valid")])
    assert tracker.outcomes == {1: Witness(["valid"], [])}
    assert [(stats.tried, stats.evaded) for stats in engine.attack_stats] == [(2, 1)]


def test_candidates_for_samples_outside_the_batch_are_ignored():
    attack = ScriptedAttack()
    attack.propose = lambda *_: Candidates(np.array([-1, 7]), np.array(["valid", "valid"]))
    _, tracker = run(2, attacks=[attack])
    assert not tracker.outcomes


def test_counterexamples_are_validated_until_one_holds():
    names = iter(["invalid", "valid", "unneeded"])
    counterexamples = (Candidates(np.array([0]), np.array([name])) for name in names)
    _, tracker = run(1, [ScriptedVerifier(bound(-1, counterexamples=counterexamples))])
    assert tracker.outcomes == {0: Witness(["valid"], [])}
    assert list(names) == ["unneeded"]
