"""Threats with rewrites, and the rows that they reach."""

import numpy as np

from support.zoo import NAMES, SPACE, SWAPS

ROWS = [frozenset(np.array(NAMES)[row > 0].tolist()) for row in SPACE]
NUMBERS = {row: number for number, row in enumerate(ROWS)}


def mixed_threat(rng):
    threat = {"swap": rng.choice([[], SWAPS[:1]])}
    for key in "add", "remove":
        if rng.random() < 0.6:
            threat[key] = {"features": rng.sample(NAMES, rng.choice([1, 3]))}
            threat[key] |= rng.choice([{}, {"budget": 1}, {"budget": 2}])
    sizes = [(rng.choice([1, 1, 2]), rng.choice([0, 1, 1, 2])) for _ in range(rng.randint(1, 5))]
    rules = [{"from": rng.sample(NAMES, a), "to": rng.sample(NAMES, b)} for a, b in sizes]
    return threat | {"rewrite": rules}


def reachable(start, threat):
    """One literal step at a time, without the package."""
    swaps = list(map(frozenset, threat["swap"]))

    def group(name):
        return next((g for g in swaps if name in g), frozenset([name]))

    def movable(key):
        return {n for name in threat.get(key, {}).get("features", ()) for n in group(name)}

    def steps(row, adds, removes):
        for name in movable("add") if adds else ():
            yield row | {name}, adds - (adds < 9), removes
        for name in movable("remove") if removes else ():
            yield row - {name}, adds, removes - (removes < 9)
        for both in filter(row.intersection, swaps):
            yield from ((row - both | set(some), adds, removes) for some in (*both, both))
        for rule in threat["rewrite"]:
            if all(row & group(name) for name in rule["from"]):
                yield row.difference(rule["from"]).union(rule["to"]), adds, removes

    budgets = (threat.get(key, {}).get("budget", 9) for key in ("add", "remove"))  # 9 is none
    seen, pending = set(), [(start, *budgets)]
    while pending:
        if (state := pending.pop()) not in seen:
            seen.add(state)
            pending += steps(*state)
    return {NUMBERS[row] for row, _, _ in seen}
