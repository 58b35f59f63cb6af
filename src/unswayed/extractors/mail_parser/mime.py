"""Listing the subjects and the parts of a message, including those of the messages inside it."""

import re
from dataclasses import dataclass, field
from email.errors import MissingHeaderBodySeparatorDefect
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from itertools import islice
from typing import Any, NamedTuple

from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.mail_parser.charsets import Decoded
from unswayed.extractors.mail_parser.content_type import (
    has_ambiguous_boundary,
    has_ambiguous_parameters,
)
from unswayed.extractors.mail_parser.decoding import (
    UUENCODINGS,
    decode_header,
    decode_transfer,
    uuencoded_files,
)
from unswayed.extractors.mail_parser.recognition import (
    check_message_size,
    has_known_field,
    without_emlx_wrapping,
    without_padding,
)

MAX_LINES = 2_000_000
"""An attached message is parsed again, so its lines and its bytes count again."""
MAX_PARTS = 1000
MAX_DEPTH = 32
MAX_PARAMETERS = 100
"""In one header field. The standard library goes over the whole field once for each."""

_PARSED_FIELDS = frozenset(["content-type", "content-disposition"])
_MESSAGE_TYPES = frozenset(["message/rfc822", "message/global", "message/news", "message/partial"])
_ENCRYPTED_TYPES = frozenset(
    ["application/pgp-encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"]
)
_EMPTY_PARAMETERS = re.compile(r'(?P<quoted>"[^"]*+"?)|;\s*+;[;\s]*+')
_COMMENT = re.compile(r"\([^()]*\)")
_TOKEN = re.compile(r"[^\s;,\"()]+(?:\s*/\s*[^\s;,\"()]+)?")
_ENCODED_PART = re.compile(rb"^content-transfer-encoding[ \t]*:\s*+(?:base64|quoted)", re.I | re.M)
_CONTENT_FIELD = re.compile(rb"^content-(?:type|transfer-encoding)[ \t]*:", re.I | re.M)
_DELIMITER = re.compile(rb"--(?<=[\r\n]--)([^\r\n]*+)")
_EMPTY_LINE = re.compile(rb"\n\r?\n")


class Part(NamedTuple):
    """A part of a message that holds no further parts."""

    content_type: str
    """In lower case, such as "text/plain"."""
    charset: str
    """In lower case, and empty if none is declared."""
    filename: str
    """Empty if the part has none."""
    content: bytes
    """Its bytes after transfer decoding."""
    joins_lines: bool
    """Whether a space before a line break only marks a wrapped line (RFC 3676's DelSp)."""

    @property
    def is_html(self) -> bool:
        return self.content_type in ("text/html", "application/xhtml+xml")

    @property
    def is_text(self) -> bool:
        """Whether a mail program may show it as text, as it does a multipart without parts."""
        return self.is_html or self.content_type.startswith(("text/", "message/", "multipart/"))


@dataclass
class Contents:
    """Everything in a message, in the order of the file."""

    subjects: list[Decoded[str]] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    attached_messages: list[Part] = field(default_factory=list)
    """The parts that were opened as messages. Their own parts are among `parts`."""
    margins: list[bytes] = field(default_factory=list)
    """The text before and after the parts of each multipart, which most mail programs hide."""
    doubts: list[str] = field(default_factory=list)
    """The reasons why a recipient might find a part that is not listed, or other bytes in one."""


def read_message(data: Buffer) -> Contents:
    """Return the contents of a message, or raise UnreadableError if it is none or past a limit."""
    check_message_size(len(data))
    reader = _Reader()
    try:
        content = without_emlx_wrapping(without_padding(data[:]))
        message = reader.parse(content, depth=0)
        if not message.keys():
            raise UnreadableError(
                "it does not start with a header field, such as From: or Subject:, in ASCII"
            )
        reader.add_message(message)
    except (TypeError, ValueError) as error:  # As for `name*=a; name*0=b`.
        raise UnreadableError("it has a Content-Type or file name that cannot be parsed") from error
    if b"\n" not in content and b"\r" not in content:
        raise UnreadableError(
            "it has no line breaks, so all of it is one header field (curl removes them under -d, "
            "and keeps them under --data-binary)"
        )
    if not has_known_field(message.keys()):
        reader.contents.doubts.append("it has no usual header field, such as From: or Subject:")
    return reader.contents


