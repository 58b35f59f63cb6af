"""The audit checks the outputs `malicious`, `floor` and `certified` of an exported graph."""

import json

import onnx
import pytest
import recorded

from unswayed import audit


def exported_graph(run):
    """Export a model whose lower bounds lie below its scores, so not every verdict is certified."""
    run("export", recorded.RELEASED / "models" / "6-leaning.unswayed", "--onnx", "-o", "m.onnx")
    return onnx.load("m.onnx")


def audit_export(graph):
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    return audit(graph, recorded.ROWS, recorded.LABELS, json.loads(metadata["unswayed.threat"]))


@pytest.mark.parametrize(
    ("output", "source", "fault"),
    [
        (None, None, None),
        ("certified", "score", "`certified` does not say"),
        ("malicious", "floor", "`malicious` does not say"),
        ("floor", None, "`floor` is higher"),
    ],
)
def test_an_exports_floor_and_certificate_are_checked(output, source, fault, run):
    graph = exported_graph(run)
    nodes = {node.output[0]: node for node in graph.graph.node}
    if output:
        nodes[output].input[0] = source or nodes["score"].input[0]
        graph.graph.node.sort(key=lambda node: node.output[0] in ("malicious", "certified"))
    report = audit_export(graph)
    if fault:
        assert fault in report.notes[0]
        assert not report.counts["proved"]
    else:
        assert report.counts["proved"]
        assert not any("not recomputed" in note for note in report.notes)


def test_a_false_certificate_in_a_black_box_export_is_shown_by_a_witness(run):
    graph = exported_graph(run)
    nodes = {node.output[0]: node for node in graph.graph.node}
    nodes["floor"].input[0] = nodes["score"].input[0]
    graph.graph.node[0].input[0] = "same"
    graph.graph.node.insert(0, onnx.helper.make_node("Dropout", ["features"], ["same"]))
    notes = audit_export(graph).notes
    assert "black box" in notes[0]
    assert any("`certified` is wrong" in note for note in notes)
