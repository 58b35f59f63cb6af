"""The check behind every certificate: no allowed change takes the core under its floor."""

import numpy as np

from unswayed.errors import UnswayedError, listed
from unswayed.models.network import Network
from unswayed.models.rows import Bits
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import Trees
from unswayed.threats import Threat
from unswayed.threats.moves import Freedom


def lowering_change(trees: Trees, freedom: Freedom) -> list[int] | None:
    """The features with an allowed move that lowers some tree, or None if there is none."""
    on_rise, on_fall = trees.drops
    return _allowed(on_rise > 0, on_fall > 0, freedom) or None


def harmful_moves(network: Network) -> tuple[Bits, Bits]:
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


def lowering_features(network: Network, freedom: Freedom) -> list[int]:
    """The features with an allowed move that might lower the score."""
    return _allowed(*harmful_moves(network), freedom)


def _allowed(rise_harms: Bits, fall_harms: Bits, freedom: Freedom) -> list[int]:
    rises, falls = np.array(freedom.rises, bool), np.array(freedom.falls, bool)
    return list(map(int, np.flatnonzero(rises & rise_harms | falls & fall_harms)))


def lowering_names(part: Part, features: list[str], threat: Threat) -> list[str] | None:
    """What the threat may change to take a part under its floors. None if nothing.

    The part reads the threat's normal forms. The floors of trees allow for moves within a budget.
    """
    unions = part.unions.members if part.unions else []
    if isinstance(part.model, Network):
        change = lowering_features(part.model, Freedom.own(threat, features, unions)) or None
    else:
        change = lowering_change(part.model, Freedom.uncounted(threat, features, unions))
    names = [*features, *(" or ".join(features[member] for member in u) for u in unions)]
    return None if change is None else [names[column] for column in change]


def check_certificate(scorer: Scorer) -> None:
    if scorer.core is None:
        return
    if (names := lowering_names(scorer.core, scorer.features, scorer.threat)) is not None:
        raise UnswayedError(
            f"its certificate does not hold: changing {listed(names)} can lower the core"
        )
