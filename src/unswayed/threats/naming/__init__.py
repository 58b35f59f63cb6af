"""Naming rules, which say when two feature names are spellings of the same thing.

A threat's `naming` key selects one rule by name. The attacker may then swap any name for another
that has the same stem under that rule, such as `CreateFileA` for `CreateFileW`.

To add a rule, add one file to this package. It defines a subclass of `NamingRule`, whose docstring
lists what the proofs require of it, and passes an instance to `NAMING_RULES.register`. For a
complete example, see tests/recipes/test_naming_rule.py.
"""

from unswayed.threats.naming.base import NAMING_RULES, NAMING_VERSION, NamingRule, is_exempt_name
from unswayed.threats.naming.exact import EXACT_NAMES

__all__ = ["NAMING_RULES", "NAMING_VERSION", "NamingRule", "is_exempt_name", "naming_rule"]


def naming_rule(name: str | None) -> NamingRule:
    """Return the rule for a threat's `naming` key, where None means that no names are merged.

    Raises KeyError if no rule has this name. A `Threat` checks its key when it is created.
    """
    if name is None:
        return EXACT_NAMES
    rule = NAMING_RULES.get(name)
    if rule is None:
        raise KeyError(name)
    return rule
