"""The two Windows naming rules: their normal forms, and what patterns match under them."""

import csv
import gzip
import json
from collections import Counter
from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unswayed import Threat
from unswayed.threats.naming.windows_aliases import ALIASES
from unswayed.threats.naming.windows_api import WindowsApiRule
from unswayed.threats.naming.windows_api_paper import WindowsApiPaperRule
from unswayed.threats.patterns import PatternState, matches

paper = Threat.load("windows-api-paper").normal_form
windows = Threat.load("windows-api").normal_form

FRAGMENTS = "A W Ex Ex2 _s _l _ _o_ K32 Zw Nt wcs @ 4 @4 : # #23 ws2_32.dll: k.dll: fopen _w x \n"
names = st.lists(st.sampled_from(FRAGMENTS.split(" ")), max_size=6).map("".join)


@settings(max_examples=1500)
@given(names)
def test_a_stem_is_its_own_stem_and_the_papers_rule_refines_windows_api(name):
    assert paper(paper(name)) == paper(name)
    assert windows(windows(name)) == windows(name) == windows(paper(name))
    # The shortcut for plain names must give what the full rule does.
    assert windows(name) == WindowsApiPaperRule.stem(WindowsApiRule(), name)


@settings(max_examples=1000)
@given(names, st.sampled_from(["windows-api", "windows-api-paper"]))
@pytest.mark.slow
def test_no_import_becomes_or_matches_protected_evidence(function, naming):
    threat = Threat.load(
        {"naming": naming, "add": {"except": ["@*"]}, "remove": {"features": ["@*"]}}
    )
    name = f"evil.dll:{function}"
    assert not threat.normal_form(name).startswith("@")
    assert threat.can_add(name)
    assert not threat.can_remove(name)
    assert threat.normal_form("@" + function) == "@" + function
    assert not threat.can_add("@" + function)


@pytest.mark.slow
@settings(max_examples=1500)
@given(names, st.data(), st.sampled_from(["windows-api", "windows-api-paper"]))
def test_a_pattern_that_matches_one_spelling_covers_the_whole_group(function, data, naming):
    function = function.replace(":", "")
    start = data.draw(st.integers(0, len(function)))
    end = data.draw(st.integers(start, len(function)))
    pattern = f"ws2_32.dll:{function[:start]}*{function[end:]}"
    threat = Threat.load({"naming": naming, "add": {"features": [pattern]}})
    assert threat.can_add(threat.normal_form(f"ws2_32.dll:{function}"))


@pytest.mark.parametrize("pattern", ["Op*", "*W", "OpenE*", "Openx*", "*n_s*A", "R*", "*ad", "*e"])
@pytest.mark.parametrize("stem", ["Open", "Read", "Reopen"])
def test_a_pattern_with_a_dll_covers_exactly_the_groups_with_a_matching_spelling(pattern, stem):
    suffixes = map("".join, product(["", "A", "W", "Ex", "_s"], repeat=3))
    threat = Threat.load({"naming": "windows-api-paper", "add": {"features": [f"k.dll:{pattern}"]}})
    assert threat.can_add(stem) == any(fnmatchcase(stem + suffix, pattern) for suffix in suffixes)


@given(st.text("ab*?[", max_size=6), st.text("ab?[", max_size=6))
@settings(max_examples=500)
def test_only_the_star_is_special(pattern, text):
    expected = fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))
    assert (
        matches(pattern, text) == PatternState.start(pattern).read_one_of(text).is_match == expected
    )


def test_every_alias_has_its_listed_stem():
    assert all(windows(alias) == windows(stem) == stem for alias, stem in ALIASES.items())


@pytest.mark.parametrize(
    ("left", "right", "merged"),
    [
        ("newlib.dll:CreateFileA", "CreateFile", True),
        ("ntdll.dll:ZwOpenKeyEx", "NtOpenKey", True),
        ("msvcrt.dll:_o__wremove", "remove", True),
        ("msvcrt.dll:_wcsicmp", "_stricmp", True),
        ("WS2_32:#4", "connect", True),
        ("wsock32.dll:#10", "inet_addr", True),
        ("MFC42.DLL:#825", "mfc42.dll:#825", True),
        ("mfc42.dll:#825", "mfc42u.dll:#825", False),
        ("msvcrt.dll:_write", "_rite", False),
        ("msvcrt.dll:atan2", "atan", False),
    ],
)
def test_which_names_windows_api_merges(left, right, merged):
    assert (windows(left) == windows(right)) == merged


def test_the_rules_agree_with_the_published_pairs(shared):
    with (shared / "api-pairs.tsv").open() as lines:
        pairs = list(csv.DictReader(lines, delimiter="\t"))
    assert len(pairs) == 65
    for pair in pairs:
        left, right = pair["left"], pair["right"]
        by_paper = pair["paper_patterns_merge"] == "yes"
        assert (paper(left) == paper(right)) == by_paper, pair
        by_extensions = pair["kind"] in ("missed", "ordinal") and pair["equivalent"] == "yes"
        assert (windows(left) == windows(right)) == (by_paper or by_extensions), pair


@pytest.mark.parametrize(("rule", "groups", "largest"), [(paper, 2730, 22), (windows, 2724, 34)])
def test_the_number_and_size_of_swap_groups_in_the_papers_vocabulary(shared, rule, groups, largest):
    names = json.loads(gzip.decompress((shared / "sleipnir-names.json.gz").read_bytes()))
    sizes = [size for size in Counter(map(rule, names)).values() if size > 1]
    assert (len(sizes), max(sizes)) == (groups, largest)
