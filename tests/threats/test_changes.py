"""`[[change]]` rules, presets with a budget, and the ranges that they give to numbers."""

import pickle
import random
from math import inf

import msgspec
import numpy as np
import pytest
from support import value_oracle
from support.differential_values import random_threat

from unswayed import Threat, UnswayedError
from unswayed.threats.domains import NUMERIC
from unswayed.threats.ranges import numeric_ranges
from unswayed.threats.value_witnesses import allows_values

NAMES = ["a", "b", "c", "d"]
VALUES = [-3, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7]


@pytest.mark.parametrize("preset", ["add", "windows-api", "windows-api-paper"])
def test_a_budget_after_a_preset_limits_only_its_additions(preset):
    plain, limited = Threat.load(preset), Threat.load(f"{preset.upper()}: 20")
    assert limited == msgspec.structs.replace(plain, add=Threat.load({"add": {"budget": 20}}).add)


@pytest.mark.parametrize("text", ["add:", "add:-1", "add:1.5", "add:many", "add:" + "9" * 30])
def test_a_budget_must_be_a_count(text):
    with pytest.raises(UnswayedError, match="as in add:20"):
        Threat.load(text)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[[change]]\nup = -1", "must be 0 or more"),
        ("[[change]]\ndown = nan", "must be 0 or more"),
        ("[[change]]\nrange = [2, 1]", "increasing order"),
        ("[[change]]\nbudget = 1", "unknown key `budget`"),
        ("[change]\nup = 1", r"\[\[change\]\], in double brackets"),
        ("[[change]]\nup = 1\n[ball]\nnorm = 'linf'\nradius = 1", "cannot be mixed"),
    ],
)
def test_a_faulty_rule_is_explained(table, cause, tmp_path):
    (tmp_path / "t.toml").write_text(table)
    with pytest.raises(UnswayedError, match=cause):
        Threat.load(tmp_path / "t.toml")


def test_infinities_survive_json_and_pickles():
    threat = Threat.load({"change": [{"features": ["S*"], "up": inf, "range": [0, inf]}]})
    assert msgspec.json.decode(msgspec.json.encode(threat), type=Threat) == threat
    assert pickle.loads(pickle.dumps(threat)) == threat
    assert threat.describe() == "An attacker may change 'S*' (up without limit, within 0 to inf)."


@pytest.mark.parametrize("seed", range(40))
def test_the_ranges_and_the_witness_check_agree_with_the_oracle(seed):
    document = random_threat(random.Random(seed), NAMES)
    threat = Threat.load(document)
    olds = [*VALUES, None]
    ranges = numeric_ranges(threat, NAMES, np.array([[old] * 4 for old in olds], float))
    by_way = {"free": ranges.free, "add": ranges.by_addition, "remove": ranges.by_removal}
    for (row, old), (column, name) in ((r, c) for r in enumerate(olds) for c in enumerate(NAMES)):
        for new in set(VALUES) - {old}:
            expected = value_oracle.ways_to(document, "numeric", name, old, new)
            found = {
                way
                for way, (low, high) in by_way.items()
                if low[row, column] <= new <= high[row, column]
            }
            if ranges.is_integer[column] and new % 1:
                found.discard("free")
            assert found == expected, (name, old, new)
            assert allows_values(threat, {name: NUMERIC}, {name: (old, new)}) == bool(expected)


def test_numbers_and_names_share_a_budget():
    threat = Threat.load({"add": {"budget": 2}, "remove": {"budget": 1}})
    domains = dict.fromkeys(NAMES, NUMERIC)
    rises, towards_zero = {"a": (1, 2), "b": (1, 9)}, {"c": (-2, -1)}
    assert allows_values(threat, domains, rises | towards_zero)
    assert not allows_values(threat, domains, rises, n_added=1)
    assert not allows_values(threat, domains, rises | towards_zero, n_removed=1)
    assert not allows_values(threat, domains, {"a": (1, None)})
