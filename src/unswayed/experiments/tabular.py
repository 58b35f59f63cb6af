"""Detectors by attacks, over several splits. Finished runs are kept, and not run again."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from unswayed.data.destinations import check_output
from unswayed.data.readers import read_tables
from unswayed.data.rows import ReadOptions
from unswayed.data.table import fingerprint
from unswayed.errors import UnswayedError
from unswayed.experiments.runs import read_run
from unswayed.experiments.trial import measure
from unswayed.modelfile import read_model, write_model
from unswayed.models.config import EPOCHS, DetectorConfig, Kind, Runtime
from unswayed.models.detector_model import Method
from unswayed.results.comparison import Comparison, Run
from unswayed.threats import Threat
from unswayed.training import splits
from unswayed.training.fit import fit_model
from unswayed.training.holdout import labelled_rows
from unswayed.util.extras import require_torch
from unswayed.util.files import write_lines
from unswayed.util.progress import note

DETECTORS: dict[str, tuple[Method, Kind]] = {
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
METHODS = [*DETECTORS, *_ALIASES]
_DEFAULT = ["natural", "unified", "adversarial", "additive", "trades", "certified"]


def compare(
    data: Sequence[Path],
    options: ReadOptions,
    rules: Threat,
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
    """The comparison, and how many rows were left out as unreadable."""
    detectors = dict.fromkeys(name for m in methods or _DEFAULT for name in _ALIASES.get(m, [m]))
    if beta is not None and "trades" not in detectors:
        raise UnswayedError("None of these methods has a use for --beta. Leave it out.")
    plans = {}
    for name in detectors:
        method, kind = DETECTORS[name]
        if kind == "mlp":
            require_torch()
        # No free part: one model has one cut, which can be moved to logit 0.
        own = epochs if kind == "mlp" else None, beta if method == "trades" else None
        plans[name] = DetectorConfig(method, fpr, 0, seed, kind, *own)
    table, unreadable = read_tables(data, options)
    table = labelled_rows(table, "comparison")

    runs: dict[str, list[Run]] = {name: [] for name in detectors}
    for number in range(count):
        split = splits.KINDS[kind_of_split](table, rules, seed + number)
        for name, plan in plans.items():
            settings = msgspec.structs.replace(plan, seed=seed + number)
            task = msgspec.json.encode([version("unswayed"), rules, settings, table.names])
            key = fingerprint(task, *((part.X, part.y) for part in split)).hex()[:16]
            note(f"Split {number + 1} of {count}: {name}.")
            runtime = Runtime(device, folder / f"{name}-{number + 1}-{key}")
            runs[name].append(_run(split, rules, settings, runtime))
    return Comparison.from_runs(rules.describe(), len(table), kind_of_split, fpr, runs), unreadable


def _run(split: splits.Split, threat: Threat, settings: DetectorConfig, runtime: Runtime) -> Run:
    """The record is written when the model is trained, and again when it is measured."""
    record, model = (Path(f"{runtime.checkpoint}.{suffix}") for suffix in ("json", "unswayed"))
    run = read_run(record, Run) if record.exists() else None
    if run is not None and run.rates:
        return run
    if run is None or not model.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        check_output(model)
        fitted = fit_model(split.train, split.validation, threat, settings, runtime)
        passes = (settings.epochs or EPOCHS) if settings.kind == "mlp" else 1
        run = Run(100 * runtime.seconds / passes / len(split.train), {})
        write_model(fitted, model)
        write_lines(record, [msgspec.json.encode(run)])
        runtime.discard_checkpoints()
    run = Run(run.seconds, measure(read_model(model).model, split.test, settings.seed))
    write_lines(record, [msgspec.json.encode(run)])
    return run
