"""What rewrites allow, and the checker that replays the steps of a witness.

Each feature name is one letter, so a string such as "ab" serves as a sample.
"""

import pytest

from unswayed import Threat, UnswayedError


def test_a_cycle_of_rewrites_is_not_a_swap():
    threat = Threat.load({"rewrite": [{"from": ["a"], "to": ["b"]}, {"from": ["b"], "to": ["a"]}]})
    assert threat.allows("a", "b")
    assert threat.allows("ab", "a")
    assert not threat.allows("a", "ab")


def step(move, add="", remove="", rewrite=None):
    return {"move": move, "add": list(add), "remove": list(remove), "rewrite": rewrite}


STRICT = {
    "swap": [["s", "t"]],
    "add": {"features": ["b", "x"], "budget": 1},
    "remove": {"features": ["c"]},
    "rewrite": [{"from": ["a", "b"], "to": ["c", "d"]}],
}


def test_the_checker_replays_steps_in_order():
    steps = [step("add", "b"), step("rewrite", "cd", "ab", 1), step("remove", remove="c")]
    assert Threat.load(STRICT).replay("as", [*steps, step("swap", "t", "s")]) == ["d", "t"]


@pytest.mark.parametrize(
    "steps",
    [
        [step("rewrite", "cd", "a", 1)],
        [step("add", "b"), step("rewrite", "cd", "a", 1)],
        [step("add", "b"), step("rewrite", "c", "ab", 1)],
        [step("add", "b"), step("rewrite", "cdx", "ab", 1)],
        [step("add", "b"), step("rewrite", "cd", "abs", 1)],
        [step("add", "b"), step("rewrite", "cd", "ab", 2)],
        [step("add", "b"), step("rewrite", "cd", "ab", 1), step("add", "b")],
        [step("add", "bx")],
        [step("add", "d")],
        [step("add", "b", "a")],
        [step("remove", remove="a")],
        [step("remove", remove="c")],
        [step("swap", "b")],
        [step("swap", remove="s")],
        [{"move": "teleport"}],
    ],
)
def test_the_checker_refuses_a_step_that_the_threat_does_not_allow(steps):
    with pytest.raises(UnswayedError, match="step"):
        Threat.load(STRICT).replay("as", steps)
