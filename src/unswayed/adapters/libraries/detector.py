"""The adapter for a `Detector` whose own arrays cannot be trusted to give its verdicts.

That is a subclass that overrides a method, or a Detector inside a wrapper that changes its
verdicts. It is called like any scikit-learn estimator, and is a black box. Every other Detector
needs no conversion, and is handled by `unswayed.adapters.detectors`.
"""

from pathlib import Path
from typing import Any

from unswayed.adapters.base import register_adapter
from unswayed.adapters.libraries.sklearn import SklearnAdapter
from unswayed.adapters.own_classes import NORMALIZER, is_detector


@register_adapter
class DetectorAdapter(SklearnAdapter):
    """Supports `Detector`, and declares which of our classes the other adapters may trust."""

    name = "unswayed"
    priority = 20
    file_format = None
    package = "unswayed"
    skops_types = (
        NORMALIZER,
        "unswayed.threats.changes.Change",
        "unswayed.threats.rules.Rewrite",
        "unswayed.threats.rules.Rule",
        "unswayed.threats.threat.Threat",
    )

    def matches(self, model: Any) -> bool:
        return is_detector(model)

    def load(self, path: Path, header: bytes) -> None:
        """Open no files. `unswayed.modelfile` reads ours, without importing scikit-learn."""
