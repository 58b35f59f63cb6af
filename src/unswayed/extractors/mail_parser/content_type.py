"""Telling whether mail programs would agree on what a Content-Type field says.

Parsers differ on comments, escapes, repeated parameters and special characters outside quotes. A
sender could use that to show the recipient other parts than those that were scanned.
"""

import re
from collections.abc import Container

_QUOTED = re.compile(r'"[^"]*+"')
_ODD_COMMENT = re.compile(r"\([^();=\\]*+[;=(\\]")
_CHARSET = re.compile(r"charset(?:\*0?\*?)?\s*+=[\s\"]*+([^\s;\"]*+)")
_PARAMETER = re.compile(r';\s*+(?:([^\s;="()]++)\s*+=\s*+("[^"\\]*+"|[^\s;"()\\]*+)\s*+)?')
_PLAIN_FIELD = re.compile(rf'[^;"()]*+(?:{_PARAMETER.pattern})*+')
# An encoded word, a folded line, and ends that some parsers trim.
_ODD_BOUNDARY = re.compile(r"=\?.*\?=|[^ -~]|^[ <]| $")
_SPECIAL = re.compile(r"[^\w.+-]")
_MAX_BOUNDARY_LENGTH = 1000


def has_ambiguous_parameters(field: str) -> bool:
    """Return whether a comment may hide a type or a parameter, or two character sets are named."""
    unquoted = _QUOTED.sub("", field)
    has_odd_comment = _ODD_COMMENT.search(unquoted, 0, max(unquoted.rfind(")"), 0))
    return bool(has_odd_comment) or len(set(_CHARSET.findall(field.lower()))) > 1


def has_ambiguous_boundary(field: str, delimiters: Container[str]) -> bool:
    """Return whether a multipart could be divided in another way.

    `delimiters` has the rest of each line in the message that starts with two hyphens.
    """
    if "boundary" not in field.lower():
        return False
    if not _PLAIN_FIELD.fullmatch(field):
        return True
    parameters = {(name.lower(), value) for name, value in _PARAMETER.findall(field)}
    boundaries = [(name, value) for name, value in parameters if "boundary" in name + value.lower()]
    if [name for name, _ in boundaries] != ["boundary"]:
        return True
    value = boundaries[0][1]
    if len(value) > _MAX_BOUNDARY_LENGTH or _ODD_BOUNDARY.search(value.strip('"')):
        return True
    if value.startswith('"'):
        return False
    # Many senders leave out the quotes that "=" needs. A strict parser stops at such a character.
    shorter = {value[: special.start()] for special in _SPECIAL.finditer(value)}
    return any(each in delimiters for each in {*shorter, value.strip("'")} - {value, ""})
