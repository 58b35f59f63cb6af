"""The recipe for adding a model adapter, followed in one file with a toy library.

The toy is a scorecard: a list of rules, each of which gives points to a sample that has all of the
rule's features. Everything that the adapter needs comes from the public `unswayed.adapters`.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from support.conversions import ALL_MALICIOUS, ONE_ADDITION, ROWS, audit_file, true_statuses
from support.zoo import NAMES, SPACE

from unswayed import UnswayedError, UnswayedWarning, audit
from unswayed.adapters import (
    LEAF,
    ModelAdapter,
    ModelDescription,
    Tree,
    TreeEnsemble,
    register_adapter,
    unregister_adapter,
)

MAGIC = b"SCORECARD\n"


@dataclass
class Scorecard:
    feature_names: list[str]
    rules: list[tuple[list[int], float]]
    """For each rule, its columns and its points."""
    limit: float

    def points(self, rows):
        return sum(points * rows[:, columns].all(axis=1) for columns, points in self.rules)

    def predict(self, rows):
        return np.where(self.points(rows) > self.limit, "block", "allow")

    def save(self, path):
        Path(path).write_bytes(MAGIC + json.dumps(vars(self)).encode())


class ScorecardAdapter(ModelAdapter):
    name = "scorecard"
    file_format = "Scorecard"

    def matches(self, model):
        return type(model) is Scorecard

    def load(self, path, header):
        if not header.startswith(MAGIC):
            return None
        return Scorecard(**json.loads(path.read_bytes().removeprefix(MAGIC)))

    def wrap(self, model, context):
        n_features = context.n_features
        return ModelDescription(
            score=lambda X: model.points(X.toarray()),
            threshold=model.limit,
            predict=lambda X: model.predict(X.toarray()) == "block",
            to_ir=lambda: TreeEnsemble([rule_as_tree(*rule) for rule in model.rules], n_features),
        )


def rule_as_tree(columns, points):
    """Return a chain of splits, in which each absent feature leads to a leaf of 0."""
    nodes = [node for column in columns for node in (column, LEAF)]
    return Tree(nodes=[*nodes, LEAF], leaves=[0.0] * len(columns) + [points])


RULES = [([0], 2), ([1], 1), ([2, 3], 2), ([4], 1), ([5, 6], -2), ([7], -1), ([0, 8, 9], -3)]
MODEL = Scorecard(NAMES, RULES, limit=0.5)
EXPECTED = true_statuses(MODEL.predict(SPACE) == "block")

# Every proof below must then come from the converted model.
pytestmark = pytest.mark.usefixtures("without_enumeration")


@pytest.fixture(autouse=True)
def _registered():
    register_adapter(ScorecardAdapter)
    yield
    unregister_adapter("scorecard")


def statuses(**options):
    return [row.status for row in audit(MODEL, ROWS, ALL_MALICIOUS, ONE_ADDITION, **options).rows]


def change_description(monkeypatch, **changes):
    """Make the adapter return a description with some fields replaced."""
    wrap = ScorecardAdapter.wrap
    monkeypatch.setattr(ScorecardAdapter, "wrap", lambda *args: replace(wrap(*args), **changes))


def test_an_audit_from_python_agrees_with_enumeration():
    assert set(EXPECTED) == {"missed", "evaded", "proved"}
    assert statuses() == EXPECTED


def test_an_audit_of_the_file_agrees_with_enumeration(run):
    MODEL.save("model")
    assert [row["status"] for row in audit_file(run, "model", ROWS)["rows"]] == EXPECTED


def test_a_json_file_reaches_the_adapter_although_xgboost_also_uses_json(run, monkeypatch):
    Path("model.json").write_text('{"rules": []}')
    monkeypatch.setattr(ScorecardAdapter, "load", lambda *_: MODEL)
    assert [row["status"] for row in audit_file(run, "model.json", ROWS)["rows"]] == EXPECTED


def test_a_damaged_file_is_an_error(run):
    Path("model").write_bytes(MAGIC + b"{")
    result = run("audit", "model", "model", "--threat", "add")
    assert result.status == 2
    assert "Scorecard cannot open this" in result.err


def test_the_users_options_are_honoured_or_refused():
    assert statuses(threshold=1.5) == true_statuses(MODEL.points(SPACE) > 1.5) != EXPECTED
    with pytest.raises(UnswayedError, match="applies_options"):
        statuses(positive=0)


def test_a_wrong_ir_gets_nothing_proved(monkeypatch):
    # Without its negative rules the model could never be evaded.
    trees = [rule_as_tree(columns, points) for columns, points in RULES if points > 0]
    change_description(monkeypatch, to_ir=lambda: TreeEnsemble(trees, len(NAMES)))
    with pytest.warns(UnswayedWarning, match="Nothing is proved"):
        assert statuses() == [status.replace("proved", "unknown") for status in EXPECTED]


def test_a_wrong_threshold_gets_nothing_proved(monkeypatch):
    change_description(monkeypatch, threshold=-1.5)
    with pytest.warns(UnswayedWarning, match="verdicts do not follow"):
        assert "proved" not in statuses()


def test_without_an_ir_the_model_is_a_black_box(monkeypatch):
    change_description(monkeypatch, to_ir=None)
    assert statuses() == [status.replace("proved", "unknown") for status in EXPECTED]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predict": lambda X: MODEL.predict(X.toarray())}, "one Boolean for each sample"),
        ({"score": lambda X: MODEL.points(X.toarray())[:, None]}, "one number for each sample"),
        ({"to_ir": lambda: None}, "must return a TreeEnsemble or a ReLUNetwork"),
        ({"to_ir": lambda: [rule_as_tree([0], 1)]}, "and returned list"),
        ({"to_ir": lambda: TreeEnsemble([], 3)}, "with 3 features, but the audited model has 10"),
        ({"to_ir": TreeEnsemble([], 10)}, "must be a function"),
    ],
)
def test_results_of_the_wrong_type_or_shape_are_refused(changes, message, monkeypatch):
    change_description(monkeypatch, **changes)
    with pytest.raises(UnswayedError, match=message):
        statuses()
