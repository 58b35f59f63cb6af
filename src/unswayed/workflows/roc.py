"""The ROC curves for `train --html`, from which a user picks a false-positive rate and a budget.

Each curve gives the share of validation malware that is flagged, and the share that is certified,
at a range of false-positive rates (FPR). For certified trees there is a curve for each of several
budgets, which needs one more fit of the certified submodel (the core) for each.
"""

from collections.abc import Iterator
from math import inf

import numpy as np

from unswayed.models.bundle import ModelBundle
from unswayed.results.detection import Rate
from unswayed.results.roc import Curve, RocReport, SizeBand
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.training.fit import DetectorTrainer
from unswayed.training.measurements import RawScores
from unswayed.training.thresholds import RULE_OF_THREE, false_positives_allowed
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.progress import print_status
from unswayed.util.text import format_count

_COMPARED_BUDGETS = (1, 5, 20)
_MAX_FPR = 0.5
# The rates run from 0.01% to 50%, densely enough for a log scale, and include the round values.
_FPR_GRID = [
    digits / 10**exponent
    for exponent in (5, 4, 3, 2)
    for digits in (*range(10, 20), *range(20, 100, 5))
    if digits / 10**exponent <= _MAX_FPR
]
_N_SIZE_BANDS = 6


def roc_curves(training: DetectorTrainer, bundle: ModelBundle) -> RocReport:
    """Measure the detector that `training` produced, and its variants, on the validation data."""
    model = bundle.model
    own_scores = RawScores.from_table(model, training.validation)
    is_benign = training.validation.y == 0
    n_benign = int(is_benign.sum())
    rates = _measurable_rates(bundle.validation.fpr.value, n_benign)
    n_false_positives = np.array([false_positives_allowed(rate, n_benign) for rate in rates])

    def measure_curve(title: str, raw: RawScores) -> Curve:
        scores, *_ = raw.by_submodel.values()  # the core's, if there is one
        floors = raw.floors
        thresholds = np.sort(scores[is_benign])[-1 - n_false_positives]
        return Curve(
            title=title,
            is_saved=raw is own_scores,
            flagged=_shares_above(scores[~is_benign], thresholds),
            certified=None if floors is None else _shares_above(floors[~is_benign], thresholds),
        )

    curves = []
    for title, threat in _threats_to_compare(training):
        if threat == model.threat:
            curves.append(measure_curve(title, own_scores))
        else:
            print_status(f"Training a further certified model for the HTML page, against {title}.")
            curves.append(measure_curve(title, _score_new_core(training, threat)))

    sizes = []
    # Among numbers and categories, the count of those that are not 0 says little about a sample.
    if all(domain.kind == "binary" for domain in model.domains.values()):
        is_flagged = own_scores.flags(model)
        sizes = list(_fpr_by_size(training.validation_sizes[is_benign], is_flagged[is_benign]))
    return RocReport(
        threat=model.threat.describe(),
        validation=bundle.validation,
        rates=rates,
        least_supported_rate=RULE_OF_THREE / n_benign,
        curves=curves,
        sizes=sizes,
    )


def _measurable_rates(model_fpr: float, n_benign: int) -> list[float]:
    """Return the rates to plot: those that allow at least one false positive in the data."""
    rates = sorted({*_FPR_GRID, model_fpr})
    return [rate for rate in rates if false_positives_allowed(rate, n_benign)] or [_MAX_FPR]


def _threats_to_compare(training: DetectorTrainer) -> Iterator[tuple[str, Threat]]:
    """Yield the title and the threat of each curve, one of which is the detector's own threat.

    The budget for additions varies or, if the threat allows none, the budget for removals. Only
    certified trees make use of a budget, so any other detector has a single curve.
    """
    threat = training.threat
    config = training.config
    uses_budgets = config.method == "certified" and config.kind == "trees"
    max_additions, max_removals = budgets_of(threat)
    unlimited = with_budgets(threat, inf, inf)
    groups = set(map(threat.normal_form, training.table.names))
    if uses_budgets and threat.add:
        for budget in _distinct_budgets(max_additions, sum(map(unlimited.can_add, groups))):
            yield _budget_title(budget, "addition"), with_budgets(threat, budget, max_removals)
    elif uses_budgets and threat.remove:
        for budget in _distinct_budgets(max_removals, sum(map(unlimited.can_remove, groups))):
            yield _budget_title(budget, "removal"), with_budgets(threat, max_additions, budget)
    else:
        yield "this detector", threat


def _distinct_budgets(own: float, n_features: int) -> list[float]:
    """Return the budgets to compare. One that covers all `n_features` is the same as no limit."""
    limited = [budget for budget in _COMPARED_BUDGETS if budget < n_features]
    return sorted({*limited, own, inf if own < n_features else own})


def _budget_title(budget: float, noun: str) -> str:
    return f"unlimited {noun}s" if budget == inf else format_count(int(budget), noun)


def _score_new_core(training: DetectorTrainer, threat: Threat) -> RawScores:
    """Fit a certified submodel alone under another budget, and score the validation data."""
    fitter = training.tree_fitter
    model = fitter.assemble({"core": fitter.best_core(threat)}, threat, training.table.names)
    return RawScores.from_table(model, training.validation)


def _shares_above(scores: FloatArray, thresholds: FloatArray) -> list[float]:
    """Return, for each threshold, the share of the scores that exceed it."""
    n_at_most = np.sort(scores).searchsorted(thresholds, "right")
    shares: list[float] = (1 - n_at_most / len(scores)).tolist()
    return shares


def _fpr_by_size(sizes: np.ndarray, is_flagged: BoolArray) -> Iterator[SizeBand]:
    """Yield the FPR of benign samples, in about equally large bands by their number of features."""
    edges = np.quantile(sizes, np.arange(1, _N_SIZE_BANDS) / _N_SIZE_BANDS, method="lower")
    bands = edges.searchsorted(sizes)
    for band in np.unique(bands):
        in_band = bands == band
        yield SizeBand(
            min_features=int(sizes[in_band].min()),
            max_features=int(sizes[in_band].max()),
            fpr=Rate.from_flags(is_flagged[in_band]),
        )
