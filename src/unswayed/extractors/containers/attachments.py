"""The container for a message's attachments, including those of the messages inside it."""

import io
from collections.abc import Iterator
from functools import partial

from unswayed.extractors.base import HEADER_BYTES, Buffer, UnreadableError
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.containers.mbox import MboxContainer
from unswayed.extractors.mail import MAIL
from unswayed.extractors.mail_parser.recognition import is_mailbox, starts_with_field


class AttachmentContainer(Container):
    """Lists every part that could be saved as a file, whatever type the sender declares for it."""

    name = "attachments"
    suffixes = MAIL.suffixes
    is_part_of_sample = True

    def sniff(self, header: bytes) -> bool:
        return MAIL.sniff(header)

    def matches_path(self, path: str) -> bool:
        return MAIL.matches_path(path)

    def shares_file(self, data: Buffer, name: str) -> bool:
        header = data[:HEADER_BYTES]
        return self.sniff(header) or self._is_message_by_name(name, header)

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        from unswayed.extractors.mail_parser.mime import read_message

        contents = read_message(data)
        for number, part in enumerate(contents.parts, 1):
            if part.filename or not part.is_text or _may_be_file(part.content):
                yield _member(part.filename or f"part-{number}", part.content)
            if part.is_text:
                yield from _uuencoded_members(part.content, f"part-{number}")
        for number, part in enumerate(contents.attached_messages, 1):
            if _may_be_file(part.content):
                yield _member(part.filename or f"message-{number}", part.content)
        for margin in contents.margins:
            yield from _uuencoded_members(margin, "uuencoded")
        if contents.doubts:
            raise UnreadableError(contents.doubts[0])

    def _is_message_by_name(self, name: str, header: bytes) -> bool:
        """Return whether a file is named like a message, and is not a program or an archive."""
        is_text = starts_with_field(header) or b"\0" not in header.partition(b"\n")[0]
        return is_text and self.matches_path(name)


def _may_be_file(content: bytes) -> bool:
    """Return whether what is declared as a text or a message may be a program or a container."""
    if b"\0" in content or is_mailbox(content):  # No program is without a zero byte.
        return True
    archives = (c for c in CONTAINERS if not isinstance(c, AttachmentContainer | MboxContainer))
    return any(archive.sniff(content[:HEADER_BYTES]) for archive in archives)


def _uuencoded_members(text: bytes, default_name: str) -> Iterator[Member]:
    from unswayed.extractors.mail_parser.decoding import decode_header, uuencoded_files

    for filename, content in uuencoded_files(text):
        if content:
            yield _member(decode_header(filename, "").content or default_name, content)


def _member(name: str, content: bytes) -> Member:
    return Member(name, partial(io.BytesIO, content))


CONTAINERS.register(AttachmentContainer())
