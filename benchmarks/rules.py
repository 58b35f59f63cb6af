"""`unswayed rules`: its time against one `train`, and how good its suggestions are.

python benchmarks/rules.py speed TABLE
python benchmarks/rules.py suggest TABLE
"""

import json
import random
import sys
import tempfile
from itertools import combinations
from pathlib import Path

from speed import UNSWAYED, in_turn, measure

import unswayed
from unswayed.workflows.rule_analysis.suggestions import suggest_swap_groups


def speed(path):
    """The second threat is synthetic: it pairs names at random, and has every kind of rule."""
    names = unswayed.read_table(path).names
    random.Random(0).shuffle(names)
    pairs = [names[i : i + 2] for i in range(0, len(names) - 1, 2)]
    rewrites = "".join(
        f"[[rewrite]]\nfrom = {json.dumps(a)}\nto = {json.dumps(b)}\n"
        for a, b in zip(pairs[:3], pairs[3:6], strict=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        mixed, model = Path(folder, "t.toml"), Path(folder, "m")
        mixed.write_text(
            f"swap = {json.dumps(pairs)}\n[add]\n"
            f"[remove]\nfeatures = {json.dumps(names[-100:])}\nbudget = 2\n{rewrites}"
        )
        for title, threat in ("add", "add"), (f"{len(pairs):,} groups and more", mixed):
            (ours, _), (peer, _) = in_turn(
                lambda t=threat: measure(UNSWAYED, "rules", path, "--threat", t),
                lambda t=threat: measure(UNSWAYED, "train", path, "--threat", t, "-o", model),
                repeats=1,
            )
            print(f"{title}: rules {ours:.1f} s, train {peer:.1f} s: {ours / peer:.1f} times")


def pairs_in(groups):
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}


def suggestions(path):
    table = unswayed.read_table(path)
    truth = pairs_in(unswayed.Threat.load("windows-api").by_group(table.names).values())
    hidden = [str(n) for n in random.Random(0).sample(range(10**6), len(table.names))]
    for title, names in ("with names", table.names), ("names hidden", hidden):
        real = dict(zip(names, table.names, strict=True))
        found = suggest_swap_groups(
            unswayed.Table(table.X, table.y, names, table.ids), unswayed.Threat(), 0
        )
        pairs = pairs_in([real[name] for name in group.names] for group in found.groups)
        print(f"{title}: {len(pairs & truth)} of {len(pairs)} pairs are true, of {len(truth)}")


if __name__ == "__main__":
    benchmarks = {"speed": speed, "suggest": suggestions}
    if len(sys.argv) != 3 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    benchmarks[sys.argv[1]](sys.argv[2])
