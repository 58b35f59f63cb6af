"""The check behind every certificate: no allowed change takes the core below its floor.

The core is a detector's certified submodel, and its floor is a certified lower bound on the score.
The floor is valid if the core is monotone in every direction in which an attacker can change a
feature without using a budget. Training aims at that, but is not trusted: this check runs after
every fit and whenever a model file is opened.
"""

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray
from unswayed.util.text import format_list


def check_certificate(model: DetectorModel) -> None:
    """Raise UnswayedError if the model's own threat can take its core below the floor."""
    if model.core is None or model.values:  # A `ValueFloor` holds for any trees.
        return
    names = non_monotone_features(model.core, model.features, model.threat)
    if names is not None:
        raise UnswayedError(
            f"its certificate does not hold: changing {format_list(names)} can lower the score of "
            "the certified submodel"
        )


def non_monotone_features(
    submodel: Submodel, features: list[str], threat: Threat
) -> list[str] | None:
    """Return the features whose change may take a submodel below its floor, or None if none can.

    `features` must be normal forms of the threat. The floor of a tree ensemble already allows for
    changes that use a budget, so those are not checked. A network must be monotone in them too.
    """
    or_features = submodel.or_features.members if submodel.or_features else []
    if isinstance(submodel.model, ReLUNetwork):
        directions = AllowedDirections.from_normal_forms(threat, features, or_features)
        columns = non_monotone_network_inputs(submodel.model, directions) or None
    else:
        directions = AllowedDirections.without_budget(threat, features, or_features)
        columns = non_monotone_tree_inputs(submodel.model, directions)
    if columns is None:
        return None
    or_names = (" or ".join(features[member] for member in members) for members in or_features)
    names = [*features, *or_names]
    return [names[column] for column in columns]


def non_monotone_tree_inputs(
    trees: TreeEnsemble, directions: AllowedDirections
) -> list[int] | None:
    """Return the inputs with an allowed change that lowers some tree, or None if there are none."""
    decrease_if_set, decrease_if_cleared = trees.max_decrease
    return _harmful_inputs(decrease_if_set > 0, decrease_if_cleared > 0, directions) or None


def non_monotone_network_inputs(network: ReLUNetwork, directions: AllowedDirections) -> list[int]:
    """Return the inputs with an allowed change that might lower the network's score."""
    lowers_if_set, lowers_if_cleared = non_monotone_inputs(network)
    return _harmful_inputs(lowers_if_set, lowers_if_cleared, directions)


def non_monotone_inputs(network: ReLUNetwork) -> tuple[BoolArray, BoolArray]:
    """Mark the inputs whose increase, and those whose decrease, might lower the score.

    A ReLU is monotone, so only the signs of the weights matter. Going backwards from the output,
    each unit is marked by whether its increase and its decrease have a path to a lower score.
    """
    increase_lowers = np.array([False])
    decrease_lowers = np.array([True])
    for weight, _ in reversed(network.layers):
        is_positive = weight > 0
        is_negative = weight < 0
        increase_lowers, decrease_lowers = (
            is_positive @ increase_lowers | is_negative @ decrease_lowers,
            is_positive @ decrease_lowers | is_negative @ increase_lowers,
        )
    return increase_lowers, decrease_lowers


def _harmful_inputs(
    lowers_if_set: BoolArray, lowers_if_cleared: BoolArray, directions: AllowedDirections
) -> list[int]:
    can_be_set = np.array(directions.can_increase, bool)
    can_be_cleared = np.array(directions.can_decrease, bool)
    is_harmful = can_be_set & lowers_if_set | can_be_cleared & lowers_if_cleared
    return list(map(int, np.flatnonzero(is_harmful)))
