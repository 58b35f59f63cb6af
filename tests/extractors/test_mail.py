"""The mail extractor and its containers, on messages in memory."""

import base64
import binascii
import hashlib
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import zip_of
from support.mail import (
    ENVELOPE,
    example_messages,
    html,
    mbox_of,
    message,
    multipart,
    part,
)
from support.pe_fixture import build_pe

from unswayed.data.rows import Row
from unswayed.extractors.base import UnreadableError
from unswayed.extractors.files import SampleFile
from unswayed.extractors.kinds import only_kind
from unswayed.extractors.mail import MAIL
from unswayed.extractors.mail_parser import markup, mime
from unswayed.extractors.reader import SampleReader

PROGRAM = build_pe([("a.dll", ["Sleep"])])
TEXT = "free café money"


def words(data):
    extraction = MAIL.extract(data)
    assert extraction.unreadable_unless_flagged is None
    return set(extraction.features)


def rows(data, name="a.eml", kind=None):
    found = SampleReader(only_kind(kind)).read(SampleFile(name, data))
    return [row for row in found if isinstance(row, Row)]


def test_features_are_the_words_of_subjects_text_parts_and_hosts():
    page = html('<title>top</title><a href="HTTPS://me:pw@Ex%61mple.org:80/path?q">here</a>')
    inner = part(message("forwarded", "inner"), "message/rfc822")
    data = message(multipart(part("plain"), page, inner, part("pixels", "image/gif")), "Outer")
    assert words(b"List-Id: secret\n" + data) == {
        *("outer", "plain", "top", "here", "inner", "forwarded", "link:example", "link:org")
    }


SPELLINGS = {
    "base64": part(TEXT, encoding="base64"),
    "base64 with a comment": part(base64.b64encode(TEXT.encode()), encoding="Base64 (x) "),
    "base64 in pieces": part(b"ZnI=\nZWUgY2Fmw6kgbW9uZXk=", encoding="BASE64"),
    "base64 without padding": part(b"ZnJl!ZSBjYWbDqSBtb25leSA", encoding="BASE64"),
    "quoted-printable": part("fr= \r\n=65e caf=C3=\n=a9 mo=\rney", encoding="quoted-printable"),
    "uuencode": part(
        b"begin 644 a\n" + binascii.b2a_uu(TEXT.encode()) + b"`\nend\n", encoding="x-uuencode"
    ),
    "flowed": part("fr \nee café\nmoney", "text/plain; format=Flowed; delsp=yes"),
    "no charset": part(TEXT, "text/plain"),
    "no charset, one byte": part(b"fr\xadee caf\xe9 money", "text/plain"),
    "unknown charset": part(TEXT, "text/plain; charset=default"),
    "8-bit charset": b"Content-Type: text/plain; charset=utf-8\x99\n\n" + TEXT.encode(),
    "not a charset": part(TEXT, "text/plain; charset=punycode"),
    "control in latin-1": part(b"fr\x81ee caf\xe9 money", "text/plain; charset=ISO-8859-1"),
    **{
        charset: part(TEXT.encode(charset), f'text/plain; charset="{charset}"', "base64")
        for charset in ("latin-1", "cp850", "utf-7", "utf-16", "utf-16be", "gb18030", "mac-roman")
    },
    "no semicolon": part(TEXT, "text/plain charset=x"),
    "empty parameters": part(TEXT, "text/plain" + " ;" * 5000),
    "entities": html("&#102;r&#x65;e caf&eacute;&nbsp;mo&shy;ney"),
    "inline tags": html("f<b>r</b><x-y a='>'>e<wbr>e c<span>af</span>é <i>mon</i><font>ey"),
    "comments": html("fr<!-- a b -->ee ca<!x>f<?y>é mo<!-->ney"),
    "ignored tags": html("fr</div>ee c<td>afé mo<style>p{}</style>n<script>x</script>ey"),
    "blocks": html("free</p>café<table><tr><td>money<td>free</table>money<br>free"),
    "frameset": html(f"<frameset>{TEXT}"),
    "meta charset": part(f"<meta charset='macintosh'>{TEXT}".encode("mac-roman"), "text/html"),
    "false meta charset": part(f"<meta charset=utf-16>{TEXT}", "text/html"),
    "html with a comment": part("fr<b>ee</b> café money", "Text / HTML (x)"),
    "no parts": part(TEXT, "multipart/mixed; boundary=absent"),
    "encoded message": part(message(TEXT), "message/rfc822", "base64"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_no_encoding_or_markup_changes_the_words(name):
    assert words(message(SPELLINGS[name])) == set(TEXT.split())


@pytest.mark.parametrize(
    "subject",
    [
        TEXT.encode(),
        TEXT.encode("latin-1"),
        b"free\n caf\xc3\xa9\r\n\tmoney",
        b"=?utf-8?Q?fr?=\n =?iso-8859-1*fr?q?ee_caf=E9?= mo=?us-ascii?B?bmU?=y",
        b"free =?utf-8?q?caf=C3?= =?UTF-8?b?qQ==?= money",
    ],
)
def test_no_encoding_of_the_subject_changes_the_words(subject):
    assert words(message("", subject)) == set(TEXT.split())


def test_a_word_is_read_both_with_and_without_hidden_text():
    assert words(message(html('fr<b style="DISPLAY: none">x</b>ee'))) == {"free", "frxee"}


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n\n" + data,
        lambda data: ENVELOPE + data,
    ],
)
def test_a_message_is_the_same_however_it_was_saved(save):
    data = message(multipart(html(TEXT), part("more", encoding="base64")), "hello")
    (row,) = rows(save(data), "no-suffix")
    assert (row.id, set(row.features)) == ("no-suffix", words(data))


