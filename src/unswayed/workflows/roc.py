"""Detection against the false-positive rate, for several budgets, on a fit's validation rows."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import Submodel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.perturbations.directions import AllowedDirections
from unswayed.results.detection import Rate
from unswayed.results.roc import Curve, RocReport, SizeBand
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.training.fit import Training
from unswayed.training.thresholds import RULE_OF_THREE, false_positives_allowed
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.progress import note
from unswayed.util.text import format_count

BUDGETS = 1, 5, 20, inf
# From 0.01% to 50%, with the round rates among them.
_RATES = [m / 10**e for e in (5, 4, 3, 2) for m in (*range(10, 20), *range(20, 100, 5))][:-9]
_SIZE_BANDS = 6


def roc_curves(training: Training, model: ModelBundle) -> RocReport:
    scorer, is_benign = model.model, training.validation.y == 0
    X, benign_rows = scorer.encode(training.validation), int(is_benign.sum())
    rates = sorted({*_RATES, model.validation.fpr.value})
    rates = [rate for rate in rates if false_positives_allowed(rate, benign_rows)] or _RATES[-1:]
    alarms = np.array([false_positives_allowed(rate, benign_rows) for rate in rates])

    def curve(
        title: str, part: Submodel, leaning: BudgetSensitivity | None, rows: csr_matrix
    ) -> Curve:
        scores = part.score(rows)
        cuts = np.sort(scores[is_benign])[-1 - alarms]
        floors = scores - leaning.worst_case_decrease(rows) if leaning else scores
        clean, certified = (_share_above(own[~is_benign], cuts) for own in (scores, floors))
        return Curve(title, rows is X, clean, certified if scorer.core else None)

    curves = []
    for title, threat in _budgets(training):
        if threat == scorer.threat:
            curves.append(curve(title, scorer.submodels[0], scorer.sensitivity, X))
        else:
            note(f"Fitting a core for the page: {title}.")
            cores = training.cores
            if (
                freedom := AllowedDirections.from_normal_forms(threat, cores.names, cores.unions)
            ) != cores.freedom:
                cores = replace(cores, freedom=freedom)  # from a budget of 0
            core = Submodel(cores.best(threat), 0.0)
            curves.append(
                curve(title, core, core.sensitivity(cores.names, threat), cores.validation[0])
            )

    flagged = scorer.scores_and_floors(X[is_benign])[0] > 0
    sizes = list(_size_bands(training.validation_sizes[is_benign], flagged))
    supported = RULE_OF_THREE / benign_rows
    return RocReport(scorer.threat.describe(), model.validation, rates, supported, curves, sizes)


def _budgets(training: Training) -> Iterator[tuple[str, Threat]]:
    """The budget to add varies or, without that rule, the one to remove. Only trees use one."""
    threat, settings = training.threat, training.settings
    if (settings.method, settings.kind) != ("certified", "trees") or not (
        threat.add or threat.remove
    ):
        yield "this detector", threat
        return
    own, varied = budgets_of(threat), 0 if threat.add else 1
    noun = ("addition", "removal")[varied]
    for budget in sorted({*BUDGETS, own[varied]}):
        budgets = (budget, own[1]) if threat.add else (inf, budget)
        title = f"unlimited {noun}s" if budget == inf else format_count(int(budget), noun)
        yield title, with_budgets(threat, *budgets)


def _share_above(scores: FloatArray, cuts: FloatArray) -> list[float]:
    shares: list[float] = (1 - np.sort(scores).searchsorted(cuts, "right") / len(scores)).tolist()
    return shares


def _size_bands(sizes: np.ndarray, flagged: BoolArray) -> Iterator[SizeBand]:
    """Bands of about equally many rows."""
    edges = np.quantile(sizes, np.arange(1, _SIZE_BANDS) / _SIZE_BANDS, method="lower")
    band = edges.searchsorted(sizes)
    for inside in (band == number for number in np.unique(band)):
        yield SizeBand(int(sizes[inside].min()), int(sizes[inside].max()), Rate.of(flagged[inside]))
