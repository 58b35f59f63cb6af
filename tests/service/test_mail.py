"""Tests that mail and texts get the command's verdicts from a service, a scanner and a pipe."""

import io
import json
import sys
from pathlib import Path

import msgspec
import pytest
from support.mail import labelled_texts, mbox_of, message, part
from support.service import ROWS, running_service

from unswayed import Detector, Scanner, read_table

RECORDS = [{"label": label, "body": text} for text, label in labelled_texts(240)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
MESSAGES = [message(part(record["body"].upper()), "Hello") for record in RECORDS[:6]]
FILES = {"a.eml": MESSAGES[0], "b": MESSAGES[1], "c": mbox_of(MESSAGES)}


@pytest.fixture(scope="module")
def mail_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mail")
    (folder / "texts.jsonl").write_text(LINES)
    table = read_table(folder / "texts.jsonl", text_column="body")
    Detector("text:2", fpr=0.1, free_share=0).fit(table).save(folder / "m.unswayed")
    return folder / "m.unswayed"


def test_a_service_and_a_scanner_agree_with_the_command(run, mail_model):
    for name, content in (FILES | {"rows.jsonl": LINES.encode()}).items():
        Path(name).write_bytes(content)
    paths = [*FILES, "rows.jsonl"]
    expected = run("scan", mail_model, *paths, "--text-column", "body", "--json").lines
    assert {verdict["verdict"] for verdict in expected} == {"malicious", "benign"}

    with running_service(mail_model, "--text-column", "body") as service:
        answers = [service.scan(content, name) for name, content in FILES.items()]
        answers.append(service.scan(LINES, "rows.jsonl", ROWS))
    assert [verdict for answer in answers for verdict in answer.json()] == expected

    with Scanner(mail_model, text_column="body") as scanner:
        assert msgspec.to_builtins(scanner.scan_paths(paths)) == expected
        scores = [verdict.score for verdict in scanner.scan_rows(RECORDS)]
    assert scores == [verdict["score"] for verdict in expected[-len(RECORDS) :]]


@pytest.mark.parametrize("name", ["b", "c"])
def test_piped_mail_is_not_taken_for_a_table(run, mail_model, monkeypatch, name):
    Path("stdin").write_bytes(FILES[name])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    result = run("scan", mail_model, "-", "--json")
    assert (result.status, result.out) == (0, run("scan", mail_model, "stdin", "--json").out)
