"""Run the differential test of `audit` in `tests/support/differential.py` on many random models.

python fuzz/audits.py MODELS [FIRST_SEED]

For each seed, one model on 0/1 features is audited ten times, and one on numbers and categories
four times. Add any seed that fails to `tests/auditing/test_differential.py`.
"""

import sys
from collections import Counter
from pathlib import Path

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.differential import check_seed
from support.differential_values import check_value_seed

if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    count, first_seed = map(int, [*sys.argv[1:], "0"][:2])
    totals = Counter()
    for seed in tqdm(range(first_seed, first_seed + count), unit=" models", mininterval=10):
        try:
            totals += check_seed(seed) + check_value_seed(seed)
        except Exception as error:
            totals["failed seeds"] += 1
            print(f"Seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(totals))
    sys.exit(totals["failed seeds"] > 0)
