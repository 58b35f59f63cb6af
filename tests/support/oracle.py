"""Small random threats, and a brute-force search for every sample that they can reach.

The search applies one change at a time, exactly as the threat states it. Nothing here calls the
package, so it can check the package: swap groups are written out, and rules are expanded by name.
"""

from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations

PAPER_GROUPS = [
    ["k.dll:OpenA", "n.dll:OpenExW"],
    ["n.dll:NtRead"],
    ["n.dll:ZwRead"],
    ["k.dll:Send"],
    ["e.dll:@signer"],
    ["@signer"],
    ["@perm"],
]
NAMES = list(chain(*PAPER_GROUPS))
GROUPS = {
    None: [[name] for name in NAMES],
    "windows-api-paper": PAPER_GROUPS,
    "windows-api": [*PAPER_GROUPS, ["n.dll:NtRead", "n.dll:ZwRead"]],
}
ROWS = [frozenset(row) for size in range(len(NAMES) + 1) for row in combinations(NAMES, size)]
# Under a naming rule, each of these entries without a DLL matches the group of the given name.
BARE = {"OpenW": "k.dll:OpenA", "Op*": "k.dll:OpenA", "Send": "k.dll:Send"}


def merge(lists):
    """Merge the lists that share a name, and return the resulting disjoint groups."""
    groups = []
    for names in map(frozenset, lists):
        touching = [group for group in groups if group & names]
        groups = [group for group in groups if not group & names] + [names.union(*touching)]
    return groups


def random_threat(rng):
    """Return the keys of a random threat with additions, removals, swaps and a naming rule."""
    naming = rng.choice([None, None, "windows-api-paper", "windows-api"])
    swappable = [name for name in NAMES if not (naming and name.startswith("@"))]
    threat = {"swap": [rng.sample(swappable, 2) for _ in range(rng.choice([0, 0, 1, 2]))]}
    if naming:
        threat["naming"] = naming
    entries = [*NAMES, *BARE, "@*"]
    for key, chance, everything in ("add", 0.85, 0.6), ("remove", 0.5, 0.1):
        if rng.random() < chance:
            threat[key] = {
                "features": ["*"] if rng.random() < everything else rng.sample(entries, 3),
                "except": rng.sample(entries, rng.choice([0, 0, 1, 3])),
            }
            if rng.random() < 0.5:
                threat[key]["budget"] = rng.choice([0, 1, 1, 2])
    return threat


def random_mixed_threat(rng):
    """Return a random threat with rewrites. It often has no additions, so rewrites matter more."""
    threat = random_threat(rng)
    if rng.random() < 0.4:
        threat.pop("add", None)
    threat["rewrite"] = [
        {"from": rng.sample(NAMES, rng.choice([1, 1, 2])), "to": rng.sample(NAMES, size)}
        for size in rng.choices([0, 1, 1, 2, 2], k=rng.randint(1, 4))
    ]
    return threat


@dataclass
class Oracle:
    """The samples that a threat can reach from a given one, as `reachable(row)`.

    `known` holds the model's feature names. Swaps under `windows-api-paper` are limited to them.
    """

    threat: dict
    known: frozenset = frozenset(NAMES)

    def __post_init__(self):
        self.naming = self.threat.get("naming")
        self.groups = merge([*GROUPS[self.naming], *self.threat["swap"]])
        self.addable, self.removable = self._movable("add"), self._movable("remove")
        self.reachable = cache(self._reachable)
        self._steps = cache(self._steps)

    def _movable(self, key):
        """Return the names that the rule "add" or "remove" lets an attacker change."""
        rule = self.threat.get(key, {"features": [], "except": []})
        names = set()
        for twins in merge(GROUPS[self.naming]):
            listed = any(self._covers(e, twins) or e in twins for e in rule["features"])
            if listed and not any(self._covers(e, twins) for e in rule["except"]):
                names |= twins
        return {name for group in self.groups if group & names for name in group}

    def _covers(self, entry, twins):
        """Say whether a rule's entry matches `twins`, a group of aliases under the naming rule."""
        evidence = min(twins).startswith("@")
        if entry in ("*", "@*"):
            return entry == "*" or evidence
        if self.naming and not evidence:
            return BARE.get(entry) in twins
        return entry in twins

    def _reachable(self, start):
        budgets = [self.threat.get(key, {}).get("budget") for key in ("add", "remove")]
        seen, newest = set(), {(start, *budgets)}
        while newest:
            seen |= newest
            newest = set().union(*map(self._steps, newest)) - seen
        return {row for row, _, _ in seen}

    def _steps(self, state):
        return {*self._plain_steps(*state), *self._rewrites(*state)}

    def _rewrites(self, row, *budgets):
        """Yield the states after one rewrite. A source group that has an alias may be kept."""
        for rewrite in self.threat.get("rewrite", ()):
            source = [group for group in self.groups if group.intersection(rewrite["from"])]
            spare = [g for g in source if len(g) > 1 or (self.naming and min(g)[0] != "@")]
            for size in range(len(spare) + 1) if all(row & group for group in source) else ():
                for kept in combinations(spare, size):
                    cleared = (group for group in source if group not in kept)
                    yield row.difference(*cleared).union(rewrite["to"]), *budgets

    def _plain_steps(self, row, adds, removes):
        """Yield the states after one addition, removal or swap, with the budgets that remain."""
        if adds != 0:
            yield from ((row | {n}, adds and adds - 1, removes) for n in self.addable - row)
        if removes != 0:
            yield from ((row - {n}, adds, removes and removes - 1) for n in self.removable & row)
        for group in self.groups:
            if len(group) > 1 and row & group:
                targets = group
                if self.naming == "windows-api-paper":
                    targets = group & self.known.union(*self.threat["swap"])
                for size in range(1, len(targets) + 1):
                    for subset in combinations(targets, size):
                        yield row - group | set(subset), adds, removes


def random_rows(rng, names=NAMES, count=300):
    """Return random samples and their labels.

    The labels follow a random rule with interactions, so fitted trees are not monotone by luck.
    """
    weights = {pair: rng.gauss(0, 1) for pair in combinations(names, 2) if rng.random() < 0.3}
    weights |= {(name,): rng.gauss(0.3, 1) for name in names}
    rows = [frozenset(name for name in names if rng.random() < 0.4) for _ in range(count)]
    scores = [sum(w for terms, w in weights.items() if row >= set(terms)) for row in rows]
    scores = [score + rng.gauss(0, 0.3) for score in scores]
    middle = sorted(scores)[count // 2]
    return rows, [int(score > middle) for score in scores]
