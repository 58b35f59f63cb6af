"""Compare training methods on a table of samples, under a discrete threat.

This reproduces Table 2 of Wang et al., "Robust Learning against Logical Adversaries", and adds the
certified detectors. On each of several splits, every detector is trained and then tested: without
an attack, under the paper's gradient attacks, and by an audit.
"""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unswayed.auditing.tables import audit_detector_model
from unswayed.data.binary import check_has_only_bits
from unswayed.data.options import ReadOptions
from unswayed.data.readers import read_tables
from unswayed.data.table import Table, fingerprint
from unswayed.errors import UnswayedError, UnswayedWarning
from unswayed.experiments.run_cache import KEY_LENGTH, CachedRun
from unswayed.extractors.text_column import table_of_words
from unswayed.modelfile import read_model, write_model
from unswayed.models.config import DEFAULT_EPOCHS, DetectorConfig, ModelKind
from unswayed.models.detector_model import DetectorModel, Method
from unswayed.models.relu_network import ReLUNetwork
from unswayed.results.comparison import Comparison, Run, SplitRates, ThresholdChoice
from unswayed.threats import Threat
from unswayed.training import splits
from unswayed.training.fit import fit_model
from unswayed.training.preprocessing import labelled_rows
from unswayed.training.runtime import Runtime
from unswayed.util.arrays import FloatArray, to_sparse
from unswayed.util.extras import require_torch
from unswayed.util.progress import print_status

# The training method and the type of model of each detector that can be compared.
_DETECTORS: dict[str, tuple[Method, ModelKind]] = {
    "natural": ("natural", "mlp"),
    "normalized": ("normalized", "mlp"),
    "unified": ("unified", "mlp"),
    "adversarial": ("adversarial", "mlp"),
    "additive": ("additive", "mlp"),
    "trades": ("trades", "mlp"),
    "certified-mlp": ("certified", "mlp"),
    "certified-trees": ("certified", "trees"),
}
_ALIASES = {"certified": ["certified-mlp", "certified-trees"]}
_DEFAULT_METHODS = ["natural", "unified", "adversarial", "additive", "trades", "certified"]

METHODS = [*_DETECTORS, *_ALIASES]
"""The names that `--methods` accepts."""


class _AttackOutcome(NamedTuple):
    logits: FloatArray
    """The detector's logit for each malicious sample after the attack."""
    n_stuck: int
    """The number of samples that the attack could not change for lack of a gradient."""


def compare(
    data: Sequence[Path],
    options: ReadOptions,
    threat: Threat,
    methods: Sequence[str],
    *,
    count: int,
    kind_of_split: str,
    fpr: float,
    epochs: int | None,
    beta: float | None,
    seed: int,
    device: str,
    folder: Path,
) -> tuple[Comparison, int]:
    """Train and test each of the `methods`, or a default set if there are none, on `count` splits.

    Each split has a seed of its own, counted up from `seed`. Finished runs are kept in `folder`,
    and are not run again.

    Returns
    -------
    comparison : Comparison
        The rates and the training times.
    n_unreadable : int
        The number of samples that were left out because they could not be read.
    """
    configs = _detector_configs(methods or _DEFAULT_METHODS, fpr, epochs, beta)
    table, n_unreadable = read_tables(data, options)
    table = labelled_rows(table_of_words(table), "comparison")
    check_has_only_bits(table, threat, "`compare`")

    runs: dict[str, list[Run]] = {detector: [] for detector in configs}
    for index in range(count):
        split = splits.SPLITTERS[kind_of_split](table, threat, seed + index)
        for detector, unseeded in configs.items():
            config = msgspec.structs.replace(unseeded, seed=seed + index)
            key = _run_key(threat, config, table.names, split)
            print_status(f"Split {index + 1} of {count}: {detector}.")
            cached = CachedRun(folder, f"{detector}-{index + 1}-{key}", Run)
            runs[detector].append(_finish_run(cached, split, threat, config, device))
    comparison = Comparison.from_runs(
        threat=threat.describe(),
        rows=len(table),
        split=kind_of_split,
        target_fpr=fpr,
        runs_by_detector=runs,
    )
    return comparison, n_unreadable


