"""The mail extractor and its containers, on messages in memory."""

import base64
import binascii
import hashlib
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import tar_of, zip_of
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
FLOWED = "text/plain; format=flowed; delsp=yes"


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
    "quoted-printable": part("fr= \r\n=65e caf=C3=\n=a9 mo=\nney", encoding="quoted-printable"),
    "uuencode": part(
        b"begin 644 a\n" + binascii.b2a_uu(TEXT.encode()) + b"`\nend\n", encoding="x-uuencode"
    ),
    "flowed": part("fr \nee café\nmoney", "text/plain; format=Flowed; delsp=yes"),
    "flowed and stuffed": part("fr \n ee café\n>mon \n> ey \nfree", FLOWED),
    "enriched": part("fr<bold>ee</bold><<café<center>mo<x><param>a</param>ney", "text/enriched"),
    "controls": part("f\x1cr\x1de\x1ee c\x1fa\x85f\vé mo\fney"),
    "no charset": part(TEXT, "text/plain"),
    "no charset, one byte": part(b"fr\xadee caf\xe9 money", "text/plain"),
    "unknown charset": part(TEXT, "text/plain; charset=default"),
    "misspelt charset": part(b"free caf&eacute; money", "text/html; charset=utf-8x"),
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
    "meta in another form": part(
        f"<meta http-equiv=Content-Type content='a; charset=mac'>{TEXT}".encode("mac-roman"),
        "text/html",
    ),
    "mark without a label": part(f"<p>{TEXT}".encode("utf-16"), "text/html", "base64"),
    "big-endian mark": part(
        f"\ufeff{TEXT}".encode("utf-16-be"), "text/plain; charset=unicode", "base64"
    ),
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
        b"=?utf-16?q?=FF=FEf=00r=00?= =?utf-16?q?=FF=FEe=00e=00?= caf\xc3\xa9 money",
        b"free =?utf-8?q?caf=C3?= =?UTF-8?b?qQ==?= money",
    ],
)
def test_no_encoding_of_the_subject_changes_the_words(subject):
    assert words(message("", subject)) == set(TEXT.split())


def in_charset(data, label):
    return message(part(data, f"text/plain; charset={label}", "base64"))


@pytest.mark.parametrize(
    "data",
    [
        *(in_charset("frée".encode("utf-16-be"), name) for name in ("utf-16", "ucs-2", "UTF_16")),
        in_charset("frée".encode("utf-16-le"), "iso-10646-ucs-2"),
        in_charset("\ufefffrée".encode("utf-16-be"), "utf-16le"),
        in_charset("\ufefffrée".encode("utf-16-le"), "utf-8"),
        in_charset("\ufefffrée".encode(), "koi8-r"),
        in_charset("frée".encode(), "punycode"),
        message(b"Content-Type: text/plain; charset=utf-8\x99\n\n" + "frée".encode()),
        message(part("fr<!-- <meta charset=koi8-r> -->ée", "text/html")),
        message(part(b"fr<i title='<meta charset=koi8-r>'>\xe9e", "text/html")),
        message(part(b"fr<meta charset=koi8-r>\xe9e", "text/html")),
        message("", b"=?utf-7?q?+AGY?= =?utf-7?q?r+AOk-e?="),
        message("", b"=?utf-16?q?=FF=FEf=00r=00?= =?utf-16?q?=FE=FF=00=E9=00e?="),
    ],
    ids=lambda _: "",
)
def test_an_unclear_character_set_gets_its_likely_reading_and_rules_out_benign(data):
    extraction = MAIL.extract(data)
    assert extraction.features == ["frée"]
    assert "character set" in extraction.unreadable_unless_flagged


@pytest.mark.parametrize(
    "data",
    [
        *(
            in_charset("free".encode("cp037"), name)
            for name in ("ibm1047", "IBM01140", "ebcdic-us")
        ),
        in_charset(b"+AGYAcg-ee", "csunicode11utf7"),
        message(part(b"\xff\xfefree", "text/plain")),
        message(part("<meta charset=koi8-r>frée", "text/html")),
        message(part("free", "text/plain; charset=utf-16le; charset=utf-8")),
        message(part("free", "text/plain (;charset=utf-16le;)")),
        message(part("free", "((a) image/gif) text/plain")),
        message("", b"=?utf-8?b?ZnJlZS?= =?utf-8?b?Btb25leQ==?="),
        message(part("fr<param><a></param>ee", "text/enriched")),
        message(part("fr<bold>ee", "text/richtext")),
        message(part("<script/>free", "application/xhtml+xml")),
        message(part("a=\r\r\nb", encoding="quoted-printable")),
        message(part("MZ=00= \nb", "image/gif", "quoted-printable")),
        message(b"X-Apple-Content-Length: 4\n" + part("")),
        b"echo:free money\n\nhello",
    ],
    ids=lambda _: "",
)
def test_what_mail_programs_read_in_different_ways_rules_out_benign(data):
    assert MAIL.extract(data).unreadable_unless_flagged


def with_boundary(parameters, delimiter, content):
    body = f"--{delimiter}\n\nhello\n".encode() + content + f"\n--{delimiter}--\n".encode()
    return message(part(body, f"multipart/mixed; {parameters}"))


