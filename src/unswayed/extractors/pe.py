"""The extractor for Windows programs (PE files), whose features are their imports."""

from unswayed.extractors.base import (
    EXTRACTORS,
    Buffer,
    Extraction,
    Extractor,
    NeedsChildProcessError,
)
from unswayed.extractors.pe_parser.image import WorkLimitError
from unswayed.extractors.pe_parser.imports import Imports, read_imports
from unswayed.util.text import format_count

_DOS_HEADER_BYTES = 64
# A program with fewer imports is usually packed or a .NET assembly, and its imports say little.
_MIN_RELIABLE_IMPORTS = 10
# This is enough for about 60,000 ordinary imports.
_WORK_LIMIT_IN_MAIN_PROCESS = 1 << 22


class PeExtractor(Extractor):
    """Gives a Windows program a feature for each import, such as "kernel32.dll:Sleep"."""

    name = "pe"
    description = "Windows programs"
    suffixes = (".exe", ".dll", ".sys", ".pyd", ".ocx", ".scr", ".cpl", ".drv", ".efi")
    priority = 10

    def sniff(self, header: bytes) -> bool:
        """Look for the magic number, and for a zero byte, which text that starts "MZ" lacks."""
        dos_header = header[:_DOS_HEADER_BYTES]
        is_truncated = len(dos_header) < _DOS_HEADER_BYTES
        return dos_header.startswith(b"MZ") and (b"\0" in dos_header or is_truncated)

    def extract(self, data: Buffer) -> Extraction:
        return _to_extraction(read_imports(data))

    def extract_in_main_process(self, data: Buffer) -> Extraction:
        try:
            return _to_extraction(read_imports(data, _WORK_LIMIT_IN_MAIN_PROCESS))
        except WorkLimitError as error:
            raise NeedsChildProcessError from error


def _to_extraction(imports: Imports) -> Extraction:
    if len(imports.names) >= _MIN_RELIABLE_IMPORTS:
        return Extraction(features=imports.names)
    cause = "a .NET assembly" if imports.is_dotnet else "perhaps packed"
    count = format_count(len(imports.names), "import")
    note = f"{count} ({cause}), so the verdict rests on little evidence"
    return Extraction(features=imports.names, note=note)


EXTRACTORS.register(PeExtractor())
