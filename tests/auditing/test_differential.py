"""Run the differential test of `audit` on a few seeds. `fuzz/audits.py` runs thousands."""

from collections import Counter

import pytest
from support.differential import FAMILIES, check_seed
from support.differential_values import VALUE_FAMILIES, check_value_seed
from support.seeds import slow_after

from unswayed.auditing.tracker import AuditTracker

SEEDS_THAT_FAILED = 1543, 1798, 1804


@pytest.mark.parametrize(
    "seed", slow_after(len(FAMILIES), [*range(3 * len(FAMILIES)), *SEEDS_THAT_FAILED])
)
def test_no_status_contradicts_the_users_own_predict(seed):
    totals = check_seed(seed)
    assert totals["audits"] > totals["refused"]


def test_the_differential_test_notices_a_false_proof(monkeypatch):
    resolve = AuditTracker.resolve
    monkeypatch.setattr(AuditTracker, "resolve", lambda self, row, _: resolve(self, row, "bound"))
    with pytest.raises(AssertionError, match="False proof"):
        sum(map(check_seed, range(3)), Counter())


@pytest.mark.parametrize("seed", slow_after(len(VALUE_FAMILIES), range(3 * len(VALUE_FAMILIES))))
def test_no_status_on_values_contradicts_the_users_own_predict(seed):
    totals = check_value_seed(seed)
    assert totals["proved"] + totals["evaded"]


def test_the_differential_test_on_values_notices_a_false_proof(monkeypatch):
    resolve = AuditTracker.resolve
    monkeypatch.setattr(AuditTracker, "resolve", lambda self, row, _: resolve(self, row, "bound"))
    with pytest.raises(AssertionError, match="status='proved'"):
        sum(map(check_value_seed, range(2)), Counter())
