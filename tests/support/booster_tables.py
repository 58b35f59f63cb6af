"""A small synthetic table of numbers and categories, with threats and grids to enumerate them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from support.value_oracle import check_report
from unswayed import audit

_RNG = np.random.default_rng(0)
PACKERS = ["none", "upx", "aspack", "themida", "mpress", "fsg"]
FRAME = pd.DataFrame(
    {
        "packer": _RNG.choice(PACKERS, 400),
        "size": _RNG.choice([-1, 0, 0.1, 0.7, 2, 3.3, np.nan], 400),
        "machine": _RNG.choice([0, 3, 7], 400),
        "count": _RNG.integers(5, size=400),
    }
)
NUMBERS = FRAME[["size", "count"]]
Y = (
    FRAME["size"].fillna(1.5)
    - 0.5 * FRAME["count"]
    + 2 * FRAME["packer"].isin(["none", "themida", "mpress"])
    + (FRAME["machine"] == 3) * np.where(FRAME["count"] > 1, 2, -1)
    > _RNG.normal(0.8, 0.5, 400)
).to_numpy(int)
N_AUDITED = 60

GRIDS = {
    "size": [-2, -1, -0.5, -0.3, 0, 0.05, 0.1, 0.4, 0.7, 1, 1.35, 2, 2.3, 2.65, 3.3, 9],
    "count": [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 9],
    "packer": PACKERS,
    "machine": [0, 3, 7],
}
MOVE_NUMBERS = {
    "change": [
        {"features": ["size"], "down": 1, "range": [-1, 9]},
        {"features": ["count"], "up": 1, "integer": True},
    ]
}
MOVE_PACKER = {"change": [{"features": ["packer"]}]}
MOVE_MACHINE = {"change": [{"features": ["machine"]}]}
ONE_ADDITION = {"add": {"budget": 1}}


def samples_of(frame):
    """Return the audited rows of a frame as the oracle takes them."""
    rows = frame[:N_AUDITED].astype(object)
    return rows.where(rows.notna(), None).to_dict("records")


def frame_of(samples):
    frame = pd.DataFrame(samples)
    return frame.astype({name: float for name in NUMBERS if name in frame})


def checked_audit(model, frame, threat, is_malicious, grids=(), form=None, **options):
    """Audit the first rows of a frame, and check the report against enumeration.

    `is_malicious` takes a frame, and `form` turns one into the X that the audit is given.
    """
    X = frame[:N_AUDITED] if form is None else form(frame[:N_AUDITED])
    report = audit(model, X, Y[:N_AUDITED], threat, feature_names=list(frame), **options)
    samples = samples_of(frame)
    check_report(
        report, lambda rows: is_malicious(frame_of(rows)), samples, threat, GRIDS | dict(grids)
    )
    return report


def is_decided(report):
    """Return whether a report has proofs and witnesses, and leaves nothing unknown."""
    counts = report.counts
    return bool(counts["proved"] and counts["evaded"] and not counts["unknown"])


def statuses(report):
    return [row.status for row in report.rows]


def audit_files(run, model_file, frame, threat, *options):
    """Run the command on the first rows of a frame as a CSV file, and return its JSON report."""
    frame[:N_AUDITED].assign(label=Y[:N_AUDITED]).to_csv("rows.csv", index=False)
    with Path("threat.toml").open("w") as stream:
        for rule in threat["change"]:
            lines = (f"{key} = {json.dumps(value)}" for key, value in rule.items())
            print("[[change]]", *lines, sep="\n", file=stream)
    result = run(
        "audit", model_file, "rows.csv", "--threat", "threat.toml", "--json", "-", *options
    )
    assert result.status == 0, result.err
    return json.loads(result.out)
