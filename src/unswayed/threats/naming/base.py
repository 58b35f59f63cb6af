"""The interface of a naming rule, and the registry of all rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.threats.patterns import matches
from unswayed.util.registry import DEFAULT_PRIORITY, Registry
from unswayed.util.text import quote

# Model files store this number, because a model's features are stems. Whenever the stem of any name
# changes under an existing rule, increase the number and keep the old rule for the old files.
NAMING_VERSION = 1


def is_exempt_name(name: str) -> bool:
    """Return whether a name or pattern starts with `@`, which exempts it from every naming rule.

    Such names hold evidence that an attacker cannot forge by choosing what to call an import, such
    as `@signer=Contoso`.
    """
    return name.startswith("@")


class NamingRule(ABC):
    """A rule that reduces each feature name to a stem. Names with the same stem can be swapped.

    The names that share a stem are called its spellings. Stems are computed, and not looked up in
    a table of training names, so a spelling that no training sample had still finds its feature.

    A rule needs only `name` and `stem`. Every other member has a default that assumes the strongest
    attacker, so that a rule which declares nothing loses proofs but never causes a false one.

    Proofs rely on the following, and nothing can check it at run time:

    1. `stem` depends on the name alone, and a stem is its own stem: `stem(stem(n)) == stem(n)`.
       Models store stems as their features, and these are normalised again like any other name.
    2. Names that start with `@` are never merged. Each is its own stem, and no other name has a
       stem that starts with `@`. See `is_exempt_name`.
    3. Every rule in `coarser_rules` really merges all the names that this rule merges.
    4. `matches_some_spelling` never wrongly answers no, and `matches_every_spelling` never wrongly
       answers yes. Both must account for spellings that are in no data set. If the entry or the
       stem starts with `@`, both must answer as `patterns.matches` does.

    Every name that does not start with `@` is taken to have at least two spellings (see
    `Threat.has_second_spelling`).

    Attributes
    ----------
    name : str
        The value of a threat's `naming` key, in lower case. Model files store it.
    priority : int
        Messages list rules with a lower number first. It has no effect on any result.
    preset : mapping or None
        If given, `name` is also a preset: the threat that has this rule and these further keys.
        For example, `{"add": {}}` lets the attacker add any feature as well.
    swap_description : str
        The words that follow "An attacker may" in `Threat.describe`.
    coarser_rules : tuple of str
        The names of the other rules that this one refines. They matter when a model that normalises
        by one rule is audited under another. If neither rule refines the other, the proofs assume
        that the attacker controls every feature that does not start with `@`.
    reaches_unseen_names : bool
        Whether a swap may lead to any spelling. False weakens the attacker, who may then swap only
        to names that the model knows or that the threat's `swap` lists contain.
    moves_counts : bool
        Whether a number in a feature counts occurrences, each of which can be respelt on its own.
        By default, swaps apply only to 0/1 features.
    """

    name: str
    priority: int = DEFAULT_PRIORITY
    preset: Mapping[str, Any] | None = None
    swap_description: str = "swap a name for another spelling"
    coarser_rules: tuple[str, ...] = ()
    reaches_unseen_names: bool = True
    moves_counts: bool = False

    @abstractmethod
    def stem(self, name: str) -> str:
        """Return the one name that stands for all the spellings of `name`."""

    def matches_some_spelling(self, entry: str, stem: str) -> bool:
        """Return whether a name or pattern covers at least one spelling of `stem`.

        This decides what the `features` of `[add]` and `[remove]` allow. An entry without `*` can
        cover only its own stem. The default cannot list the spellings, so it takes a pattern to
        cover every stem that does not start with `@`.
        """
        if is_exempt_name(entry) or is_exempt_name(stem):
            return matches(entry, stem)
        return "*" in entry or self.stem(entry) == stem

    def matches_every_spelling(self, entry: str, stem: str) -> bool:
        """Return whether a name or pattern covers all the spellings of `stem`.

        This decides what the `except` of `[add]` and `[remove]` protects. By default, only `*`
        covers a stem that does not start with `@`.
        """
        if is_exempt_name(entry) or is_exempt_name(stem):
            return matches(entry, stem)
        return entry == "*"

    def unseen_spellings(self, stem: str) -> Iterable[str]:
        """Return a few made-up spellings of `stem` that a model is unlikely to know.

        Attacks use them to hide a feature from a model that does not normalise by this rule. No
        proof depends on them: without any, such samples are reported as unknown and not as evaded.
        """
        return ()

    def as_data(self) -> dict[str, Any]:
        """Describe the rule for someone who implements it in another language.

        `unswayed export` writes the result as JSON. The key `steps` lists instructions in words,
        and the other keys hold the tables that these refer to.

        Raises
        ------
        UnswayedError
            By default, since the guarantee of an exported model depends on an exact description.
        """
        raise UnswayedError(
            f"The naming rule {quote(self.name)} has no description for other programs, so a "
            "model that uses it cannot be exported. Give the rule an `as_data` method."
        )

    # The members below are derived from the declarations above. The proofs call them.

    @property
    def confines_swaps(self) -> bool:
        """Whether a swap may lead only to names that the model knows or that the threat lists."""
        return not self.reaches_unseen_names

    def refines(self, other: "NamingRule") -> bool:
        """Return whether `other` is known to merge all the names that this rule merges."""
        return other is self or other.name in self.coarser_rules

    def is_unrelated_to(self, other: "NamingRule") -> bool:
        """Return whether neither rule is known to refine the other."""
        return not (self.refines(other) or other.refines(self))

    def can_hide_from(self, other: "NamingRule") -> bool:
        """Return whether this rule may let an attacker give any name a new stem under `other`.

        If so, a proof about a model that normalises by `other` cannot rely on a feature staying
        set, unless its name starts with `@`. Unrelated rules get this answer even if swaps are
        confined, because an added name may have any spelling, and nothing tells us which stems of
        `other` those spellings have.
        """
        if self.refines(other):
            return False
        return self.reaches_unseen_names or self.is_unrelated_to(other)


NAMING_RULES = Registry[NamingRule]("naming rule", "unswayed.threats.naming")
