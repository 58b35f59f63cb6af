"""The extractor for mail, whose features are the words of a message."""

import re
from collections.abc import Collection

from unswayed.extractors.base import (
    EXTRACTORS,
    HEADER_BYTES,
    Buffer,
    Extraction,
    Extractor,
    has_suffix,
)
from unswayed.extractors.mail_parser.recognition import is_mailbox, starts_like_mail

# In a Maildir, a name has the form time.unique.host, and gains flags once it has been seen.
_MAILDIR_PATH = re.compile(r"(?:^|/)(?:cur|new)/(?:\d{9,}\.[^/.]+\.[^/]+|[^/]+[:;!]2,[A-Za-z]*)$")


class MailExtractor(Extractor):
    """Gives a message a feature for each word of its subject, its text and its links' hosts."""

    name = "mail"
    description = "mail messages"
    suffixes = (".eml", ".emlx")
    priority = 50
    preset = "text"

    def sniff(self, header: bytes) -> bool:
        return starts_like_mail(header)

    def recognizes(self, data: Buffer) -> bool:
        """Accept one message, even after a "From " line, and leave several to their container."""
        return self.sniff(data[:HEADER_BYTES]) and not is_mailbox(data)

    def matches_path(self, path: str) -> bool:
        is_in_maildir = _MAILDIR_PATH.search(path.replace("\\", "/")) is not None
        return is_in_maildir or has_suffix(path, self.suffixes)

    def check_vocabulary(self, vocabulary: Collection[str], used: Collection[str]) -> str | None:
        from unswayed.extractors.mail_parser.vocabulary import is_vocabulary_of_words

        if is_vocabulary_of_words(vocabulary, used):
            return None
        return "the model's features are not single words in lower case, so it cannot judge mail"

    def extract(self, data: Buffer) -> Extraction:
        from unswayed.extractors.mail_parser.features import extract_words

        return extract_words(data)


MAIL = MailExtractor()
EXTRACTORS.register(MAIL)
