"""Old module paths, kept importable so that users' pickles and skops files still open.

A pickle names each class by its module. `install` adds an import hook that answers for the modules
which have since been moved. A class whose stored fields are unchanged maps to its successor. A
class whose fields were renamed maps to a stand-in, which rebuilds the current object from the old
state. Nothing else in Unswayed may use these paths.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_State = dict[str, Any]


def _current(path: str) -> Any:
    """Return the object at a path such as "models.bundle.ModelBundle"."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"unswayed.{module}"), name)


def _rebuilt(path: str, **arguments: str) -> type:
    """Make a stand-in that turns into the class at `path` when its state is restored.

    `arguments` maps each parameter of that class to the old attribute that holds its value. Other
    attributes were caches, and are computed again.
    """

    class StandIn:
        def __setstate__(self, state: _State) -> None:
            current = _current(path)(**{new: state[old] for new, old in arguments.items()})
            vars(self).update(vars(current))
            self.__class__ = type(current)

    return StandIn


class _DiscardedCache:
    """Stands in for an object that its owner only cached."""


class _OldUnions:
    """Stands in for the OR-features, which kept their number of features only as a shape."""

    def __setstate__(self, state: _State) -> None:
        current = _current("models.or_features.OrFeatures")(
            state["members"], state["matrix"].shape[1]
        )
        vars(self).update(vars(current))
        self.__class__ = type(current)


def _old_ball_witness() -> SimpleNamespace:
    """A witness under an Lp-ball threat was pickled as a call of `BallWitness.of`."""
    return SimpleNamespace(of=_current("results.ball_audit.BallWitness").from_inputs)


def _moved(module: str, *names: str, **renamed: str) -> dict[str, str]:
    pairs = {**{name: name for name in names}, **renamed}
    return {old: f"{module}.{new}" for old, new in pairs.items()}


# For each old module, its classes: a current path, a stand-in class, or a function that makes one.
_OLD_MODULES: dict[str, dict[str, str | type | Callable[[], Any]]] = {
    "attacks.additive": {**_moved("attacks", "BCA", "BGA", "DFGSM", "RFGSM")},
    "attacks.ball": {},
    "attacks.ball.autopgd": {**_moved("attacks", "AutoPGD")},
    "attacks.ball.borrowed": {**_moved("attacks", "CarliniWagner", "DeepFool")},
    "attacks.ball.lbfgs": {**_moved("attacks", "LBFGS")},
    "attacks.ball.projected": {**_moved("attacks", "FGSM", "MIFGSM", "PGD")},
    "attacks.ball.square": {**_moved("attacks", "Square")},
    "attacks.ball.wrappers": {**_moved("attacks", "BPDA", "EOT")},
    "attacks.base": {**_moved("attacks", "AttackResult")},
    "attacks.logical": {**_moved("attacks", "GreedyByGrad", "GreedyByGroup", "Meta")},
    "extras": {**_moved("util.extras", "MissingExtraError")},
    "models.leaning": {"Leaning": _DiscardedCache},
    "models.network": {
        "Layer": "models.relu_network.Layer",
        "Network": _rebuilt("models.relu_network.ReLUNetwork", layers="layers"),
    },
    "models.routing": {"Router": _DiscardedCache},
    "models.scorer": {
        "Part": _rebuilt(
            "models.detector_model.Submodel", model="model", threshold="cut", or_features="unions"
        ),
        "Scorer": _rebuilt(
            "models.detector_model.DetectorModel",
            method="method",
            threat="threat",
            vocabulary="vocabulary",
            features="features",
            core="core",
            free="free",
        ),
        "Sight": _DiscardedCache,
    },
    "models.trees": {
        "Tree": "models.tree_ensemble.Tree",
        "Trees": _rebuilt("models.tree_ensemble.TreeEnsemble", trees="trees", width="width"),
    },
    "models.unions": {"Unions": _OldUnions},
    "results.ball": {
        **_moved("results.ball_audit", "BallReport", "BallRow", "BallSamplingError"),
        "BallWitness": _old_ball_witness,
        "Yield": "results.ball_audit.AttackStats",
    },
    "results.history": {
        **_moved(
            "results.training_history",
            "Calibration",
            "Fingerprints",
            "History",
            KeptScores="ValidationScores",
            Sample="DatasetSummary",
            Usual="InputProfile",
        )
    },
    "training.model": {
        "StoredModel": _rebuilt(
            "models.bundle.ModelBundle",
            model="scorer",
            config="settings",
            validation="validation",
            classes="classes",
            history="history",
            calibration="calibration",
        )
    },
    "training.recipe": {"Recipe": "models.image_config.ImageTrainingConfig"},
    "training.settings": {"Settings": "models.config.DetectorConfig"},
}


class _OldModuleImporter:
    """An import hook (a finder and a loader) for the modules in `_OLD_MODULES`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("unswayed.") or name.removeprefix("unswayed.") not in _OLD_MODULES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python create an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        for name, entry in _OLD_MODULES[module.__name__.removeprefix("unswayed.")].items():
            if isinstance(entry, str):
                setattr(module, name, _current(entry))
            else:
                setattr(module, name, entry if isinstance(entry, type) else entry())


@cache
def install() -> None:
    """Make the old module paths importable. Importing `unswayed` calls this."""
    sys.meta_path.append(_OldModuleImporter())
