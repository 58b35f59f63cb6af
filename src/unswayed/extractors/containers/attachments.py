"""The container for a message's attachments, including those of the messages inside it."""

import io
from collections.abc import Iterator
from functools import partial

from unswayed.extractors.base import HEADER_BYTES, Buffer, UnreadableError
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.mail import MAIL


class AttachmentContainer(Container):
    """Lists every part that could be saved as a file, whatever type the sender declares for it."""

    name = "attachments"
    is_part_of_sample = True

    def sniff(self, header: bytes) -> bool:
        return MAIL.sniff(header)

    def shares_file(self, data: Buffer, name: str) -> bool:
        header = data[:HEADER_BYTES]
        return self.sniff(header) or self._is_message_by_name(name, header)

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        from unswayed.extractors.mail_parser.decoding import decode_header, uuencoded_files
        from unswayed.extractors.mail_parser.mime import read_message

        contents = read_message(data)
        for number, part in enumerate(contents.parts, 1):
            # No program or archive is without a zero byte.
            if part.filename or not part.is_text or b"\0" in part.content:
                yield _member(part.filename or f"part-{number}", part.content)
            if part.is_text:
                for filename, content in uuencoded_files(part.content):
                    yield _member(decode_header(filename, "").content or f"part-{number}", content)
        if contents.doubts:
            raise UnreadableError(contents.doubts[0])

    def _is_message_by_name(self, name: str, header: bytes) -> bool:
        """Return whether a file is named like a message, and is not a program or an archive."""
        return MAIL.matches_path(name) and b"\0" not in header.partition(b"\n")[0]


def _member(name: str, content: bytes) -> Member:
    return Member(name, partial(io.BytesIO, content))


CONTAINERS.register(AttachmentContainer())
