"""A threat's rules in the form of a successor function, from which a relation graph is built."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, product

from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.threats.rewriting import Rewriter
from unswayed.util.text import format_list

Sample = frozenset[str]


class ThreatSuccessors:
    """The single steps that a threat allows between the subsets of a few names.

    A swap is broken into small steps, which keeps the number of edges low: one name of a swap group
    may be added or removed as long as the sample has another name of that group.

    Parameters
    ----------
    threat : Threat
        A discrete threat without budgets.
    names : sequence of str
        All the names that a sample can have. They must include whatever the rewrites add.
    rewrite_indices : sequence of int, optional
        The indices in `threat.rewrite` of the rewrites to use. The default is all of them.
    """

    def __init__(
        self, threat: Threat, names: Sequence[str], rewrite_indices: Sequence[int] | None = None
    ) -> None:
        if any(rule and rule.budget is not None for rule in (threat.add, threat.remove)):
            raise UnswayedError(
                "A threat with a budget has no relation graph, because the steps that it allows "
                "depend on the steps taken before. Leave out the budget, or use `audit`."
            )
        self._threat = threat
        self._names = names
        self._names_by_group = defaultdict[str, set[str]](set)
        for name in names:
            self._names_by_group[threat.normal_form(name)].add(name)

        if rewrite_indices is None:
            rewrite_indices = range(len(threat.rewrite))
        spelling = Rewriter(threat, known=names, numbers=()).spelling
        self._target_names = {
            index: set(map(spelling, threat.rewrite[index].target)) for index in rewrite_indices
        }
        missing = sorted(set().union(*self._target_names.values()).difference(names))
        if missing:
            raise UnswayedError(
                f"A rewrite leads to {format_list(missing)}, which is not in `names`. Add it there."
            )

    def __call__(self, sample: Sample) -> Iterator[Sample]:
        """Yield the samples that are one step away."""
        threat = self._threat
        for name in self._names:
            can_change = threat.can_remove if name in sample else threat.can_add
            aliases = self._names_by_group[threat.normal_form(name)] - {name}
            if can_change(name) or sample & aliases:
                yield sample ^ {name}
        for index in self._target_names:
            yield from self.apply_rewrite(sample, index)

    def apply_rewrite(self, sample: Sample, index: int) -> Iterator[Sample]:
        """Yield the results of one rewrite, or nothing if it does not apply to the sample.

        There can be several results, because each `from` group with a second spelling may stay set.
        """
        source, _ = self._threat.rewritten_groups[index]
        if not all(sample & self._names_by_group[group] for group in source):
            return
        keepable = list(filter(self._threat.has_second_spelling, source))
        for mask in product((0, 1), repeat=len(keepable)):
            cleared_groups = source.difference(compress(keepable, mask))
            cleared_names = (self._names_by_group[group] for group in cleared_groups)
            yield sample.difference(*cleared_names) | self._target_names[index]
