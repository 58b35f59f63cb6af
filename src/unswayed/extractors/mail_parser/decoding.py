"""Undoing a message's encodings: transfer encodings, character sets and encoded words.

The standard library gives up quietly on some malformed input that mail programs still show, such
as base64 with padding in the middle. Its words would then be hidden, so the input is prepared here.
Where mail programs could disagree on the result, a `Decoded` says so.
"""

import binascii
import codecs
import re
import string
from collections.abc import Iterator
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

import webencodings

from unswayed.util.text import quote

Content = TypeVar("Content", bytes, str)

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_BASE64_RUN = re.compile(rb"([^=]++)(=*+)")
_SOFT_BREAK = re.compile(rb"=[ \t]*+(?:\r\n|\r|\n)")
_UNCHANGED_ENCODINGS = frozenset(["", "7bit", "8bit", "binary", "7-bit", "8-bit"])
_UUENCODINGS = frozenset(["uuencode", "x-uuencode", "uue", "x-uue"])
_UUENCODED_FILE = re.compile(
    rb"^begin [0-7]{3,4} ([^\r\n]*)\r?\n((?:[ -`]*+\r?\n)*+)", re.MULTILINE
)
_ENCODED_WORD = re.compile(rb"=\?([^?\s*]*+)[^?\s]*+\?([BbQq])\?([^?]*+)\?=")
# Python knows these names, but they are not character sets, and some take quadratic time.
_NOT_CHARSETS = frozenset(["idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"])
# Mail programs show a byte that is not valid UTF-8 as its character in Windows-1252.
_STRAY_BYTES = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}


class Decoded(NamedTuple, Generic[Content]):
    """The result of decoding."""

    content: Content
    doubt: str | None = None
    """Set if a recipient might see something else. It completes "a.eml is unreadable: ..."."""


def decode_transfer(payload: bytes, encoding: str) -> Decoded[bytes]:
    """Undo a Content-Transfer-Encoding, whose name is given in lower case."""
    if encoding == "base64":
        return _decode_base64(payload)
    if encoding == "quoted-printable":
        return Decoded(binascii.a2b_qp(_SOFT_BREAK.sub(b"=\n", payload)))
    if encoding in _UUENCODINGS and (files := list(uuencoded_files(payload))):
        return Decoded(b"".join(content for _, content in files))
    if encoding in _UNCHANGED_ENCODINGS:
        return Decoded(payload)
    return Decoded(payload, f"it has a part in the unknown transfer encoding {quote(encoding)}")


def uuencoded_files(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and the content of each uuencoded file in a text."""
    for found in _UUENCODED_FILE.finditer(text):
        lines = filter(None, found[2].splitlines())
        # A line's first character gives its number of bytes. Some encoders write more after them.
        trimmed = (line[: 1 + ((line[0] - 32) % 64 * 4 + 2) // 3] for line in lines)
        yield found[1], b"".join(map(_decode_uuencoded_line, trimmed))


def decode_charset(data: bytes, label: str) -> Decoded[str]:
    """Decode text as a browser would, so that "iso-8859-1" means Windows-1252, for example.

    Text without a known character set is read as UTF-8.
    """
    standard = webencodings.lookup(label) if label.isascii() else None
    if standard and standard.name == "windows-1252":
        return Decoded(data.decode("ascii", "surrogateescape").translate(_STRAY_BYTES))
    # The web's standard refuses some old encodings, and its UTF-16 ignores a byte order mark.
    if standard and standard.name != "replacement" and label != "utf-16":
        return Decoded(standard.codec_info.decode(data, "replace")[0])
    doubt = f"it has text in the unusual character set {quote(label)}"
    try:
        if codecs.lookup(label).name in _NOT_CHARSETS:
            raise LookupError(label)
        is_usual = label == "utf-16" or b"Aa 0".decode(label, "replace") == "Aa 0"
        return Decoded(data.decode(label, "replace"), None if is_usual else doubt)
    except (LookupError, ValueError):
        return Decoded(data.decode("utf-8", "surrogateescape").translate(_STRAY_BYTES))


def decode_header(value: bytes, label: str) -> Decoded[str]:
    """Decode a header with the encoded words of RFC 2047. `label` is the charset of other bytes."""
    texts = []
    doubt = None
    # A character may be split between two words, so neighbours in one charset are joined first.
    for charset, group in groupby(_header_pieces(value, label), lambda piece: piece[0]):
        pieces = [piece for _, piece in group]
        text = decode_charset(b"".join(piece.content for piece in pieces), charset)
        texts.append(text.content)
        doubt = doubt or text.doubt or next(filter(None, (piece.doubt for piece in pieces)), None)
    return Decoded("".join(texts), doubt)


def _header_pieces(value: bytes, label: str) -> Iterator[tuple[str, Decoded[bytes]]]:
    """Yield the character set and the bytes of each encoded word, and of the text around them."""
    end = 0
    for word in _ENCODED_WORD.finditer(value):
        before = value[end : word.start()]
        if before.strip() or not end:  # White space between two encoded words is not shown.
            yield label, Decoded(before)
        is_base64 = word[2] in b"Bb"
        content = _decode_base64(word[3]) if is_base64 else Decoded(binascii.a2b_qp(word[3], True))
        yield word[1].decode("latin-1").lower(), content
        end = word.end()
    yield label, Decoded(value[end:])


def _decode_base64(payload: bytes) -> Decoded[bytes]:
    """Decode base64, and start afresh after any padding, as most mail programs do."""
    runs = _BASE64_RUN.findall(payload.translate(None, _NOT_BASE64))
    # A single character after the last group of four holds no whole byte.
    whole = (run[:-1] if len(run) % 4 == 1 else run for run, _ in runs)
    content = b"".join(binascii.a2b_base64(run + b"==") for run in whole)
    # Some programs skip padding that does not complete its group, and so read other bytes after it.
    if any(len(run) % 4 == 1 or len(padding) < -len(run) % 4 for run, padding in runs[:-1]):
        return Decoded(content, "it has damaged base64, which mail programs read in different ways")
    return Decoded(content)


def _decode_uuencoded_line(line: bytes) -> bytes:
    try:
        return binascii.a2b_uu(line)
    except binascii.Error:  # The bits after its last byte are not zero, or it is a line of text.
        return b""
