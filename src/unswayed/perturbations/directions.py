"""How a discrete threat can change the features of one model.

A threat is stated in terms of names, but a model's features are the normal forms of its
canonicalizer: the threat whose swap groups the model merges. For a model that merges nothing, that
is the empty threat.

A model can be audited under a threat other than its canonicalizer. One swap group of the threat may
then cover several features, so that a swap changes the model's input, or one feature may cover
several swap groups. This module compares the two. Proofs depend on its answers, so wherever it
cannot tell whether a feature can change, it says that it can.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count

from unswayed.models.plain_flips import flip_predicate
from unswayed.threats.budgets import without_budgeted_rules
from unswayed.threats.many_names import can_add_each, can_remove_each
from unswayed.threats.naming import is_exempt_name, naming_rule
from unswayed.threats.rules import Rule
from unswayed.threats.threat import Threat


@dataclass(frozen=True)
class AllowedDirections:
    """For each input of a model, whether an attacker might turn it from 0 to 1, and from 1 to 0.

    This is an over-approximation: False is a guarantee, and True is not.
    """

    can_increase: list[bool]
    can_decrease: list[bool]

    @classmethod
    def from_normal_forms(
        cls, threat: Threat, features: Sequence[str], or_features: Sequence[Sequence[int]] = ()
    ) -> "AllowedDirections":
        """Return the directions for a model whose features are the normal forms of `threat`.

        No swap can change such a feature. Each OR-feature is a list of indices into `features`. The
        result has an entry for each feature, followed by one for each OR-feature.
        """
        can_increase = can_add_each(threat, features)
        can_decrease = can_remove_each(threat, features)
        # Only a feature that a rewrite mentions can change in any further way.
        rewritten = set(threat.touched_groups)
        columns = list(compress(count(), map(rewritten.__contains__, features)))
        by_rewrites = cls._from_groups(threat, [[features[column]] for column in columns])
        for position, column in enumerate(columns):
            can_increase[column] = by_rewrites.can_increase[position]
            can_decrease[column] = by_rewrites.can_decrease[position]
        unions = cls._from_groups(threat, _members(or_features, features))
        return cls(can_increase + unions.can_increase, can_decrease + unions.can_decrease)

    @classmethod
    def _from_groups(cls, threat: Threat, inputs: Sequence[list[str]]) -> "AllowedDirections":
        """Return the directions of inputs, each of which is set if any of its swap groups is."""
        rewrites = threat.rewritten_groups
        can_be_set = flip_predicate(threat.can_add, ((to, source) for source, to in rewrites))
        can_be_cleared = flip_predicate(threat.can_remove, rewrites)
        return cls(list(map(can_be_set, inputs)), list(map(can_be_cleared, inputs)))

    @classmethod
    def without_budget(
        cls, threat: Threat, features: Sequence[str], or_features: Sequence[Sequence[int]] = ()
    ) -> "AllowedDirections":
        """Return the directions in which each feature can change without using a budget.

        The certified model must be monotone in these directions. Budgeted changes to single
        features are left out, because BudgetSensitivity bounds their effect. OR-features keep every
        direction: one budgeted change can flip several of them at once.

        The arguments are those of `from_normal_forms`.
        """
        unbudgeted = cls.from_normal_forms(without_budgeted_rules(threat), features)
        unrestricted = cls._from_groups(threat, _members(or_features, features))
        return cls(
            can_increase=unbudgeted.can_increase + unrestricted.can_increase,
            can_decrease=unbudgeted.can_decrease + unrestricted.can_decrease,
        )

    @classmethod
    def from_canonicalizer(
        cls, threat: Threat, canonicalizer: Threat, features: Sequence[str], names: Collection[str]
    ) -> "AllowedDirections":
        """Return the directions for a model whose features are normal forms of `canonicalizer`.

        `names` must include every name that the model knows or that the samples have. The threat's
        rewrites are not considered.
        """
        merges_other_names = _merges_other_names(canonicalizer, threat)
        can_hide = naming_rule(threat.naming).can_hide_from(naming_rule(canonicalizer.naming))

        # A swap can change a feature if the model tells two names of its swap group apart.
        forms_by_group = defaultdict(set)
        for name in chain(names, *threat.swap, *map(canonicalizer.stems, features)):
            forms_by_group[threat.normal_form(name)].add(canonicalizer.normal_form(name))
        swappable = set().union(*(forms for forms in forms_by_group.values() if len(forms) > 1))

        def changeable(rule: Rule | None, can_change: Callable[[str], bool]) -> list[bool]:
            # If the model merges names that the threat keeps apart, a feature covers infinitely
            # many of the threat's groups, and asking about the feature's own stems is not enough.
            # We then start from the rule's entries: a name reaches the feature that it sets, and a
            # pattern is assumed to reach every feature that does not start with `@`.
            entries = []
            if merges_other_names and rule and rule.budget != 0:
                entries = [entry for entry in rule.features if not is_exempt_name(entry)]
            named = set(map(canonicalizer.normal_form, entries))
            reaches_any_stem = can_hide or any("*" in entry for entry in entries)
            return [
                feature in swappable
                or feature in named
                or any(
                    can_change(stem) or (reaches_any_stem and not is_exempt_name(stem))
                    for stem in canonicalizer.stems(feature)
                )
                for feature in features
            ]

        return cls(
            can_increase=changeable(threat.add, threat.can_add),
            can_decrease=changeable(threat.remove, threat.can_remove),
        )


@dataclass(frozen=True)
class NameChoices:
    """The names with which an attack sets and clears a model's features.

    Attacks work on features, but a witness has to consist of names. No proof depends on these
    choices, because every witness is checked afterwards.
    """

    setting_names: list[str]
    """For each feature, a name that sets it. One that the attacker may add is preferred."""
    hiding_names: dict[str, str]
    """For each of the threat's swap groups that has one, a name that sets none of the features."""

    @classmethod
    def from_threat(
        cls, threat: Threat, canonicalizer: Threat, features: Sequence[str], known: Collection[str]
    ) -> "NameChoices":
        """Choose names for a model, given its canonicalizer, its features and its `known` names."""
        add_entries = threat.add.features if threat.add else ()
        addable_names = (entry for entry in add_entries if "*" not in entry)
        candidates = defaultdict(list)
        for name in chain(known, *threat.swap, addable_names, features):
            candidates[canonicalizer.normal_form(name)].append(name)
        shown = [
            next(filter(threat.can_add, candidates[feature]), candidates[feature][0])
            for feature in features
        ]

        stems = (stem for name in shown for stem in threat.stems(name))
        unseen = chain.from_iterable(map(naming_rule(threat.naming).unseen_spellings, stems))
        feature_set = set(features)
        hidden: dict[str, str] = {}
        for name in chain(*threat.swap, known, unseen):
            if canonicalizer.normal_form(name) not in feature_set:
                hidden.setdefault(threat.normal_form(name), name)
        return cls(setting_names=shown, hiding_names=hidden)


