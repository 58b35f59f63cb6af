"""Test the MILP verifier on random, badly scaled ReLU networks, against enumeration.

python fuzz/solver.py COUNT [FIRST_SEED]

It prints each seed that gives a false proof. Add those to `tests/verifiers/test_milp.py`.
"""

import sys
from collections import Counter
from pathlib import Path

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.scaled_networks import random_problem

if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    count, first_seed = map(int, [*sys.argv[1:], "0"][:2])
    totals = Counter()
    for seed in tqdm(range(first_seed, first_seed + count), unit=" networks", mininterval=10):
        problem = random_problem(seed)
        for fraction in 0, 1e-3, 0.02, 0.3:
            totals["false claims"] += 1
            if problem.is_proved(fraction):
                totals["false proofs"] += 1
                print(
                    f"False proof: seed {seed}, threshold at {fraction} of the scores' range.",
                    flush=True,
                )
        totals["true claims"] += 1
        totals["true claims proved"] += int(problem.is_proved(-0.1))
    print(dict(totals))
    sys.exit(totals["false proofs"] > 0)
