"""Small grids of mixed samples, and everything that a threat lets an attacker reach on them.

The meaning of a threat is restated here from docs/threats.md, one feature at a time, and shares no
code with `threats/ranges.py`. All data is synthetic.
"""

import random
from itertools import product
from math import inf

from unswayed.models.conditions import Condition, ValueInputs
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.flat_trees import LEAF
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.domains import BINARY_WITH_GAPS, NUMERIC, Domain

NUMBERS = [-2, -1, -0.5, 0, 1, 1.5, 2, 3]
GRID = {
    "a": [0, 1],
    "b": [0, 1],
    "gap": [0, 1, None],
    "kind": [0, "x", "y", "unseen", None],
    "m": [*NUMBERS, None],
    "n": [*NUMBERS, None],
}
DOMAINS = {
    "gap": BINARY_WITH_GAPS,
    "kind": Domain("categorical", ("x", "y")),
    "m": NUMERIC,
    "n": NUMERIC,
}
ROWS = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]


def random_rules(rng):
    """Draw a threat, as the mapping that a threat file holds."""
    rules = {}
    for key in "add", "remove":
        if rng.random() < 0.7:
            rules[key] = {"features": rng.sample(list(GRID), rng.randint(1, 6))}
            if rng.random() < 0.7:
                rules[key]["budget"] = rng.choice([0, 1, 1, 2])
    rules["change"] = [
        {
            "features": rng.sample(["kind", "m", "n"], rng.randint(1, 2)),
            "up": rng.choice([0, 0.5, 1, inf]),
            "down": rng.choice([0, 0.5, 1, inf]),
            "range": rng.choice([[-inf, inf], [0, inf], [-1, 1.5]]),
            "integer": rng.random() < 0.3,
        }
        for _ in range(rng.choice([0, 1, 1, 2]))
    ]
    return rules


def random_detector(rng, rules, max_trees=5, depth=3):
    """Build a detector from arbitrary trees, whose thresholds are values of the grid."""
    conditions = [
        Condition("gap", "at least", 1, rng.random() < 0.5),
        Condition("kind", "missing", if_missing=True),
        *(Condition("kind", "category", code) for code in (0, 1, 2)),
        *(
            Condition(name, "at least", number, rng.random() < 0.5)
            for name in "mn"
            for number in rng.sample(NUMBERS[1:], 4)
        ),
    ]
    n_inputs = 2 + len(conditions)

    def nodes(inputs, depth):
        if not depth or rng.random() < 0.15:
            return [LEAF]
        chosen = rng.choice(inputs[:2] if rng.random() < 0.2 else inputs)
        rest = [other for other in inputs if other != chosen]
        return [chosen, *nodes(rest, depth - 1), *nodes(rest, depth - 1)]

    def submodel(n_trees, threshold):
        shapes = [nodes(list(range(n_inputs)), depth) for _ in range(n_trees)]
        trees = [Tree(each, [rng.gauss(0, 1) for _ in range(each.count(LEAF))]) for each in shapes]
        return Submodel(TreeEnsemble(trees, n_inputs), threshold)

    core, free = submodel(rng.randint(1, max_trees), -1.0), submodel(2, 2.0)
    names, values = list(GRID), ValueInputs(DOMAINS, conditions)
    return DetectorModel("certified", Threat.load(rules), names, names, core, free, values)


def _ways(rules, name, old):
    """Return the ways to each value of one feature: "free", "add" or "remove"."""
    ways = {old: {"free"}}
    changes = [change for change in rules.get("change", []) if name in change["features"]]
    if name == "kind":
        return {new: {"free"} for new in GRID[name] if new is not None} | ways if changes else ways
    numbers = [number for number in GRID[name] if number is not None]

    def allows(change, new):
        low, high = change["range"]
        is_near = old is None or old - change["down"] <= new <= old + change["up"]
        return is_near and low <= new <= high and not (change["integer"] and new % 1)

    for new in numbers:
        found = ways.setdefault(new, set())
        if any(allows(change, new) for change in changes):
            found.add("free")
        for key in "add", "remove":
            if name in rules.get(key, {"features": []})["features"]:
                if key == "add":
                    is_allowed = old is None or new > old
                else:
                    is_allowed = old is None or min(old, 0) <= new <= max(old, 0)
                if is_allowed:
                    found.add(key if "budget" in rules[key] else "free")
    return {new: {"free"} if "free" in found else found for new, found in ways.items() if found}


def reachable(rules, row):
    """Yield each reachable row's values, with the budgeted additions and removals that it takes.

    The budgets themselves are not applied.
    """
    options = [
        [(new, way) for new, ways in _ways(rules, name, row[name]).items() for way in ways]
        for name in GRID
    ]
    for choice in product(*options):
        values, ways = zip(*choice, strict=True)
        yield values, ways.count("add"), ways.count("remove")


def labelled_rows(count, seed):
    """Draw rows from the grid, with noisy labels that are not monotone in `m`."""
    rng = random.Random(seed)
    rows = rng.choices(ROWS, k=count)
    scores = [
        2 * row["a"] - 1.5 * row["b"] + (row["gap"] or 0) + 2 * (row["kind"] == "x")
        + abs(row["m"] or 0) + 1.5 * (row["n"] or 0)
        for row in rows
    ]  # fmt: skip
    return rows, [int(score + rng.gauss(0, 0.5) > 2.8) for score in scores]
