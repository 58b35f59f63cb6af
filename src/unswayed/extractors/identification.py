"""Deciding what a file is: a sample of some kind, a container, both, or neither.

Content counts before the name. A file can be valid as several things at once, and an attacker
chooses which, so every reading that a recipient's software would use is taken.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from unswayed.extractors.base import HEADER_BYTES, Buffer, Extractor, NeedsChildProcessError
from unswayed.extractors.containers.base import Container
from unswayed.extractors.files import FileKind, is_named_like, may_be_any
from unswayed.extractors.kinds import KindFilter

# macOS keeps the attributes of "a.exe" in a file "._a.exe" that starts like this.
_APPLE_DOUBLE_MAGIC = b"\x00\x05\x16\x07"


def looks_like_json(header: bytes) -> bool:
    """Return whether a file starts like rows in JSON, which may have been taken for a sample."""
    return header.lstrip(b"[ \t\r\n").startswith(b'{"')


def _name_counts_for(kind: FileKind, name: str, header: bytes) -> bool:
    """Return whether a file that no content identifies must be taken for this kind."""
    is_attribute_file = "._" in name and header.startswith(_APPLE_DOUBLE_MAGIC)
    return is_named_like(kind, name) and not is_attribute_file


class Identity(NamedTuple):
    """What a file was found to be."""

    extractor: Extractor | None
    """Set if it is a sample, whether or not its kind is wanted."""
    containers: list[Container]


@dataclass(frozen=True)
class Identifier:
    """Chooses among some extractors and containers, and prefers the kinds that are wanted."""

    kinds: KindFilter
    extractors: tuple[Extractor, ...]
    containers: tuple[Container, ...]

    def identify(
        self, name: str, data: Buffer, kind: str | None, *, is_member: bool, is_named: bool
    ) -> Identity:
        """Identify a whole file. `kind` is its extractor's name, if its container knows that.

        A file that the user named and that nothing recognises goes to the wanted extractor if
        there is only one, which reads it or says why it cannot.
        """
        header = data[:HEADER_BYTES]
        extractor = self._prefer_wanted(
            each
            for each in self.extractors
            if (each.name == kind if kind else each.recognizes(data))
        )
        container = None if extractor else self._container(name, header)
        if extractor is None and container is None:
            extractor = self._prefer_wanted(
                each
                for each in self.extractors
                if each.sniff(header) or _name_counts_for(each, name, header)
            )
            if extractor is None and is_named and not looks_like_json(header):
                wanted = list(filter(self._is_wanted, self.extractors))
                extractor = wanted[0] if len(wanted) == 1 else None

        containers = [container] if container else []
        containers += [
            other
            for other in self.containers
            if other is not container
            and (extractor or not other.is_part_of_sample)
            and other.shares_file(data, name)
        ]
        would_be_passed_over = is_member and not containers and not self._is_wanted(extractor)
        if extractor and would_be_passed_over and not is_named_like(extractor, name):
            # Otherwise an archive could hide its members by posing as an app.
            containers = [each for each in self._standalone() if each.sniff(header)]
        return Identity(extractor, containers)

    def identify_plain_sample(self, name: str, data: Buffer) -> Identity:
        """Identify a plain sample of a wanted kind, and raise NeedsChildProcessError otherwise."""
        header = data[:HEADER_BYTES]
        extractor = next((each for each in self.extractors if each.sniff(header)), None)
        if not self._is_wanted(extractor) or any(
            each.shares_file(data, name) for each in self.containers
        ):
            raise NeedsChildProcessError
        return Identity(extractor, [])

    def candidates(self, name: str, header: bytes) -> list[FileKind]:
        """Return the wanted extractors and the containers that a file's name or start suggests."""
        kinds: list[FileKind] = [*filter(self._is_wanted, self.extractors), *self.containers]
        return [kind for kind in kinds if may_be_any([kind], name, header)]

    def wanted_by_name(self, name: str, header: bytes) -> Extractor | None:
        """Return the wanted extractor whose suffix a file has, if any."""
        named = (each for each in self.extractors if _name_counts_for(each, name, header))
        return next(filter(self._is_wanted, named), None)

    def _container(self, name: str, header: bytes) -> Container | None:
        by_content = (each for each in self._standalone() if each.sniff(header))
        by_name = (each for each in self._standalone() if _name_counts_for(each, name, header))
        return next(by_content, None) or next(by_name, None)

    def _standalone(self) -> list[Container]:
        return [each for each in self.containers if not each.is_part_of_sample]

    def _is_wanted(self, extractor: Extractor | None) -> bool:
        return extractor is not None and not self.kinds.refusal(extractor)

    def _prefer_wanted(self, extractors: Iterable[Extractor]) -> Extractor | None:
        """Return the first that is wanted, so that a file of two kinds cannot pose as the other."""
        first = None
        for extractor in extractors:
            if self._is_wanted(extractor):
                return extractor
            first = first or extractor
        return first
