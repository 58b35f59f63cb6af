"""A small set of images, and attacks that are short enough for tests."""

import numpy as np

from support.balls import bar_images
from support.methods import replace_lp_attacks
from unswayed.attacks import LBFGS, AutoPGD, CarliniWagner, DeepFool, Square
from unswayed.experiments.images import compare

X, Y = bar_images(240)
# The first two class names test that HTML and terminal codes are escaped.
NAMES = np.array(["<b>cat</b>", "dog\x1b[2J", "emu"])


def shorten_attacks(monkeypatch):
    """Replace the attacks of audits and of comparisons by versions with only a few steps."""
    replace_lp_attacks(
        monkeypatch, {"Auto-PGD": AutoPGD(10), "Square": Square(10)}, keep_others=False
    )
    short = {"DeepFool": DeepFool(3), "L-BFGS": LBFGS(3, 1), "CW": CarliniWagner(3, rounds=1)}
    monkeypatch.setattr(
        compare, "ATTACKS", compare.ATTACKS | {n: lambda _, a=a: a for n, a in short.items()}
    )


def save_bars(folder):
    """Save the images, with a test set, as an .npz file in `folder`, and return its path."""
    path = folder / "bars.npz"
    x_test, y_test = bar_images(30, seed=1)
    np.savez(path, x_train=X, y_train=NAMES[Y], x_test=x_test, y_test=NAMES[y_test])
    return path
