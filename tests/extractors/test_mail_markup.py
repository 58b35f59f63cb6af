"""HTML in mail: markup may neither hide a word, nor add one that the page does not have."""

from itertools import product

import pytest
from support.mail import html, message

from unswayed.extractors.mail import MAIL
from unswayed.extractors.mail_parser import markup


def read(page):
    extraction = MAIL.extract(message(html(page)))
    return set(extraction.features), extraction.unreadable_unless_flagged


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("free <span hidden>lunch</span> money", "free lunch money"),
        ("<span style='display:none'>lunch</span><p>free", "lunch free"),
        ("free<span style='display:none'> lunch</span>.", "free lunch"),
        ("<div style='font-size:0'> <p style='font-size:14px'>fr<b>ee</b></p> </div>", "free"),
        ("<span style='font:bold 12px/1.5 \"A B\"'>f</span><i style='font-size:90%'>ree", "free"),
        ("fr<span style='x-display:none' title='display:none'>e</span>e", "free"),
        ("fr<span style='display:inline-block'>ee</span>", "free"),
        ("free<span style='DISPLAY: block !important'>money</span>", "free money"),
        ("<a style='padding:0 10px'>free</a><a style='padding:0 10px'>money</a>", "free money"),
        ("fr<a style='padding:0 10px;margin:0 -10px'></a>ee", "free"),
        ("<select><option>free<option>money</select>", "free money"),
        ("<title>free</title>money", "free money"),
        ("<textarea>free <b></textarea>", "free b"),
    ],
)
def test_ordinary_styles_leave_no_doubt(page, words):
    assert read(page) == (set(words.split()), None)


@pytest.mark.parametrize(
    "inserted",
    [
        "<br hidden>",
        "<b hidden> </b>",
        "<b hidden></i> x </b>",
        "<b><span hidden></i> x </span>",
        "<b style='font-size:0'> </b>",
        "<div style='display:inline'></div>",
        "<div style='display:table-cell'></div>",
        "<table align=left></table>",
        "<input type=hidden style='display:block'>",
        "<p popover>x</p>",
        "<svg><section/></svg>",
        *(f"<{tag}>x</{tag}>" for tag in "dialog video audio svg math option rt title".split()),  # noqa: SIM905
        *(
            f'<span style="{style}">x</span>'
            for style in (
                "DISPLAY: none",
                "display:block;display:none",
                "d\\69splay:none",
                "display:/**/none",
                "a:';display:block;';font-size:0",
                "font-size:0.0px",
                "font-size:1e-9px",
                "font-size:calc(0px)",
                "font:bold italic 0/0 a",
                "position:absolute;left:-999px",
                "float:right",
                "mso-hide:all",
            )
        ),
    ],
)
def test_an_element_that_may_be_hidden_keeps_a_word_whole_and_rules_out_benign(inserted):
    words, doubt = read(f"jack{inserted}pot")
    assert words - {"x"} == {"jackpot"}
    assert "some mail programs show" in doubt


@pytest.mark.parametrize(
    "start",
    [
        "<a hidden><a>",
        "<b hidden><i></b>",
        "<div style='font-size:0'><span style='font-size:14px'>",
        "<span style='display:none;display:inline'>",
    ],
)
def test_text_that_only_seems_hidden_is_read_like_any_other(start):
    assert read(f"{start}jack<br hidden>pot")[0] == {"jackpot"}


@pytest.mark.parametrize(
    "page", ["<p><template shadowrootmode=open>free</template>", "<iframe srcdoc=free></iframe>"]
)
def test_a_page_inside_the_page_rules_out_benign(page):
    assert "another page" in read(page)[1]


# Each piece of markup, with what it adds to the text if it is shown, and if it is not.
PIECES = {
    "a": ["a"],
    " ": [" "],
    "\u200b": [""],
    "<br>": [" "],
    "<br hidden>": [" ", ""],
    "<i hidden>b</i>": ["b", ""],
    "<i hidden> c</i>": [" c", ""],
    "<div hidden>d</div>": [" d ", ""],
    "<i hidden>e<b hidden> </b></i>": ["e ", "e", ""],
    "<i style='font-size:0'>g <b style='font-size:9px'>k</b></i>": ["g k", "k"],
}


def test_without_a_doubt_the_words_are_those_of_every_way_to_show_the_page():
    n_clear = 0
    for pieces in product(PIECES, repeat=4):
        page = markup.read_page("<body>" + "".join(pieces))
        if page.doubt is None:
            n_clear += 1
            readings = product(*(PIECES[piece] for piece in pieces))
            shown = {word for reading in readings for word in "".join(reading).split()}
            assert set(page.text.replace("\u200b", "").split()) == shown, pieces
    assert 1000 < n_clear < len(PIECES) ** 4


@pytest.mark.parametrize("attribute", ["id={}", "title='<{}>'"])
def test_unclosed_formatting_is_not_copied_into_each_paragraph(monkeypatch, attribute):
    sizes = []

    def parse(*arguments, real=markup.LexborHTMLParser, **options):
        parser = real(*arguments, **options)
        sizes.append(len(parser.css("*")))
        return parser

    monkeypatch.setattr(markup, "LexborHTMLParser", parse)
    text = "<p>" + "".join(f"<b {attribute.format(n)}>" for n in range(1000)) + "<p>x" * 1000
    page = markup.read_page(text)
    assert (page.text.split(), page.doubt) == (["x"] * 1000, None)
    assert sizes[0] < 2010
    assert "too many formatting tags" in markup.read_page(text + "<i hidden>").doubt
