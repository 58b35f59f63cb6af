"""The check behind every certificate: no allowed change lowers the core."""

import numpy as np

from unswayed.errors import UnswayedError, listed
from unswayed.models.network import Network
from unswayed.models.rows import Bits
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import Trees
from unswayed.threats import Threat
from unswayed.threats.moves import Freedom


def lowering_change(trees: Trees, freedom: Freedom) -> list[int] | None:
    """The features of an allowed change that lowers some tree, or None if there is none.

    A change connects two leaves exactly if each feature on which their paths disagree may
    move that way. Comparing whole subtrees instead would reject sound trees.
    """
    rises, falls = np.array(freedom.rises, bool), np.array(freedom.falls, bool)
    for start, tree in zip(trees.first_leaf, trees.trees, strict=True):
        leaves = slice(start, start + len(tree.leaves))
        asked = np.unique(trees.conditions[leaves].indices)
        paths = trees.conditions[leaves][:, asked].toarray()
        present, absent = (paths > 0).astype(np.float32), (paths < 0).astype(np.float32)
        blocked = (absent * ~rises[asked]) @ present.T + (present * ~falls[asked]) @ absent.T
        values = trees.values[leaves]
        for source, target in np.argwhere((blocked == 0) & (values[:, None] > values))[:1]:
            return [int(feature) for feature in asked[paths[source] * paths[target] < 0]]
    return None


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
    rise_harms, fall_harms = harmful_moves(network)
    rises, falls = np.array(freedom.rises, bool), np.array(freedom.falls, bool)
    return list(map(int, np.flatnonzero(rises & rise_harms | falls & fall_harms)))


def lowering_names(part: Part, features: list[str], threat: Threat) -> list[str] | None:
    """What the threat may change to lower a part that reads its normal forms. None if nothing."""
    unions = part.unions.members if part.unions else []
    freedom = Freedom.own(threat, features, unions)
    if isinstance(part.model, Network):
        change = lowering_features(part.model, freedom) or None
    else:
        change = lowering_change(part.model, freedom)
    names = [*features, *(" or ".join(features[member] for member in u) for u in unions)]
    return None if change is None else [names[column] for column in change]


def check_certificate(scorer: Scorer) -> None:
    if scorer.core is None:
        return
    if (names := lowering_names(scorer.core, scorer.features, scorer.threat)) is not None:
        raise UnswayedError(
            f"its certificate does not hold: changing {listed(names)} can lower the core"
        )
