"""Turning a part's bytes into text, and telling when mail programs would disagree on the result.

Each text is read in one way only, since a second reading would add words that no budget counts.
"""

import codecs
import re
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import webencodings

from unswayed.util.text import quote

Content = TypeVar("Content", bytes, str)

# Python knows these names, but they are not character sets, and some take quadratic time.
_NOT_CHARSETS = frozenset(["idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"])
_NO_LABEL = re.compile(r"|(?:x-)?(?:default|unknown)(?:[-_](?:8bit|charset))?")
_WITHOUT_BYTE_ORDER = frozenset(["csunicode", "iso-10646-ucs-2", "ucs-2", "unicode", "utf-16"])
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_STATEFUL_CODECS = ("hz", "iso2022", "utf-7", "utf-16", "utf-32")
# Anything but printable ASCII, and the sequences with which UTF-7 and HZ leave it.
_DEPENDS_ON_CHARSET = re.compile(rb"[^\t\n\r -~]|\+[A-Za-z0-9+/]{3}|~[{\r\n]")
_BEYOND_LATIN_1 = re.compile("[^\0-\xff]")
# Mail programs show a byte that is not valid UTF-8 as its character in Windows-1252.
_STRAY_BYTES = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}
_AMBIGUOUS = "it has text whose character set mail programs would choose in different ways"


class Decoded(NamedTuple, Generic[Content]):
    """The result of decoding."""

    content: Content
    doubt: str | None = None
    """Set if a recipient might see something else. It completes "a.eml is unreadable: ..."."""


def decode_charset(data: bytes, label: str) -> Decoded[str]:
    """Decode text as a browser would, so that "iso-8859-1" means Windows-1252, for example.

    A byte order mark overrules the label. Text without a known character set is read as UTF-8.
    """
    codec = _codec(label)
    for mark, marked_codec in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return _decode_marked(data[len(mark) :], marked_codec, label)
    if codec is None:
        is_unclear = not _NO_LABEL.fullmatch(label) and _DEPENDS_ON_CHARSET.search(data)
        return Decoded(_decode(data, None), _unusual(label) if is_unclear else None)
    if codec == "utf-16":
        # The standards for mail and for the web assume opposite orders. ASCII shows the likely one.
        is_big_endian = data[::2].count(0) > data[1::2].count(0)
        text = _decode(data, "utf-16-be" if is_big_endian else "utf-16-le")
        return Decoded(text, _AMBIGUOUS if data else None)
    is_usual = codec.startswith("utf-16") or _decode(b"Aa 0", codec) == "Aa 0"
    return Decoded(_decode(data, codec), None if is_usual else _unusual(label))


def decode_page(data: bytes, in_head: str, anywhere: Iterable[str]) -> Decoded[str]:
    """Decode HTML whose header names no known character set, given those that it names itself."""
    if data.startswith(tuple(_BYTE_ORDER_MARKS)):
        return decode_charset(data, "")
    text = _decode(data, _codec_of_page(in_head))
    rivals = set(map(_codec_of_page, anywhere)) - {None}
    if not data.isascii() and "\ufffd" not in data.decode("utf-8", "replace"):
        rivals.add("utf-8")
    return Decoded(text, _AMBIGUOUS if any(_decode(data, c) != text for c in rivals) else None)


def decode_pieces(pieces: list[bytes], label: str) -> Decoded[str]:
    """Decode neighbouring encoded words, between which a character may be split."""
    joined = decode_charset(b"".join(pieces), label)
    is_stateful = (_codec(label) or "").startswith(_STATEFUL_CODECS)
    if not is_stateful and not any(piece.startswith(tuple(_BYTE_ORDER_MARKS)) for piece in pieces):
        return joined
    # Some programs start afresh with each word, and others go on in the state of the last.
    text = "".join(decode_charset(piece, label).content for piece in pieces)
    agree = text.replace("\ufeff", "") == joined.content.replace("\ufeff", "")
    return Decoded(text, joined.doubt if agree else _AMBIGUOUS)


def is_known_charset(label: str) -> bool:
    return _codec(label) is not None


def _decode_marked(data: bytes, codec: str, label: str) -> Decoded[str]:
    """Decode what follows a byte order mark, which some mail programs ignore."""
    text = _decode(data, codec)
    labelled = _codec(label)
    if codec != "utf-8" and labelled in (codec, "utf-16"):
        return Decoded(text)
    if codec != "utf-8":
        # Read byte by byte, such text has the same letters, with invisible zeros between them.
        is_clear = _NO_LABEL.fullmatch(label) and not _BEYOND_LATIN_1.search(text)
        return Decoded(text, None if is_clear else _AMBIGUOUS)
    other = decode_charset(b"  " + data, label)  # The spaces keep a second mark from counting.
    return Decoded(text, other.doubt if other.content[2:] == text else _AMBIGUOUS)


def _codec(label: str) -> str | None:
    """Return Python's name for a character set, or None if it is unknown."""
    if label in _WITHOUT_BYTE_ORDER:
        return "utf-16"
    standard = webencodings.lookup(label) if label.isascii() else None
    # The web's standard refuses some old encodings, for which Python has a codec.
    if standard and standard.name not in ("replacement", "x-user-defined"):
        label = standard.codec_info.name
    try:
        name = codecs.lookup(label).name
        if name in _NOT_CHARSETS:
            return None
        b"a".decode(name, "replace")  # This refuses a codec such as "zlib".
    except (LookupError, ValueError):
        return None
    return name


def _codec_of_page(label: str) -> str | None:
    codec = _codec(label) if webencodings.lookup(label) else None
    # The label was readable as ASCII, so the page cannot really be in UTF-16.
    return None if codec and codec.startswith("utf-16") else codec


def _decode(data: bytes, codec: str | None) -> str:
    if codec is None or codec == "cp1252":
        return data.decode("ascii" if codec else "utf-8", "surrogateescape").translate(_STRAY_BYTES)
    return data.decode(codec, "replace")


def _unusual(label: str) -> str:
    return f"it has text in the unusual character set {quote(label)}"
