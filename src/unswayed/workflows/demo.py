"""An ordinary and a certified detector, trained on the same rows and audited on others."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from unswayed.auditing.tables import audit_detector_model
from unswayed.data.destinations import check_output
from unswayed.data.readers import read_tables
from unswayed.data.rows import ReadOptions, Row
from unswayed.data.table import Table, rows_of, table_of
from unswayed.errors import UnswayedError
from unswayed.modelfile import write_model
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel, Method
from unswayed.report.audit import robust_fnr_text, witness_text
from unswayed.report.json_output import json_lines, write_json
from unswayed.results.audit import AuditReport
from unswayed.threats import Threat
from unswayed.training.fit import fit_model
from unswayed.training.holdout import labelled_rows, split
from unswayed.util.files import write_lines
from unswayed.util.text import printable
from unswayed.workflows.download import fetch_malbehavd
from unswayed.workflows.synthetic import synthetic_rows

_DETECTORS: dict[str, Method] = {"ordinary": "natural", "certified": "certified"}
_SYNTHETIC_ROWS = 8000


def demo(
    folder: Path,
    data: Path | None,
    download: bool,
    mirror: str | None,
    threat: str | None,
    options: ReadOptions,
    seed: int,
) -> Iterator[str]:
    """Yields the story line by line, as it happens."""
    if (data and download) or (mirror and not download):
        raise UnswayedError("Give either --data, or --download with or without --mirror.")
    rules = Threat.load(threat or ("add" if data else "windows-api")).as_relation()
    folder.mkdir(parents=True, exist_ok=True)
    if download:
        data = fetch_malbehavd(folder, mirror)
    if data:
        for name in "train.jsonl", "test.jsonl":
            check_output(folder / name, [data])
        table, _ = read_tables([data], options)
        yield f"Rows: {printable(str(data))}."
    else:
        table = table_of(synthetic_rows(_SYNTHETIC_ROWS, seed))
        yield "Rows: synthetic, generated from real API names. Try --download for real ones."
    yield from _compare(table, rules, folder, seed)
    model, rows = (shlex.quote(str(folder / name)) for name in ("certified.unswayed", "test.jsonl"))
    yield f"\nThe rows, models and audits are in {folder}. Next:"
    yield f"  unswayed scan {model} {rows} --explain"


def _compare(table: Table, threat: Threat, folder: Path, seed: int) -> Iterator[str]:
    train, test, source = split(labelled_rows(table, "demo"), threat, seed)
    if source != "held out":
        raise UnswayedError("The demo needs several distinct rows of each class.")
    for name, part in ("train", train), ("test", test):
        write_lines(folder / f"{name}.jsonl", [json_lines(list(rows_of(part)))])
    yield threat.describe()
    yield f"Training on {len(train):,} rows, and auditing on {len(test):,} others."

    scorers, reports = {}, {}
    for name, method in _DETECTORS.items():
        model = fit_model(train, None, threat, DetectorConfig(method, seed=seed))
        write_model(model, folder / f"{name}.unswayed")
        scorers[name] = model.model
        reports[name] = audit_detector_model(scorers[name], test, seed)
        write_json(reports[name], folder / f"{name}-audit.json")

    yield f"\n{'detector':<10} {'false alarms':>12} {'missed':>8} {'missed under attack':>21}"
    for name, report in reports.items():
        yield f"{name:<10} {report.fpr:>12.1%} {report.fnr:>8.1%} {robust_fnr_text(report):>21}"
    yield ""
    yield from _one_row(test, scorers, reports)


def _one_row(
    test: Table, scorers: dict[str, DetectorModel], reports: dict[str, AuditReport]
) -> Iterator[str]:
    pairs = zip(reports["ordinary"].rows, reports["certified"].rows, strict=True)
    flips = {
        i: ordinary.witness
        for i, (ordinary, certified) in enumerate(pairs)
        if ordinary.witness and certified.status == "proved"
    }
    if not flips:
        yield "No row here both flips under the ordinary detector and is proved under the other."
        return
    row = min(flips, key=lambda i: len(flips[i].add) + len(flips[i].remove))
    before = test.features(row)
    both = table_of([Row("", features=before), Row("", features=flips[row].applied_to(before))])
    yield f"Take the malicious row {printable(test.ids[row])}, and {witness_text(flips[row])}:"
    outcomes = {"ordinary": "flips to benign", "certified": "proved: no allowed change flips it"}
    for name, scorer in scorers.items():
        old, new = scorer.score(both)
        yield f"  {name:<10} score {old:+.2f} -> {new:+.2f}  {outcomes[name]}"
