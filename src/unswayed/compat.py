"""Old module paths, kept importable so that users' pickles and skops files still open.

A pickle names each class by its module. `install` adds an import hook that answers for the modules
of earlier releases that no longer exist. Nothing else in Unswayed may use these paths.

If you move or rename a class that users can pickle, add its old path to `_OLD_MODULES`:

- if its stored fields are unchanged, give its current path;
- if they were renamed, give a stand-in from `_rebuilt`, which converts the old state;
- if its owner only held it as a cache, give `_DiscardedCache`.

Never create a real module at one of these paths: Python would import it in place of the entry here.
`tests/test_released.py` opens pickles that earlier releases wrote.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_State = dict[str, Any]


def _current(path: str) -> Any:
    """Import and return the object at a path such as "models.bundle.ModelBundle"."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"unswayed.{module}"), name)


def _become(stand_in: object, current: object) -> None:
    """Turn a stand-in into a copy of `current`.

    This must happen in place, because the unpickler already holds a reference to the stand-in.
    """
    vars(stand_in).update(vars(current))
    stand_in.__class__ = type(current)


def _rebuilt(path: str, **old_attributes: str) -> type:
    """Make a stand-in that turns into the class at `path` when its state is restored.

    `old_attributes` maps each parameter of that class to the old attribute that holds its value.
    Any other old attribute was derived from those, and is computed again.
    """

    class StandIn:
        def __setstate__(self, state: _State) -> None:
            arguments = {parameter: state[old] for parameter, old in old_attributes.items()}
            _become(self, _current(path)(**arguments))

    return StandIn


class _DiscardedCache:
    """Stands in for an object that its owner only cached, and drops when it is rebuilt."""


class _OldOrFeatures:
    """Stands in for `Unions`, which kept its number of features only as the shape of a matrix."""

    def __setstate__(self, state: _State) -> None:
        or_features = _current("models.or_features.OrFeatures")
        _become(self, or_features(members=state["members"], n_features=state["matrix"].shape[1]))


def _old_ball_witness() -> SimpleNamespace:
    """Return a stand-in for `BallWitness`, which was pickled as a call of `BallWitness.of`."""
    return SimpleNamespace(of=_current("results.ball_audit.BallWitness").from_inputs)


def _moved(module: str, *names: str, **renamed: str) -> dict[str, str]:
    """Map old class names to their paths in `module`. `renamed` gives old name=current name."""
    current_names = {name: name for name in names} | renamed
    return {old: f"{module}.{current}" for old, current in current_names.items()}


# For each old module, its classes: a current path, a stand-in class, or a function that makes one.
_OLD_MODULES: dict[str, Mapping[str, str | type | Callable[[], Any]]] = {
    "attacks.additive": _moved("attacks", "BCA", "BGA", "DFGSM", "RFGSM"),
    "attacks.ball": {},  # Only the package that held the modules below.
    "attacks.ball.autopgd": _moved("attacks", "AutoPGD"),
    "attacks.ball.borrowed": _moved("attacks", "CarliniWagner", "DeepFool"),
    "attacks.ball.lbfgs": _moved("attacks", "LBFGS"),
    "attacks.ball.projected": _moved("attacks", "FGSM", "MIFGSM", "PGD"),
    "attacks.ball.square": _moved("attacks", "Square"),
    "attacks.ball.wrappers": _moved("attacks", "BPDA", "EOT"),
    "attacks.base": _moved("attacks", "AttackResult"),
    "attacks.logical": _moved("attacks", "GreedyByGrad", "GreedyByGroup", "Meta"),
    "extras": _moved("util.extras", "MissingExtraError"),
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
        "Trees": _rebuilt("models.tree_ensemble.TreeEnsemble", trees="trees", n_features="width"),
    },
    "models.unions": {"Unions": _OldOrFeatures},
    "results.ball": {
        **_moved("results.ball_audit", "BallReport", "BallRow", "BallSamplingError"),
        "BallWitness": _old_ball_witness,
        "Yield": "results.ball_audit.AttackStats",
    },
    "results.history": _moved(
        "results.training_history",
        "Calibration",
        "Fingerprints",
        "History",
        KeptScores="ValidationScores",
        Sample="DatasetSummary",
        Usual="InputProfile",
    ),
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
    "training.recipe": {"Recipe": "models.config.ImageTrainingConfig"},
    "training.settings": {"Settings": "models.config.DetectorConfig"},
}


class _OldModuleImporter:
    """An import hook (a finder and a loader) for the modules in `_OLD_MODULES`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Claim an old module's name. Python asks only after it has failed to find a real one."""
        if not name.startswith("unswayed.") or name.removeprefix("unswayed.") not in _OLD_MODULES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python create an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """Fill an old module with its classes."""
        for name, entry in _OLD_MODULES[module.__name__.removeprefix("unswayed.")].items():
            if isinstance(entry, str):
                setattr(module, name, _current(entry))
            elif isinstance(entry, type):
                setattr(module, name, entry)
            else:
                setattr(module, name, entry())


@cache
def install() -> None:
    """Make the old module paths importable. Importing `unswayed` calls this."""
    sys.meta_path.append(_OldModuleImporter())
