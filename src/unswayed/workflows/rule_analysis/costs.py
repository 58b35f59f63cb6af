"""What each rule touches and costs. A detector is fitted again for each kind of rule."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from unswayed.data.table import Table
from unswayed.errors import UnswayedWarning
from unswayed.models.config import DetectorConfig
from unswayed.results.rules import Group, Kind, Merged, Outcome, RuleCost, RulesReport, Treatment
from unswayed.theory.reversibility import Reversibility
from unswayed.threats import Threat
from unswayed.training.fit import fit_model
from unswayed.training.holdout import labelled_rows
from unswayed.training.record import measure
from unswayed.training.splits import by_normal_form
from unswayed.util.progress import note
from unswayed.util.text import format_count
from unswayed.workflows.rule_analysis.exposure import MAX_REWRITE_STATES, Reach
from unswayed.workflows.rule_analysis.merging import Forms

# Reach is decided for each pair of a malicious and a benign row.
MAX_ROWS_PER_CLASS = 20_000
_MOST_REWRITES_REFITTED = 3
_NOTHING: dict[Kind, Any] = {"naming": None, "swap": (), "add": None, "remove": None, "rewrite": ()}


@dataclass(frozen=True)
class _Finding:
    """What can be said of a rule without a fit."""

    kind: Kind
    rule: str
    features: list[str]
    rows: int
    can_be_undone: list[bool | None]
    merged: Merged
    lesser: Threat
    groups: tuple[Group, ...] = ()


def price_rules(table: Table, threat: Threat, fpr: float, seed: int) -> RulesReport:
    settings = DetectorConfig(fpr=fpr, free_share=0, seed=seed)
    table = labelled_rows(table, "input")
    train, validation, test = by_normal_form(table, threat, seed)
    sample, notes = _sampled(table, seed), []
    if len(sample) < len(table):
        notes.append(f"Reach was tried within a random sample of {len(sample):,} rows.")

    def outcome(rules: Threat, reach: Reach) -> Outcome:
        scorer = fit_model(train, validation, rules, settings).model
        rates = measure(scorer, (scorer.encode(test), test.y), "held out", len(train))
        assert rates.certified_fnr is not None
        if not reach.is_complete:
            notes.append(
                f"Rewrites were followed to {MAX_REWRITE_STATES} rows each: more may be exposed."
            )
        return Outcome(rates.certified_fnr, rates.fpr, reach.count)

    @cache
    def without(lesser: Threat) -> Outcome:
        note(f"Fitting again: {lesser.describe()}")
        with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
            return outcome(lesser, Reach(Forms(sample, lesser)))

    reach = Reach(Forms(sample, threat))
    with_all = outcome(threat, reach)
    costs = [_cost(f, threat, without(f.lesser), with_all) for f in _findings(Forms(table, threat))]
    benign, malicious = np.bincount(table.y).tolist()
    exposed, causes = list(reach.exposed()), list(reach.causes())
    notes = list(dict.fromkeys(notes))
    return RulesReport(
        threat.describe(), malicious, benign, fpr, with_all, costs, exposed, causes, notes
    )


def _sampled(table: Table, seed: int) -> Table:
    shuffle = np.random.default_rng(seed % 2**64).permutation
    classes = (shuffle(np.flatnonzero(table.y == y))[:MAX_ROWS_PER_CLASS] for y in (0, 1))
    return table[np.sort(np.concatenate(list(classes)))]


def _cost(found: _Finding, threat: Threat, without: Outcome, with_all: Outcome) -> RuleCost:
    answers = set(found.can_be_undone)
    treatment: Treatment = (
        "monotone" if False in answers else "unknown" if None in answers else "free"
    )
    is_one_of_many = len(threat.rewrite) - len(found.lesser.rewrite) > 1
    return RuleCost(
        kind=found.kind,
        rule=found.rule,
        features=found.features,
        rows=found.rows,
        treatment=treatment,
        free_features=found.can_be_undone.count(True),
        merged=found.merged,
        without=without,
        left_out="kind" if is_one_of_many else "rule",
        certified_fnr_change=without.certified_fnr.value - with_all.certified_fnr.value,
        groups=list(found.groups),
    )


def _findings(forms: Forms) -> Iterator[_Finding]:
    threat = forms.threat
    lesser = {kind: replace(threat, **{kind: nothing}) for kind, nothing in _NOTHING.items()}
    reversibility = Reversibility(threat)
    if threat.naming:
        yield _swaps(forms, "naming", f"swap an API for a twin ({threat.naming})", lesser["naming"])
    if threat.swap:
        rule = f"swap within {format_count(len(threat.swap), 'listed group')}"
        yield _swaps(forms, "swap", rule, lesser["swap"])

    present = sorted(set(map(threat.normal_form, forms.table.names)))
    is_malicious = forms.table.y == 1
    if threat.add:
        groups = list(filter(threat.can_add, present))
        rows = int(np.sum(forms.held(groups)[is_malicious] < len(groups)))
        answers = list(map(reversibility.of_addition, groups))
        rule, merged = threat.add.describe("add"), forms.merged_by_ignoring(groups)
        yield _Finding("add", rule, groups, rows, answers, merged, lesser["add"])
    if threat.remove:
        groups = list(filter(threat.can_remove, present))
        rows = int(np.sum(forms.held(groups)[is_malicious] > 0))
        answers = list(map(reversibility.of_removal, groups))
        rule, merged = threat.remove.describe("remove"), forms.merged_by_ignoring(groups)
        yield _Finding("remove", rule, groups, rows, answers, merged, lesser["remove"])
    for number, (source, target) in enumerate(threat.rewritten_groups):
        others = lesser["rewrite"]
        if len(threat.rewrite) <= _MOST_REWRITES_REFITTED:
            others = replace(threat, rewrite=threat.rewrite[:number] + threat.rewrite[number + 1 :])
        groups = sorted(source | target)
        rows = int(np.sum(forms.held(source)[is_malicious] == len(source)))
        answers = [reversibility.of_rewrite(number)] * len(groups)
        rule = f"rewrite {threat.rewrite[number].describe()}"
        merged = forms.merged_by_rewrite(source, target)
        yield _Finding("rewrite", rule, groups, rows, answers, merged, others)


def _swaps(forms: Forms, kind: Kind, rule: str, lesser: Threat) -> _Finding:
    """The groups in which this kind of rule joins names. A swap can always be undone."""
    table, threat = forms.table, forms.threat
    listed = set(map(threat.normal_form, (names[0] for names in threat.swap if names)))
    members = {
        group: sorted(names)
        for group, names in threat.by_group(table.names).items()
        if (group in listed if kind == "swap" else len(set(map(lesser.normal_form, names))) > 1)
    }
    merged, rows = forms.merged_by_group(), forms.X[table.y == 1].getnnz(axis=0)
    groups = [
        Group(names, int(rows[forms.columns[group]]), merged.get(group, Merged()))
        for group, names in members.items()
    ]
    groups.sort(key=lambda g: (-g.merged.malicious - g.merged.benign, -g.rows, g.names))
    features = sorted(name for names in members.values() for name in names)
    touched = int(np.sum(forms.held(members)[table.y == 1] > 0))
    total = forms.merged_beyond(Forms(table, lesser))
    return _Finding(
        kind, rule, features, touched, [True] * len(features), total, lesser, tuple(groups)
    )
