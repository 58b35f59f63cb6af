"""The interface that turns one kind of file into features, and the registry of all such kinds.

To support another kind of file, put a module in this package that subclasses `Extractor` and calls
`EXTRACTORS.register`. `pe.py` is an example. All modules of this package are imported whenever
files are looked for, so import a slow or optional parser inside `extract`.
"""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from unswayed.util.registry import DEFAULT_PRIORITY, Registry
from unswayed.util.text import join_alternatives

HEADER_BYTES = 4096
"""How much of the start of a file `Extractor.sniff` is given."""

Buffer = bytes | mmap.mmap
"""The contents of a file. Slicing either type gives bytes."""


class UnreadableError(Exception):
    """A file cannot be read in full.

    The message completes the sentence "a.exe is unreadable: ...", and has no full stop.
    """


class NeedsChildProcessError(Exception):
    """A file may be read only in a child process, whose crash or hang would do no harm."""


@dataclass(frozen=True)
class Extraction:
    """What an extractor found in a file that it could read in full."""

    features: list[str]
    """The names of the features that are present, sorted and without repeats."""
    note: str | None = None
    """Set if the file has too few features for a reliable verdict. It is shown with the verdict."""
    unreadable_unless_flagged: str | None = None
    """Set if the features miss so much of the file that it must not be called benign.

    It is the reason of the `unreadable` verdict that the file then gets. A flagged file stays
    malicious, or an attacker could defeat a certificate by causing this state.
    """
    trusted_because: str | None = None
    """Set if the user trusts the file's verified signer. It is the reason of a benign verdict."""


class Extractor(ABC):
    """Reads the features of one kind of file, such as the imports of a Windows program.

    This interface keeps knowledge of file formats out of the rest of Unswayed. Searching folders,
    parsing in child processes or on a cluster, and the commands `extract`, `train`, `calibrate`,
    `diff` and `scan` know only these methods, so a new kind of file needs no change to them.

    A certificate says that no allowed change to a sample's *features* overturns its verdict. That
    says something about the *file* only if its extractor keeps two promises:

    1. Adding content to a file, such as an import or a word, never removes a feature. So there may
       be no cap on how much is read, and no feature that spans two such items.
    2. A file that cannot be read in full is never called benign. So `extract` raises
       `UnreadableError`, and never returns the features that it found up to the fault.

    Attackers write these files. An extractor must never run one, and should bound its own work.
    Instances are pickled and sent to other processes, so they should hold no open resources.
    """

    name: str
    """A short name that no other extractor has, such as "pe"."""
    version: int = 1
    """Rows and models record this. Raise it if a readable file would get other features."""
    description: str
    """What messages call such files, in the plural, such as "Windows programs"."""
    suffixes: tuple[str, ...] = ()
    """The usual file suffixes, in lower case and with their dot.

    In a folder, a file with such a suffix is a sample even if `sniff` rejects it. A damaged sample
    is therefore reported as unreadable, and not silently skipped.
    """
    priority: int = DEFAULT_PRIORITY
    """If several extractors recognise a file, the one with the lowest number reads it."""
    preset: str | None = None
    """The name of a preset threat whose choice says that a detector is meant for such files."""

    @abstractmethod
    def sniff(self, header: bytes) -> bool:
        """Return whether a file that starts with these bytes is of this kind.

        `header` holds the first `HEADER_BYTES` bytes, or the whole file if that is shorter. The
        answer overrules the file's name, so it must be False for tables. This method runs in the
        main process for every file in a folder, so it should be quick and must not raise.
        """

    def recognizes(self, data: Buffer) -> bool:
        """Return whether a whole file is of this kind.

        Override this if the first bytes do not tell, as for a kind of file that is a zip archive.
        It is asked only of files that `sniff` or a suffix of some extractor or container matches.
        It runs where `extract` does, and must not raise.
        """
        return self.sniff(data[:HEADER_BYTES])

    def matches_path(self, path: str) -> bool:
        """Return whether a file's path marks it as this kind, as one of the `suffixes` would."""
        return False

    def check_vocabulary(self, vocabulary: Collection[str], used: Collection[str]) -> str | None:
        """Return why a model that records no extractor cannot judge these files, or None if it can.

        `vocabulary` has the names that the model was trained on, and `used` the normal forms that
        its score depends on. The reason completes the sentence "a.apk is unreadable: ...". By
        default, every such model may judge the files.
        """
        return None

    def unreproduced(self, names: Collection[str]) -> dict[str, list[str]]:
        """Return the names that another tool's table sets differently than `extract` would.

        They are grouped under phrases that say what they are, in the plural. A detector that is
        trained on such a table for these files leaves them out.
        """
        return {}

    @property
    def record(self) -> str:
        """The name and version, as rows and models store them, such as "pe/1"."""
        return f"{self.name}/{self.version}"

    @abstractmethod
    def extract(self, data: Buffer) -> Extraction:
        """Return the features of a whole file, which is never empty.

        This runs in a child process. If it crashes, hangs or raises any exception, the file is
        reported as unreadable.

        Raises
        ------
        UnreadableError
            If the file is damaged or ambiguous, or is not of this kind after all.
        """

    def extract_in_main_process(self, data: Buffer) -> Extraction:
        """Do what `extract` does, but with no time limit and no protection against a crash.

        Overriding this is optional, and saves starting a child process for a few files. Do so only
        if the parser runs no native code of its own, and can bound its time and memory.

        Raises
        ------
        NeedsChildProcessError
            If this file could take more than a second or so. `extract` is then called instead.
        """
        raise NeedsChildProcessError


EXTRACTORS: Registry[Extractor] = Registry("extractor", "unswayed.extractors")


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """Return whether a file's name ends in one of these suffixes, in any letter case."""
    # Windows drops the dots and spaces at the end of a name when it saves a file.
    return name.rstrip(". ").lower().endswith(suffixes)


def describe_sample_kinds() -> str:
    """Return the kinds of file that can be read, for messages, such as "Windows programs"."""
    return join_alternatives([extractor.description for extractor in EXTRACTORS])
