"""The `Threat` class, which states what an attacker may change.

The normaliser, the trainers, the attacks and the verifiers all use the same object, so they cannot
disagree about what is allowed.

Names that an attacker can exchange form a swap group, and one of them, the normal form, stands for
the group. Groups are built in two steps. The naming rule first reduces each name to a stem, and the
`swap` lists then join stems together.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import msgspec

from unswayed.errors import UnswayedError
from unswayed.results.audit import Edit
from unswayed.threats.ball import Ball
from unswayed.threats.changes import Change
from unswayed.threats.explicit import is_explicit_relation
from unswayed.threats.loading import explain_invalid_document, read_document
from unswayed.threats.naming import NAMING_RULES, NamingRule, is_exempt_name, naming_rule
from unswayed.threats.replay import replay_steps
from unswayed.threats.rewriting import MAX_REWRITE_STATES, Rewriter
from unswayed.threats.rules import Rewrite, Rule
from unswayed.threats.signers import is_free_to_remove
from unswayed.util.files import StrPath
from unswayed.util.limits import MAX_CACHED_NAME_LENGTH, MAX_RULES
from unswayed.util.text import format_count, format_list, quote

_MAX_CACHED_NAMES = 1 << 17
_MAX_DESCRIBED_RULES = 2


# `dict=True` gives the frozen instances somewhere to keep their cached properties.
class Threat(
    msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A threat model: the changes that an attacker may make to a sample.

    A discrete threat adds, removes, swaps or rewrites 0/1 features, which Wang et al. call a
    logical relation. Its rules may also move numbers and categories. An Lp-ball threat perturbs
    every number of an input, and cannot be mixed with the other fields.
    Under every discrete threat, the attacker may also remove a verified signer, as `extract
    --signers` writes it, without using a budget.
    Create either kind with `Threat.load`. Threats are immutable, and compare by their fields.

    Attributes
    ----------
    naming : str or None
        The naming rule that says which names are spellings of the same feature, such as
        "windows-api" or "windows-api-paper". The attacker may swap these freely.
    swap : tuple of tuple of str
        Further lists of names that the attacker may swap freely. Lists that overlap each other or a
        group of the naming rule are merged into one swap group.
    add, remove : Rule or None
        The features that the attacker may add and remove, as `features`, `exceptions` and `budget`.
        None means that there are none. On a numeric feature, `add` lets the value rise without
        limit, and `remove` lets it go anywhere between itself and 0.
    ball : Ball or None
        The `norm`, `radius` and `bounds` of an Lp-ball threat.
    rewrite : tuple of Rewrite
        One-way substitutions, each of which replaces the names in `source` with those in `target`.
    change : tuple of Change
        Rules that let the values of some `features` move `up` and `down`, within a `range`.

    Examples
    --------
    >>> from unswayed import Threat
    >>> threat = Threat.load({"swap": [["fopen", "open"]], "add": {"budget": 1}})
    >>> threat.describe()
    'An attacker may add any feature (at most 1), and swap within 1 listed group.'
    >>> threat.allows({"open"}, {"fopen", "sleep"})
    True
    >>> threat.allows({"open"}, {"sleep"})
    False
    """

    naming: str | None = None
    swap: tuple[tuple[str, ...], ...] = ()
    add: Rule | None = None
    remove: Rule | None = None
    ball: Ball | None = None
    rewrite: tuple[Rewrite, ...] = ()
    change: tuple[Change, ...] = ()

    def __post_init__(self) -> None:
        # These checks also run when a model file is decoded. Their messages become part of a longer
        # sentence that names the file, and the first is worded as msgspec's own are.
        if self.naming is not None and NAMING_RULES.get(self.naming) is None:
            raise UnswayedError(f"Invalid enum value {quote(self.naming)} - at `naming`")
        rules = self._rules_with_names
        if self.ball and (self.naming or self.swap or self.rewrite or rules):
            raise UnswayedError("an Lp-ball threat cannot be mixed with rules on features")
        entries = (entry for rule in rules for entry in rule.features + rule.exceptions)
        n_patterns = sum("*" in entry for entry in entries)
        if len(self.swap) + len(self.rewrite) + len(self.change) + n_patterns > MAX_RULES:
            raise UnswayedError(
                f"the threat exceeds the limit of {MAX_RULES:,} swap lists, rewrites and patterns"
            )
        if self.naming:
            for names in self.swap:
                if len(set(map(is_exempt_name, names))) > 1:
                    raise UnswayedError(
                        "under a naming rule, a swap list may not mix names that start with @ and "
                        f"names that do not: {format_list(names)}"
                    )

    @classmethod
    def load(cls, source: "ThreatLike") -> "Threat":
        """Create a threat from a preset, a TOML file or a mapping.

        Parameters
        ----------
        source : str, path, mapping or Threat
            One of the presets "add", "windows-api", "windows-api-paper", "android", "text",
            "linf:E" and "l2:E", where E is the radius; a discrete one with a budget of additions,
            such as "add:20"; the path of a TOML file; or a mapping with the keys of such a file. A
            Threat is returned unchanged. docs/threats.md describes the presets and the keys.

        Returns
        -------
        Threat

        Raises
        ------
        UnswayedError
            If `source` is none of these, or has an unknown key or an invalid value.

        Examples
        --------
        >>> Threat.load("linf:8/256").ball
        Ball(norm='linf', radius=0.03125, bounds=(0.0, 1.0))
        >>> Threat.load("add") == Threat.load({"add": {"features": ["*"]}})
        True
        """
        if isinstance(source, Threat):
            return source
        if is_explicit_relation(source):
            raise UnswayedError(
                "This needs a threat that is given by rules, such as a preset or a TOML file. A "
                "list of pairs or a successor function works only with `audit` and "
                "`unswayed.theory`, whose NormalizeAndPredict can train under it."
            )
        document = read_document(source)
        try:
            return msgspec.convert(document, Threat)
        except msgspec.ValidationError as error:
            location = "threat" if isinstance(source, Mapping) else source
            explanation = explain_invalid_document(error, document)
            raise UnswayedError(f"{location}: {explanation}") from error

    def describe(self) -> str:
        """Describe the threat in one sentence.

        Returns
        -------
        str
            The sentence that reports and exported models store.
        """
        if self.ball:
            return f"An attacker may {self.ball.describe()}."
        changes = []
        if self.add:
            changes.append(self.add.describe("add"))
        if self.remove:
            changes.append(self.remove.describe("remove"))
        if self.naming:
            changes.append(f"{self._naming_rule.swap_description} ({self.naming})")
        if self.swap:
            changes.append(f"swap within {format_count(len(self.swap), 'listed group')}")
        if len(self.rewrite) > _MAX_DESCRIBED_RULES:
            changes.append(f"apply {format_count(len(self.rewrite), 'rewrite')}")
        else:
            changes += [f"rewrite {rewrite.describe()}" for rewrite in self.rewrite]
        if len(self.change) > _MAX_DESCRIBED_RULES:
            changes.append(f"change values under {format_count(len(self.change), 'rule')}")
        else:
            changes += [change.describe() for change in self.change]
        return f"An attacker may {', and '.join(changes) or 'change nothing'}."

    def normal_form(self, name: str) -> str:
        """Return the canonical name of the swap group that `name` belongs to.

        Parameters
        ----------
        name : str
            Any feature name. It does not have to occur in the threat or in any data.

        Returns
        -------
        str
            A name that is the same for all the members of the group, and for no other name.

        Raises
        ------
        UnswayedError
            If this is an Lp-ball threat.

        Examples
        --------
        >>> Threat.load("windows-api").normal_form("kernel32.dll:CreateFileW")
        'CreateFile'
        """
        if len(name) > MAX_CACHED_NAME_LENGTH:
            return self.stems(name)[0]
        return self._cached_normal_form(name)

    def can_add(self, name: str) -> bool:
        """Return whether the `[add]` rule lets an attacker add the swap group of a name.

        Parameters
        ----------
        name : str
            Any feature name.

        Returns
        -------
        bool
            True if any member of the group may be added. Rewrites are not considered.

        Raises
        ------
        UnswayedError
            If this is an Lp-ball threat.
        """
        return any(map(self._can_add_stem, self.stems(name)))

    def can_remove(self, name: str) -> bool:
        """Return whether an attacker may remove the swap group of a name.

        That is so if the `[remove]` rule allows it, and always for a verified signer.

        Parameters
        ----------
        name : str
            Any feature name.

        Returns
        -------
        bool
            True if any member of the group may be removed. Rewrites are not considered.

        Raises
        ------
        UnswayedError
            If this is an Lp-ball threat.
        """
        return any(map(self._can_remove_stem, self.stems(name))) or is_free_to_remove(self, name)

    def changes_of(self, name: str) -> list[Change]:
        """Return the `[[change]]` rules that name a feature.

        Parameters
        ----------
        name : str
            Any feature name.

        Returns
        -------
        list of Change

        Examples
        --------
        >>> threat = Threat.load({"change": [{"features": ["SizeOf*"], "up": 512}]})
        >>> [change.up for change in threat.changes_of("SizeOfCode")]
        [512.0]
        """
        return [change for change, names in self._change_predicates if names(name)]

    def allows(
        self, before: Iterable[str], after: Iterable[str], known: Container[str] | None = None
    ) -> bool:
        """Return whether an attacker can turn one sample into another.

        The audit checks its adversarial examples with this method and with `replay`.

        Parameters
        ----------
        before, after : iterable of str
            The feature names of the original sample and of the perturbed one.
        known : container of str, optional
            The model's feature names. Under a naming rule such as "windows-api-paper", a swap may
            lead only to these and to the names in `swap`. By default it may lead to any name.

        Returns
        -------
        bool

        Raises
        ------
        UnswayedError
            If this is an Lp-ball threat, or if rewrites lead to too many samples to decide.
        """
        if self.rewrite:
            return self._allows_with_rewrites(before, set(after), known)
        old = self.by_group(before)
        new = self.by_group(after)
        removed = {group for group in old.keys() - new.keys() if not is_free_to_remove(self, group)}
        for changed_groups, rule, can_change in (
            (new.keys() - old.keys(), self.add, self.can_add),
            (removed, self.remove, self.can_remove),
        ):
            if not all(map(can_change, changed_groups)):
                return False
            if rule and rule.budget is not None and len(changed_groups) > rule.budget:
                return False
        if known is None or not naming_rule(self.naming).confines_swaps:
            return True
        # Swaps are confined. So a group that stays must be unchanged, or have gained names through
        # free additions, or consist only of names that a swap may lead to.
        additions_are_free = self.add is not None and self.add.budget is None
        for group in old.keys() & new.keys():
            only_added = new[group] > old[group] and additions_are_free and self.can_add(group)
            all_known = all(name in known or name in self._swap_list_names for name in new[group])
            if not (new[group] == old[group] or only_added or all_known):
                return False
        return True

    def replay(
        self,
        row: Iterable[str],
        steps: Iterable[Edit | Mapping[str, Any]],
        known: Container[str] | None = None,
    ) -> list[str]:
        """Apply the steps of a witness to a sample, and check that the threat allows each one.

        Unlike `allows`, this needs no search, so it works however many rewrites there are.

        Parameters
        ----------
        row : iterable of str
            The feature names of the original sample.
        steps : iterable of Edit or mapping
            The `steps` of a witness, from an audit report or from its JSON.
        known : container of str, optional
            The model's feature names, as in `allows`.

        Returns
        -------
        list of str
            The sorted feature names after the last step.

        Raises
        ------
        UnswayedError
            If a step is malformed, or the threat does not allow it.

        Examples
        --------
        >>> threat = Threat.load({"rewrite": [{"from": ["copy"], "to": ["read", "write"]}]})
        >>> step = {"move": "rewrite", "rewrite": 1, "remove": ["copy"], "add": ["read", "write"]}
        >>> threat.replay({"copy", "sleep"}, [step])
        ['read', 'sleep', 'write']
        """
        try:
            edits = msgspec.convert(list(steps), list[Edit])
        except msgspec.ValidationError as error:
            raise UnswayedError(f"These are not valid steps of a witness: {error}.") from error
        return replay_steps(self, row, edits, known)

    # The members below serve the rest of Unswayed. They are not part of the documented interface,
    # but they have been released without an underscore, so they keep their names.

    def as_relation(self) -> "Threat":
        """Return this threat if it is discrete, and raise UnswayedError if it is an Lp ball."""
        if self.ball:
            raise UnswayedError(
                "This needs a discrete threat, such as add, and not an Lp-ball threat. To let the "
                "numbers of a table move by a bounded amount, write a [[change]] rule with `up` "
                "and `down`."
            )
        return self

    def as_ball(self) -> Ball:
        """Return the Lp ball, and raise UnswayedError if this is a discrete threat."""
        if not self.ball:
            raise UnswayedError("This needs an Lp-ball threat, such as linf:0.3 or l2:0.5.")
        return self.ball

    def stems(self, name: str) -> list[str]:
        """Return the sorted stems in the swap group of `name`. Only `swap` lists join several."""
        stem = self._naming_rule.stem(name)
        return self._joined_stems.get(stem) or [stem]

    def by_group(self, names: Iterable[str]) -> Mapping[str, set[str]]:
        """Return the names arranged by their normal form."""
        groups = defaultdict(set)
        for name in names:
            groups[self.normal_form(name)].add(name)
        return groups

    def has_second_spelling(self, name: str) -> bool:
        """Return whether the swap group of `name` has more than one member.

        If so, the group may stay set after a rewrite that removes it, because the attacker can use
        two of its names and rewrite only one.
        """
        return len(self.stems(name)) > 1 or bool(self.naming and not is_exempt_name(name))

    @cached_property
    def rewritten_groups(self) -> list[tuple[frozenset[str], frozenset[str]]]:
        """For each rewrite, the normal forms of its `from` and those of its `to`."""
        return [
            (
                frozenset(map(self.normal_form, rewrite.source)),
                frozenset(map(self.normal_form, rewrite.target)),
            )
            for rewrite in self.rewrite
        ]

    @cached_property
    def touched_groups(self) -> list[str]:
        """The sorted normal forms that appear on either side of some rewrite."""
        return sorted({group for sides in self.rewritten_groups for group in chain(*sides)})

    @property
    def listed_names(self) -> list[str]:
        """The names that appear in swap lists and rewrites, as they are spelt there."""
        in_rewrites = (rewrite.source + rewrite.target for rewrite in self.rewrite)
        return list(chain(*self.swap, *in_rewrites))

    @property
    def needs_names(self) -> bool:
        """Whether the threat treats features differently depending on their names."""
        rules = self._rules_with_names
        is_selective = any(rule.exceptions or "*" not in rule.features for rule in rules)
        return bool(self.naming or self.swap or self.rewrite or is_selective)

    @cached_property
    def only_swaps(self) -> "Threat":
        """The threat that has the same swap groups, and allows no other change."""
        return Threat(naming=self.naming, swap=self.swap)

    def after_rewrites(self, spent: int = 0) -> "Threat":
        """Return the threat without its rewrites, and with `spent` fewer additions in its budget.

        This is what an attacker may still do from a rewrite state (see `rewriting.py`).
        """
        # The results are kept because each has its own caches of names.
        if spent not in self._threats_after_rewrites:
            add = self.add
            if add and add.budget is not None:
                add = msgspec.structs.replace(add, budget=add.budget - spent)
            self._threats_after_rewrites[spent] = Threat(
                naming=self.naming, swap=self.swap, add=add, remove=self.remove, change=self.change
            )
        return self._threats_after_rewrites[spent]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields without the caches."""
        return Threat, msgspec.structs.astuple(self)

    def _allows_with_rewrites(
        self, before: Iterable[str], after: set[str], known: Container[str] | None
    ) -> bool:
        """Return whether some rewrite state of `before` leads to `after` without more rewrites."""
        spellings = [name for name in after if known is None or name in known]
        states = Rewriter(self, spellings).states(before)
        for state in states.found:
            names = states.untouched_names | state.names
            if self.after_rewrites(state.spent).allows(names, after, known):
                return True
        if not states.is_complete:
            raise UnswayedError(
                f"Rewrites lead from this sample to more than {MAX_REWRITE_STATES:,} others, which "
                "is too many to try. Use `replay` to check the steps of a witness instead."
            )
        return False

    @property
    def _rules_with_names(self) -> list[Rule | Change]:
        return [rule for rule in (self.add, self.remove, *self.change) if rule]

    @cached_property
    def _change_predicates(self) -> list[tuple[Change, Callable[[str], bool]]]:
        return [(change, change.name_predicate()) for change in self.change]

    @cached_property
    def _threats_after_rewrites(self) -> dict[int, "Threat"]:
        return {}

    @cached_property
    def _naming_rule(self) -> NamingRule:
        # Every question about a name needs the rule, so this is where an Lp-ball threat is refused.
        # It would otherwise look like a discrete threat under which nothing can change.
        return naming_rule(self.as_relation().naming)

    @cached_property
    def _swap_list_names(self) -> frozenset[str]:
        return frozenset(name for names in self.swap for name in names)

    @cached_property
    def _joined_stems(self) -> dict[str, list[str]]:
        """For each stem in a `swap` list, the sorted stems of its swap group.

        Overlapping lists are merged. The stems of one group share one list object, and smaller
        groups are merged into the largest, which keeps long chains of overlaps quick.
        """
        groups: dict[str, list[str]] = {}
        for names in self.swap:
            stems = map(self._naming_rule.stem, names)
            overlapping = [groups.setdefault(stem, [stem]) for stem in stems]
            largest = max(overlapping, key=len, default=[])
            for group in overlapping:
                if groups[group[0]] is not largest:
                    largest += group
                    groups.update(dict.fromkeys(group, largest))
        distinct_groups = {id(group): group for group in groups.values()}
        for group in distinct_groups.values():
            group.sort()
        return groups

    @cached_property
    def _cached_normal_form(self) -> Callable[[str], str]:
        return lru_cache(_MAX_CACHED_NAMES)(lambda name: self.stems(name)[0])

    @cached_property
    def _can_add_stem(self) -> Callable[[str], bool]:
        return self._cached_predicate(self.add)

    @cached_property
    def _can_remove_stem(self) -> Callable[[str], bool]:
        return self._cached_predicate(self.remove)

    def _cached_predicate(self, rule: Rule | None) -> Callable[[str], bool]:
        """Return a memoised test of whether `rule` lets a stem change. None allows nothing."""
        predicate = (rule or Rule(features=())).stem_predicate(self._naming_rule)
        return lru_cache(_MAX_CACHED_NAMES)(predicate)


ThreatLike = Threat | StrPath | Mapping[str, Any]
"""Anything that `Threat.load` accepts."""