WORDS = st.lists(st.text(st.characters(categories=["L", "N", "M", "Cf"]), min_size=1), max_size=4)
ENCODERS = st.sampled_from(
    [
        part,
        lambda text: html(f"<p>{text}</p>"),
        lambda text: part(text, encoding="base64"),
        lambda text: part(quopri.encodestring(text.encode()), encoding="quoted-printable"),
        lambda text: part(message(text, text), "message/rfc822"),
    ]
)


@given(WORDS, ENCODERS, st.text("abcxyzéж019", min_size=1), st.data())
def test_adding_a_word_removes_no_feature_and_adds_at_most_one(old, encode, word, data):
    place = data.draw(st.integers(0, len(old)))
    before = words(message(encode(" ".join(old))))
    after = words(message(encode(" ".join([*old[:place], word, *old[place:]]))))
    assert before <= after
    assert len(after - before) <= 1


HOSTILE_PARTS = st.builds(
    part,
    st.binary() | st.sampled_from([b"<!--", b"<style>", b"<plaintext>", b"=", b"\n--inner\n"]),
    st.sampled_from(
        [
            "text/html",
            "text/plain; charset=utf-16",
            "text/plain; charset=cp037",
            "message/rfc822",
            "multipart/mixed; boundary=inner",
            "application/pkcs7-mime",
        ]
    ),
    st.sampled_from([None, "BASE64", "quoted-printable", "x-unknown"]),
)


@given(st.lists(st.tuples(WORDS, ENCODERS), min_size=1, max_size=3), HOSTILE_PARTS, st.data())
def test_adding_a_part_removes_no_feature(old, added, data):
    parts = [encode(" ".join(text)) for text, encode in old]
    place = data.draw(st.integers(0, len(parts)))
    after = MAIL.extract(message(multipart(*parts[:place], added, *parts[place:])))
    assert words(message(multipart(*parts))) <= set(after.features)


def nested(content, depth):
    for level in range(depth):
        content = multipart(content, boundary=f"level{level}x")
    return content


