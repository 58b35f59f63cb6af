"""A detector as an ONNX graph, and beside it all that turns names into the graph's input."""

from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.destinations import check_output
from unswayed.modelfile import read_model
from unswayed.models.detector_model import DetectorModel
from unswayed.report.json_output import json_document
from unswayed.threats.naming import NAMING_VERSION, naming_rule
from unswayed.util.extras import require
from unswayed.util.files import atomic_write
from unswayed.workflows.info import left_out

_INPUT = (
    "Give each name of a row its stem by `rule`. If `swaps` lists the stem, take its value there. "
    "If the result is in `columns`, set that column of `features` to 1. All others are 0."
)


class NormalForm(msgspec.Struct):
    guarantee: list[str]
    input: str
    naming: str | None
    naming_version: int
    rule: dict[str, Any]
    swaps: dict[str, str]
    columns: list[str]
    table: dict[str, int]
    """The column of each name seen in training, against which to test a port of the rule."""


def export(model: Path, output: Path) -> tuple[Path, list[str]]:
    """The file beside `output`, and what the guarantee now depends on."""
    require("onnx", "ONNX models", "onnx")
    from unswayed.modelfile.graph import onnx_model

    check_output(output, [model])
    check_output(beside := output.with_name(f"{output.stem}.normal-form.json"), [model])
    scorer = read_model(model).model
    terms = _terms(scorer, beside.name)
    graph = onnx_model(scorer, "\n".join(terms)).SerializeToString()
    # Both are whole on the disk before either takes an earlier file's place.
    with atomic_write(beside) as second:
        second.write(json_document(_normal_form(scorer, terms)))
        second.flush()
        with atomic_write(output) as first:
            first.write(graph)
    return beside, terms


def _normal_form(scorer: DetectorModel, terms: list[str]) -> NormalForm:
    sight, view = scorer.encoder, scorer.encoder.canonicalizer
    groups = [view.stems(names[0]) for names in view.swap if names]
    columns = ((name, sight.column_of(name)) for name in sight.vocabulary)
    return NormalForm(
        terms,
        _INPUT,
        view.naming,
        NAMING_VERSION,
        naming_rule(view.naming).as_data(),
        {stem: group[0] for group in {id(g): g for g in groups}.values() for stem in group},
        scorer.features,
        {name: column for name, column in columns if column is not None},
    )


def _terms(scorer: DetectorModel, beside: str) -> list[str]:
    if not scorer.core:
        return [f"The method {scorer.method} certifies nothing. {beside} names the columns."]
    rule = (
        f"applies the rule in {beside} to every name. Its table alone is not enough: an attacker "
        "can swap to a spelling that training never saw"
        if scorer.threat.naming
        else f"maps every name to its column as {beside} says"
    )
    return [
        scorer.threat.describe(),
        "Where `certified` is true, no such change makes the row benign, provided that:",
        f"- your code {rule};",
        "- it gives 0 or 1 for each column, in the order listed there;",
        "- your extractor spells names as in training, and adding one never hides another;",
        "- the graph is run as it is, in float64. Nothing checks its certificate again.",
        "The guarantee leaves out:",
        *(f"- {line}" for line in left_out(scorer)),
    ]
