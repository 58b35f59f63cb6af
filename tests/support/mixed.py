"""A small synthetic table of numbers, categories, gaps and 0/1 features, with threats for it."""

import numpy as np
import pandas as pd

PACKERS = ["UPX", "Themida", "none", "MPRESS"]
GRIDS = {
    "count": [-1, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 50],
    "entropy": [-2, -1, -0.5, -0.25, 0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 9],
    "size": [-5, 0, 1, 1.5, 2, 3, 4, 100],
    "packer": [*PACKERS, "never seen"],
}
THREATS = {
    "add": {"add": {}},
    "add one": {"add": {"budget": 1}},
    "add and remove one": {"add": {"budget": 1, "except": ["count"]}, "remove": {"budget": 1}},
    "remove": {"remove": {"features": ["entropy", "size", "signed"]}},
    "bounded": {
        "change": [
            {"features": ["count", "size"], "up": 1, "down": 2, "range": [0, 5], "integer": True},
            {"features": ["entropy"], "up": 0.25, "down": 0.5},
        ]
    },
    "category": {"change": [{"features": ["packer"]}, {"features": ["count"], "up": 1.5}]},
    "shared": {
        "add": {"budget": 1, "features": ["size", "signed", "gui"]},
        "change": [{"features": ["size", "count"], "down": 1, "range": [0, 4], "integer": True}],
    },
    "linf": {"ball": {"norm": "linf", "radius": 0.5, "bounds": None}},
}
LINF_GRIDS = GRIDS | {"signed": [0.5], "gui": [0.5]}


def mixed_frame(n_rows, seed, gaps=True, categories=True):
    """Return a DataFrame and its labels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "count": rng.integers(0, 7, n_rows),
            "entropy": rng.integers(-4, 9, n_rows) / 4,
            "size": rng.integers(0, 5, n_rows).astype(float),
            "packer": rng.choice(PACKERS, n_rows),
            "signed": rng.integers(0, 2, n_rows),
            "gui": rng.integers(0, 2, n_rows),
        }
    )
    score = (
        0.9 * frame["count"]
        + 1.2 * frame.entropy
        - 0.5 * (frame["size"] == 3)
        + 0.3 * frame["size"]
        + 1.2 * frame.packer.isin(PACKERS[:2])
        - 0.8 * frame.signed
        + 0.5 * frame.gui
    )
    y = (score + rng.normal(0, 0.7, n_rows) > 3.8).astype(int).to_numpy()
    if gaps:
        frame.loc[rng.random(n_rows) < 0.15, "size"] = np.nan
    return (frame if categories else frame.drop(columns="packer")), y


def as_samples(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def as_frame(samples, like):
    """Return samples as a DataFrame in which the columns that are categories in `like` are too."""
    frame = pd.DataFrame(samples, columns=like.columns)
    for name, dtype in like.dtypes.items():
        if dtype.kind in "biuf":
            frame[name] = frame[name].astype(dtype if dtype.kind == "f" else float)
        elif dtype.name == "category":
            frame[name] = frame[name].astype("category")
    return frame
