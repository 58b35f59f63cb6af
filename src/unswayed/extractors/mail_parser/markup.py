"""Finding the text and the links of an HTML part, with a parser that follows the HTML standard.

Only an element that a browser sets apart separates words. So a tag or a comment inside a word
leaves it whole.

Mail programs differ in which elements they show. Reading a page in several ways would let markup
add features that no budget counts. So each character is read once: the text of an optional element
on its own, and the text around it as if the element were absent. That gives the words of every
reading, unless such an element touches a word, which is reported as a doubt.
"""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import unquote

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from unswayed.extractors.mail_parser.layout import UNKNOWN, Attributes, Layout, TextSize, layout_of
from unswayed.extractors.mail_parser.words import joins_neighbour

MAX_TAGS = 50_000
"""For all the HTML of one message. Parsing can take time quadratic in the depth of elements."""
MAX_COPIED_BYTES = 256 << 20
"""The memory that copies of unclosed elements may take at worst, for all the HTML of a message."""

_NODE_BYTES = 200
_MAX_HEAD_BYTES = 16 << 10
_NOT_TEXT = frozenset(["script", "style"])
_FOREIGN = frozenset(["math", "svg"])
_LINK_ATTRIBUTES = ("href", "src", "action", "background")
# A browser skips tabs and line breaks in a URL, and takes a backslash for a slash.
_HOST = re.compile(r"\s*+(?:https?:[/\\]*+|(?:[a-z][a-z0-9+.-]*+:)?[/\\]{2,}+)([^/\\?#]*+)", re.I)
_PORT = re.compile(r":\d*+$")

_SPACE = r"\t\n\f\r "
_FORMATTING = rf"(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)(?=[{_SPACE}/>])"
_ATTRIBUTE = re.compile(
    rf"[{_SPACE}/]*+[^{_SPACE}/<>=]++"
    rf"""(?:[{_SPACE}]*+=[{_SPACE}]*+(?:"[^"<]*+"|'[^'<]*+'|(?!["'])[^{_SPACE}<>]*+))?+"""
)
_FORMATTING_TAG = re.compile(rf"(</?){_FORMATTING}", re.I | re.A)
_FORMATTING_START = re.compile(
    rf"<({_FORMATTING})((?:{_ATTRIBUTE.pattern})*+[{_SPACE}/]*+>)?", re.I | re.A
)
# A browser drops the text after a frameset, but webmail drops only the tag.
_FRAMESET_TAG = re.compile(rf"(</?)frameset(?=[{_SPACE}/>])", re.I | re.A)
_META_CHARSET = re.compile(r"<meta[\s/][^<>]*?charset\s*+=[\s\"']*+([\w-]++)", re.I | re.A)


class Page(NamedTuple):
    """What an HTML part says."""

    text: str
    """All of its text, with that of optional elements set apart."""
    hosts: list[str]
    """The host names in its links, images and forms."""
    doubt: str | None
    """Set if a recipient might see other words."""


def declared_charsets(html: bytes) -> tuple[str, set[str]]:
    """Return the character set that a page's head names, or "", and all that it seems to name.

    Some programs also obey a meta element in the body, or text that only looks like one.
    """
    text = html.decode("latin-1")
    labels = {label.lower() for label in _META_CHARSET.findall(text)}
    if not labels:
        return "", labels
    elements = _parse(_without_formatting(text[:_MAX_HEAD_BYTES])).css("head > meta")
    for attributes in (element.attributes for element in elements):
        is_header = (attributes.get("http-equiv") or "").lower() == "content-type"
        content = attributes.get("content") if is_header else ""
        declared = f"charset={attributes['charset']}" if attributes.get("charset") else content
        if found := _META_CHARSET.match(f"<meta {declared}"):
            return found[1].lower(), labels
    return "", labels


def read_page(html: str, max_copied_bytes: int = MAX_COPIED_BYTES) -> Page:
    """Parse an HTML document or fragment, which has at most `MAX_TAGS` tags."""
    html = _FRAMESET_TAG.sub(r"\1var", html)
    is_exact = _most_copied_bytes(html) <= max_copied_bytes
    reader = _PageReader()
    parser = _parse(html if is_exact else _without_formatting(html))
    reader.read(parser.root)
    text = " ".join("".join(pieces) for pieces in reader.texts)
    # Other tags are paired in other ways, and are shown as they are in a text area.
    if not is_exact and (reader.depends_on_nesting or "<var" in text or "</var" in text):
        reader.doubt = "its HTML has too many formatting tags to tell which text is hidden"
    return Page(text, reader.hosts, reader.doubt)


def _parse(html: str) -> LexborHTMLParser:
    return LexborHTMLParser(html, options=LexborDocumentOptions.WO_EVENTS)