def spans_groups(feature: str, canonicalizer: Threat, threat: Threat) -> bool:
    """Return whether names from more than one of the threat's swap groups might set a feature."""
    stems = canonicalizer.stems(feature)
    if _merges_other_names(canonicalizer, threat) and not all(map(is_exempt_name, stems)):
        return True
    return len(set(map(threat.normal_form, stems))) > 1


def columns_of_rewritten_groups(
    threat: Threat, canonicalizer: Threat, features: Sequence[str]
) -> dict[str, set[int]]:
    """Map each swap group that a rewrite mentions to the columns that its names might set."""
    columns = {feature: column for column, feature in enumerate(features)}
    columns_by_group: dict[str, set[int]] = {group: set() for group in threat.touched_groups}

    # If the model's naming rule refines the threat's, a feature's stems tell which groups it is in.
    for feature, column in columns.items():
        for group in map(threat.normal_form, canonicalizer.stems(feature)):
            if group in columns_by_group:
                columns_by_group[group].add(column)

    # If the threat's rule refines the model's, a group's stems tell which features it sets.
    for group, group_columns in columns_by_group.items():
        forms = set(map(canonicalizer.normal_form, threat.stems(group)))
        group_columns.update(columns[form] for form in forms & columns.keys())

    # If neither does, any group might set any feature, except for names that start with `@`.
    if naming_rule(threat.naming).is_unrelated_to(naming_rule(canonicalizer.naming)):
        mergeable = {column for feature, column in columns.items() if not is_exempt_name(feature)}
        for group, group_columns in columns_by_group.items():
            if not is_exempt_name(group):
                group_columns.update(mergeable)
    return columns_by_group


def _members(or_features: Sequence[Sequence[int]], features: Sequence[str]) -> list[list[str]]:
    """Return the names of each OR-feature's members."""
    return [[features[index] for index in members] for members in or_features]


def _merges_other_names(canonicalizer: Threat, threat: Threat) -> bool:
    """Return whether the model's naming rule might merge names that the threat's keeps apart."""
    return not naming_rule(canonicalizer.naming).refines(naming_rule(threat.naming))