def _detector_configs(
    methods: Sequence[str], fpr: float, epochs: int | None, beta: float | None
) -> dict[str, DetectorConfig]:
    """Return the configuration of each detector, or refuse options that do not suit them."""
    detectors = dict.fromkeys(
        detector for method in methods for detector in _ALIASES.get(method, [method])
    )
    if beta is not None and "trades" not in detectors:
        raise UnswayedError("None of these methods uses --beta. Leave it out.")
    configs = {}
    for detector in detectors:
        method, kind = _DETECTORS[detector]
        if kind == "mlp":
            require_torch()
        configs[detector] = DetectorConfig(
            method=method,
            fpr=fpr,
            # Without a free part, a detector has one threshold, which can be moved to logit 0.
            free_share=0,
            model=kind,
            epochs=epochs if kind == "mlp" else None,
            beta=beta if method == "trades" else None,
        )
    return configs


def _run_key(
    threat: Threat, config: DetectorConfig, feature_names: Sequence[str], split: splits.Split
) -> str:
    """Return a hash of everything that a run's results depend on."""
    task = msgspec.json.encode([version("unswayed"), threat, config, feature_names])
    return fingerprint(task, *((table.X, table.y) for table in split)).hex()[:KEY_LENGTH]


def _finish_run(
    cached: CachedRun[Run], split: splits.Split, threat: Threat, config: DetectorConfig, device: str
) -> Run:
    """Train and test one detector on one split, skipping any step that is already done."""
    if cached.has_record:
        run = cached.read_record()
        if run.rates:
            return run

    def train(runtime: Runtime) -> Run:
        bundle = fit_model(split.train, split.validation, threat, config, runtime)
        write_model(bundle, cached.model_path)
        n_epochs = (config.epochs or DEFAULT_EPOCHS) if config.kind == "mlp" else 1
        return Run(seconds=100 * runtime.seconds / n_epochs / len(split.train), rates={})

    cached.ensure_trained(device, train)
    model = read_model(cached.model_path).model
    run = Run(seconds=cached.read_record().seconds, rates=_measure(model, split.test, config.seed))
    cached.write_record(run)
    return run


def _measure(model: DetectorModel, test: Table, seed: int) -> dict[ThresholdChoice, SplitRates]:
    """Return the test rates at logit 0, and at the threshold that was set in training.

    The model must have a single submodel. The gradient attacks do not depend on the threshold, so
    they run only once.
    """
    [submodel] = model.submodels
    logits = submodel.score(model.encode(test))
    outcomes = _run_gradient_attacks(model, test[test.y == 1], seed)
    malicious_logits = {"none": logits[test.y == 1]}
    malicious_logits |= {attack: outcome.logits for attack, outcome in outcomes.items()}

    def rates_at(threshold: float) -> SplitRates:
        adjusted = model.with_thresholds(dict.fromkeys(model.named_submodels, threshold))
        robust_fnr = audit_detector_model(adjusted, test, seed).robust_fnr
        fnr = {
            attack: float(np.mean(attacked <= threshold))
            for attack, attacked in malicious_logits.items()
        }
        fnr["audit"] = robust_fnr.lower or 0.0
        fnr["audit_upper"] = robust_fnr.upper or 0.0
        return SplitRates(
            fpr=float(np.mean(logits[test.y == 0] > threshold)),
            fnr=fnr,
            stuck={attack: outcome.n_stuck for attack, outcome in outcomes.items()},
        )

    return {"logit_0": rates_at(0.0), "equal_fpr": rates_at(submodel.threshold)}


def _run_gradient_attacks(
    model: DetectorModel, malicious: Table, seed: int
) -> dict[str, _AttackOutcome]:
    """Run the paper's three attacks on a network. Trees have no gradient, so none runs on them."""
    [submodel] = model.submodels
    if not isinstance(submodel.model, ReLUNetwork):
        return {}

    from unswayed.attacks import RFGSM, GreedyByGroup, Meta
    from unswayed.models.mlp import MLP, MLPWithOrFeatures

    module = (
        MLP.from_network(submodel.model)
        if submodel.or_features is None
        else MLPWithOrFeatures(submodel.model, submodel.or_features)
    )
    X = model.encode(malicious)
    attack_types = {"rfgsm_k": RFGSM, "Meta": Meta, "GreedyByGroup": GreedyByGroup}
    outcomes = {}
    # Each attack would warn about samples without a gradient. The report mentions them once.
    with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
        for name, attack_type in attack_types.items():
            attack = attack_type(seed=seed % 2**63)  # This makes any seed a non-negative int64.
            result = attack(module, X, malicious.y, model.threat, model.features)
            outcomes[name] = _AttackOutcome(
                logits=submodel.score(to_sparse(result.inputs.numpy() > 0)),
                n_stuck=int(result.stuck.sum()),
            )
    return outcomes
