"""The features of a message: the words of its subject, its text parts and its links' hosts."""

import re

from unswayed.extractors.base import Buffer, Extraction
from unswayed.extractors.mail_parser.decoding import decode_charset
from unswayed.extractors.mail_parser.markup import MAX_TAGS, declared_charset, read_page
from unswayed.extractors.mail_parser.mime import read_message
from unswayed.extractors.mail_parser.words import words_of

_LINK_PREFIX = "link:"
_WRAPPED_LINE_END = re.compile(r" \r?\n")


def extract_words(data: Buffer) -> Extraction:
    """Return the words of a message. Each part is read on its own, so none can hide another's."""
    contents = read_message(data)
    texts = [subject.content for subject in contents.subjects]
    doubts = [*contents.doubts, *(subject.doubt for subject in contents.subjects)]
    hosts = set()
    n_tags = 0
    for part in contents.parts:
        if not part.is_text:
            continue
        charset = part.charset or (declared_charset(part.content) if part.is_html else "")
        text, doubt = decode_charset(part.content, charset)
        doubts.append(doubt)
        if not part.is_html:
            texts.append(_WRAPPED_LINE_END.sub("", text) if part.joins_lines else text)
        elif n_tags + text.count("<") > MAX_TAGS:
            doubts.append(f"its HTML has over {MAX_TAGS:,} tags, the limit")
        else:
            n_tags += text.count("<")
            page = read_page(text)
            texts += [page.visible_text, page.whole_text]
            hosts.update(page.hosts)
    words = words_of(" ".join(dict.fromkeys(texts)))
    words.update(_LINK_PREFIX + word for word in words_of(" ".join(hosts)))
    return Extraction(
        features=sorted(words),
        note=None if words else "it has no words, so the verdict rests on no evidence",
        unreadable_unless_flagged=next(filter(None, doubts), None),
    )
