"""How an HTML element lays out its text, as far as its name and its own attributes tell.

Only plain cases are decided. An element that may be hidden or moved, or whose style is hard to
read, is called optional, and `markup` then checks that no word depends on it.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

Attributes = dict[str, str | None]

# A form's control is not a block, but its frame sets it apart.
_BLOCKS = frozenset(
    """
    address article aside blockquote body br button caption center dd details dialog dir div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr html legend li
    listing main menu nav ol p plaintext pre search section select summary table tbody td
    textarea tfoot th thead tr ul xmp
    """.split()  # noqa: SIM905
)
_CHOICES = frozenset(["optgroup", "option"])
_OPTIONAL = _CHOICES | frozenset(
    """
    applet audio canvas datalist dialog iframe legend marquee math meter noembed noframes noscript
    object progress q rp rt script style summary svg title video
    """.split()  # noqa: SIM905
)
# Other elements may ignore a style, as `<input type=hidden>` does.
_STYLABLE = (_BLOCKS - {"br"}) | {"a", "b", "em", "font", "i", "img", "span", "strong", "u"}
_BLOCK_DISPLAYS = frozenset(["block", "flex", "grid", "list-item", "table"])
_TABLE_DISPLAYS = frozenset(["table-cell", "table-row"])
_INLINE_DISPLAYS = frozenset(["inline", "inline-block"])
# Any other value of these properties may hide an element, or take it out of its line.
_HARMLESS_VALUES = {
    "all": (),
    "content-visibility": ("visible",),
    "float": ("none",),
    "mso-hide": ("none",),
    "opacity": ("1",),
    "position": ("static", "relative"),
    "visibility": ("visible",),
}

_SPACE = " \t\n\f\r"
_STRING = re.compile(r""""[^"\n\f\r;]*+"|'[^'\n\f\r;]*+'""")
_ARGUMENTS = re.compile(r"""\([^()"';]*+\)""")
_HARD_TO_READ = re.compile(r"""["'()\[\]{}]""")
_IMPORTANT = re.compile(r"! ?important$")
_FOUR_OR_MORE = r"(?:[4-9]|[1-9]\d++)(?:\.\d++)?"
_ABSOLUTE_SIZE = re.compile(rf"{_FOUR_OR_MORE}p[xt]|(?:xx?-)?(?:small|large)|medium", re.ASCII)
_RELATIVE_SIZE = r"(?:[1-9]\d*+(?:\.\d++)?|0?\.[5-9]\d*+)r?em|(?:[5-9]\d|[1-9]\d\d)(?:\.\d++)?%"
# A keyword or a number on its own, or a size with what `font` allows before and after it.
_READABLE_SIZE = re.compile(
    rf"[a-z-]++|{_FOUR_OR_MORE}"
    rf"|(?:[a-z-]++ |[1-9]00 )*(?:{_ABSOLUTE_SIZE.pattern}|{_RELATIVE_SIZE})(?:[ /].*+)?",
    re.ASCII,
)
_GAP, _LENGTH = rf"{_FOUR_OR_MORE}px", r"(?:0|\d++px)"
_SIDE_PADDING = re.compile(rf"{_GAP}|{_LENGTH} {_GAP}(?: {_LENGTH}(?: {_GAP})?)?", re.ASCII)
_NEGATIVE = re.compile(r"-\.?\d")
_MAX_STYLE_LENGTH = 10_000


class TextSize(Enum):
    """What an element does to the size of the text inside it."""

    INHERITED = auto()
    READABLE = auto()
    MAYBE_TINY = auto()


class Layout(NamedTuple):
    """What an element does to the words in and around it."""

    separates: bool
    """Whether it is sure to separate words at both of its ends, if it is shown."""
    is_optional: bool
    """Whether some mail programs may leave it out of its line, or separate words at its ends."""
    text_size: TextSize = TextSize.INHERITED


