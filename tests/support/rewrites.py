"""Random threats with rewrites, and a brute-force search for the samples that they can reach.

The features are the ten of `support.zoo`. The search does not use the package, so it can check it.
"""

import numpy as np

from support.zoo import NAMES, SPACE, SWAPS

ROWS = [frozenset(np.array(NAMES)[row > 0].tolist()) for row in SPACE]
NUMBERS = {row: number for number, row in enumerate(ROWS)}

# This stands for a missing budget. It is never counted down.
UNLIMITED = 9


def mixed_threat(rng):
    """Return the keys of a random threat with rewrites, and perhaps other changes too."""
    threat = {"swap": rng.choice([[], SWAPS[:1]])}
    for key in "add", "remove":
        if rng.random() < 0.6:
            threat[key] = {"features": rng.sample(NAMES, rng.choice([1, 3]))}
            threat[key] |= rng.choice([{}, {"budget": 1}, {"budget": 2}])
    sizes = [(rng.choice([1, 1, 2]), rng.choice([0, 1, 1, 2])) for _ in range(rng.randint(1, 5))]
    rules = [{"from": rng.sample(NAMES, a), "to": rng.sample(NAMES, b)} for a, b in sizes]
    return threat | {"rewrite": rules}


def reachable(start, threat):
    """Return the indices in ROWS of the samples that `start` can become, one step at a time."""
    swaps = list(map(frozenset, threat["swap"]))

    def group(name):
        return next((g for g in swaps if name in g), frozenset([name]))

    def changeable(key):
        return {n for name in threat.get(key, {}).get("features", ()) for n in group(name)}

    def spend(budget):
        return budget if budget == UNLIMITED else budget - 1

    def steps(row, adds, removes):
        if adds:
            for name in changeable("add"):
                yield row | {name}, spend(adds), removes
        if removes:
            for name in changeable("remove"):
                yield row - {name}, adds, spend(removes)
        for pair in filter(row.intersection, swaps):
            yield from ((row - pair | set(names), adds, removes) for names in (*pair, pair))
        for rule in threat["rewrite"]:
            if all(row & group(name) for name in rule["from"]):
                yield row.difference(rule["from"]).union(rule["to"]), adds, removes

    budgets = (threat.get(key, {}).get("budget", UNLIMITED) for key in ("add", "remove"))
    seen = set()
    pending = [(start, *budgets)]
    while pending:
        state = pending.pop()
        if state not in seen:
            seen.add(state)
            pending += steps(*state)
    return {NUMBERS[row] for row, _, _ in seen}
