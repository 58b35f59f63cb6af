"""Methods by attacks, and the sweep over 1/λ. Finished work is kept, and not done again."""

import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from torch import nn

from unswayed import attacks
from unswayed.attacks.lp.base import LpAttack
from unswayed.attacks.lp.gradients import accuracy
from unswayed.auditing.ball import audit_ball
from unswayed.auditing.tracker import TimeLimits
from unswayed.data.destinations import check_output
from unswayed.errors import UnswayedError, UnswayedWarning, warn
from unswayed.experiments.images.setup import Setup
from unswayed.experiments.runs import read_run
from unswayed.modelfile.images import read_image_classifier
from unswayed.models.config import Runtime
from unswayed.models.image_config import BALL_METHODS, BETAS, SEARCHING, ImageTrainingConfig
from unswayed.results.comparison import MeanStd
from unswayed.results.result_table import ResultTable
from unswayed.training.image_classifiers import fit_classifier
from unswayed.util.extras import require
from unswayed.util.files import write_lines
from unswayed.util.progress import note
from unswayed.util.text import format_list, quoted
from unswayed.util.torch import find_device

ATTACKS: dict[str, Callable[[int], LpAttack]] = {
    "FGSM": lambda seed: attacks.FGSM(),
    "PGD": lambda seed: attacks.PGD(seed=seed),
    "MI-FGSM": lambda seed: attacks.MIFGSM(),
    "DeepFool": lambda seed: attacks.DeepFool(),
    "L-BFGS": lambda seed: attacks.LBFGS(),
    "CW": lambda seed: attacks.CarliniWagner(),
}
_BORROWED = ("DeepFool", "CW")
_LEGEND = "An attack shows only how much is lost at least. PGD takes 40 steps. Seconds: training."


class _Record(msgspec.Struct):
    seconds: float
    findings: dict[str, tuple[dict[str, float], list[str]]] = {}
    """By attack and test images: the columns that it fills, and its notes."""


def compare(
    setup: Setup,
    template: ImageTrainingConfig,
    methods: Sequence[str],
    asked: Sequence[str],
    count: int,
    folder: Path,
) -> ResultTable:
    """`template` is a recipe of trades. Each method takes from it what it has a use for."""
    possible = [m for m in BALL_METHODS if m != "certified" or setup.ball.norm == "linf"]
    recipes = {method: _recipe_of(method, template) for method in methods or possible}
    for name in "beta", "steps":
        if getattr(template, name) is not None and all(
            getattr(recipe, name) is None for recipe in recipes.values()
        ):
            raise UnswayedError(f"None of these methods has a use for --{name}. Leave it out.")
    return _figures("comparison", setup, recipes, _chosen_attacks(asked), count, folder)


def sweep(
    setup: Setup, template: ImageTrainingConfig, betas: Sequence[float], count: int, folder: Path
) -> ResultTable:
    recipes = {f"{beta:g}": _recipe_of("trades", template, beta=beta) for beta in sorted(betas)}
    return _figures("sweep", setup, recipes, ["PGD"], count, folder)


def _recipe_of(method: Any, template: ImageTrainingConfig, **changes: Any) -> ImageTrainingConfig:
    choices = msgspec.structs.asdict(template) | changes | {"method": method}
    idle = ["beta"] * (method not in BETAS) + ["steps", "step_size"] * (method not in SEARCHING)
    choices.update(dict.fromkeys(idle))
    return ImageTrainingConfig(**choices)


def _chosen_attacks(words: Sequence[str]) -> list[str]:
    known = {name.lower(): name for name in [*ATTACKS, "audit"]}
    if strange := [word for word in words if word not in known]:
        raise UnswayedError(
            f"The attack {quoted(strange[0])} is not one of {format_list(known.values(), 9)}."
        )
    chosen = list(dict.fromkeys(known[word] for word in words or known))
    if not words and not find_spec("foolbox"):
        warn('DeepFool and CW are left out: they need pip install ".[foolbox]".')
        return [name for name in chosen if name not in _BORROWED]
    if set(chosen) & set(_BORROWED):
        require("foolbox", "DeepFool and CW", "foolbox")
    return chosen


def _figures(
    kind: Any,
    setup: Setup,
    recipes: Mapping[str, ImageTrainingConfig],
    chosen: Sequence[str],
    count: int,
    folder: Path,
) -> ResultTable:
    completed = {name: recipe.completed(setup.ball) for name, recipe in recipes.items()}
    table, notes = {}, [_LEGEND]
    for name, recipe in completed.items():
        runs = []
        for number in range(count):
            note(f"{'1/λ = ' * (kind == 'sweep')}{name}: run {number + 1} of {count}.")
            figures, remarks = _run(
                setup, replace(recipe, seed=recipe.seed + number), chosen, folder
            )
            runs.append(figures)
            notes += [f"{name}: {remark}" for remark in remarks]
        table[name] = {
            column: MeanStd.from_values(run[column] for run in runs) for column in runs[0]
        }
    repeats = f" Mean ± standard deviation of {count} runs." * (count > 1)
    method = setup.describe(recipe) + repeats
    return ResultTable(kind, setup.threat.describe(), method, table, list(dict.fromkeys(notes)))


def _run(
    setup: Setup, recipe: ImageTrainingConfig, chosen: Sequence[str], folder: Path
) -> tuple[dict[str, float], list[str]]:
    task = [version("unswayed"), setup.threat, recipe, setup.train.x.shape]
    stem = folder / f"{recipe.method}-{_key(task, setup.train.x, setup.train.y)}"
    path, model_path = (Path(f"{stem}.{suffix}") for suffix in ("json", "unswayed"))
    if not (path.exists() and model_path.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        check_output(model_path)
        runtime = Runtime(setup.device, stem)
        fit_classifier(setup.train, None, setup.threat, recipe, runtime).save(model_path)
        write_lines(path, [msgspec.json.encode(_Record(runtime.seconds))])
        runtime.discard_checkpoints()
    record = read_run(path, _Record)
    model = read_image_classifier(model_path).to(find_device(setup.device))
    tested = _key(None, setup.x_test.numpy(), setup.y_test.numpy())
    figures, notes = {"no attack": accuracy(model, setup.x_test, setup.y_test)}, []
    for name in chosen:
        if (key := f"{name} {tested}") not in record.findings:
            record.findings[key] = _measure(setup, model, name, recipe.seed % 2**63)
            write_lines(path, [msgspec.json.encode(record)])
        figures |= record.findings[key][0]
        notes += record.findings[key][1]
    return figures | {"seconds": record.seconds}, notes


def _measure(
    setup: Setup, model: nn.Module, name: str, seed: int
) -> tuple[dict[str, float], list[str]]:
    if name != "audit":
        scores = setup.attacked(model, ATTACKS[name](seed))[1]
        return {name: float((scores > 0).double().mean())}, []
    with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
        report = audit_ball(model, setup.x_test, setup.y_test, setup.threat, TimeLimits(), seed)
    if report.stopped == "interrupted":
        raise KeyboardInterrupt
    n, rows = report.counts, len(report.rows)
    notes = [f"a sign of masked gradients: {sign}." for sign in report.masking]
    notes += ["the audit reached its time limit. Use a smaller --sample."] * bool(report.stopped)
    return {"audit": (n["proved"] + n["unknown"]) / rows, "proved": n["proved"] / rows}, notes


def _key(task: object, *arrays: Any) -> str:
    digest = hashlib.sha256(msgspec.json.encode(task))
    for values in arrays:
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:16]
