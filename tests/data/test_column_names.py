"""Tests of the quick test that comes before the search for misspelt names."""

from itertools import product

from unswayed.data.column_names import possibly_similar, similar_names


def test_the_quick_test_keeps_every_name_that_has_a_similar_one():
    parts = ["", "a", "A", "ß", "SS", "_", " ", "\n", "é", "—", "\ud800"]
    names = sorted(set(map("".join, product(parts, repeat=3))))
    for other in names[::37]:
        similar = {name for name in names if similar_names([name], [other])}
        assert similar <= set(possibly_similar(names, [other]))
    assert possibly_similar(["send_sms", "internet"], ["Send-SMS"]) == ["send_sms"]
