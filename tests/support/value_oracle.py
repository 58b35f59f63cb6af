"""What a threat on values means, restated without the library, and checked by enumeration.

A sample is a dict from names to values, in which None is missing. An attacker's values are limited
to a grid, so a witness may lie off the grid, but a sample that the grid evades is never proved.
"""

from fnmatch import fnmatchcase
from itertools import product
from math import ceil, floor, inf

import numpy as np


def names_feature(rule, name):
    def any_match(key, default):
        return any(fnmatchcase(name, pattern) for pattern in rule.get(key, default))

    return any_match("features", ["*"]) and not any_match("except", [])


def ways_to(threat, kind, name, old, new):
    """Return which of "free", "add" and "remove" let a feature go from `old` to `new`."""
    changes = [rule for rule in threat.get("change", []) if names_feature(rule, name)]
    if kind == "categorical":
        return {"free"} if changes else set()
    if kind == "binary" and new not in (0, 1):
        return set()
    if "ball" in threat:
        radius = threat["ball"]["radius"]
        low, high = threat["ball"].get("bounds") or (-inf, inf)
        is_near = old is not None and old - radius <= new <= old + radius and low <= new <= high
        return {"free"} if is_near else set()
    spans = {"free": [], "add": [], "remove": []}
    has_fractions = any(not rule.get("integer") for rule in changes)
    for rule in changes:
        low, high = rule.get("range", (-inf, inf))
        if old is not None:
            low, high = max(low, old - rule.get("down", 0)), min(high, old + rule.get("up", 0))
        if rule.get("integer"):
            low, high = (ceil(low) if low > -inf else low), (floor(high) if high < inf else high)
        spans["free"] += [low, high] if low <= high else []
    for verb, end in ("add", inf), ("remove", 0):
        rule = threat.get(verb)
        if rule is not None and names_feature(rule, name) and rule.get("budget") != 0:
            spans[verb if "budget" in rule else "free"] += (
                [-inf, inf] if old is None else [old, end]
            )
            has_fractions |= "budget" not in rule
    ends = {way: span + spans["free"] for way, span in spans.items() if span}
    ways = {way for way, span in ends.items() if min(span) <= new <= max(span)}
    return ways if has_fractions or new == int(new) else ways - {"free"}


def fits_budgets(threat, all_ways):
    if not all(all_ways):
        return False
    paid = [ways for ways in all_ways if "free" not in ways]
    additions, removals = (threat.get(verb, {}).get("budget", 0) for verb in ("add", "remove"))
    return (
        paid.count({"add"}) <= additions
        and paid.count({"remove"}) <= removals
        and len(paid) <= additions + removals
    )


def reachable(threat, domains, sample, grids):
    """Yield every sample on the grids that the threat lets `sample` become, itself among them."""
    options = []
    for name, old in sample.items():
        kind = domains.get(name, "binary")
        grid = grids.get(name, (0, 1) if kind == "binary" else ())
        moves = [(new, ways_to(threat, kind, name, old, new)) for new in grid if new != old]
        options.append([(old, {"free"}), *(move for move in moves if move[1])])
    for choice in product(*options):
        if fits_budgets(threat, [ways for _, ways in choice]):
            yield dict(zip(sample, (value for value, _ in choice), strict=True))


def applied(witness, sample):
    changes = dict.fromkeys(witness.add, 1) | dict.fromkeys(witness.remove, 0) | witness.set
    return sample | changes, list(changes)


def check_report(report, is_malicious, samples, threat, grids):
    """Assert that no status is wrong, and that each witness is allowed, evades and is minimal.

    `is_malicious` takes a list of samples and returns the model's own verdicts. `threat` is a
    mapping without swaps or rewrites, and `grids` lists the values to try for each feature that is
    not 0/1. Returns the counts of the statuses.
    """
    verdicts = is_malicious(samples)
    batches, expectations = [], []
    for row, sample, is_flagged in zip(report.rows, samples, verdicts, strict=True):
        if row.label != 1:
            continue
        assert (row.status == "missed") == (not is_flagged), (row, sample)
        if row.status == "proved":
            versions = list(reachable(threat, report.domains, sample, grids))
            batches += versions
            expectations += [(True, row, sample)] * len(versions)
        elif row.status == "evaded":
            changed, names = applied(row.witness, sample)
            ways = [
                ways_to(threat, report.domains.get(n, "binary"), n, sample[n], changed[n])
                for n in names
            ]
            assert fits_budgets(threat, ways), (row, sample)
            batches += [changed, *(changed | {name: sample[name]} for name in names)]
            expectations += [(False, row, sample), *[(True, row, sample)] * len(names)]
    if batches:
        expected = [verdict for verdict, _, _ in expectations]
        for place in np.flatnonzero(np.asarray(is_malicious(batches)) != expected):
            raise AssertionError((expectations[place], batches[place]))
    return report.counts
