"""The measurement of what each rule of a threat affects, and how much detection it costs.

A rule's cost is the change in the certified FNR when a detector is trained without it. Training is
slow, so it is repeated once for each kind of rule, and for each rewrite or [[change]] rule only if
there are few.
"""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from unswayed.data.table import Table
from unswayed.errors import UnswayedWarning
from unswayed.models.config import DetectorConfig
from unswayed.results.rules import (
    MergedCounts,
    RuleCost,
    RuleKind,
    RulesReport,
    SwapGroupCost,
    ThreatOutcome,
    Treatment,
)
from unswayed.theory.reversibility import Reversibility
from unswayed.threats import Threat
from unswayed.threats.counts import respells_words
from unswayed.threats.domains import Domains
from unswayed.training.domains import fit_domains
from unswayed.training.fit import fit_model
from unswayed.training.measurements import RawScores, measure_rates
from unswayed.training.preprocessing import labelled_rows
from unswayed.training.splits import by_normal_form
from unswayed.util.arrays import seeded_rng
from unswayed.util.progress import print_status
from unswayed.util.text import format_count
from unswayed.workflows.rule_analysis.exposure import MAX_REWRITE_STATES, Exposure
from unswayed.workflows.rule_analysis.merging import NormalizedTable

# Exposure is decided for each pair of a malicious and a benign sample, so its cost is quadratic.
MAX_SAMPLES_PER_CLASS = 20_000
# With more rewrites or [[change]] rules than this, they are left out all at once.
_MAX_MEASURED_SINGLY = 3

_Rule = TypeVar("_Rule")


@dataclass(frozen=True)
class _RuleSummary:
    """The facts about one rule that can be found without training a detector."""

    kind: RuleKind
    description: str
    features: list[str]
    n_affected: int
    """How many malicious samples the rule can change in one step."""
    is_reversible: list[bool | None]
    """For each of `features`, whether its change can be undone, or None if that is unknown."""
    merged: MergedCounts
    threat_without: Threat
    """The threat without this rule or, if it has many of its kind, without any of them."""
    swap_groups: tuple[SwapGroupCost, ...] = ()


def measure_rule_costs(
    table: Table, threat: Threat, fpr: float, seed: int, numeric: Collection[str] = ()
) -> RulesReport:
    """Train certified detectors with and without each rule, and report the differences.

    All detectors use the same split and domains of `table`, and have their threshold set for `fpr`.
    """
    config = DetectorConfig(fpr=fpr, free_share=0, seed=seed)
    table = labelled_rows(table, "input")
    domains = fit_domains([table], threat, numeric)
    numeric = [name for name, domain in domains.items() if domain.kind == "numeric"]
    train, validation, test = by_normal_form(table, threat, seed)
    subsample = _subsample(table, seed)
    notes = []
    if len(subsample) < len(table):
        notes.append(f"Exposure was checked in a random subset of {len(subsample):,} samples.")

    def evaluate(variant: Threat, exposure: Exposure) -> ThreatOutcome:
        model = fit_model(train, validation, variant, config, None, numeric).model
        rates = measure_rates(model, RawScores.from_table(model, test), "held out", len(train))
        assert rates.certified_fnr is not None
        if not exposure.is_complete:
            notes.append(
                f"Only {MAX_REWRITE_STATES} outcomes of the rewrites were checked for each sample, "
                "so more samples may be exposed."
            )
        return ThreatOutcome(
            certified_fnr=rates.certified_fnr, fpr=rates.fpr, exposed=exposure.n_exposed
        )

    @cache
    def evaluate_reduced(reduced: Threat) -> ThreatOutcome:
        print_status(f"Training for comparison under a weaker threat: {reduced.describe()}")
        with warnings.catch_warnings(action="ignore", category=UnswayedWarning):
            return evaluate(reduced, Exposure(NormalizedTable(subsample, reduced, domains)))

    exposure = Exposure(NormalizedTable(subsample, threat, domains))
    with_all = evaluate(threat, exposure)
    costs = [
        _rule_cost(summary, threat, evaluate_reduced(summary.threat_without), with_all)
        for summary in _summarize_rules(table, threat, domains)
    ]
    n_benign, n_malicious = np.bincount(table.y).tolist()
    return RulesReport(
        threat=threat.describe(),
        malicious=n_malicious,
        benign=n_benign,
        target_fpr=fpr,
        with_all=with_all,
        rules=costs,
        exposed=list(exposure.exposed_samples()),
        causes=list(exposure.causes()),
        notes=list(dict.fromkeys(notes)),
    )


