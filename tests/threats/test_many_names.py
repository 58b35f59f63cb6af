"""Tests that a threat's answers for many names are its answers for each of them."""

import pytest

from unswayed import Threat
from unswayed.threats.many_names import can_add_each, can_remove_each, normal_forms

NAMES = ["k.dll:OpenA", "Open", "WS2_32.dll:#23", "a.dll:#1", "k.dll:@x", "@signer", "", "*", "b"]


@pytest.mark.parametrize("naming", [None, "windows-api", "windows-api-paper"])
@pytest.mark.parametrize("swap", [[], [["Open", "b"]]])
@pytest.mark.parametrize(
    "rule",
    [
        *(None, {}, {"budget": 0}, {"budget": 2}, {"except": ["@*"]}),
        *({"features": entries} for entries in ([], [""], ["O*", "k.*"], ["O*", "k"], ["*n*"])),
        {"features": ["k.*"], "except": ["*A"]},
    ],
)
def test_the_answers_are_those_for_single_names(naming, swap, rule):
    for key in "add", "remove":
        threat = Threat.load({"naming": naming, "swap": swap, key: rule})
        assert normal_forms(threat, NAMES) == list(map(threat.normal_form, NAMES))
        assert can_add_each(threat, NAMES) == list(map(threat.can_add, NAMES))
        assert can_remove_each(threat, NAMES) == list(map(threat.can_remove, NAMES))
