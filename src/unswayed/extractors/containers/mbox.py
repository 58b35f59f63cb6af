"""The container for mbox files, whose members are messages."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO

from unswayed.extractors.base import HEADER_BYTES, Buffer, UnreadableError, has_suffix
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.containers.streams import open_buffer
from unswayed.extractors.mail import MAIL
from unswayed.extractors.mail_parser.recognition import (
    check_message_size,
    has_envelope,
    later_envelopes,
    without_padding,
)

_ESCAPED_FROM = re.compile(rb"^>(>*+From )", re.MULTILINE)


class MboxContainer(Container):
    """Lists the messages of an mbox file as 1.eml, 2.eml and so on, copying one at a time."""

    name = "mbox"
    suffixes = (".mbox", ".mbx")

    def sniff(self, header: bytes) -> bool:
        return has_envelope(header)

    def shares_file(self, data: Buffer, name: str) -> bool:
        """Claim a mailbox whose first "From " line is missing, so that it is reported."""
        if not has_suffix(name, self.suffixes):
            return False
        header = data[:HEADER_BYTES]
        is_message = MAIL.sniff(header) and not has_envelope(header)
        return is_message and any(later_envelopes(data))

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        header = data[:HEADER_BYTES]
        if not without_padding(header).startswith(b"From "):
            raise UnreadableError('it does not start with a "From " line, as an mbox file does')
        spans = enumerate(pairwise(chain([0], later_envelopes(data), [len(data)])), 1)
        members = (
            Member(f"{number}.eml", partial(_open_message, data, *span), MAIL.name)
            for number, span in spans
        )
        if MAIL.matches_path(name):
            # A mail program shows all of it as one message, so its sender must not be able to cut
            # that short with a line of text. Another program would show the further messages.
            yield Member("", partial(open_buffer, data), MAIL.name)
            yield from islice(members, 1, None)
        else:
            yield from members


def _open_message(data: Buffer, start: int, end: int) -> IO[bytes]:
    """Return a message as it was before it was stored in the file."""
    check_message_size(end - start)
    message = without_padding(data[start:end]).partition(b"\n")[2]
    if message.endswith((b"\n\n", b"\n\r\n")):
        message = message[:-1].removesuffix(b"\r")
    return io.BytesIO(_ESCAPED_FROM.sub(rb"\1", message))


CONTAINERS.register(MboxContainer())