class _RawHeaders(Compat32):
    """Keeps the bytes of each header field, and refuses one that would be slow to parse."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        if name.lower() not in _PARSED_FIELDS:
            return name, value
        value = _EMPTY_PARAMETERS.sub(lambda found: found["quoted"] or "; ", value)
        if value.count(";") > MAX_PARAMETERS:
            raise UnreadableError(
                f"it has a {name.title()} field with over {MAX_PARAMETERS} parameters, the limit"
            )
        return name, value

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


class _Node(Message):
    """A message or part that knows its depth, and tells the parser where not to descend."""

    depth = 0

    @property
    def declared_type(self) -> str:
        declared = _first_token(self.get("content-type", self.get_default_type()))
        return declared if "/" in declared else "text/plain"

    def get_content_type(self) -> str:
        # The parser would read an attached message without undoing its transfer encoding.
        is_opened = self.declared_type.startswith("multipart/") and self.depth < MAX_DEPTH
        return self.declared_type if is_opened else "application/octet-stream"

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        super().attach(payload)

    def parameter(self, name: str) -> str:
        """Return a parameter of the Content-Type in lower case, or "" if there is none."""
        value = self.get_param(name, "")
        return _first_token(value[2] if isinstance(value, tuple) else value)


class _Reader:
    """Collects the contents of one message, within limits that its attached messages share."""

    def __init__(self) -> None:
        self.contents = Contents()
        self._n_bytes = 0
        self._n_lines = 0
        self._n_parts = 0
        self._delimiters: set[str] = set()

    def parse(self, data: bytes, depth: int) -> _Node:
        self._n_bytes += len(data)
        check_message_size(self._n_bytes)
        self._n_lines += max(data.count(b"\n"), data.count(b"\r"))
        if self._n_lines > MAX_LINES:
            raise UnreadableError(f"it has over {MAX_LINES:,} lines, the limit for a message")
        self._delimiters.update(
            line.rstrip().decode("latin-1") for line in _DELIMITER.findall(data)
        )

        def new_node(policy: Any) -> _Node:
            node = _Node(policy)
            node.depth = depth
            self._count_part()
            return node

        policy: Any = _RawHeaders(message_factory=new_node)
        message = BytesParser(policy=policy).parsebytes(data)
        assert isinstance(message, _Node)
        return message

    def _count_part(self) -> None:
        self._n_parts += 1
        if self._n_parts > MAX_PARTS:
            raise UnreadableError(f"it has over {MAX_PARTS:,} parts, the limit for a message")

    def add_message(self, message: _Node) -> None:
        for subject in message.get_all("subject", []):
            unfolded = _to_bytes(subject).translate(None, b"\r\n")
            self.contents.subjects.append(decode_header(unfolded, ""))
        self._add_part(message)

    def _add_part(self, node: _Node) -> None:
        for name in "content-type", "content-transfer-encoding":
            if len({" ".join(value.lower().split()) for value in node.get_all(name, [])}) > 1:
                self._doubt(f"it has a part with two different {name.title()} fields")
        declared = node.get("content-type", "")
        if has_ambiguous_parameters(declared):
            self._doubt("it has a Content-Type that mail programs would read in different ways")
        is_multipart = node.declared_type.startswith("multipart/")
        if is_multipart and has_ambiguous_boundary(declared, self._delimiters):
            self._doubt("it has a boundary that mail programs would read in different ways")
        if not node.is_multipart():
            self._add_leaf(node)
            return
        for margin in map(_to_bytes, filter(None, (node.preamble, node.epilogue))):
            self.contents.margins.append(margin)
            self._check_for_stray_parts(margin)
        for child in node.get_payload():
            assert isinstance(child, _Node)
            self._add_part(child)

    def _add_leaf(self, node: _Node) -> None:
        content_type = node.declared_type
        encoding = _first_token(node.get("content-transfer-encoding", ""))
        del node["content-transfer-encoding"]  # `get_payload` now returns the bytes as they are.
        payload = node.get_payload(decode=True) or b""
        assert isinstance(payload, bytes)
        content, doubt = decode_transfer(payload, encoding)
        self._doubt(doubt)
        # The parser ends a header at its first malformed line. Mail programs skip that line.
        ends_early = any(
            isinstance(each, MissingHeaderBodySeparatorDefect) for each in node.defects
        )
        if ends_early and _CONTENT_FIELD.search(_EMPTY_LINE.split(payload, 1)[0]):
            self._doubt("it has a malformed line in a header, before the fields that say its type")

        if content_type in _ENCRYPTED_TYPES:
            self._doubt("it has an encrypted or enveloped part")
        elif content_type == "message/partial":
            self._doubt("it is one fragment of a longer message")
        part = Part(
            content_type=content_type,
            charset=node.parameter("charset"),
            filename=decode_header(_to_bytes(node.get_filename("")), "").content,
            content=content,
            joins_lines=(node.parameter("format"), node.parameter("delsp")) == ("flowed", "yes"),
        )
        if part.is_text and "x-apple-content-length" in node and not content.strip():
            self._doubt("it has a text part that Apple Mail keeps in another file")
        self._add_content(part, node.depth)
        if encoding in UUENCODINGS:
            for name, further in islice(uuencoded_files(payload), 1, None):
                self._count_part()
                filename = decode_header(name, "").content
                self._add_content(part._replace(filename=filename, content=further), node.depth)

    def _add_content(self, part: Part, depth: int) -> None:
        """List a decoded part, or the parts inside it if it is a message."""
        is_multipart = part.content_type.startswith("multipart/")
        if depth >= MAX_DEPTH and (is_multipart or part.content_type in _MESSAGE_TYPES):
            self._doubt(f"its parts are nested over {MAX_DEPTH} deep, the limit")
        elif is_multipart:
            self._check_for_stray_parts(part.content)
        elif part.content_type in _MESSAGE_TYPES:
            message = self.parse(without_padding(part.content), depth + 1)
            if message.keys():
                self.contents.attached_messages.append(part)
                self.add_message(message)
                return
        self.contents.parts.append(part)

    def _check_for_stray_parts(self, text: bytes) -> None:
        """Look for encoded parts in the text that a multipart's boundary does not divide."""
        if _ENCODED_PART.search(text):
            self._doubt("it has encoded parts that its boundary does not mark")

    def _doubt(self, reason: str | None) -> None:
        if reason:
            self.contents.doubts.append(reason)


def _first_token(value: str) -> str:
    """Return the first word or type in a header field, in lower case and without comments."""
    token = _TOKEN.search(_COMMENT.sub(" ", value).replace("/", " / "))
    return "".join(token[0].lower().split()) if token else ""


def _to_bytes(text: str) -> bytes:
    """Return the bytes that the parser made a string from."""
    return text.encode("utf-8", "surrogateescape")
