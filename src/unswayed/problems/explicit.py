"""The audit problem for a relation that the user gives as pairs or as a successor function."""

from collections.abc import Sequence
from itertools import pairwise

from scipy.sparse import csr_matrix

from unswayed.data.table import table_from_names
from unswayed.models.target import TargetModel
from unswayed.perturbations.explicit import (
    BreadthFirstSearch,
    ExplicitRelation,
    ExplicitSet,
    Names,
)
from unswayed.problems.base import Candidates, ModelProblem
from unswayed.results.audit import Edit, Witness
from unswayed.util.arrays import IndexArray


class ExplicitProblem(ModelProblem):
    """Flagged malicious samples under an explicit relation.

    The candidates are an object array, in which each entry is a frozenset of names.
    """

    def __init__(
        self, model: TargetModel, relation: ExplicitRelation, samples: Sequence[Names]
    ) -> None:
        self.model: TargetModel = model
        self._relation = relation
        self._samples = samples
        self._latest_searches: dict[int, BreadthFirstSearch] = {}

    @property
    def batch_size(self) -> int:
        return 1

    def encode(self, samples: Sequence[Names]) -> csr_matrix:
        """Return the samples in the model's features."""
        return self.model.encoder.encode(table_from_names(samples))

    def over_approximation(self, rows: IndexArray) -> ExplicitSet:
        # The latest searches are kept, so that validating a candidate does not repeat its search.
        self._latest_searches = {
            row: self._latest_searches.get(row)
            or BreadthFirstSearch(self._relation, self._samples[row])
            for row in rows.tolist()
        }
        searches = [self._latest_searches[row] for row in rows.tolist()]
        return ExplicitSet(searches, n_features=len(self.model.encoder.features))

    def under_approximation(self, rows: IndexArray) -> ExplicitSet:
        return self.over_approximation(rows)

    def validate(self, candidates: Candidates, found_by: str) -> dict[int, Witness]:
        """Keep the candidates that the model does not flag and that a path of steps leads to."""
        unflagged = candidates[~self.model.predict(self.encode(list(candidates.inputs)))]
        searches = self.under_approximation(unflagged.rows).searches
        witnesses = {}
        for row, search, end in zip(
            unflagged.rows.tolist(), searches, unflagged.inputs, strict=True
        ):
            if path := search.path_to(end):
                steps = [
                    Edit("rewrite", add=sorted(after - before), remove=sorted(before - after))
                    for before, after in pairwise(path)
                ]
                witnesses[row] = Witness.between(path[0], end, steps)
        return witnesses
