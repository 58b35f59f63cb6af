"""Tests that JSON Lines gives the same rows, or the same error, in batches as line by line."""

import gzip
import json
import random
from pathlib import Path

import pytest

from unswayed import UnswayedError
from unswayed.data.context import ReadContext
from unswayed.data.options import ReadOptions
from unswayed.data.parsing import json_lines
from unswayed.data.readers import read_batches, read_rows, read_table
from unswayed.data.row_batch import join_small_batches
from unswayed.data.table import table_from_rows

PATH = Path("rows.jsonl")
PLAIN = '{"id": "a", "label": 1, "features": ["x", "y"]}'
NAMES = ["x", "y", "", "0", "1", "1.0", "0.5", '"', "\\", '\\"', '", "', "]", "\0", "é", "😀", "/"]
ODD_LISTS = [
    "[]", "[ ]", "null", '"x"', "7", '{"x": 1}', '["x", 1]', '[1, "x"]', '["x", null, "y"]',
    '["x", ["y"]]', '["x", []]', '["x", {"y": "z"}]', '["x",]', '["x" "y"]', '["x", "y]',
    '[ "x" ,\t"y" ]', '["x", "x"]', '["0", "1", "0"]', '["\\u0030", "1", "0.0"]', '["0", "1"]',
    '["x", "\\ud800"]', '["x", "\\udc00\\ud800"]', '["x", "\\q"]', '["x", "\x01"]', '["x", NaN]',
    '["x", "\\u0078", "\\/"]', '["x", ' + "[" * 200 + "]" * 200 + "]",
]  # fmt: skip
ODD_LINES = [
    *(f'{{"id": "a", "label": 1, "features": {text}}}' for text in ODD_LISTS),
    " ", "[]", "{}", PLAIN + PLAIN, PLAIN[:-1],
    '{"id": "\\ud800", "label": 1, "features": ["x"]}',
    '{"id": 1e999, "label": 1, "features": ["x"]}',
    '{"id": null, "label": "odd", "features": ["x"]}',
    '{"id": "a", "label": 1, "features": ["x"], "features": ["z"]}',
    '{"id": "a", "label": 1, "features": ["x"], "Features": ["z"]}',
    '{"features": ["x", "y"], "values": {"x": 0, "z": 1, "n": 2.5, "c": "text", "m": null}}',
    '{"features": ["x"], "unreadable": "cut short"}',
    '{"features": ["x", 1], "unreadable": "cut short"}',
    '{"sha256": "ab", "time": 3, "note": "few", "features": ["x"]}',
    '{"sha256": "ab", "label": -1, "imports": {"K.dll": ["Sleep", "ordinal3"]}}',
]  # fmt: skip


@pytest.fixture(autouse=True)
def _small_batches_through_arrow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(json_lines, "_MIN_LINES_FOR_ARROW", 0)
    monkeypatch.setattr(json_lines, "MAX_BATCH_ROWS", 7)
    monkeypatch.setattr("unswayed.data.parsing.name_lists._LISTS_PER_CHUNK", 3)


def rows_from_batches(path, context):
    batches = join_small_batches(read_batches(path, context))
    return [batch.row(index) for batch in batches for index in range(len(batch.rows))]


def outcome(read, path=PATH, **options):
    try:
        return list(read(path, ReadContext(ReadOptions(**options))))
    except UnswayedError as error:
        return str(error)


@pytest.mark.parametrize(
    "options", [{}, {"ignore_columns": ("x",)}, {"id_column": "features"}, {"text_column": "id"}]
)
def test_an_odd_line_has_the_same_outcome(options):
    for line in ODD_LINES:
        for n_before in 1, 7, 9:
            PATH.write_text("\n".join([PLAIN] * n_before + [line, line, PLAIN]), "utf-8")
            assert outcome(rows_from_batches, **options) == outcome(read_rows, **options), line


def test_odd_names_are_read_in_batches_without_a_second_pass(monkeypatch):
    rng = random.Random(0)
    lists = [[*rng.choices(NAMES, k=rng.randrange(5)), "z"][: rng.randrange(9)] for _ in range(500)]
    lists = [names for names in lists if not {"0", "1", "1.0"}.issuperset(names) or not names]
    lines = [json.dumps({"features": names}, ensure_ascii=rng.random() < 0.5) for names in lists]
    PATH.write_text("\n".join(lines), "utf-8")
    expected = table_from_rows(outcome(read_rows))
    monkeypatch.delattr(json_lines.LineParser, "rows")
    assert [row.features for row in outcome(rows_from_batches)] == lists
    table = read_table(PATH)
    assert (table.names, table.ids) == (expected.names, expected.ids)
    assert [table.features(row) for row in range(len(table))] == [sorted({*n}) for n in lists]


def test_a_row_with_too_many_features_is_refused(monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_FEATURES_PER_ROW", 60)
    PATH.write_text(f"{PLAIN}\n" + PLAIN.replace('"y"', ",".join(['""'] * 60)))
    assert "row 2: it has over" in outcome(rows_from_batches)


def test_a_faulty_row_is_reported_before_later_damage_to_the_file():
    noise = random.Random(0).randbytes(200_000).hex()
    path = Path("rows.jsonl.gz")
    path.write_bytes(gzip.compress(f'{PLAIN}\n{{}}\n{{"id": "{noise}"}}\n'.encode())[:-100])
    assert "row 2" in outcome(read_rows, path)
    assert outcome(rows_from_batches, path) == outcome(read_rows, path)