def _most_copied_bytes(html: str) -> int:
    """Return a bound on the memory that a parser needs for copies of formatting elements.

    The standard has it copy each unclosed one into every later paragraph, so a few kilobytes can
    fill gigabytes. It copies at most one link, and three elements that are alike.
    """
    link = others = 0
    for (name, rest), count in Counter(_FORMATTING_START.findall(html)).items():
        # If the tag's end was not found, the whole page may be its attributes.
        n_nodes = 1 + (len(_ATTRIBUTE.findall(rest.rstrip("\t\n\f\r />"))) if rest else len(html))
        size = n_nodes * _NODE_BYTES + len(rest)
        if name in "aA":
            link = max(link, size)
        else:
            others += min(count, 3) * size
    return (link + others) * html.count("<")


def _without_formatting(html: str) -> str:
    """Replace the formatting elements by an inline element that is never copied."""
    return _FORMATTING_TAG.sub(r"\1var", html)


class _Before(Enum):
    """What may come directly before a place in a page."""

    GAP = auto()
    LETTER = auto()
    LETTER_OR_GAP = auto()
    """A letter, with the start or the end of an optional element in between."""


class _Context(NamedTuple):
    """What the children of an element inherit."""

    tag: str
    pieces: list[str]
    """The text that theirs is added to."""
    is_tiny: bool
    is_foreign: bool
    """Whether they are SVG or MathML, whose elements have other meanings."""


class _End(NamedTuple):
    """The end of an element."""

    layout: Layout
    before_start: _Before


class _PageReader:
    """Walks a page's tree once, without recursion."""

    def __init__(self) -> None:
        self.texts: list[list[str]] = [[]]
        self.hosts: list[str] = []
        self.doubt: str | None = None
        self.depends_on_nesting = False
        self._before = _Before.GAP
        self._pending: list[tuple[LexborNode | _End | None, _Context]] = []

    def read(self, root: LexborNode | None) -> None:
        self._pending.append((root, _Context("", self.texts[0], is_tiny=False, is_foreign=False)))
        while self._pending:
            node, context = self._pending.pop()
            if isinstance(node, _End):
                self._end_element(node, context)
            elif node is not None:
                self._pending.append((node.next, context))
                if node.is_element_node:
                    self._start_element(node, context)
                elif node.is_text_node and context.is_tiny:
                    self._add_optional_text(node.text_content or "")
                elif node.is_text_node:
                    self._add_text(node.text_content or "", context.pieces)

    def _start_element(self, node: LexborNode, outer: _Context) -> None:
        tag, attributes = node.tag or "", node.attributes
        if tag in _NOT_TEXT and "style" not in attributes:
            return
        self.hosts += _hosts(attributes)
        if attributes.keys() & {"shadowroot", "shadowrootmode", "srcdoc"}:
            self.doubt = "its HTML has another page inside a template or a frame"
        layout = UNKNOWN if outer.is_foreign else layout_of(tag, attributes, outer.tag)
        size = layout.text_size
        is_tiny = outer.is_tiny if size is TextSize.INHERITED else size is TextSize.MAYBE_TINY
        is_restyled = layout.separates != layout_of(tag, {}, outer.tag).separates
        self.depends_on_nesting |= is_tiny or is_restyled or (layout.is_optional and tag != "title")

        pieces = self._new_text() if layout.is_optional else outer.pieces
        inner = _Context(tag, pieces, is_tiny, outer.is_foreign or tag in _FOREIGN)
        if layout.is_optional or layout.separates:
            self._pending.append((_End(layout, self._before), inner))
        self._pending.append((node.first_child, inner))
        if layout.is_optional:
            self._cross_optional_edge(self._before)
        if layout.separates:
            self._add_gap(pieces)

    def _end_element(self, end: _End, inner: _Context) -> None:
        if end.layout.separates:
            self._add_gap(inner.pieces)
        if end.layout.is_optional:
            self._cross_optional_edge(end.before_start)

    def _add_optional_text(self, text: str) -> None:
        before_start = self._before
        self._cross_optional_edge(before_start)
        self._add_text(text, self._new_text())
        self._cross_optional_edge(before_start)

    def _add_text(self, text: str, pieces: list[str]) -> None:
        pieces.append(text)
        if self._before is _Before.LETTER_OR_GAP and joins_neighbour(text):
            self.doubt = (
                "it has a word with HTML in it that some mail programs show and others hide"
            )
        ends_in_letter = joins_neighbour(reversed(text))
        if ends_in_letter is not None:
            self._before = _Before.LETTER if ends_in_letter else _Before.GAP

    def _add_gap(self, pieces: list[str]) -> None:
        pieces.append(" ")
        self._before = _Before.GAP

    def _cross_optional_edge(self, before_start: _Before) -> None:
        if self._before is not _Before.GAP or before_start is not _Before.GAP:
            self._before = _Before.LETTER_OR_GAP

    def _new_text(self) -> list[str]:
        self.texts.append([])
        return self.texts[-1]


def _hosts(attributes: Attributes) -> Iterator[str]:
    for name in _LINK_ATTRIBUTES:
        url = attributes.get(name)
        if url and (found := _HOST.match(re.sub(r"[\t\n\r]", "", url))):
            yield unquote(_PORT.sub("", found[1].rpartition("@")[2]))
