"""The whole fit: normalise, hold out, train, cut, check, measure."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Rows, Table, positions, regroup
from unswayed.errors import UnswayedError, counted, warn
from unswayed.extras import require_torch
from unswayed.models.routing import LEAF
from unswayed.models.scorer import Part, Scorer, view_of
from unswayed.models.trees import Tree, Trees
from unswayed.models.unions import Unions
from unswayed.proofs.monotone import check_certificate
from unswayed.results.detection import Rate, Validation
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_idle_entries
from unswayed.threats.moves import Freedom
from unswayed.threats.unions import one_way_unions
from unswayed.training.boosting import fit_core, fit_free
from unswayed.training.cuts import alarms_allowed, cut_for, rows_needed
from unswayed.training.holdout import HELD_OUT_SHARE, hold_out
from unswayed.training.settings import Runtime, Settings

Source = Literal["given", "held out", "training"]


def fit_scorer(
    table: Table,
    validation: Table | None,
    threat: Threat,
    settings: Settings,
    runtime: Runtime | None = None,
) -> tuple[Scorer, Validation]:
    method, fpr, runtime = settings.method, settings.fpr, runtime or Runtime()
    table = labelled_rows(table, "training")
    warn_of_idle_entries(threat, table.names)
    source: Source = "given"
    if validation is None:
        table, validation, source = split(table, threat, settings.seed)
    else:
        validation = labelled_rows(validation, "validation")
    benign_rows = int(np.sum(validation.y == 0))
    if benign_rows < rows_needed(fpr):
        warn(
            f"Validation has {counted(benign_rows, 'benign row')}, too few to support a "
            f"false-positive rate of {100 * fpr:g}%: that takes {rows_needed(fpr):,}."
        )

    view = view_of(method, threat)
    forms = _normal_forms(table, view)
    sets = one_way_unions(threat, forms) if method == "certified" else []
    forms = positions(sorted(set(forms).union(*sets)))
    unions = [[forms[group] for group in union] for union in sets]
    train: Rows = regroup(table, view.normal_form, forms), table.y
    check: Rows = regroup(validation, view.normal_form, forms), validation.y
    share = _supported_share(settings, benign_rows) if method == "certified" else 1.0
    names = list(forms)
    wanted = ["core"] * (method == "certified") + ["free"] * (share > 0)
    tasks = dict.fromkeys(wanted, (train, check))
    if unions:
        widen = Unions(unions, len(names)).widen
        tasks["core"] = (widen(train[0]), train[1]), (widen(check[0]), check[1])
    freedom = Freedom.own(threat, names, unions)
    if settings.kind == "trees":
        started = time.perf_counter()
        fitted, used = _fit_trees(tasks, freedom, unions)
        runtime.seconds += time.perf_counter() - started
    else:
        require_torch()
        from unswayed.training.networks import fit_network

        used, fitted = list(forms.values()), {}
        for part, rows in tasks.items():
            network = fit_network(part, *rows, threat, names, freedom, settings, runtime)
            read = Unions(unions, len(names)) if unions and part == "core" else None
            fitted[part] = Part(network, 0.0, read)
    X = check[0][:, used]
    parts = {}
    unflagged = X[validation.y == 0]
    for name, uncut in fitted.items():
        # The free part spends its alarms on rows that the core has not flagged already.
        scores = uncut.score(unflagged)
        rate = fpr * (share if name == "free" else 1 - share)
        parts[name] = replace(uncut, cut=cut_for(scores, alarms_allowed(rate, benign_rows)))
        unflagged = unflagged[scores <= parts[name].cut]

    features = [names[column] for column in used]
    scorer = Scorer(method, threat, table.names, features, parts.get("core"), parts.get("free"))
    check_certificate(scorer)
    return scorer, measure(scorer, (X, validation.y), source, len(table))


def _fit_trees(
    tasks: Mapping[str, tuple[Rows, Rows]], freedom: Freedom, unions: list[list[int]]
) -> tuple[dict[str, Part], list[int]]:
    """Each part, uncut, over only the features that some tree asks about; and those features."""
    fitted = {
        part: fit_core(*rows, freedom) if part == "core" else fit_free(*rows)
        for part, rows in tasks.items()
    }
    width = len(freedom.rises) - len(unions)
    asked = {f for trees in fitted.values() for t in trees for f in t.nodes} - {LEAF}
    kept = {column: unions[column - width] for column in sorted(asked) if column >= width}
    used = sorted(asked.difference(kept).union(*kept.values()))
    parts = {}
    for part, trees in fitted.items():
        members = [np.searchsorted(used, u).tolist() for u in kept.values() if part == "core"]
        columns = [*used, *kept][: len(used) + len(members)]
        model = Trees(_renumbered(trees, columns), len(columns))
        parts[part] = Part(model, 0.0, Unions(members, len(used)) if members else None)
        if not model.conditions.nnz:
            warn(f"The {part} part found no feature that it may use, so it flags nothing.")
    return parts, used


def _normal_forms(table: Table, view: Threat) -> dict[str, int]:
    """Sorted, and only those that occur, so that the order of columns cannot change a fit."""
    occurring = np.flatnonzero(table.X.getnnz(axis=0))
    return positions(sorted({view.normal_form(table.names[column]) for column in occurring}))


def labelled_rows(table: Table, role: str) -> Table:
    usable = table[table.y >= 0]
    if not len(usable):
        raise UnswayedError(
            f"No {role} row has a label. Name the label's column with --label-column, "
            "or give `extract` a --label."
        )
    for label, name in enumerate(("benign", "malicious")):
        if label not in usable.y:
            raise UnswayedError(
                f"The {role} rows hold no {name} row, and both classes are needed. "
                "Add some, or check --positive."
            )
    if skipped := len(table) - len(usable):
        warn(f"Left out {counted(skipped, f'unlabelled or unreadable {role} row')}.")
    return usable


def held_rows(
    table: Table, threat: Threat, seed: int, share: float = HELD_OUT_SHARE
) -> NDArray[np.bool_]:
    forms = regroup(table, threat.normal_form, _normal_forms(table, threat))
    return hold_out(forms, table.y, seed, share)


def split(table: Table, threat: Threat, seed: int) -> tuple[Table, Table, Source]:
    held = held_rows(table, threat, seed)
    if len(set(table.y[held])) == 2:
        return table[~held], table[held], "held out"
    warn("Too few distinct rows to hold any out: the cut and the rates come from training rows.")
    return table, table, "training"


def _supported_share(settings: Settings, benign_rows: int) -> float:
    """A free part cut on few rows raises many false alarms on files unlike the training rows."""
    share, fpr = settings.free_share, settings.fpr
    if share and benign_rows < rows_needed(share * fpr):
        warn(
            f"The free part is left out: its share of the false alarms takes "
            f"{rows_needed(share * fpr):,} benign validation rows, and there are {benign_rows:,}."
        )
        return 0.0
    return share


def _renumbered(trees: list[Tree], used: list[int]) -> list[Tree]:
    number = {old: new for new, old in enumerate(used)} | {LEAF: LEAF}
    return [Tree([number[feature] for feature in tree.nodes], tree.leaves) for tree in trees]


def measure(scorer: Scorer, rows: Rows, source: Source, training_rows: int) -> Validation:
    scores, floors = scorer.scores_and_floors(rows[0])
    malicious = rows[1] == 1
    errors = [scores[~malicious] > 0, scores[malicious] <= 0]
    fpr, fnr = (Rate(int(wrong.sum()), len(wrong)) for wrong in errors)
    uncertified = None if floors is None else Rate(int(np.sum(floors[malicious] <= 0)), fnr.total)
    return Validation(source, training_rows, fpr, fnr, uncertified)
