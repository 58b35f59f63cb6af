"""A small relation graph as a picture: steps that cannot be undone lead to the right."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.sparse.csgraph import bellman_ford

from unswayed.errors import UnswayedError
from unswayed.theory.graph import RelationGraph, spelt
from unswayed.threats.explicit import Node
from unswayed.util.arrays import FloatArray
from unswayed.util.text import printable

MAX_DRAWN_NODES = 64
_LONGEST_TITLE = 40
_INCHES_A_LETTER, _INCHES_A_LINE = 0.085, 0.6


def draw(graph: RelationGraph, labels: Mapping[Node, Any]) -> Figure:
    if len(graph.nodes) > MAX_DRAWN_NODES:
        raise UnswayedError(f"Up to {MAX_DRAWN_NODES} nodes are drawn, and {graph} has more.")
    titles = [_title(spelt(node)) for node in graph.nodes]
    places = _places(graph)
    columns, lines = np.ptp(places, axis=0) + 1
    width = 1 + _INCHES_A_LETTER * max(map(len, titles))
    figure = Figure((max(3, width * columns), _INCHES_A_LINE * lines + 0.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(lines - 0.5, -0.5))
    axes.set_axis_off()

    classes = sorted(set(labels.values()), key=str)
    colours = {label: colormaps["Pastel1"](n % 8) for n, label in enumerate(classes)}
    boxes = []
    for node, title, (x, y) in zip(graph.nodes, titles, places, strict=True):
        box = {
            "boxstyle": "round,pad=0.4",
            "facecolor": colours.get(labels.get(node), "white"),
            "linewidth": 2.2 if graph.normal_form(node) == node else 0.6,
        }
        style: dict[str, Any] = {"ha": "center", "va": "center", "bbox": box, "parse_math": False}
        # Arrows can end only at a box that is drawn before them, so a copy covers those that pass.
        boxes.append(axes.text(x, y, title, **style))
        axes.text(x, y, title, zorder=5, **style)
    for before, after in zip(*graph.edges.nonzero(), strict=True):
        is_mutual = bool(graph.edges[after, before])
        if not (is_mutual and before > after):
            across, down = np.abs(places[after] - places[before])
            # A straight arrow would run through the nodes in between.
            bend = 0.6 if across == 0 and down > 1 else 0.2 if across > 1 else 0
            arrow = {
                "arrowstyle": "<|-|>" if is_mutual else "-|>",
                "connectionstyle": f"arc3,rad={bend}",
                "patchA": boxes[before].get_bbox_patch(),
                "patchB": boxes[after].get_bbox_patch(),
                "color": "#555555",
            }
            axes.annotate("", places[after], places[before], arrowprops=arrow, zorder=4)
    if classes:
        keys = [Patch(facecolor=colour, edgecolor="black") for colour in colours.values()]
        names = [_title(f"label {label}").replace("$", r"\$") for label in classes]
        figure.legend(keys, names, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _places(graph: RelationGraph) -> FloatArray:
    """A column for each depth in the condensation, and a band of lines for each weak component."""
    strong = graph.strong_components
    depths = -bellman_ford(-graph.condensation.astype(float)).min(axis=0)[strong]
    places, top = np.zeros((len(strong), 2)), 0
    for component in np.unique(graph.weak_components):
        columns = defaultdict(list)
        for node in sorted(np.flatnonzero(graph.weak_components == component), key=strong.item):
            columns[depths[node]].append(node)
        height = max(map(len, columns.values()))
        for depth, nodes in columns.items():
            places[nodes, 0] = depth
            places[nodes, 1] = top + (height - len(nodes)) / 2 + np.arange(len(nodes))
        top += height
    return places


def _title(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TITLE else text[:_LONGEST_TITLE] + "…")
