"""Undoing the two formats other than HTML that can put something invisible inside a word."""

import re

from unswayed.extractors.mail_parser.charsets import Decoded

_FLOWED_LINE = re.compile(r"(>*+) ?([^\r\n]*+)(?:\r\n|\r|\n|\Z)")
_ENRICHED_COMMAND = re.compile(r"<<|<param>[^<]*+</param>|</?([a-z0-9-]{1,60})>", re.I | re.A)
_PARAGRAPH_COMMANDS = frozenset(
    ["center", "excerpt", "flushboth", "flushleft", "flushright", "nofill", "paraindent"]
)


def join_flowed_lines(text: str) -> str:
    """Join the lines of `format=flowed; delsp=yes` text (RFC 3676) that end in a space."""
    pieces = []
    open_quotes = None
    for quotes, line in _FLOWED_LINE.findall(text):
        if quotes != open_quotes:
            pieces.append("\n")
        pieces.append(line.removesuffix(" "))
        open_quotes = quotes if line.endswith(" ") else None
    return "".join(pieces)


def read_enriched(text: str) -> Decoded[str]:
    """Remove the commands of text/enriched (RFC 1896), and their parameters."""
    doubt = None

    def replace(command: re.Match[str]) -> str:
        nonlocal doubt
        name = (command[1] or "").lower()
        if name == "param":
            doubt = "it has enriched text with a malformed parameter"
        return " " if command[0] == "<<" or name in _PARAGRAPH_COMMANDS else ""

    shown = _ENRICHED_COMMAND.sub(replace, text)
    return Decoded(shown, doubt)
