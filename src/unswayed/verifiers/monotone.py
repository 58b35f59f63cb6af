"""The check behind every certificate: no allowed change takes the core under its floor."""

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray
from unswayed.util.text import format_list


def non_monotone_tree_inputs(trees: TreeEnsemble, freedom: AllowedDirections) -> list[int] | None:
    """The features with an allowed move that lowers some tree, or None if there is none."""
    on_rise, on_fall = trees.max_decrease
    return _allowed(on_rise > 0, on_fall > 0, freedom) or None


def non_monotone_inputs(network: ReLUNetwork) -> tuple[BoolArray, BoolArray]:
    """The features whose rise, and those whose fall, some path of weights turns into a lower score.

    Going down from the score, each unit is marked by whether its rise, or its fall, might do harm.
    """
    rise_harms, fall_harms = np.array([False]), np.array([True])
    for weight, _ in reversed(network.layers):
        along, against = weight > 0, weight < 0
        rise_harms, fall_harms = (
            along @ rise_harms | against @ fall_harms,
            along @ fall_harms | against @ rise_harms,
        )
    return rise_harms, fall_harms


def non_monotone_network_inputs(network: ReLUNetwork, freedom: AllowedDirections) -> list[int]:
    """The features with an allowed move that might lower the score."""
    return _allowed(*non_monotone_inputs(network), freedom)


def _allowed(rise_harms: BoolArray, fall_harms: BoolArray, freedom: AllowedDirections) -> list[int]:
    rises, falls = np.array(freedom.can_increase, bool), np.array(freedom.can_decrease, bool)
    return list(map(int, np.flatnonzero(rises & rise_harms | falls & fall_harms)))


def non_monotone_features(part: Submodel, features: list[str], threat: Threat) -> list[str] | None:
    """What the threat may change to take a part under its floors. None if nothing.

    The part reads the threat's normal forms. The floors of trees allow for moves within a budget.
    """
    unions = part.or_features.members if part.or_features else []
    if isinstance(part.model, ReLUNetwork):
        change = (
            non_monotone_network_inputs(
                part.model, AllowedDirections.from_normal_forms(threat, features, unions)
            )
            or None
        )
    else:
        change = non_monotone_tree_inputs(
            part.model, AllowedDirections.without_budget(threat, features, unions)
        )
    names = [*features, *(" or ".join(features[member] for member in u) for u in unions)]
    return None if change is None else [names[column] for column in change]


def check_certificate(scorer: DetectorModel) -> None:
    if scorer.core is None:
        return
    if (names := non_monotone_features(scorer.core, scorer.features, scorer.threat)) is not None:
        raise UnswayedError(
            f"its certificate does not hold: changing {format_list(names)} can lower the core"
        )
