"""The extractor for Windows programs (PE files), whose features are their imports."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from unswayed.data.import_names import DOTNET_REASON
from unswayed.extractors.authenticode.table import SignatureError, has_signature
from unswayed.extractors.base import (
    EXTRACTORS,
    Buffer,
    Extraction,
    Extractor,
    NeedsChildProcessError,
)
from unswayed.extractors.pe_parser.image import WorkLimitError
from unswayed.extractors.pe_parser.imports import Imports, read_imports
from unswayed.threats.signers import SIGNER_PREFIX
from unswayed.util.text import format_count

if TYPE_CHECKING:
    from unswayed.extractors.authenticode.trust import TrustedSigners

_DOS_HEADER_BYTES = 64
# A program with fewer imports is usually packed, and its imports say little.
_MIN_RELIABLE_IMPORTS = 10
# This is enough for about 60,000 ordinary imports.
_WORK_LIMIT_IN_MAIN_PROCESS = 1 << 22


@dataclass(frozen=True)
class PeExtractor(Extractor):
    """Gives a Windows program a feature for each import, such as "kernel32.dll:Sleep".

    Signatures are verified only if one of the two attributes asks for it.
    """

    writes_signers: bool = False
    """Whether each verified signer becomes a feature. See `threats/signers.py`."""
    trusted: TrustedSigners | None = None
    """The signers whose programs are benign."""

    name = "pe"
    description = "Windows programs"
    suffixes = (".exe", ".dll", ".sys", ".pyd", ".ocx", ".scr", ".cpl", ".drv", ".efi")
    priority = 10
    preset = "windows-api"

    def sniff(self, header: bytes) -> bool:
        """Look for the magic number, and for a zero byte, which text that starts "MZ" lacks."""
        dos_header = header[:_DOS_HEADER_BYTES]
        is_truncated = len(dos_header) < _DOS_HEADER_BYTES
        return dos_header.startswith(b"MZ") and (b"\0" in dos_header or is_truncated)

    def extract(self, data: Buffer) -> Extraction:
        extraction = _to_extraction(read_imports(data))
        return self._with_signers(extraction, data) if self._verifies(data) else extraction

    def extract_in_main_process(self, data: Buffer) -> Extraction:
        if self._verifies(data):  # That takes native code.
            raise NeedsChildProcessError
        try:
            return _to_extraction(read_imports(data, _WORK_LIMIT_IN_MAIN_PROCESS))
        except WorkLimitError as error:
            raise NeedsChildProcessError from error

    def _verifies(self, data: Buffer) -> bool:
        return (self.writes_signers or self.trusted is not None) and has_signature(data)

    def _with_signers(self, extraction: Extraction, data: Buffer) -> Extraction:
        from unswayed.extractors.authenticode.signatures import verified_signers

        try:
            signers = verified_signers(data)
        except SignatureError as error:
            return _with_note(extraction, f"its signature is ignored: {error}")
        if self.writes_signers:
            names = {SIGNER_PREFIX + signer.fingerprint for signer in signers}
            extraction = replace(extraction, features=sorted([*extraction.features, *names]))
        if self.trusted:
            if reason := next(filter(None, map(self.trusted.reason_to_trust, signers)), None):
                return replace(extraction, trusted_because=reason)
            if note := next(filter(None, map(self.trusted.note_on_chain, signers)), None):
                return _with_note(extraction, note)
        return extraction


def _with_note(extraction: Extraction, note: str) -> Extraction:
    return replace(extraction, note=f"{extraction.note}; {note}" if extraction.note else note)


def _to_extraction(imports: Imports) -> Extraction:
    if imports.is_dotnet:
        return Extraction(features=imports.names, unreadable_unless_flagged=DOTNET_REASON)
    if len(imports.names) >= _MIN_RELIABLE_IMPORTS:
        return Extraction(features=imports.names)
    count = format_count(len(imports.names), "import")
    note = f"{count} (perhaps packed), so the verdict rests on little evidence"
    return Extraction(features=imports.names, note=note)


EXTRACTORS.register(PeExtractor())
