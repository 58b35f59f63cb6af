"""The model under audit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import DetectorModel, Submodel, used_features
from unswayed.models.encoder import FeatureEncoder
from unswayed.results.training_history import Fingerprints, History
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, FloatArray

_FREE_PART = "The evaded rows were caught by the free part alone, which promises nothing."


_LEANS = "The evaded rows were flagged without a certificate: their floors are under the cut-off."


@dataclass(frozen=True)
class TargetModel:
    title: str
    encoder: FeatureEncoder
    predict: Callable[[csr_matrix], BoolArray]
    """The model's own verdicts: True for malicious."""
    score: Callable[[csr_matrix], FloatArray]
    """Its own scores, less its cut."""
    submodels: Sequence[Submodel] = ()
    """Our reading, if there is a true one. A row is malicious where any part is above its cut."""
    margin: float = 0.0
    """Within this of a cut, the reading does not tell the verdict."""
    gradient: Callable[[FloatArray], FloatArray] | None = None
    is_verifiable: bool = True
    """If not, nothing is proved, not even by enumeration."""
    notes: tuple[str, ...] = ()
    threat: Threat | None = None
    notes_if_evaded: tuple[str, ...] = ()
    """Why a certified model can give way under its own threat."""
    alternatives: tuple["TargetModel", ...] = ()
    """The model as it is if a guess about its input was wrong. A proof must hold for each."""
    seen: tuple[Fingerprints, Fingerprints] | None = None
    """Of the benign and the malicious rows that it was fitted on, if it keeps them."""
    certified: Callable[[csr_matrix], BoolArray] | None = None
    """The rows that an exported graph claims to be certified under `threat`."""

    @classmethod
    def from_detector_model(
        cls, scorer: DetectorModel, threshold: float | None = None, history: History | None = None
    ) -> "TargetModel":
        """One of our own models is its own reading."""
        parts = [
            replace(part, threshold=part.threshold + (threshold or 0)) for part in scorer.submodels
        ]

        def score(X: csr_matrix) -> FloatArray:
            scores: FloatArray = np.max([part.margin(X) for part in parts], axis=0)
            return scores

        title = title_with_threshold(f"Unswayed's {scorer.method} detector", threshold)
        subject = cls(title, scorer.encoder, lambda X: score(X) > 0, score, parts)
        why = (_LEANS,) if scorer.sensitivity else (_FREE_PART,) * (len(parts) > 1)
        seen = history.seen if history else None
        return replace(subject, threat=scorer.threat, notes_if_evaded=why, seen=seen)

    def used_features(self) -> BoolArray:
        return used_features(self.submodels, len(self.encoder.features))


def title_with_threshold(name: str, threshold: float | None) -> str:
    return f"{name}, " + ("at its own cut-off" if threshold is None else f"cut at {threshold:g}")
