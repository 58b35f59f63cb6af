"""Finding the text and the links of an HTML part, with a parser that follows the HTML standard.

Only an element that a browser starts on a new line separates words. So a tag or a comment inside a
word leaves it whole.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

import webencodings
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

MAX_TAGS = 50_000
"""For all the HTML of one message. Parsing can take time quadratic in the depth of elements."""

_BLOCKS = frozenset(
    """
    address article aside blockquote br button caption center dd details dialog dir div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr legend li listing
    main marquee menu nav ol optgroup option p plaintext pre search section select summary table
    tbody td textarea tfoot th thead tr ul xmp
    """.split()  # noqa: SIM905
)
_NOT_TEXT = frozenset(["script", "style"])
_NOT_SHOWN = frozenset(["datalist", "desc", "iframe", "noembed", "noframes", "rp", "title"])
_HIDING_STYLE = re.compile(r"display\s*:\s*none|font-size\s*:\s*0+(?![\d.])", re.IGNORECASE)
_LINK_ATTRIBUTES = ("href", "src", "action", "background")
# A browser skips tabs and line breaks in a URL, and takes a backslash for a slash.
_HOST = re.compile(r"\s*+(?:https?:[/\\]*+|(?:[a-z][a-z0-9+.-]*+:)?[/\\]{2,}+)([^/\\?#]*+)", re.I)
_PORT = re.compile(r":\d*+$")
# The standard has a parser copy each unclosed element of these kinds into every later paragraph, so
# a few kilobytes can fill gigabytes. Any other inline element gives the same text without copies.
# A frameset is replaced too: a browser drops the text after it, but webmail drops only the tag.
_FORMATTING_TAG = re.compile(
    r"(</?)(?:a|b|big|code|em|font|frameset|i|nobr|s|small|strike|strong|tt|u)(?=[\t\n\f\r />])",
    re.IGNORECASE | re.ASCII,
)
_META_CHARSET = re.compile(rb"<meta\s[^<>]*?charset\s*+=[\s\"']*+([\w-]++)", re.IGNORECASE)


class Page(NamedTuple):
    """What an HTML part says."""

    visible_text: str
    """The text without the elements that are marked as hidden."""
    whole_text: str
    """The text with those elements, which some mail programs show all the same."""
    hosts: list[str]
    """The host names in its links, images and forms."""


def declared_charset(html: bytes) -> str:
    """Return the character set that a page names in a meta element, or "" if it names none."""
    found = _META_CHARSET.search(html)
    label = found[1].decode().lower() if found else ""
    encoding = webencodings.lookup(label)
    # The element was readable as ASCII, so the page cannot really be in UTF-16.
    return label if encoding and not encoding.name.startswith("utf-16") else ""


def read_page(html: str) -> Page:
    """Parse an HTML document or fragment, which has at most `MAX_TAGS` tags."""
    parser = LexborHTMLParser(
        _FORMATTING_TAG.sub(r"\1var", html), options=LexborDocumentOptions.WO_EVENTS
    )
    visible: list[str] = []
    whole: list[str] = []
    hosts: list[str] = []
    # Each entry is a node or the text that ends an element, and whether it is hidden.
    pending: list[tuple[LexborNode | str | None, bool]] = [(parser.root, False)]
    while pending:
        node, is_hidden = pending.pop()
        if isinstance(node, str):
            whole.append(node)
            if not is_hidden:
                visible.append(node)
        elif node is not None:
            pending.append((node.next, is_hidden))
            if node.is_text_node:
                pending.append((node.text_content, is_hidden))
            elif node.is_element_node and node.tag not in _NOT_TEXT:
                attributes = node.attributes
                hosts += _hosts(attributes)
                is_hidden = is_hidden or node.tag in _NOT_SHOWN or _is_marked_hidden(attributes)
                edge = " " if node.tag in _BLOCKS else ""
                pending += [(edge, is_hidden), (node.first_child, is_hidden), (edge, is_hidden)]
    return Page("".join(visible), "".join(whole), hosts)


def _is_marked_hidden(attributes: dict[str, str | None]) -> bool:
    return "hidden" in attributes or bool(_HIDING_STYLE.search(attributes.get("style") or ""))


def _hosts(attributes: dict[str, str | None]) -> Iterator[str]:
    for name in _LINK_ATTRIBUTES:
        url = attributes.get(name)
        if url and (found := _HOST.match(re.sub(r"[\t\n\r]", "", url))):
            yield unquote(_PORT.sub("", found[1].rpartition("@")[2]))
