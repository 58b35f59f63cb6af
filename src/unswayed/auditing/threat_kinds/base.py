"""The interface and the registry that pair each kind of threat with its perturbation set.

A kind of threat decides which models and inputs are accepted, and which `AuditProblem` the engine
gets. To add one, implement `PerturbationSet` and `AuditProblem` for it, and register a `ThreatKind`
in a new file of this package.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Literal

from unswayed.adapters.context import ModelOptions
from unswayed.auditing.tracker import TimeLimits
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.models.target import TargetModel
from unswayed.results.audit import AuditReport
from unswayed.results.ball_audit import BallReport
from unswayed.threats import Threat
from unswayed.util.registry import DEFAULT_PRIORITY, Registry


@dataclass(frozen=True, kw_only=True)
class AuditRequest:
    """The arguments of `unswayed.audit`. A threat that has rules is already loaded."""

    model: Any
    X: Any
    y: Any
    threat: Any
    feature_names: Sequence[str] | None
    threshold: float | None
    positive: object
    xgboost_input: Literal["dense", "sparse"] | None
    limits: TimeLimits
    seed: int
    numeric: Sequence[str] = ()

    @property
    def model_options(self) -> ModelOptions:
        """What the request says about its model."""
        return ModelOptions(
            names=self.feature_names,
            threshold=check_threshold(self.threshold),
            positive=[] if self.positive is None else [self.positive],
            xgboost_input=self.xgboost_input,
            numeric=self.numeric,
        )

    def model_and_table(self, rules: Threat | None) -> tuple[TargetModel, Table]:
        """Convert the model and the samples for an audit of a table under `rules`."""
        # This may import scikit-learn, which takes a second and which the command often avoids.
        from unswayed.adapters.dispatch import adapt

        return adapt(self.model, self.X, self.y, rules, self.model_options)


class ThreatKind(ABC):
    """One kind of threat. Of those that match a request, the lowest `priority` is chosen."""

    name: str
    priority: int = DEFAULT_PRIORITY

    @abstractmethod
    def matches(self, request: AuditRequest) -> bool:
        """Return whether the request's threat is of this kind."""

    @abstractmethod
    def audit(self, request: AuditRequest) -> AuditReport | BallReport:
        """Check the request, run the engine on it, and return the report."""


def check_threshold(threshold: float | None) -> float | None:
    """Return the threshold, or raise UnswayedError if it is infinite or NaN."""
    if threshold is not None and not isfinite(threshold):
        raise UnswayedError(f"The threshold must be a finite number, not {threshold}.")
    return threshold


THREAT_KINDS = Registry[ThreatKind]("kind of threat", "unswayed.auditing.threat_kinds")
