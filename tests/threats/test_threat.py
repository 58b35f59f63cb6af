"""Loading and validating threats, and the warnings about entries that have no effect."""

import copy
import pickle
import warnings

import pytest

from unswayed import Threat, UnswayedError, UnswayedWarning
from unswayed.threats.lint import warn_of_unmatched_entries


def load(tmp_path, text):
    path = tmp_path / "threat.toml"
    path.write_text(text, "utf-8")
    return Threat.load(path)


def test_a_file_with_naming_swaps_additions_and_removals_loads(tmp_path):
    threat = load(
        tmp_path,
        """\ufeffnaming = "windows-api"
        swap = [["sms.send", "sms.sendMultipart"], ["sms.sendMultipart", "SendSmsW"]]
        [add]
        features = ["*"]
        except = ["@signer=*", "WinExec"]
        budget = 20
        [remove]
        features = ["@permission.*"]
        budget = 2
        """,
    )
    assert threat.normal_form("k.dll:SendSmsA") == threat.normal_form("sms.send")
    assert list(map(threat.can_add, ["Sleep", "k.dll:WinExecEx", "@signer=X"])) == [
        True,
        False,
        False,
    ]
    assert list(map(threat.can_remove, ["@permission.SMS", "Sleep"])) == [True, False]
    assert threat.describe() == (
        "An attacker may add any feature except '@signer=*', 'WinExec' (at most 20), and remove "
        "'@permission.*' (at most 2), and swap an API for a twin (windows-api), and swap within "
        "2 listed groups."
    )
    assert copy.deepcopy(threat) == pickle.loads(pickle.dumps(threat)) == threat


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[add]\nbudgte = 2", "unknown key `budgte` - at `add`"),
        ("[Add]", "unknown key `Add`"),
        ("[add]\nswap = [['a', 'b']]", "unknown key `swap`"),
        ("[add]\nbudget = -1", "add.budget"),
        ("[add]\nbudget = true", "add.budget"),
        ("[add]\nfeatures = '*'", "Expected `array`"),
        ("swap = ['a', 'b']", "Expected `array`"),
        ("naming = 'linux'", "value 'linux' - at `naming`. naming is one of 'windows-api-paper', "),
        ("naming = ''", "naming is one of"),
        ("naming = 3", "naming is one of"),
        ("naming = 'windows-api'\nswap = [['@signer', 'Sleep']]", "may not mix"),
        ("[rewrite]\nfrom = ['a']\nto = ['b']", "in double brackets"),
        ("[[rewrite]]\nfrom = []\nto = ['b']", "length >= 1"),
        ("[[rewrite]]\nfrom = ['a']", "missing required field `to`"),
        ("[[rewrite]]\nfrom = ['a*']\nto = ['b']", "is a pattern"),
        ("[[rewrite]]\nfrom = ['a']\nto = ['b']\nbudget = 1", "unknown key `budget`"),
        ("[add", "not valid TOML"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UnswayedError, match=r"threat\.toml") as error:
        load(tmp_path, text)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("linf:", "no valid radius"),
        ("linf:8/0", "no valid radius"),
        ("l2:-1", "number of at least 0"),
        ("l2:nan", "number of at least 0"),
        ("l1:1", "linf or l2"),
        ({"ball": {"norm": "l2", "radius": 1, "bounds": [1, 0]}}, "increasing order"),
        ({"ball": {"norm": "l2", "radius": 1}, "add": {}}, "cannot be mixed"),
        ("windows", "neither a file nor a preset"),
        (3, "neither"),
    ],
)
def test_an_invalid_preset_or_mapping_is_refused(source, cause):
    with pytest.raises(UnswayedError, match=cause):
        Threat.load(source)


@pytest.mark.parametrize(
    ("rule", "name", "addable"),
    [
        ({"features": ["kernel32.dll:*"]}, "user32.dll:MessageBoxW", True),
        ({"features": ["kernel32.dll:*"]}, "mfc42.dll:#825", False),
        ({"features": ["kernel32.dll:Create*"]}, "Sleep", False),
        ({"features": ["ntdll.dll:Rtl*"]}, "HeapAlloc", True),
        ({"features": ["ntdll.dll:Zw*"]}, "NtClose", True),
        ({"features": ["WS2_32.dll:#*"]}, "socket", True),
        ({"features": ["ws2_32.dll:#23"]}, "socket", True),
        ({"features": ["kernel32.dll:SleepEx"]}, "Sleep", True),
        ({"features": ["*W"]}, "kernel32.dll:CreateFileW", False),
        ({"except": ["kernel32.dll:Sleep"]}, "kernel32.dll:Sleep", True),
        ({"except": ["kernel32.dll:*"]}, "kernel32.dll:Sleep", True),
        ({"except": ["SleepEx"]}, "kernel32.dll:Sleep", False),
        ({"except": ["MFC42.dll:*"]}, "mfc42.dll:#825", False),
        ({"budget": 0}, "Sleep", False),
    ],
)
def test_what_an_add_rule_covers_under_a_naming_rule(rule, name, addable):
    assert Threat.load({"naming": "windows-api", "add": rule}).can_add(name) == addable


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        ({"add": {"features": ["Slep*", "*"]}}, r"\[add\], 'Slep\*' matches no feature"),
        ({"remove": {"except": ["@x"]}}, r"\[remove\], '@x' matches no feature"),
        ({"swap": [["a", "b"]]}, "swap list with 'a' matches no feature"),
        ({"naming": "windows-api", "add": {"except": ["k.dll:Sleep"]}}, "does not protect 'Sleep'"),
        ({}, "change nothing"),
    ],
)
def test_entries_without_effect_get_a_warning(threat, message):
    with pytest.warns(UnswayedWarning, match=message):
        warn_of_unmatched_entries(Threat.load(threat), ["k.dll:Sleep"])


def test_effective_entries_get_no_warning():
    threat = Threat.load({"naming": "windows-api", "add": {"except": ["SleepEx", "@*"]}})
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_unmatched_entries(threat, ["k.dll:Sleep", "@signer"])
    assert caught == []
