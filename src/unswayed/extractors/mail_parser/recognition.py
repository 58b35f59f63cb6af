"""Telling a message from other text, and finding where each message of an mbox file starts.

Many files are made of `Name: value` lines, such as YAML, HTTP logs and a package's metadata. A file
counts as mail only if its first lines have fields that little else has, or start with Subject:.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from unswayed.extractors.base import HEADER_BYTES, Buffer, UnreadableError
from unswayed.util.limits import format_size

MAX_MESSAGE_BYTES = 128 << 20

_FIELD = re.compile(rb"([!-9;-~]++)[ \t]*+:")
# A table's row can start with a legal name of a field, but seldom with one of this form.
_USUAL_FIELD = re.compile(rb"[A-Za-z][\w.-]*+[ \t]*+:")
_MULTIPART_FIELD = re.compile(rb"^content-type[ \t]*+:\s*+multipart/", re.I | re.M)
_CONTENT_FIELD_OR_END = re.compile(rb"\n(?:((?i:content-[a-z-]++)[ \t]*+:)|\r?\n|From )")
# Apple Mail puts a message's length before it, and a property list after it.
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *+\r?\n")
_EMLX_END = re.compile(rb"\s*+<\?xml[^<>]*+>\s*+(?:<!DOCTYPE[^<>]*+>\s*+)?<plist")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_ENVELOPE = re.compile(rb"From [^\r\n]*(?:\r\n|\r|\n)")
_TIME_OF_DAY = re.compile(rb" \d\d?:\d\d")
# A server adds one of these when it delivers a message.
_TRACE_FIELDS = frozenset([b"received", b"return-path", b"delivered-to", b"dkim-signature"])
_AUTHOR_FIELDS = frozenset([b"from", b"to", b"subject"])
_MAIL_FIELDS = frozenset([b"message-id", b"mime-version", b"content-transfer-encoding"])
_COMMON_FIELDS = frozenset([b"date", b"cc", b"reply-to", b"sender", b"content-type"])
_KNOWN_FIELDS = _TRACE_FIELDS | _AUTHOR_FIELDS | _MAIL_FIELDS | _COMMON_FIELDS


def check_message_size(n_bytes: int) -> None:
    """Raise UnreadableError for a message that is too large to copy into memory and parse."""
    if n_bytes > MAX_MESSAGE_BYTES:
        limit = format_size(MAX_MESSAGE_BYTES)
        raise UnreadableError(f"it has over {limit}, the limit for a message")


def without_padding(data: bytes) -> bytes:
    """Remove the byte order mark and the empty lines that an editor may put before a message."""
    return data.removeprefix(BOM_UTF8).lstrip(b"\r\n")


def without_emlx_wrapping(data: bytes) -> bytes:
    """Return the message in a file of Apple Mail's, and any other file as it is."""
    length = _EMLX_LENGTH.match(data)
    if length is None:
        return data
    end = length.end() + int(length[1])
    return data[length.end() : end if _EMLX_END.match(data, end) else None]


def has_envelope(header: bytes) -> bool:
    """Return whether a file starts with the "From " line of an mbox file, and then a message."""
    header = without_padding(header)
    envelope = _ENVELOPE.match(header)
    if envelope is None:
        return False
    rest = header[envelope.end() :].removeprefix(b">")  # Some servers repeat the line as ">From ".
    if _TIME_OF_DAY.search(envelope[0]) and (_USUAL_FIELD.match(rest) or _ENVELOPE.match(rest)):
        return True
    return _has_mail_fields(rest)


def starts_like_mail(header: bytes) -> bool:
    """Return whether the first bytes of a file are those of a message or of an mbox file."""
    start = without_emlx_wrapping(without_padding(header))
    return has_envelope(header) or start.startswith(b"Subject:") or _has_mail_fields(start)


def starts_with_field(header: bytes) -> bool:
    """Return whether a file starts with what a mail program would take for a header field."""
    return _FIELD.match(without_padding(header)) is not None


def has_known_field(names: Iterable[str]) -> bool:
    """Return whether any of a header's fields is one that messages usually have."""
    return any(name.lower().encode(errors="replace") in _KNOWN_FIELDS for name in names)


def is_mailbox(data: Buffer) -> bool:
    """Return whether a file is an mbox file with more than one message."""
    return has_envelope(data[:HEADER_BYTES]) and any(later_envelopes(data))


def later_envelopes(data: Buffer) -> Iterator[int]:
    """Yield the offset of each message in an mbox file, except for the first.

    Not every writer escapes a line of text that starts with "From ", so a message must follow it.
    """
    first_line = len(data[:HEADER_BYTES]) - len(without_padding(data[:HEADER_BYTES]))
    position = first_line
    while position := data.find(b"\nFrom ", position) + 1:
        if _starts_later_message(data, position):
            yield position


def _starts_later_message(data: Buffer, position: int) -> bool:
    header = data[position : position + HEADER_BYTES]
    if has_envelope(header):
        return True
    envelope = _ENVELOPE.match(header)
    if envelope and _TIME_OF_DAY.search(envelope[0]) and _FIELD.match(header, envelope.end()):
        return True
    # However odd or long a header is, it needs such a field to encode or attach anything.
    found = _CONTENT_FIELD_OR_END.search(data, position)
    return bool(found and found[1])


def _has_mail_fields(header: bytes) -> bool:
    names = set(_field_names(header))
    known = {name.lower() for name in names} & _KNOWN_FIELDS
    # In YAML, `from`, `to`, `subject` and `received` are ordinary keys.
    capitalised = {name.lower() for name in names if name[:1].isupper()} & _KNOWN_FIELDS
    if capitalised & _TRACE_FIELDS:
        return True
    if known >= {b"mime-version", b"content-type"} and _MULTIPART_FIELD.search(header):
        return True
    if known & (_MAIL_FIELDS | _TRACE_FIELDS - {b"received"}) and known & _AUTHOR_FIELDS:
        return True
    return len(capitalised) > 1 and bool(capitalised & _AUTHOR_FIELDS)


def _field_names(header: bytes) -> Iterator[bytes]:
    """Yield the name of each header field, up to the first line that is not part of one."""
    start = 0
    while start < len(header):
        if field := _FIELD.match(header, start):
            yield field[1]
        elif not (start and header[start] in b" \t"):
            return
        line_end = _LINE_END.search(header, start)
        start = line_end.end() if line_end else len(header)
