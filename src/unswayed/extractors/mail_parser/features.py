"""The features of a message: the words of its subject, its text parts and its links' hosts."""

import re

from unswayed.extractors.base import Buffer, Extraction
from unswayed.extractors.mail_parser.charsets import (
    Decoded,
    decode_charset,
    decode_page,
    is_known_charset,
)
from unswayed.extractors.mail_parser.markup import (
    MAX_COPIED_BYTES,
    MAX_TAGS,
    declared_charsets,
    read_page,
)
from unswayed.extractors.mail_parser.mime import Part, read_message
from unswayed.extractors.mail_parser.plain_text import join_flowed_lines, read_enriched
from unswayed.extractors.mail_parser.words import NO_WORDS_NOTE, words_of

_LINK_PREFIX = "link:"
# An XML parser and an HTML parser find different text around these.
_ONLY_IN_XML = re.compile(r"<!\[CDATA\[|<!ENTITY|<(?:script|style)[^<>]*+(?<=/)>", re.IGNORECASE)


def extract_words(data: Buffer) -> Extraction:
    """Return the words of a message. Each part is read on its own, so none can hide another's."""
    contents = read_message(data)
    texts = list(contents.subjects)
    doubts: list[str | None] = [*contents.doubts]
    hosts = set()
    n_tags = 0
    n_pages = sum(part.is_html for part in contents.parts)
    for part in contents.parts:
        if not part.is_text:
            continue
        text, doubt = _decode(part)
        doubts.append(doubt)
        if not part.is_html:
            texts.append(_read_text(part, text))
        elif n_tags + text.count("<") > MAX_TAGS:
            doubts.append(f"its HTML has over {MAX_TAGS:,} tags, the limit")
        else:
            n_tags += text.count("<")
            page = read_page(text, MAX_COPIED_BYTES // n_pages)
            texts.append(Decoded(page.text, page.doubt))
            hosts.update(page.hosts)
            if part.content_type != "text/html" and _ONLY_IN_XML.search(text):
                doubts.append("it has XHTML that mail programs would read in different ways")
    words = words_of(" ".join(text.content for text in texts))
    words.update(_LINK_PREFIX + word for word in words_of(" ".join(hosts)))
    doubts += [text.doubt for text in texts]
    return Extraction(
        features=sorted(words),
        note=None if words else NO_WORDS_NOTE,
        unreadable_unless_flagged=next(filter(None, doubts), None),
    )


def _decode(part: Part) -> Decoded[str]:
    by_header = decode_charset(part.content, part.charset)
    if not part.is_html or is_known_charset(part.charset):
        return by_header
    text, doubt = decode_page(part.content, *declared_charsets(part.content))
    return Decoded(text, doubt or by_header.doubt)


def _read_text(part: Part, text: str) -> Decoded[str]:
    if part.content_type == "text/enriched":
        return read_enriched(text)
    if part.content_type == "text/richtext" and "<" in text:
        return Decoded(text, "it has a part in the obsolete format text/richtext")
    return Decoded(join_flowed_lines(text) if part.joins_lines else text)