def _subsample(table: Table, seed: int) -> Table:
    """Draw at most `MAX_SAMPLES_PER_CLASS` samples of each class, and keep their order."""
    rng = seeded_rng(seed)
    rows = [
        rng.permutation(np.flatnonzero(table.y == label))[:MAX_SAMPLES_PER_CLASS]
        for label in (0, 1)
    ]
    return table[np.sort(np.concatenate(rows))]


def _rule_cost(
    summary: _RuleSummary, threat: Threat, without: ThreatOutcome, with_all: ThreatOutcome
) -> RuleCost:
    reduced = summary.threat_without
    n_left_out = len(threat.rewrite + threat.change) - len(reduced.rewrite + reduced.change)
    return RuleCost(
        kind=summary.kind,
        rule=summary.description,
        features=summary.features,
        rows=summary.n_affected,
        treatment=_treatment(summary.is_reversible),
        free_features=summary.is_reversible.count(True),
        merged=summary.merged,
        without=without,
        left_out="kind" if n_left_out > 1 else "rule",
        certified_fnr_change=without.certified_fnr.value - with_all.certified_fnr.value,
        groups=list(summary.swap_groups),
    )


def _treatment(is_reversible: list[bool | None]) -> Treatment:
    """Say whether a rule can be normalised at no cost, or needs a monotone model.

    Normalising costs no robust accuracy if every change can be undone (Wang et al., Theorem 2).
    """
    if False in is_reversible:
        return "monotone"
    if None in is_reversible:
        return "unknown"
    return "free"


