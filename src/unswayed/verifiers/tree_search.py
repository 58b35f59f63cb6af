"""The branch and bound of `values/trees/`, for a large tree ensemble on 0/1 features.

It is many times as fast as the MILP, but needs Numba. Loading that takes longer than the whole
audit of a small ensemble, so those are left to the other verifiers.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.models.values.boolean import from_boolean
from unswayed.models.values.model import Member
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.perturbations.compile_values import ValueSetCompiler
from unswayed.perturbations.discrete import FeatureGroups
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.discrete import DiscreteProblem
from unswayed.problems.members import MemberView
from unswayed.util.arrays import IndexArray, to_dense
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.values.base import Effort, Minimizer

MIN_LEAVES = 2000
# About half a second for a sample. The MILP takes over from there.
_MAX_WORK = 1e8


class _Prepared(NamedTuple):
    groups: FeatureGroups
    compiler: ValueSetCompiler
    minimizer: Minimizer


# Every batch of an audit has the same trees and groups.
_prepared: WeakKeyDictionary[TreeEnsemble, _Prepared] = WeakKeyDictionary()


class TreeSearch(Verifier[DiscreteProblem]):
    """Minimises a model that is one tree ensemble, after the cheap bounds and the first attack."""

    name = "search of trees"
    problem_type = DiscreteProblem
    stage = Stage.WIDE_SEARCH
    priority = 5
    proof = "solver"

    def applies(self, problem: DiscreteProblem) -> bool:
        submodels = problem.model.submodels
        if len(submodels) != 1 or submodels[0].or_features:
            return False
        trees = submodels[0].model
        return isinstance(trees, TreeEnsemble) and len(trees.values) >= MIN_LEAVES

    def bound(self, problem: DiscreteProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        bit_sets = problem.over_approximation(rows)
        _, compiler, minimizer = _prepare(problem, bit_sets.groups)
        reachable = compiler.sets(problem.encoded[rows], bit_sets)
        threshold = problem.model.submodels[0].threshold
        low = threshold - problem.margin
        effort = Effort(deadline, _MAX_WORK, threshold + problem.margin, low, low)
        bounds, points, scores = minimizer.minimize(reachable, effort)
        is_low = scores <= effort.enough
        inputs = to_dense(reachable[is_low].inputs(points[is_low]))
        return LowerBounds(bounds - threshold, counterexamples=[Candidates(rows[is_low], inputs)])


def _prepare(problem: DiscreteProblem, groups: FeatureGroups) -> _Prepared:
    from unswayed.verifiers.values.trees.minimizer import TreeMinimizer, compile_search

    trees = problem.model.submodels[0].model
    assert isinstance(trees, TreeEnsemble)
    prepared = _prepared.get(trees)
    if prepared is None or prepared.groups is not groups:
        compile_search()
        compiler = ValueSetCompiler(
            encoder=problem.model.encoder,
            threat=problem.setting.threat,
            groups=groups,
            is_movable_bit=np.ones(problem.n_features, bool),
            is_used=problem.used_features,
            has_fractions=np.zeros(problem.n_features, bool),
        )
        identity = Preprocessor.columnwise(lambda X: X, problem.n_features)
        view = MemberView(Member(identity, from_boolean(trees)), compiler.variables)
        prepared = _prepared[trees] = _Prepared(groups, compiler, TreeMinimizer(view, 0.0))
    return prepared


VERIFIERS.register(TreeSearch())
