"""Undoing a message's encodings: transfer encodings and encoded words.

The standard library gives up quietly on some malformed input that mail programs still show, such
as base64 with padding in the middle. Its words would then be hidden, so the input is prepared here.
Where mail programs could disagree on the result, a `Decoded` says so.
"""

import binascii
import re
import string
from collections.abc import Iterator
from itertools import groupby

from unswayed.extractors.mail_parser.charsets import Decoded, decode_pieces
from unswayed.util.text import quote

UUENCODINGS = frozenset(["uuencode", "x-uuencode", "uue", "x-uue"])

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_BASE64_RUN = re.compile(rb"([^=]++)(=*+)")
_SOFT_BREAK = re.compile(rb"=[ \t]*+(?:\r\n|\r|\n)")
_UNCHANGED_ENCODINGS = frozenset(["", "7bit", "8bit", "binary", "7-bit", "8-bit"])
_SOFT_BREAK_WITHOUT_LINE_FEED = re.compile(rb"=[ \t]*+\r(?!\n)")
_UNCLEAR_EQUALS_SIGN = re.compile(rb"=(?![0-9A-Fa-f]{2}|[\r\n]|\Z)")
_UUENCODED_FILE = re.compile(
    rb"(?<![^\r\n])begin[ \t]++[-+]?\d[\do_]*+[ \t]*+([^\r\n]*+)"
    rb"((?:[\r\n]++(?![ \t]*+end\b|begin[ \t])[^\r\n]*+)*+)"
)
_ENCODED_WORD = re.compile(rb"=\?([^?\s*]*+)[^?\s]*+\?([BbQq])\?([^?]*+)\?=")
_DAMAGED_BASE64 = "it has damaged base64, which mail programs read in different ways"


def decode_transfer(payload: bytes, encoding: str) -> Decoded[bytes]:
    """Undo a Content-Transfer-Encoding, whose name is given in lower case.

    Of several uuencoded files, this returns the first.
    """
    if encoding == "base64":
        return _decode_base64(payload)
    if encoding == "quoted-printable":
        return _decode_quoted_printable(payload)
    if encoding in UUENCODINGS and (first := next(uuencoded_files(payload), None)):
        return Decoded(first[1])
    if encoding in _UNCHANGED_ENCODINGS:
        return Decoded(payload)
    return Decoded(payload, f"it has a part in the unknown transfer encoding {quote(encoding)}")


def uuencoded_files(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and the content of each uuencoded file in a text."""
    if b"begin" not in text:
        return
    for found in _UUENCODED_FILE.finditer(text):
        lines = filter(None, found[2].splitlines())
        # A line's first character gives its number of bytes. Some encoders write more after them.
        trimmed = (line[: 1 + ((line[0] - 32) % 64 * 4 + 2) // 3] for line in lines)
        yield found[1], b"".join(map(_decode_uuencoded_line, trimmed))


def decode_header(value: bytes, label: str) -> Decoded[str]:
    """Decode a header with the encoded words of RFC 2047. `label` is the charset of other bytes."""
    texts = []
    doubt = None
    for charset, group in groupby(_header_pieces(value, label), lambda piece: piece[0]):
        pieces = [piece for _, piece in group]
        text = decode_pieces([piece.content for piece in pieces], charset)
        texts.append(text.content)
        doubt = doubt or text.doubt or next(filter(None, (piece.doubt for piece in pieces)), None)
    return Decoded("".join(texts), doubt)


def _header_pieces(value: bytes, label: str) -> Iterator[tuple[str, Decoded[bytes]]]:
    """Yield the character set and the bytes of each encoded word, and of the text around them."""
    end = 0
    ends_within_group = False
    for word in _ENCODED_WORD.finditer(value):
        before = value[end : word.start()]
        if before.strip() or not end:  # White space between two encoded words is not shown.
            yield label, Decoded(before)
        is_base64 = word[2] in b"Bb"
        content = _decode_base64(word[3]) if is_base64 else Decoded(binascii.a2b_qp(word[3], True))
        if is_base64 and ends_within_group and not before.strip():  # Some programs join them first.
            content = Decoded(content.content, _DAMAGED_BASE64)
        ends_within_group = is_base64 and len(word[3]) % 4 != 0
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
        return Decoded(content, _DAMAGED_BASE64)
    return Decoded(content)


def _decode_quoted_printable(payload: bytes) -> Decoded[bytes]:
    content = binascii.a2b_qp(_SOFT_BREAK.sub(b"=\n", payload))
    # After "=" and a carriage return, some programs skip everything up to the next line feed.
    may_skip = b"\n" in payload and _SOFT_BREAK_WITHOUT_LINE_FEED.search(payload)
    # A stray "=" is common in text. In a program or an archive, it shifts all that follows.
    if may_skip or (b"\0" in content and _UNCLEAR_EQUALS_SIGN.search(payload)):
        doubt = "it has damaged quoted-printable, which mail programs read in different ways"
        return Decoded(content, doubt)
    return Decoded(content)


def _decode_uuencoded_line(line: bytes) -> bytes:
    try:
        return binascii.a2b_uu(line)
    except binascii.Error:  # The bits after its last byte are not zero, or it is a line of text.
        return b""
