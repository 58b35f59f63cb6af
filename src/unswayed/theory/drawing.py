"""The Matplotlib drawing of a small relation graph, for `RelationGraph.draw`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import bellman_ford

from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.util.text import escape_unprintable

_MAX_TEXT_LENGTH = 40
_INCHES_PER_CHARACTER = 0.085
_INCHES_PER_ROW = 0.6
_INCHES_FOR_LEGEND = 0.6
_MIN_WIDTH_INCHES = 3
# The palette's ninth colour is too close to white, which marks a node without a label.
_N_COLOURS = 8
_ARROW_LAYER = 4
_NODE_LAYER = 5


class DrawnNode(NamedTuple):
    """What the drawing shows of one node."""

    text: str
    label: Any
    """The class that decides the node's colour, or None."""
    is_normal_form: bool


def layout(
    *, weak_components: IndexArray, strong_components: IndexArray, condensation: csr_matrix
) -> FloatArray:
    """Return the column and row of each node, as an array of shape (n_nodes, 2).

    A node's column is the length of the longest path to its strongly connected component, so steps
    that cannot be undone lead to the right. Each weakly connected component gets its own rows.
    """
    # In a graph without cycles, the longest paths are the shortest paths under negated weights.
    depths = -bellman_ford(-condensation.astype(float)).min(axis=0)[strong_components]
    positions = np.zeros((len(strong_components), 2))
    first_row = 0
    for component in np.unique(weak_components):
        nodes_by_depth = defaultdict(list)
        members = np.flatnonzero(weak_components == component)
        for node in sorted(members, key=strong_components.item):
            nodes_by_depth[depths[node]].append(node)
        n_rows = max(map(len, nodes_by_depth.values()))
        for depth, nodes in nodes_by_depth.items():
            positions[nodes, 0] = depth
            positions[nodes, 1] = first_row + (n_rows - len(nodes)) / 2 + np.arange(len(nodes))
        first_row += n_rows
    return positions


def draw_graph(
    nodes: Sequence[DrawnNode], positions: FloatArray, edges: csr_matrix, classes: Sequence[Any]
) -> Figure:
    """Draw the nodes at the positions from `layout`, with their edges and a legend of classes."""
    n_columns, n_rows = np.ptp(positions, axis=0) + 1
    column_inches = 1 + _INCHES_PER_CHARACTER * max(len(_shortened(node.text)) for node in nodes)
    size = (
        max(_MIN_WIDTH_INCHES, column_inches * n_columns),
        _INCHES_PER_ROW * n_rows + _INCHES_FOR_LEGEND,
    )
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5))
    axes.set_axis_off()

    palette = colormaps["Pastel1"]
    colours = {label: palette(index % _N_COLOURS) for index, label in enumerate(classes)}
    boxes = _draw_nodes(axes, nodes, positions, colours)
    _draw_edges(axes, edges, positions, boxes)
    if classes:
        handles = [Patch(facecolor=colour, edgecolor="black") for colour in colours.values()]
        # Matplotlib would take text between dollar signs for a formula.
        texts = [_shortened(f"label {label}").replace("$", r"\$") for label in classes]
        figure.legend(handles, texts, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_nodes(
    axes: Axes, nodes: Sequence[DrawnNode], positions: FloatArray, colours: Mapping[Any, Any]
) -> list[Text]:
    """Draw a box for each node, and return the boxes so that arrows can be attached to them."""
    boxes = []
    for node, (x, y) in zip(nodes, positions, strict=True):
        box = {
            "boxstyle": "round,pad=0.4",
            "facecolor": colours.get(node.label, "white"),
            "linewidth": 2.2 if node.is_normal_form else 0.6,
        }
        style: dict[str, Any] = {"ha": "center", "va": "center", "bbox": box, "parse_math": False}
        # An arrow can be attached only to a box that is drawn before it. So each box is drawn a
        # second time on top, where it covers any arrows that pass through it.
        text = _shortened(node.text)
        boxes.append(axes.text(x, y, text, **style))
        axes.text(x, y, text, zorder=_NODE_LAYER, **style)
    return boxes


def _draw_edges(axes: Axes, edges: csr_matrix, positions: FloatArray, boxes: list[Text]) -> None:
    """Draw an arrow for each edge, or a single two-headed arrow for a pair of opposite edges."""
    for source, target in zip(*edges.nonzero(), strict=True):
        is_mutual = bool(edges[target, source])
        if is_mutual and source > target:
            continue
        arrow = {
            "arrowstyle": "<|-|>" if is_mutual else "-|>",
            "connectionstyle": f"arc3,rad={_curvature(positions[source], positions[target])}",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
            "color": "#555555",
        }
        axes.annotate(
            "", positions[target], positions[source], arrowprops=arrow, zorder=_ARROW_LAYER
        )


def _curvature(start: FloatArray, end: FloatArray) -> float:
    """Return how much to bend an arrow so that it avoids the nodes between its two ends."""
    columns_apart, rows_apart = np.abs(end - start)
    if columns_apart == 0 and rows_apart > 1:
        return 0.6
    return 0.2 if columns_apart > 1 else 0


def _shortened(text: str) -> str:
    return escape_unprintable(
        text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…"
    )
