"""What a threat lets an attacker do to the features of one model.

A model sees names through its own `view`: the threat whose normal forms are its features.
That need not be the threat it is audited under, so a swap may well move a feature.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from unswayed.threats.budgets import without_budgeted_rules
from unswayed.threats.naming import is_evidence, naming_rule
from unswayed.threats.rules import Rule
from unswayed.threats.threat import Threat


@dataclass(frozen=True)
class AllowedDirections:
    """For each feature, whether it might come on or go off. Errs towards yes: proofs rest on it."""

    can_increase: list[bool]
    can_decrease: list[bool]

    @classmethod
    def from_normal_forms(
        cls, threat: Threat, features: Sequence[str], unions: Sequence[Sequence[int]] = ()
    ) -> "AllowedDirections":
        """For features that are the threat's own normal forms, and then for unions of them."""
        setting, clearing = defaultdict(list), defaultdict(list)
        for source, target in threat.rewritten_groups:
            for group in target:
                setting[group].append(source)
            for group in source:
                clearing[group].append(target)

        def flags(
            can_move: Callable[[str], bool], rewrites: Mapping[str, list[frozenset[str]]]
        ) -> list[bool]:
            """A rewrite leaves a union alone if its other side has a member too."""
            sets = chain(([f] for f in features), ([features[m] for m in u] for u in unions))
            return [
                any(can_move(g) or any(o.isdisjoint(s) for o in rewrites.get(g, ())) for g in s)
                for s in sets
            ]

        return cls(flags(threat.can_add, setting), flags(threat.can_remove, clearing))

    @classmethod
    def without_budget(
        cls, threat: Threat, features: Sequence[str], unions: Sequence[Sequence[int]] = ()
    ) -> "AllowedDirections":
        """Less the moves that cost a step of a budget each. One step may move many unions."""
        free, whole = cls.from_normal_forms(without_budgeted_rules(threat), features), len(features)
        every = cls.from_normal_forms(threat, features, unions) if unions else free
        return cls(
            free.can_increase + every.can_increase[whole:],
            free.can_decrease + every.can_decrease[whole:],
        )

    @classmethod
    def from_encoder_names(
        cls, threat: Threat, view: Threat, features: Sequence[str], names: Collection[str]
    ) -> "AllowedDirections":
        """Without rewrites. `names` are all that the model knows or the rows hold."""
        view_is_coarser = _is_coarser(view, threat)
        reaches_unseen = naming_rule(threat.naming).can_hide_from(naming_rule(view.naming))

        seen_as = defaultdict(set)
        for name in chain(names, *threat.swap, *map(view.stems, features)):
            seen_as[threat.normal_form(name)].add(view.normal_form(name))
        swappable = set().union(*(forms for forms in seen_as.values() if len(forms) > 1))

        def flags(rule: Rule | None, can_move: Callable[[str], bool]) -> list[bool]:
            # A coarser view puts endless groups of the threat behind one feature.
            entries = rule.features if rule and rule.budget != 0 and view_is_coarser else ()
            any_import = any("*" in entry and not is_evidence(entry) for entry in entries)
            named = {view.normal_form(entry) for entry in entries if not is_evidence(entry)}
            return [
                feature in swappable
                or feature in named
                or any(
                    can_move(stem) or ((reaches_unseen or any_import) and not is_evidence(stem))
                    for stem in view.stems(feature)
                )
                for feature in features
            ]

        return cls(flags(threat.add, threat.can_add), flags(threat.remove, threat.can_remove))


@dataclass(frozen=True)
class NameChoices:
    """Real names with which to move a model's features. Witnesses are made of these."""

    shown: list[str]
    """For each feature, a name that sets it."""
    hidden: dict[str, str]
    """For each group of the threat that has one, a name that sets none of the features."""

    @classmethod
    def from_threat(
        cls, threat: Threat, view: Threat, features: Sequence[str], known: Collection[str]
    ) -> "NameChoices":
        addable = (n for n in (threat.add.features if threat.add else ()) if "*" not in n)
        swap_targets = [*chain(*threat.swap), *known]
        candidates = defaultdict(list)
        for name in chain(known, *threat.swap, addable, features):
            candidates[view.normal_form(name)].append(name)
        shown = [next(filter(threat.can_add, candidates[f]), candidates[f][0]) for f in features]

        stems = (stem for name in shown for stem in threat.stems(name))
        unseen = chain.from_iterable(map(naming_rule(threat.naming).unseen_spellings, stems))
        watched = set(features)
        hidden: dict[str, str] = {}
        for name in chain(swap_targets, unseen):
            if view.normal_form(name) not in watched:
                hidden.setdefault(threat.normal_form(name), name)
        return cls(shown, hidden)


def spans_groups(feature: str, view: Threat, threat: Threat) -> bool:
    """Whether names from several of the threat's groups set this one feature of the view."""
    stems = view.stems(feature)
    if _is_coarser(view, threat) and not all(map(is_evidence, stems)):
        return True
    return len(set(map(threat.normal_form, stems))) > 1


def features_behind(threat: Threat, view: Threat, features: Sequence[str]) -> dict[str, set[int]]:
    """For each group that a rewrite touches, the features that its names may set."""
    groups = threat.touched_groups
    behind: dict[str, set[int]] = {group: set() for group in groups}
    columns = {feature: column for column, feature in enumerate(features)}
    for feature, column in columns.items():
        for stem in view.stems(feature):
            behind.get(threat.normal_form(stem), set()).add(column)
    for group in groups:
        forms = set(map(view.normal_form, threat.stems(group)))
        behind[group].update(columns[form] for form in forms & columns.keys())
    return behind


def _is_coarser(view: Threat, threat: Threat) -> bool:
    return not naming_rule(view.naming).refines(naming_rule(threat.naming))
