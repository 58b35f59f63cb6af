"""The interface that lists the files inside one kind of file, and the registry of all such kinds.

All modules of this package are imported whenever files are looked for, so import a slow parser
inside `members`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from unswayed.extractors.base import HEADER_BYTES, Buffer
from unswayed.extractors.containers.streams import open_buffer
from unswayed.util.registry import DEFAULT_PRIORITY, Registry


class Member(NamedTuple):
    """A file inside a container."""

    name: str
    """Its path in the container. An attacker chooses it, so it need not be unique or printable."""
    open: Callable[[], IO[bytes]]
    """Returns its bytes as a stream, which is read before the next member is asked for.

    Opening and reading raise `UnreadableError` if the member is encrypted or damaged.
    """
    kind: str | None = None
    """The name of its extractor if the container knows it, as a mailbox does of its messages."""
    has_own_id: bool = True
    """False if it shares its container's id, as the tar file in "a.tar.gz" does.

    A member without a name always shares it.
    """


class Container(ABC):
    """Lists the members of one kind of file, in memory and without writing anything to disk.

    A gate must not pass on what was not looked at. So a container lists every member that a
    recipient's software might show, and raises `UnreadableError` where it cannot. The caller limits
    the depth, the number of members and the bytes that are read from them.

    Instances are pickled and sent to other processes, so they should hold no open resources.
    """

    name: str
    """A short name that no other container has, such as "zip"."""
    suffixes: tuple[str, ...] = ()
    """The usual file suffixes, in lower case and with their dot."""
    priority: int = DEFAULT_PRIORITY
    """If several containers recognise a file, the one with the lowest number opens it."""
    is_part_of_sample: bool = False
    """Whether a sample may be such a container too, as a message with attachments is."""

    @abstractmethod
    def sniff(self, header: bytes) -> bool:
        """Return whether a file that starts with these bytes is of this kind.

        As for `Extractor.sniff`, this runs in the main process and must not raise.
        """

    def matches_path(self, path: str) -> bool:
        """Return whether a file's path marks it as this kind, as one of the `suffixes` would."""
        return False

    def shares_file(self, data: Buffer, name: str) -> bool:
        """Return whether a file that was recognised as something else is such a container too.

        This runs in the main process for every program, so it must be quick and must not raise.
        """
        return self.is_part_of_sample and self.sniff(data[:HEADER_BYTES])

    @abstractmethod
    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        """Yield the members of a whole file, whose own name is `name`.

        This runs in a child process, so a crash or a hang loses only this file.

        Raises
        ------
        UnreadableError
            If the file, or the rest of it, cannot be listed. Earlier members keep their verdicts.
        """


class StreamContainer(Container):
    """A container that can be read from start to end, and so need not be held in memory."""

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        return self.members_of_stream(open_buffer(data))

    @abstractmethod
    def members_of_stream(self, stream: IO[bytes]) -> Iterator[Member]:
        """Do what `members` does, on a stream that may not be able to seek."""


CONTAINERS: Registry[Container] = Registry("container", "unswayed.extractors.containers")