@pytest.mark.parametrize(
    ("parameters", "delimiter"),
    [
        ("boundary=B (c)", "B (c)"),
        ("boundary=A; BOUNDARY=B", "A"),
        ("boundary*0=B; boundary=A", "A"),
        ("boundary*=us-ascii''B; boundary=A", "A"),
        ("(x; boundary=A;) boundary=B", "A"),
        ('x="; boundary=B;"; boundary=A', "A"),
        ('boundary="\\B"', "\\B"),
        ('boundary="<B>"', "B"),
        ("boundary=B,x", "B,x"),
        ("boundary=B=x", "B=x"),
        ("boundary='B'", "'B'"),
        ('boundary="=?us-ascii?q?B?="', "=?us-ascii?q?B?="),
    ],
)
def test_an_ambiguous_boundary_is_unreadable(parameters, delimiter):
    data = with_boundary(parameters, delimiter, b"--B\n" + part("x", "image/gif") + b"\n--B--")
    (row,) = rows(data, kind="pe")
    assert "different ways" in row.unreadable


@pytest.mark.parametrize(
    ("parameters", "delimiter"),
    [
        ("boundary=----=_Part_1", "----=_Part_1"),
        ('type="text/html";\n\tBoundary = "a (b) boundary=?";', "a (b) boundary=?"),
    ],
)
def test_an_unusual_boundary_with_one_reading_is_read(parameters, delimiter):
    assert words(with_boundary(parameters, delimiter, b"free")) == {"hello", "free"}


def as_emlx(data):
    return b"%-10d\n" % len(data) + data + b'<?xml version="1.0"?>\n<plist>flags</plist>\n'


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n\n" + data,
        lambda data: ENVELOPE + data,
        as_emlx,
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
        (message("free").replace(b"\n", b""), "no line breaks"),
        (b"@echo off\r\necho free\r\n", "does not start with a header"),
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
        "From address,Sent at 10:00,label\na@example.org,10:00,1\n",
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
        b"Subject: free money\nclick here\n",
        b"1-X: y\n" + message(""),
        b"MIME-Version: 1.0\n" + multipart(part("hello")),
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


ODD_STARTS = [b"1-X: y\n", b"X+Y:\n", b"X-A: " + b"a\n " * 1500 + b"\n", b"X-A: \0\n"]


@pytest.mark.parametrize("start", [*ODD_STARTS, b" folded\n"], ids=lambda _: "")
@pytest.mark.parametrize("envelope", [ENVELOPE, b"From -\n"], ids=["dated", "bare"])
def test_an_odd_header_does_not_hide_a_message_of_a_mailbox(envelope, start):
    data = mbox_of([message("hello\n")]) + envelope + start + part("free", encoding="base64")
    assert [row.features for row in rows(data, "a.mbox")] == [["hello"], ["free"]]


def test_text_that_is_taken_for_the_header_of_a_further_message_rules_out_benign():
    _, rest = rows(ENVELOPE + message("hello\n") + ENVELOPE + b"X: free money\n", "input")
    assert "no usual header field" in rest.unreadable_unless_flagged


def test_a_mailbox_without_its_first_envelope_is_unreadable():
    (row,) = rows(message("hello\n\n") + mbox_of([message(ATTACHED)]), "a.mbox", "pe")
    assert 'does not start with a "From " line' in row.unreadable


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
        (part(uuencoded(PROGRAM).replace(b" 644", b"  100644")), "u.exe"),
        (part(uuencoded(PROGRAM).replace(b"\nM", b"z\nM").replace(b"exez", b"exe")), "u.exe"),
        (part(uuencoded(b"a") + uuencoded(PROGRAM), "image/gif", "x-uuencode"), "u.exe"),
        (part(uuencoded(PROGRAM) + b"--b\n\n--b--", "multipart/mixed; boundary=b"), "u.exe"),
        (part(b"--b\n\n--b--\n" + uuencoded(PROGRAM), "multipart/mixed; boundary=b"), "u.exe"),
        (
            part(tar_of({"a:b": b"", "t.exe": PROGRAM}), "message/rfc822", "base64"),
            "message-1!t.exe",
        ),
        (
            part(mbox_of([message("a"), message(ATTACHED)]), "message/rfc822", "base64"),
            "message-1!2.eml!p.exe",
        ),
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


@pytest.mark.parametrize("start", [*ODD_STARTS, b""], ids=lambda _: "")
@pytest.mark.parametrize("name", ["a.eml", "a.EML.", "cur/1234567890.a.b"])
def test_a_member_that_is_named_like_a_message_is_opened(name, start):
    (row,) = rows(zip_of({name: start + ATTACHED}), "a.zip", "pe")
    assert row.id == f"a.zip!{name}!p.exe"


def test_a_program_that_starts_like_a_header_is_found_in_a_forwarded_message():
    program = b"MZ:" + PROGRAM[3:]
    (row,) = rows(message(part(program, "message/rfc822", "base64", "p.exe")), kind="pe")
    assert (row.id, row.sha256) == ("a.eml!p.exe", hashlib.sha256(program).hexdigest())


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