UNKNOWN = Layout(separates=False, is_optional=True)
_UNREAD_STYLE = UNKNOWN._replace(text_size=TextSize.MAYBE_TINY)
_BLOCK = Layout(separates=True, is_optional=False)
_INLINE = Layout(separates=False, is_optional=False)


def layout_of(tag: str, attributes: Attributes, parent: str) -> Layout:
    """Return the layout of an HTML element, whose parent has the tag `parent`."""
    if tag in _CHOICES and parent in ("select", "optgroup"):
        return Layout(separates=True, is_optional=parent == "optgroup")
    style = attributes.get("style") or ""
    layout = _styled_layout(tag, style) if len(style) <= _MAX_STYLE_LENGTH else _UNREAD_STYLE
    floats = tag == "table" and (attributes.get("align") or "").lower() in ("left", "right")
    if floats or "hidden" in attributes or "popover" in attributes:
        return layout._replace(is_optional=True)
    return layout


@lru_cache(1 << 10)
def _styled_layout(tag: str, style: str) -> Layout:
    declarations = _declarations(style)
    if declarations is None:
        return _UNREAD_STYLE
    separates, is_optional, _ = _displayed(tag, declarations.get("display", set()))
    if tag in _STYLABLE and _has_gaps_at_its_sides(declarations):
        separates = True
    may_be_hidden = any(
        not declarations[name].issubset(_HARMLESS_VALUES[name])
        for name in declarations.keys() & _HARMLESS_VALUES
    )
    is_optional = is_optional or may_be_hidden or tag in _OPTIONAL
    return Layout(separates, is_optional, _text_size(declarations))


def _declarations(style: str) -> dict[str, set[str]] | None:
    """Return the values of each property, or None if a semicolon may not end a declaration."""
    plain = _ARGUMENTS.sub("?", _STRING.sub("?", style))
    if "\\" in style or "/*" in style or _HARD_TO_READ.search(plain):
        return None
    found: dict[str, set[str]] = {}
    # Outside ASCII, Python would change the case of characters that CSS leaves alone.
    plain = re.sub(f"[{_SPACE}]+", " ", plain.encode("ascii", "replace").decode().lower())
    for declaration in plain.split(";"):
        name, _, value = declaration.partition(":")
        value = _IMPORTANT.sub("", value.strip(" ")).strip(" ")
        found.setdefault(name.strip(" "), set()).add(value)
    return found


def _displayed(tag: str, displays: set[str]) -> Layout:
    """Return the layout that an element's values of `display` give it."""
    is_block = tag in _BLOCKS
    if displays <= {"none"}:
        return Layout(separates=is_block, is_optional=bool(displays))
    if tag not in _STYLABLE:
        return UNKNOWN
    if displays <= _BLOCK_DISPLAYS or (tag in ("td", "th", "tr") and displays <= _TABLE_DISPLAYS):
        return _BLOCK
    return _INLINE if displays <= _INLINE_DISPLAYS and not is_block else UNKNOWN


def _has_gaps_at_its_sides(declarations: dict[str, set[str]]) -> bool:
    """Return whether padding sets an element apart from its neighbours, as in a row of links."""
    if [name for name in declarations if name.startswith("padding")] != ["padding"]:
        return False
    values = (value for values in declarations.values() for value in values)
    if any(_NEGATIVE.search(value) or value == "contents" for value in values):
        return False
    return all(map(_SIDE_PADDING.fullmatch, declarations["padding"]))


def _text_size(declarations: dict[str, set[str]]) -> TextSize:
    sizes, fonts = declarations.get("font-size", set()), declarations.get("font", set())
    if not all(map(_READABLE_SIZE.fullmatch, sizes | fonts)):
        return TextSize.MAYBE_TINY
    if sizes and not fonts and all(map(_ABSOLUTE_SIZE.fullmatch, sizes)):
        return TextSize.READABLE
    return TextSize.INHERITED
