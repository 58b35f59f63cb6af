"""Train detectors whose verdicts provably survive an attacker's changes, and audit other models.

Start with `Detector` to train a model, with `audit` to test one, and with `Threat` to say what the
attacker may change. docs/architecture.md describes how the packages fit together.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unswayed import compat

if TYPE_CHECKING:
    from unswayed.auditing import audit
    from unswayed.data.readers import read_table
    from unswayed.data.table import Table
    from unswayed.detector import Detector, load
    from unswayed.errors import UnswayedError, UnswayedWarning
    from unswayed.models.architectures import make_network
    from unswayed.normalizer import Normalizer
    from unswayed.scanner import Scanner
    from unswayed.threats import Threat
    from unswayed.training.neural.lp.api import train

__all__ = [
    "Detector",
    "Normalizer",
    "Scanner",
    "Table",
    "Threat",
    "UnswayedError",
    "UnswayedWarning",
    "audit",
    "load",
    "make_network",
    "read_table",
    "train",
]

# Exports load on first use, so that the command starts without NumPy or scikit-learn.
_HOMES = {
    "Detector": "detector",
    "Normalizer": "normalizer",
    "Scanner": "scanner",
    "Table": "data.table",
    "Threat": "threats",
    "UnswayedError": "errors",
    "UnswayedWarning": "errors",
    "audit": "auditing",
    "load": "detector",
    "make_network": "models.architectures",
    "read_table": "data.readers",
    "train": "training.neural.lp.api",
}

compat.install()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unswayed' has no attribute {name!r}")
    return getattr(import_module(f"unswayed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
