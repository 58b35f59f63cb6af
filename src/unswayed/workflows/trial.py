"""One detector on one split: its test rates under each attack, at each cut."""

import warnings

import numpy as np

from unswayed.auditing.rows import audit_scorer
from unswayed.data.table import Table
from unswayed.errors import UnswayedWarning
from unswayed.models.network import Network
from unswayed.models.rows import Floats, sparse
from unswayed.models.scorer import Part, Scorer
from unswayed.results.comparison import Cut, Rates


def measure(scorer: Scorer, test: Table, seed: int) -> dict[Cut, Rates]:
    """The scorer has one part, which was cut on validation rows."""
    [part] = scorer.parts
    logits = part.score(scorer.encode(test))
    attacked: dict[str, Floats] = {"none": logits[test.y == 1]}
    stuck: dict[str, int] = {}
    if isinstance(part.model, Network):
        _attack(scorer, part, test[test.y == 1], seed, attacked, stuck)

    def rates(cut: float) -> Rates:
        recut = scorer.cut_at(dict.fromkeys(scorer.named_parts, cut))
        robust = audit_scorer(recut, test, seed).robust_fnr
        fnr = {attack: float(np.mean(scores <= cut)) for attack, scores in attacked.items()}
        fnr |= {"audit": robust.lower or 0.0, "audit_upper": robust.upper or 0.0}
        return Rates(float(np.mean(logits[test.y == 0] > cut)), fnr, stuck)

    return {"logit_0": rates(0.0), "equal_fpr": rates(part.cut)}


def _attack(
    scorer: Scorer,
    part: Part,
    rows: Table,
    seed: int,
    scores: dict[str, Floats],
    stuck: dict[str, int],
) -> None:
    from unswayed.attacks import RFGSM, GreedyByGroup, Meta
    from unswayed.models.mlp import MLP, WidenedMLP

    assert isinstance(part.model, Network)
    module = MLP.of(part.model) if part.unions is None else WidenedMLP(part.model, part.unions)
    X = scorer.encode(rows)
    attacks = {"rfgsm_k": RFGSM, "Meta": Meta, "GreedyByGroup": GreedyByGroup}
    # Rows that an attack cannot move are counted, and the report says so once.
    with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
        for name, attack in attacks.items():
            result = attack(seed=seed % 2**63)(module, X, rows.y, scorer.threat, scorer.features)
            scores[name] = part.score(sparse(result.inputs.numpy() > 0))
            stuck[name] = int(result.stuck.sum())
