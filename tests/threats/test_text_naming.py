"""The rule `text`: its stems, and the words that the extractor finds in a respelt text."""

import sys
import unicodedata
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unswayed import Threat, UnswayedError
from unswayed.extractors.mail_parser.words import words_of
from unswayed.threats.naming import naming_rule, text_closure
from unswayed.threats.naming.text_characters import look_alike_pairs, properties_of

RULE = naming_rule("text")
INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\xad\u034f\u202e\ufe0f\u3164\U000e0041\x00\x7f"
# docs/mail.md lists these exceptions.
READ_AS_LETTERS = "\u02db\u037a\ufe31"
STAY_APART = "%\U0001d16d\u0345\u309b\u309c˝ƁƊƤƬƳƓƘƠᎤơ\ufc4b\ufcd2ẚῴ"


def stems(text):
    return {RULE.stem(word) for word in words_of(text)}


def in_contexts(piece):
    """Put a piece inside a word, at both of its ends, and beside the scripts without spaces."""
    return f"q{piece}w {piece}k j{piece} {piece} ก{piece}ข เ{piece}ง 中{piece}文"


def reads_alike(first, second):
    same_stem = RULE.stem(f"q{first}") == RULE.stem(f"q{second}")
    return same_stem and stems(in_contexts(first)) == stems(in_contexts(second))


def respellings(text):
    forms = (unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD"))
    return {text.upper(), text.lower(), text.title(), text.casefold(), *forms}


@cache
def known_characters():
    """Return the characters that both this Python and the pinned data know."""
    everything = map(chr, range(sys.maxunicode + 1))
    assigned = (c for c in everything if unicodedata.category(c) not in ("Cn", "Co", "Cs"))
    return [c for c in assigned if properties_of(c).category != "Zzzz"]


def test_no_case_or_normal_form_of_any_character_changes_the_words():
    changed = {
        character
        for character in known_characters()
        for other in respellings(character) - {character}
        if not reads_alike(character, other)
    }
    assert changed == set(READ_AS_LETTERS)


def test_no_look_alike_changes_the_words():
    pairs = look_alike_pairs()
    assert len(pairs) > 6000
    apart = [pair for pair in pairs if not reads_alike(*pair)]
    assert len(apart) == len(STAY_APART)
    assert all(set(pair) & set(STAY_APART) for pair in apart)


def test_every_format_or_control_character_is_invisible():
    formats = [c for c in known_characters() if unicodedata.category(c) == "Cf"]
    controls = {c for c in map(chr, range(256)) if unicodedata.category(c) == "Cc"} - set("\t\n\r")
    for character in [*formats, *controls, *INVISIBLE]:
        assert words_of(f"mo{character}ney {character}") == {"money"}


def test_the_stem_of_every_character_is_its_own_stem():
    found = [RULE.stem(character) for character in known_characters()]
    assert list(map(RULE.stem, found)) == found


@cache
def look_alikes():
    found = {}
    for pair in look_alike_pairs():
        if not set("".join(pair)) & set(STAY_APART + READ_AS_LETTERS):
            found.setdefault(pair[0], []).append(pair[1])
            found.setdefault(pair[1], []).append(pair[0])
    return found


@given(st.text("abhilmnorsvy01|!$.-' ßΣνηéжกเา中の한", max_size=12), st.randoms())
def test_chains_of_respellings_keep_the_words(text, random):
    respelt = text
    for _ in range(4):
        respelt = "".join(
            random.choice([c, *look_alikes().get(c, ()), c + random.choice(INVISIBLE)])
            for c in random.choice(sorted(respellings(respelt)))
        )
    assert stems(respelt) == stems(text)


@given(st.text(st.characters() | st.sampled_from("@＠rnsofm\u200b")))
def test_a_stem_is_its_own_stem_and_starts_with_an_at_sign_only_if_its_name_does(name):
    stem = RULE.stem(name)
    assert stem
    assert RULE.stem(stem) == stem
    assert stem.startswith("@") == name.startswith("@")
    assert all(RULE.stem(other) == stem for other in RULE.unseen_spellings(stem))


def test_the_ascii_characters_that_merge_are_those_in_the_docs():
    groups = Threat.load("text").by_group("abcdefghijklmnopqrstuvwxyz0123456789|")
    merged = {"".join(sorted(group)) for group in groups.values() if len(group) > 1}
    assert merged == {"06bco", "37e", "5fs", "1il|", "hnv", "rtuyz"}
    assert RULE.stem("rn") == RULE.stem("m") == "m"
    assert RULE.stem("ss") == "o"


@pytest.mark.parametrize(
    ("name", "stem"),
    [("Money", "monet"), ("ⅤІАGRА", "niagta"), ("деньги", "дenotͷ"), ("发票", "发票")],
)
def test_stored_stems_do_not_change(name, stem):
    assert RULE.stem(name) == stem


def test_other_data_on_look_alikes_is_refused(monkeypatch):
    monkeypatch.setattr(text_closure, "look_alike_pairs", lambda: [("a", "q")])
    with pytest.raises(UnswayedError, match="force-reinstall confusable-homoglyphs"):
        text_closure.closure.__wrapped__()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't PAY $5, café!", "don t pay $ 5 café !"),
        ("http://www.example.org/a_b", "http www example org a b"),
        ("免费发票abc", "免 费 发 票 abc"),
        ("เงินฟรี", "เงิ น ฟ รี"),
        ("οδηγός Δύο", "οδηγόσ δύο"),
        ("free丨money 한국abc", "free 丨 money 한국 abc"),
        ("объект", "об ssект"),
        ("Привет МИР", "привет мир"),
        ("x" * 65 + " y", "y"),
        ("mo" + "\u0301" * 500 + "ney", "tnssnet"),
    ],
)
def test_what_a_word_is(text, words):
    assert words_of(text) == set(words.split())


@given(st.text(), st.text(), st.text())
def test_a_word_between_spaces_changes_no_other(before, added, after):
    assert words_of(f"{before} {added} {after}") == words_of(f"{before} {after}") | words_of(added)


@given(st.text())
def test_each_word_is_one_word_when_it_is_added(text):
    for word in words_of(text):
        assert stems(word) == {RULE.stem(word)}


@given(st.lists(st.sampled_from(["免费", "发票", "です", "เงิน", "ฟรี", "ราคา", "ប្រាក់"])), st.data())
def test_adding_a_word_without_spaces_removes_none(words, data):
    place = data.draw(st.integers(0, len(words)))
    added = data.draw(st.sampled_from(["中奖", "ไป", "ลด", "free"]))
    longer = [*words[:place], added, *words[place:]]
    assert words_of("".join(longer)) == words_of("".join(words)) | words_of(added)


@pytest.mark.slow
def test_the_exported_description_gives_the_same_stems():
    data = RULE.as_data()

    def stem(name):
        def replace(character):
            is_known = any(low <= ord(character) <= high for low, high in data["known"])
            return data["characters"].get(character, character if is_known else "\ufffd")

        result = "".join(map(replace, name))
        for pair, letter in data["pairs"].items():
            result = result.replace(pair, letter)
        return "\uff20" + result[1:] if result.startswith("@") else result or "\u200b"

    for name in ["Money", "ⅤІАGRА", "＠a", "\u200c", "\U000f0000a", *known_characters()[::97]]:
        assert name.startswith("@") or stem(name) == RULE.stem(name)
