"""The audit beside its peers: a solver on every row, and each attack of the package.

python benchmarks/audit.py trees TABLE
python benchmarks/audit.py networks TABLE THREAT
"""

import sys
import time

import lightgbm
import numpy as np

import unswayed
from unswayed.adapters.dispatch import ModelOptions, adapt
from unswayed.perturbations.compile import over_approximation
from unswayed.training import splits
from unswayed.verifiers.milp import solve

SAMPLE, SEEDS = 20, 3


def trees(table):
    split = splits.by_normal_form(table, unswayed.Threat.load("add"), 0)
    model, test = lightgbm.LGBMClassifier(verbose=-1).fit(split.train.X, split.train.y), split.test
    ours = peer = 0
    for budget in 1, 2, 5, None:
        threat = unswayed.Threat.load({"add": {"budget": budget}})
        start = time.perf_counter()
        report = unswayed.audit(model, test, threat=threat)
        seconds = time.perf_counter() - start
        caught = [i for i, row in enumerate(report.rows) if row.label and row.status != "missed"]
        a_row = solver_seconds(model, test, threat, caught, report)
        ours, peer = ours + seconds, peer + a_row * len(caught)
        print(
            f"budget {budget}: {report.robust_fnr}, {report.counts['unknown']} of {len(caught)} "
            f"unknown, {seconds:.1f} s; the solver takes {a_row:.3f} s a row"
        )
    print(f"audit {ours:.1f} s, solver on every row {peer:.0f} s: {peer / ours:.1f} times")


def solver_seconds(model, test, threat, caught, report):
    """Time the audit's own MILP on a sample of rows. It too stops at the first clear evasion."""
    target, _ = adapt(model, test, None, threat, ModelOptions())
    sets = over_approximation(target.encoder, threat, test)
    start = time.perf_counter()
    for row in np.random.default_rng(0).choice(caught, SAMPLE, replace=False):
        reachable = sets.select(np.array([row]))
        answer = solve(target.submodels, reachable, target.margin, np.inf)
        assert (answer.lower_bound > target.margin) == (report.rows[row].status == "proved")
    return (time.perf_counter() - start) / SAMPLE


def networks(table, threat):
    from unswayed import attacks
    from unswayed.models.mlp import MLP

    threat, figures = unswayed.Threat.load(threat), []
    for seed in range(SEEDS):
        split = splits.balanced(table, threat, seed)
        detector = unswayed.Detector(threat, method="unified", random_state=seed)
        model = detector.fit(split.train, validation=split.validation)._fitted().model
        module, names = MLP.from_network(model.free.model), model.features
        X, y = model.encode(split.test), split.test.y
        start = time.perf_counter()
        report = unswayed.audit(module, X, y, threat, feature_names=names)
        print(f"seed {seed}: {report.robust_fnr} in {time.perf_counter() - start:.1f} s")
        figures.append(report.robust_fnr.lower)
        lost = np.array([row.status in ("missed", "evaded") for row in report.rows])
        for name in "BCA", "BGA", "DFGSM", "GreedyByGrad", "GreedyByGroup", "Meta", "RFGSM":
            result = getattr(attacks, name)()(module, X, y, threat, names)
            through = (result.scores.numpy() <= 0) & (y == 1)
            alone = np.sum(through & ~lost)
            print(f"  {name:<14}{through.sum() / y.sum():6.1%}, {alone} rows beyond the audit")
    print(f"mean robust FNR at least {np.mean(figures):.1%}")


if __name__ == "__main__":
    benchmarks = {("trees", 3): trees, ("networks", 4): networks}
    if (benchmark := benchmarks.get(("".join(sys.argv[1:2]), len(sys.argv)))) is None:
        sys.exit(__doc__)
    benchmark(unswayed.read_table(sys.argv[2]), *sys.argv[3:])
