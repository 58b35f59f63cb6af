"""The interface and the registry of the attacks that an audit runs.

Attacks are not trusted. They only propose candidates, and the engine validates each one before it
reports a sample as evaded. A faulty attack can therefore waste time, but cannot cause a wrong
status. To add one, subclass `Attack` and register an instance in a new file: in `attacks/search/`
for a `DiscreteProblem`, or in `attacks/lp/` for an `LpProblem`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from unswayed.problems.base import AuditMethod, Candidates, Deadline, Problem, Stage
from unswayed.util.arrays import IndexArray
from unswayed.util.registry import Registry


class Attack(AuditMethod[Problem], ABC):
    """A search for adversarial examples. See `AuditMethod` for the attributes to set."""

    stage = Stage.WIDE_SEARCH

    @abstractmethod
    def propose(self, problem: Problem, rows: IndexArray, deadline: Deadline) -> Candidates:
        """Search `problem.under_approximation(rows)` for inputs that the model misclassifies.

        Return at most one candidate for each sample.
        """


class SearchSupport:
    """Untrusted work around the validation of candidates. This base class does none.

    A subclass can make witnesses smaller, and can reuse what worked on one sample for others.
    """

    def versions_to_validate(
        self, candidates: Candidates, deadline: Deadline
    ) -> Iterator[Candidates]:
        """Yield versions of the candidates, the preferred one first."""
        yield candidates

    def record(self, validated: Candidates) -> None:
        """Take note of candidates that have proved to be adversarial examples."""

    def warm_start(self) -> "Attack[Any] | None":
        """Return an attack that reuses what was recorded since the last call, if anything was."""
        return None


ATTACKS = Registry[Attack[Any]]("attack", "unswayed.attacks.search")
