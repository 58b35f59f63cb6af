"""Plots and pictures, to stand inside a page. No name from the data appears in them."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unswayed.results.audit import Step
from unswayed.results.ball import BallWitness
from unswayed.results.comparison import Column, Spread

_GREY, _BLUE, _RED = "#8a919b", "#2166ac", "#b2182b"
_ATTACK_COLOURS = {
    "none": _GREY,
    "rfgsm_k": "#a6cee3",
    "Meta": "#5a9fd0",
    "GreedyByGroup": _BLUE,
    "audit": _RED,
}


def comparison_plot(table: Mapping[str, Column], titles: Mapping[str, str]) -> Markup:
    figure = Figure((7, 1.3 + 0.75 * len(table)), layout="constrained")
    axes = figure.subplots()
    for place, (attack, colour) in enumerate(_ATTACK_COLOURS.items()):
        shown = {i: c.fnr for i, c in enumerate(table.values()) if attack in c.fnr}
        if not shown:
            continue
        at = np.array(list(shown)) + 0.16 * (place - 2)
        means = [fnr[attack].mean for fnr in shown.values()]
        errors = [fnr[attack].sd or 0 for fnr in shown.values()]
        line = {"linewidth": 0.8}
        axes.barh(at, means, 0.15, xerr=errors, color=colour, label=titles[attack], error_kw=line)
        if attack == "audit":
            upper = [fnr["audit_upper"].mean for fnr in shown.values()]
            axes.barh(
                at, upper, 0.15, color=_RED, alpha=0.25, label=titles["audit_upper"], zorder=0
            )
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="Malware missed (FNR)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, axes)


def changes_plot(steps: Sequence[Step], upper: float) -> Markup:
    figure = Figure((5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    last = steps[-1].changes
    changes = [*(step.changes for step in steps), last + max(1, last // 10)]
    lower = [*(step.robust_fnr for step in steps), steps[-1].robust_fnr]
    # Without a change, the rate is known exactly.
    band = [0, 1, *changes[1:]], [lower[0], *lower], [lower[0], *[upper] * len(lower)]
    axes.fill_between(*band, step="post", color=_RED, alpha=0.12, linewidth=0)
    axes.step(changes, lower, where="post", color=_RED, label="at least (witnesses)", clip_on=False)
    axes.plot(changes[:-1], lower[:-1], "o", color=_RED, markersize=3, clip_on=False)
    axes.plot(
        [1, changes[-1]], [upper] * 2, "--", color=_BLUE, label="at most (proofs)", clip_on=False
    )
    axes.set(xlim=(0, changes[-1]), ylim=(0, 1))
    axes.set(xlabel="Changes to a row", ylabel="Malware missed (robust FNR)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, axes)


def sweep_plot(table: Mapping[str, Mapping[str, Spread]]) -> Markup:
    figure = Figure((6.4, 3.4), layout="constrained")
    panels, betas = figure.subplots(1, 2), list(map(float, table))
    curves = ("no attack", "natural accuracy", _BLUE), ("PGD", "robust accuracy (PGD)", _RED)
    for axes, (column, label, colour) in zip(panels, curves, strict=True):
        spreads = [row[column] for row in table.values()]
        means, errors = [s.mean for s in spreads], [s.sd or 0 for s in spreads]
        axes.errorbar(betas, means, errors, color=colour, marker="o", label=label)
        axes.set(xlabel="1/λ")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, *panels)


def picture(witness: BallWitness) -> str:
    """The row and its witness side by side, as the address of a PNG."""
    pair = np.concatenate([witness.original, witness.input], axis=2)
    pair = (pair - pair.min()) / (np.ptp(pair) or 1)
    colours = pair[:3] if len(pair) >= 3 else pair[:1].repeat(3, axis=0)
    content = io.BytesIO()
    imsave(content, colours.transpose(1, 2, 0).copy(), format="png", metadata={"Software": ""})
    return f"data:image/png;base64,{b64encode(content.getvalue()).decode()}"


def _svg(figure: Figure, *panels: Axes) -> Markup:
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    text = io.StringIO()
    nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.hashsalt": "unswayed"}):  # equal results give equal pages
        figure.savefig(text, format="svg", metadata=nothing)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