DOUBTS = {
    "unknown transfer encoding": part("abc", encoding="x-gzip64"),
    "damaged base64": part("Z=nJlZQ==", encoding="BASE64"),
    "unusual character set": part("free", "text/plain; charset=cp037"),
    "two different Content-Type": b"Content-Type: image/gif\n" + part("free"),
    "malformed line": b"X-A: b\nnot a field\n" + part("free", encoding="base64"),
    "boundary does not mark": part(
        b"--b\n" + part("free", encoding="base64"), "multipart/mixed; boundary=a"
    ),
    "encrypted": part("abc", "application/pkcs7-mime"),
    "fragment": part("abc", "message/partial; number=2"),
    "nested over 32 deep": nested(part("free"), 400),
    "over 50,000 tags": html("<b>" * (markup.MAX_TAGS + 1)),
}


@pytest.mark.parametrize("reason", DOUBTS)
def test_a_part_that_may_hide_words_rules_out_benign_and_keeps_the_other_words(reason):
    (row,) = rows(message(multipart(DOUBTS[reason], part("money"))))
    assert reason in row.unreadable_unless_flagged
    assert "money" in row.features


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (message(multipart(*[part("a")] * mime.MAX_PARTS)), "over 1,000 parts"),
        (message("\n" * mime.MAX_LINES), "over 2,000,000 lines"),
        (message(part("a", 'text/plain; a="' + ";" * 200)), "over 100 parameters"),
        (message(part("a", "text/plain; name*=a; name*0=b")), "cannot be parsed"),
        (b"Dear friend,\n\nfree money", "does not start with a header"),
        (message("free").decode().encode("utf-16"), "does not start with a header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_past_a_limit_is_unreadable_once(data, reason):
    with pytest.raises(UnreadableError, match=reason):
        MAIL.extract(data)
    (row,) = rows(data)
    assert reason in row.unreadable


def test_unclosed_formatting_is_not_copied_into_each_paragraph(monkeypatch):
    sizes = []

    def parse(*arguments, real=markup.LexborHTMLParser, **options):
        parser = real(*arguments, **options)
        sizes.append(len(parser.css("*")))
        return parser

    monkeypatch.setattr(markup, "LexborHTMLParser", parse)
    page = "<p>" + "".join(f"<b id={number}>" for number in range(100)) + "<p>x" * 100
    assert markup.read_page(page).visible_text.split() == ["x"] * 100
    assert sizes[0] < 210


@pytest.mark.parametrize(
    "text",
    [
        "# Title\n\nFrom: a@example.org\nTo: b@example.org\n",
        "From the README: this is a tool.\nUsage: run it\n",
        "from: a@example.org\nto: b@example.org\nsubject: report\ndate: today\n",
        "received: 12\nsent: 3\n",
        "HTTP/1.1 200 OK\nDate: today\nMIME-Version: 1.0\n",
        "Date: today\nContent-Type: text/html\nMIME-Version: 1.0\n",
        "Metadata-Version: 2.1\nName: a\nAuthor-email: a@example.org\n\nSubject: b\nTo: c\n",
        "Wheel-Version: 1.0\nGenerator: hatchling\n",
        "From,To,Subject,label\na,b,c,1\n",
        "From address,Sent at 10:00,label\na@example.org,x,1\n",
        '{"From": "a", "Subject": "b"}\n',
        "",
    ],
)
def test_other_text_is_not_mail(text):
    assert not MAIL.sniff(text.encode())


@pytest.mark.parametrize(
    "data",
    [
        *example_messages(),
        b"Received: by a\n" + b"X-Long: b\n" * 1000 + message(""),
        b"from: a@example.org\nmessage-id: <1@example.org>\n\nhello",
        ENVELOPE + b"X-Odd: only\n\nhello",
    ],
    ids=lambda _: "",
)
def test_mail_is_recognised_by_its_content(data):
    assert MAIL.recognizes(data)


def test_each_message_of_a_mailbox_is_a_member_with_its_own_bytes():
    messages = [message("one\nFrom here on\n"), b"X-Odd: only\n\ntwo\n", message("three\n")]
    found = rows(mbox_of(messages), "inbox")
    assert [row.id for row in found] == ["inbox!1.eml", "inbox!2.eml", "inbox!3.eml"]
    assert [row.sha256 for row in found] == [hashlib.sha256(m).hexdigest() for m in messages]
    assert found[1].features == ["two"]


def test_a_line_of_text_that_starts_with_from_starts_no_message():
    (row,) = rows(ENVELOPE + message("a\n\nFrom the site:\nhttp://b\n"), "one")
    assert row.id == "one"


def test_a_forged_envelope_cannot_cut_a_single_message_short():
    data = ENVELOPE + message("hello\n\n") + ENVELOPE + message("free")
    whole, rest = rows(data, "a.eml")
    assert (whole.id, rest.id) == ("a.eml", "a.eml!2.eml")
    assert {"hello", "free"} <= set(whole.features)


def uuencoded(data):
    lines = (binascii.b2a_uu(data[start : start + 45]) for start in range(0, len(data), 45))
    return b"hello\nbegin 644 u.exe\n" + b"".join(lines) + b"`\nend\n"


ATTACHED = part(PROGRAM, "application/octet-stream", "base64", "p.exe")


@pytest.mark.parametrize(
    ("content", "member"),
    [
        (ATTACHED, "p.exe"),
        (part(PROGRAM, "text/plain", "base64"), "part-2"),
        (part(PROGRAM, "image/gif", "binary", "=?utf-8?q?=C3=A9.gif?="), "é.gif"),
        (part(PROGRAM, "message/rfc822", "base64"), "part-2"),
        (part(PROGRAM, "multipart/mixed", "base64"), "part-2"),
        (part(message(ATTACHED), "message/rfc822"), "p.exe"),
        (part(message(ATTACHED), "message/rfc822", "base64"), "p.exe"),
        (part(message(ATTACHED), "application/octet-stream", "base64", "f.eml"), "f.eml!p.exe"),
        (part(zip_of({"z.exe": PROGRAM}), "application/zip", "base64", "a.zip"), "a.zip!z.exe"),
        (part(uuencoded(PROGRAM)), "u.exe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_attached_program_is_found(content, member):
    data = message(multipart(part("hello"), content))
    (row,) = rows(data, kind="pe")
    assert (row.id, row.sha256) == (f"a.eml!{member}", hashlib.sha256(PROGRAM).hexdigest())
    assert [row.id for row in rows(mbox_of([message("x"), data]), "box", "pe")] == [
        f"box!2.eml!{member}"
    ]


def test_attachments_are_found_behind_an_odd_header():
    (row,) = rows(b"X-Odd: only\n" + ATTACHED, kind="pe")
    assert row.id == "a.eml!p.exe"


def test_a_part_that_may_hide_an_attachment_is_unreadable_under_any_model():
    found = rows(message(multipart(ATTACHED, DOUBTS["encrypted"])), kind="pe")
    assert [(row.id, bool(row.unreadable)) for row in found] == [
        ("a.eml!p.exe", False),
        ("a.eml", True),
    ]


def test_a_forwarded_message_has_no_row_of_its_own():
    (row,) = rows(message(multipart(part(message("inner"), "message/rfc822", filename="f.eml"))))
    assert row.features == ["inner"]


@pytest.mark.parametrize(
    ("names", "fits"),
    [
        (["free", "money", "2nite", "für", "lunch"], True),
        (["CreateFile", "Sleep", "connect"], False),
        (["kernel32.dll:sleep", "a.dll:b"], False),
        (["ntallocatevirtualmemory", "ldrloaddll", "getsystemtimeasfiletime"], False),
        (["permission::SEND_SMS", "INTERNET"], False),
        (["word_freq_make", "word_freq_all"], False),
        (["x0", "x1", "x2"], False),
        (["Free", "Money", "lunch"], False),
    ],
)
def test_only_a_vocabulary_of_words_fits(names, fits):
    assert (MAIL.check_vocabulary(names, names) is None) == fits
