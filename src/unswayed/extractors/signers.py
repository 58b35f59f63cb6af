"""Making a `SampleReader` verify the signatures of Windows programs, which it otherwise skips."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from unswayed.errors import UnswayedError
from unswayed.extractors.pe import PeExtractor
from unswayed.extractors.reader import SampleReader
from unswayed.util.files import StrPath

if TYPE_CHECKING:
    from unswayed.extractors.authenticode.trust import TrustedSigners


def load_trusted_signers(path: StrPath | None) -> TrustedSigners | None:
    """Read the file of `--trusted-signers`, if one was given. This may raise UnswayedError."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise UnswayedError(
            f"trusted_signers must be the path of one file, and is a {type(path).__name__}. Write "
            "the signers' fingerprints or PEM certificates into a file, one after another."
        )
    from unswayed.extractors.authenticode.trust_file import read_trusted_signers

    return read_trusted_signers(path)


def with_signers(
    reader: SampleReader, *, as_features: bool, trusted: TrustedSigners | None = None
) -> SampleReader:
    """Return a reader that writes verified signers as features, or trusts some of them, or both.

    Raises UnswayedError if signers are to be trusted by a reader that refuses Windows programs.
    """
    if not as_features and trusted is None:
        return reader
    verifying = PeExtractor(writes_signers=as_features, trusted=trusted)
    if trusted and (refusal := reader.kinds.refusal(verifying)):
        raise UnswayedError(
            f"Trusted signers apply only to {verifying.description}, but {refusal}. Leave them out."
        )
    extractors = (verifying if each.name == verifying.name else each for each in reader.extractors)
    return replace(reader, extractors=tuple(extractors))


def writes_signers(reader: SampleReader) -> bool:
    """Return whether a reader writes verified signers as features."""
    return any(isinstance(each, PeExtractor) and each.writes_signers for each in reader.extractors)
