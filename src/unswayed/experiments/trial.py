"""One detector on one split: its test rates under each attack, at each cut."""

import warnings

import numpy as np

from unswayed.auditing.tables import audit_detector_model
from unswayed.data.table import Table
from unswayed.errors import UnswayedWarning
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.results.comparison import Cut, Rates
from unswayed.util.arrays import FloatArray, to_sparse


def measure(scorer: DetectorModel, test: Table, seed: int) -> dict[Cut, Rates]:
    """The scorer has one part, which was cut on validation rows."""
    [part] = scorer.submodels
    logits = part.score(scorer.encode(test))
    attacked: dict[str, FloatArray] = {"none": logits[test.y == 1]}
    stuck: dict[str, int] = {}
    if isinstance(part.model, ReLUNetwork):
        _attack(scorer, part, test[test.y == 1], seed, attacked, stuck)

    def rates(cut: float) -> Rates:
        recut = scorer.with_thresholds(dict.fromkeys(scorer.named_submodels, cut))
        robust = audit_detector_model(recut, test, seed).robust_fnr
        fnr = {attack: float(np.mean(scores <= cut)) for attack, scores in attacked.items()}
        fnr |= {"audit": robust.lower or 0.0, "audit_upper": robust.upper or 0.0}
        return Rates(float(np.mean(logits[test.y == 0] > cut)), fnr, stuck)

    return {"logit_0": rates(0.0), "equal_fpr": rates(part.threshold)}


def _attack(
    scorer: DetectorModel,
    part: Submodel,
    rows: Table,
    seed: int,
    scores: dict[str, FloatArray],
    stuck: dict[str, int],
) -> None:
    from unswayed.attacks import RFGSM, GreedyByGroup, Meta
    from unswayed.models.mlp import MLP, WidenedMLP

    assert isinstance(part.model, ReLUNetwork)
    module = (
        MLP.from_network(part.model)
        if part.or_features is None
        else WidenedMLP(part.model, part.or_features)
    )
    X = scorer.encode(rows)
    attacks = {"rfgsm_k": RFGSM, "Meta": Meta, "GreedyByGroup": GreedyByGroup}
    # Rows that an attack cannot move are counted, and the report says so once.
    with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
        for name, attack in attacks.items():
            result = attack(seed=seed % 2**63)(module, X, rows.y, scorer.threat, scorer.features)
            scores[name] = part.score(to_sparse(result.inputs.numpy() > 0))
            stuck[name] = int(result.stuck.sum())