def _summarize_rules(table: Table, threat: Threat, domains: Domains) -> Iterator[_RuleSummary]:
    """Yield a summary of each rule of the threat, in the order of the report."""
    normalized = NormalizedTable(table, threat, domains)
    values = normalized.values
    reversibility = Reversibility(threat)

    def summarize_swaps(kind: RuleKind, description: str, without: Threat) -> _RuleSummary:
        return _summarize_swaps(
            normalized, kind, description, NormalizedTable(table, without, domains)
        )

    if threat.naming:
        move = "respell a word" if respells_words(threat) else "swap an API for a twin"
        description = f"{move} ({threat.naming})"
        yield summarize_swaps("naming", description, replace(threat, naming=None))
    if threat.swap:
        description = f"swap within {format_count(len(threat.swap), 'listed group')}"
        yield summarize_swaps("swap", description, replace(threat, swap=()))

    groups_in_table = sorted(set(map(threat.normal_form, normalized.table.names)))
    is_malicious = normalized.table.y == 1
    if threat.add:
        groups = list(filter(threat.can_add, groups_in_table))
        numbers = list(filter(threat.can_add, values.numeric_names))
        is_affected = normalized.count_present(groups) < len(groups)
        is_affected |= values.can_change(Threat(add=threat.add), numbers)
        yield _RuleSummary(
            kind="add",
            description=threat.add.describe("add"),
            features=groups + numbers,
            n_affected=int(np.sum(is_affected & is_malicious)),
            is_reversible=[
                *map(reversibility.can_undo_addition, groups),
                *map(values.is_arbitrary, numbers),
            ],
            merged=normalized.merged_by_ignoring(groups, numbers),
            threat_without=replace(threat, add=None),
        )
    if threat.remove:
        groups = list(filter(threat.can_remove, groups_in_table))
        numbers = list(filter(threat.can_remove, values.numeric_names))
        is_affected = normalized.count_present(groups) > 0
        is_affected |= values.can_change(Threat(remove=threat.remove), numbers)
        yield _RuleSummary(
            kind="remove",
            description=threat.remove.describe("remove"),
            features=groups + numbers,
            n_affected=int(np.sum(is_affected & is_malicious)),
            is_reversible=[
                *map(reversibility.can_undo_removal, groups),
                *map(values.is_arbitrary, numbers),
            ],
            merged=normalized.merged_by_ignoring(groups, numbers),
            threat_without=replace(threat, remove=None),
        )
    for index, (source, target) in enumerate(threat.rewritten_groups):
        groups = sorted(source | target)
        yield _RuleSummary(
            kind="rewrite",
            description=f"rewrite {threat.rewrite[index].describe()}",
            features=groups,
            n_affected=int(np.sum(normalized.count_present(source)[is_malicious] == len(source))),
            is_reversible=[reversibility.can_undo_rewrite(index)] * len(groups),
            merged=normalized.merged_by_rewrite(source, target),
            threat_without=replace(threat, rewrite=_without(threat.rewrite, index)),
        )
    for index, change in enumerate(threat.change):
        names = list(filter(change.name_predicate(), values.names))
        yield _RuleSummary(
            kind="change",
            description=change.describe(),
            features=names,
            n_affected=int(
                np.sum(values.can_change(Threat(change=(change,)), names) & is_malicious)
            ),
            is_reversible=list(map(values.is_arbitrary, names)),
            merged=normalized.merged_by_ignoring((), names),
            threat_without=replace(threat, change=_without(threat.change, index)),
        )


def _without(rules: tuple[_Rule, ...], index: int) -> tuple[_Rule, ...]:
    """Return the rules of one kind without one of them or, if there are many, without any."""
    return () if len(rules) > _MAX_MEASURED_SINGLY else rules[:index] + rules[index + 1 :]


def _summarize_swaps(
    normalized: NormalizedTable, kind: RuleKind, description: str, without: NormalizedTable
) -> _RuleSummary:
    """Summarise the naming rule or the listed swaps, by the groups in which they join names."""
    table = normalized.table
    threat = normalized.threat
    threat_without = without.threat
    listed_groups = {threat.normal_form(names[0]) for names in threat.swap if names}

    def is_joined_by_rule(group: str, names: list[str]) -> bool:
        if kind == "swap":
            return group in listed_groups
        return len(set(map(threat_without.normal_form, names))) > 1

    names_by_group = {
        group: sorted(names)
        for group, names in threat.by_group(table.names).items()
        if is_joined_by_rule(group, list(names))
    }
    merged_by_group = normalized.merged_by_group()
    malicious_per_column = normalized.X[table.y == 1].getnnz(axis=0)
    swap_groups = [
        SwapGroupCost(
            names=names,
            rows=int(malicious_per_column[normalized.columns[group]]),
            merged=merged_by_group.get(group, MergedCounts()),
        )
        for group, names in names_by_group.items()
    ]
    swap_groups.sort(key=_costliest_first)
    features = sorted(name for names in names_by_group.values() for name in names)
    return _RuleSummary(
        kind=kind,
        description=description,
        features=features,
        n_affected=int(np.sum(normalized.count_present(names_by_group)[table.y == 1] > 0)),
        is_reversible=[True] * len(features),  # a swap can always be undone
        merged=normalized.merged_beyond(without),
        threat_without=threat_without,
        swap_groups=tuple(swap_groups),
    )


def _costliest_first(group: SwapGroupCost) -> tuple[int, int, list[str]]:
    """Return a sort key: most samples merged, then most malicious samples affected, then names."""
    return -(group.merged.malicious + group.merged.benign), -group.rows, group.names
